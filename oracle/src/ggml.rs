//! A loaded ggml, and small graphs on its CPU backend.

use std::ffi::CStr;
use std::path::Path;
use std::sync::LazyLock;

use ggml_sys::*;
use lf_overlay::store::Lock;

pub struct Ggml {
    pub api: GgmlApi,
}

impl Ggml {
    /// The pinned base's, built for this CPU.
    pub fn stock() -> &'static Self {
        static STOCK: LazyLock<Ggml> = LazyLock::new(|| {
            let folder = crate::home().join("oracle");
            let _lock = Lock::acquire(&folder).unwrap_or_else(|error| panic!("{error}"));
            let mut config = cmake::Config::new(crate::base());
            config.target(crate::TARGET).host(crate::TARGET).profile("Release").generator("Ninja").out_dir(&folder);
            config
                .init_c_cfg(compiler())
                .init_cxx_cfg(compiler())
                .define(
                    "CMAKE_PROJECT_llama.cpp_INCLUDE",
                    concat!(env!("CARGO_MANIFEST_DIR"), "/../overlay/src/build/amx.cmake"),
                )
                .define("LLAMA_BUILD_COMMON", "OFF")
                .define("LLAMA_BUILD_APP", "OFF");
            Ggml::load(&config.build_target("ggml").build().join("build/bin"))
        });
        &STOCK
    }

    /// The ggml in a build's `bin` folder. One process can hold only one, since all have the same library names.
    pub fn load(bin: &Path) -> Self {
        // SAFETY: the folder holds a build of the base that the bindings were made from.
        let api = unsafe { GgmlApi::new(bin.join("libggml.so")) }.expect("libggml loads");
        // SAFETY: the callback has the type that ggml.h asks for.
        unsafe { api.ggml_log_set(Some(log_errors), std::ptr::null_mut()) };
        let ggml = Self { api };
        lf_kernels::learn_codebooks(&|kind, block, values| values.copy_from_slice(&ggml.dequantize(kind, block)));
        ggml
    }

    pub fn row_bytes(&self, kind: ggml_type, columns: usize) -> usize {
        // SAFETY: it only computes.
        unsafe { self.api.ggml_row_size(kind, columns as i64) }
    }

    pub fn quantize(&self, kind: ggml_type, values: &[f32], columns: usize) -> Vec<u8> {
        let rows = values.len() / columns;
        let mut bytes = vec![0u8; rows * self.row_bytes(kind, columns)];
        // SAFETY: both buffers hold `rows` rows.
        unsafe {
            self.api.ggml_quantize_chunk(
                kind,
                values.as_ptr(),
                bytes.as_mut_ptr().cast(),
                0,
                rows as i64,
                columns as i64,
                std::ptr::null(),
            )
        };
        bytes
    }

    pub fn dequantize(&self, kind: ggml_type, bytes: &[u8]) -> Vec<f32> {
        if kind == GGML_TYPE_F32 {
            return bytes.as_chunks().0.iter().map(|four| f32::from_le_bytes(*four)).collect();
        }
        // SAFETY: the output has space for every block.
        unsafe {
            let traits = *self.api.ggml_get_type_traits(kind);
            let mut values = vec![0.0; bytes.len() / traits.type_size * traits.blck_size as usize];
            traits.to_float.expect("the type holds floats")(
                bytes.as_ptr().cast(),
                values.as_mut_ptr(),
                values.len() as i64,
            );
            values
        }
    }

    fn extra_buffer_type(&self, name: &CStr) -> ggml_backend_buffer_type_t {
        // SAFETY: the name and the type of the function are ggml-backend.h's, and its list ends with a null.
        unsafe {
            let registry = self.api.ggml_backend_cpu_reg();
            let list: ggml_backend_dev_get_extra_bufts_t = std::mem::transmute(
                self.api.ggml_backend_reg_get_proc_address(registry, c"ggml_backend_dev_get_extra_bufts".as_ptr()),
            );
            let all = list.expect("the CPU backend has it")(self.api.ggml_backend_reg_dev_get(registry, 0));
            let mut types = (0..).map(|index| *all.add(index)).take_while(|kind| !kind.is_null());
            types.find(|kind| CStr::from_ptr(self.api.ggml_backend_buft_name(*kind)) == name).expect("the build has it")
        }
    }
}

/// cmake chooses the flags, as in the base's own build.
fn compiler() -> cc::Build {
    let mut compiler = cc::Build::new();
    compiler.no_default_flags(true);
    compiler
}

/// Owns tensors and their memory. Every tensor pointer that it gives or takes is its own.
pub struct Graph<'a> {
    pub ggml: &'a Ggml,
    pub context: *mut ggml_context,
    backend: ggml_backend_t,
    buffers: Vec<ggml_backend_buffer_t>,
    graph: *mut ggml_cgraph,
}

#[allow(clippy::not_unsafe_ptr_arg_deref)]
impl<'a> Graph<'a> {
    pub fn new(ggml: &'a Ggml) -> Self {
        // SAFETY: plain constructors.
        unsafe {
            let backend = ggml.api.ggml_backend_cpu_init();
            let context = ggml.api.ggml_init(ggml_init_params {
                mem_size: 1 << 20,
                mem_buffer: std::ptr::null_mut(),
                no_alloc: true,
            });
            Self { ggml, context, backend, buffers: Vec::new(), graph: ggml.api.ggml_new_graph(context) }
        }
    }

    pub fn input<T: Copy>(&mut self, kind: ggml_type, shape: [usize; 4], data: &[T]) -> *mut ggml_tensor {
        // SAFETY: it only returns a constant.
        self.input_in(unsafe { self.ggml.api.ggml_backend_cpu_buffer_type() }, kind, shape, data)
    }

    /// Weights as the base repacks them at load.
    pub fn repacked(&mut self, kind: ggml_type, shape: [usize; 4], data: &[u8]) -> *mut ggml_tensor {
        self.input_in(self.ggml.extra_buffer_type(c"CPU_REPACK"), kind, shape, data)
    }

    /// Weights as a patched build packs them at load.
    pub fn packed(&mut self, kind: ggml_type, shape: [usize; 4], data: &[u8]) -> *mut ggml_tensor {
        self.input_in(self.ggml.extra_buffer_type(c"CPU_PACKED"), kind, shape, data)
    }

    fn input_in<T: Copy>(
        &mut self,
        place: ggml_backend_buffer_type_t,
        kind: ggml_type,
        shape: [usize; 4],
        data: &[T],
    ) -> *mut ggml_tensor {
        let ([a, b, c, d], api) = (shape.map(|size| size as i64), &self.ggml.api);
        // SAFETY: the sizes are compared before the copy.
        unsafe {
            let tensor = api.ggml_new_tensor_4d(self.context, kind, a, b, c, d);
            self.buffers.push(api.ggml_backend_alloc_ctx_tensors_from_buft(self.context, place));
            assert_eq!(api.ggml_nbytes(tensor), size_of_val(data));
            api.ggml_backend_tensor_set(tensor, data.as_ptr().cast(), 0, size_of_val(data));
            tensor
        }
    }

    /// Adds a result to the graph.
    pub fn output(&mut self, tensor: *mut ggml_tensor) -> *mut ggml_tensor {
        let api = &self.ggml.api;
        // SAFETY: the tensor is this graph's.
        unsafe {
            api.ggml_build_forward_expand(self.graph, tensor);
            self.buffers
                .push(api.ggml_backend_alloc_ctx_tensors_from_buft(self.context, api.ggml_backend_cpu_buffer_type()));
        }
        tensor
    }

    pub fn compute(&mut self, threads: usize) {
        // SAFETY: every tensor is allocated.
        unsafe {
            self.ggml.api.ggml_backend_cpu_set_n_threads(self.backend, threads as i32);
            assert_eq!(self.ggml.api.ggml_backend_graph_compute(self.backend, self.graph), GGML_STATUS_SUCCESS);
        }
    }

    pub fn read<T: Copy>(&self, tensor: *mut ggml_tensor) -> Vec<T> {
        // SAFETY: the tensor is allocated in main memory, aligned for any number.
        unsafe {
            std::slice::from_raw_parts((*tensor).data.cast(), self.ggml.api.ggml_nbytes(tensor) / size_of::<T>())
                .to_vec()
        }
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        let api = &self.ggml.api;
        // SAFETY: each is freed once, and a null buffer is allowed.
        unsafe {
            self.buffers.iter().for_each(|buffer| api.ggml_backend_buffer_free(*buffer));
            api.ggml_free(self.context);
            api.ggml_backend_free(self.backend);
        }
    }
}
