//! Builds and loads the shim.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use ggml_lf::gpu::GemmPlan;
use ggml_lf::gpu::abi::{Work, outcome};
use ggml_sys::ggml_tensor;
use lf_oracle::Ggml;
use lf_overlay::store::sha256_hex;

use crate::support::{Run, checkout, files_of, patched, tree, write};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Gfx1201,
    Sm90,
}

pub const TARGETS: [Target; 2] = [Target::Gfx1201, Target::Sm90];

impl Target {
    fn defines(self) -> [&'static str; 2] {
        match self {
            Self::Gfx1201 => ["-DGGML_USE_HIP", "-D__GFX12__"],
            Self::Sm90 => ["-UGGML_USE_HIP", "-D__CUDA_ARCH__=900"],
        }
    }

    /// The shim's library. A test's child process gets it ready made.
    pub fn library(self) -> &'static Path {
        static BUILT: [OnceLock<PathBuf>; 2] = [OnceLock::new(), OnceLock::new()];
        BUILT[self as usize].get_or_init(|| std::env::var_os("SHIM_LIBRARY").map_or_else(|| build(self), PathBuf::from))
    }

    /// The shim for this thread alone, since it is one GPU.
    pub fn shim(self) -> MutexGuard<'static, Shim> {
        static LOADED: [OnceLock<Mutex<Shim>>; 2] = [OnceLock::new(), OnceLock::new()];
        let load = || {
            // ggml goes first, or the shim's hooks for preloading would take libggml-lf's place.
            ggml();
            // SAFETY: its initializers only fill tables.
            Mutex::new(Shim(unsafe { libloading::Library::new(self.library()) }.unwrap()))
        };
        LOADED[self as usize].get_or_init(load).lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn bin() -> PathBuf {
    std::env::var_os("SHIM_BIN").map_or_else(|| patched().to_owned(), PathBuf::from)
}

pub fn ggml() -> &'static Ggml {
    static GGML: LazyLock<Ggml> = LazyLock::new(|| Ggml::load(&bin()));
    &GGML
}

/// The patched tree's GPU sources, with the shim's files over them.
fn sources() -> BTreeMap<String, Vec<u8>> {
    let cuda = tree().join("ggml/src/ggml-cuda");
    let read = |name: &str| fs::read_to_string(cuda.join(name)).unwrap();
    let part = |name: &str, from: &str, to: &str| {
        let text = read(name);
        let start = text.find(from).unwrap();
        text.as_bytes()[start..start + text[start..].find(to).unwrap()].to_vec()
    };
    let mut files: BTreeMap<_, _> =
        files_of(&cuda.join("lf")).into_iter().map(|(name, text)| (format!("lf/{name}"), text)).collect();
    let paths = files.keys().filter_map(|name| name.strip_prefix("lf/paths/")?.strip_suffix(".cu"));
    let paths: String = paths.map(|name| format!("GGML_LF_PATH({name})\n")).collect();
    files.insert("ggml-lf-paths.h".into(), paths.into());
    for name in ["gated_delta_net.cu", "gated_delta_net.cuh", "gated-delta-net-mma.cuh"] {
        files.insert(name.into(), read(name).into());
    }
    files.insert("argmax.kernel".into(), part("argmax.cu", "static __global__", "void ggml_cuda_argmax"));
    files.insert(
        "mma.tiles".into(),
        part("mma.cuh", "enum data_layout", "template <int I_, int J_>\n    struct tile<I_, J_, nv_bfloat162"),
    );
    files.extend(files_of(&checkout("tests/gpu/shim")));
    files
}

fn build(target: Target) -> PathBuf {
    let (files, folder) = (sources(), Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("shim-{target:?}")));
    let headers = files_of(&tree().join("ggml/include"));
    let library =
        folder.join(format!("{}.so", &sha256_hex(format!("{files:?}{headers:?}{:?}", bin()).as_bytes())[..12]));
    if library.exists() {
        return library;
    }
    let _ = fs::remove_dir_all(&folder);
    let cuda = folder.join("ggml-cuda");
    files.iter().for_each(|(name, text)| drop(write(cuda.join(name), text)));
    let mut compiler = cc::Build::new();
    compiler.cpp(true).std("c++17").target(lf_oracle::TARGET).host(lf_oracle::TARGET).opt_level(2).debug(false);
    compiler.cargo_metadata(false).warnings(false).out_dir(&folder);
    compiler.includes([folder.clone(), cuda.clone(), tree().join("ggml/include"), tree().join("ggml/src")]);
    compiler.define("SHIM_DEFAULT_GPU", if target == Target::Sm90 { "\"900\"" } else { "\"0x1201\"" });
    // A GPU faults on a misaligned vector. Fortification takes a jump between fibers for an error.
    let flags = "-xc++ -mavx2 -mfma -mf16c -fvisibility=hidden -fno-gnu-unique -fno-strict-aliasing -fcf-protection=none \
                 -fsanitize=alignment -fsanitize-undefined-trap-on-error -U_FORTIFY_SOURCE";
    flags.split_whitespace().chain(target.defines()).for_each(|flag| _ = compiler.flag(flag));
    let units =
        files.keys().filter(|name| name.ends_with(".cpp") || (name.starts_with("lf/") && name.ends_with(".cu")));
    let objects = compiler.files(units.map(|name| cuda.join(name))).compile_intermediates();
    let mut link = Command::new("c++");
    link.arg("-shared").args(objects).arg("-o").arg(&library).arg("-L").arg(bin());
    link.args([
        "-lggml-cpu",
        "-lggml-base",
        "-lggml-lf",
        "-ldl",
        "-Wl,--no-undefined",
        "-Xlinker",
        "-rpath",
        "-Xlinker",
    ]);
    link.arg(bin()).ok();
    library
}

pub struct Shim(libloading::Library);

impl Shim {
    /// # Safety
    /// `T` is the function's type.
    pub unsafe fn function<T: Copy>(&self, name: &str) -> T {
        unsafe { *self.0.get::<T>(name.as_bytes()).unwrap() }
    }

    fn place_of(&self, name: &str) -> *mut i64 {
        let name = CString::new(name).unwrap();
        unsafe { self.function::<extern "C" fn(*const c_char) -> *mut i64>("shim_value")(name.as_ptr()) }
    }

    /// A counter of `shim::value`.
    pub fn get(&self, name: &str) -> i64 {
        unsafe { *self.place_of(name) }
    }

    pub fn set(&self, name: &str, value: i64) {
        unsafe { *self.place_of(name) = value }
    }

    /// Runs a kernel on results that hold only NaN, with no first-use check to cover for it. The error is a decline's reason.
    pub fn run(&self, path: &CStr, nodes: &[*mut ggml_tensor], plan: GemmPlan) -> Result<(), &'static str> {
        let work = Work { path: path.as_ptr(), nodes: nodes.as_ptr().cast(), n_nodes: nodes.len() as i32, plan };
        unsafe {
            nodes.iter().for_each(|node| (**node).data.cast::<u8>().write_bytes(0xff, ggml().api.ggml_nbytes(*node)));
            outcome(self.function::<extern "C" fn(&Work) -> u32>("shim_run")(&work)).map_err(|decline| decline.reason)
        }
    }

    /// Runs the nodes as the hooked backend does, and gives the order that it chose.
    pub fn compute(&self, nodes: &[*mut ggml_tensor]) -> Vec<*mut ggml_tensor> {
        let compute = unsafe { self.function::<extern "C" fn(*mut *mut ggml_tensor, i32)>("shim_compute") };
        let mut ordered = nodes.to_vec();
        compute(ordered.as_mut_ptr(), nodes.len() as i32);
        ordered
    }
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
