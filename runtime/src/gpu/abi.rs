//! The types of `ggml-lf-gpu.h`, between libggml-lf, which decides, and the GPU backend, which computes.

use std::ffi::{c_char, c_void};

use ggml_sys::{ggml_op, ggml_tensor, ggml_type};

use crate::Decline;

/// cbindgen:rename-all=None
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(non_camel_case_types)]
pub enum Status {
    GGML_LF_GPU_DONE,
    GGML_LF_GPU_NO_MEMORY,
    GGML_LF_GPU_NO_LIBRARY,
    GGML_LF_GPU_NO_ALGORITHM,
    GGML_LF_GPU_TABLE_REFUSED,
    GGML_LF_GPU_NOT_EXACT,
    /// The call needs a first-time step that a graph cannot capture.
    GGML_LF_GPU_CAPTURING,
    GGML_LF_GPU_FAILED,
}

/// When the kernel for a few tokens takes a type of weights.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Narrow {
    Never,
    OnRequest,
    Always,
}

/// The type that a GEMM multiplies.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Operands {
    #[default]
    F16,
    Fp8,
    Int8,
}

impl Operands {
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Fp8 => "fp8",
            Self::Int8 => "int8",
        }
    }
}

/// How a matmul becomes a GEMM. The other kernels ignore it.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct GemmPlan {
    /// The most weight rows that are converted at once.
    pub chunk_rows: i32,
    /// The input channels that get a residual term. Each adds two columns.
    pub keep: i32,
    pub operands: Operands,
    pub is_direct: bool,
    pub compares_conversions: bool,
}

/// Work on one stream.
#[repr(C)]
pub struct Work {
    /// The NAME of the `lf/paths/NAME.cu` that does it, or null for stock's kernels.
    pub path: *const c_char,
    pub nodes: *const *mut ggml_tensor,
    pub n_nodes: i32,
    pub plan: GemmPlan,
}

/// What the library needs of the backend. Each `call` is the one that came with the nodes.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Host {
    pub size: usize,
    pub tensor_layout: [usize; 9],
    pub work_size: usize,
    pub mul_mat: ggml_op,
    pub mul_mat_id: ggml_op,
    pub flash_attn_ext: ggml_op,
    pub gated_delta_net: ggml_op,
    pub run: unsafe extern "C" fn(call: *mut c_void, work: &Work) -> Status,
    /// Milliseconds from a cold cache, or NaN. It includes the later nodes that stock may fuse with the work's.
    pub time: unsafe extern "C" fn(call: *mut c_void, work: &Work) -> f32,
    /// Sets every bit of a result.
    pub erase: unsafe extern "C" fn(call: *mut c_void, node: &ggml_tensor),
    pub read: unsafe extern "C" fn(call: *mut c_void, tensor: &ggml_tensor, to: *mut c_void),
    pub write: unsafe extern "C" fn(call: *mut c_void, tensor: &ggml_tensor, from: *const c_void),
    pub is_capturing: unsafe extern "C" fn(call: *mut c_void) -> bool,
    pub is_quantized: extern "C" fn(ggml_type) -> bool,
    pub narrow_use: extern "C" fn(ggml_type) -> Narrow,
    /// What a cell's address must be a multiple of; 0 for a type of cache that has no reader.
    pub cache_alignment: extern "C" fn(ggml_type) -> usize,
    pub type_name: extern "C" fn(ggml_type) -> *const c_char,
    pub nbytes: extern "C" fn(&ggml_tensor) -> usize,
    /// Converts values on the host. False for a type that the base cannot convert.
    pub to_floats: unsafe extern "C" fn(kind: ggml_type, from: *const c_void, to: *mut f32, count: usize) -> bool,
}

#[repr(C)]
pub(super) struct Device {
    /// As in gfx1201 or sm_90: the newest target that the GPU runs and the build has.
    pub target: *const c_char,
    /// The model and the driver.
    pub description: *const c_char,
}

/// A GEMM as the library sees it.
#[repr(C)]
pub(super) struct Gemm {
    pub library_version: u64,
    pub gpu: i32,
    pub rows: i32,
    pub tokens: i32,
    pub columns: i32,
    pub operands: Operands,
}

pub(super) const CAPTURING: Decline =
    Decline::because("capturing", "a call's first time needs a step that a GPU graph cannot capture");
pub(super) const FAILED: Decline = Decline::because("failed", "the GPU or its GEMM library refused the call");

/// What a [`Status`] means.
pub fn outcome(status: u32) -> Result<(), Decline> {
    let is = |known: Status| status == known as u32;
    Err(match () {
        _ if is(Status::GGML_LF_GPU_DONE) => return Ok(()),
        _ if is(Status::GGML_LF_GPU_NO_MEMORY) => {
            Decline::because("memory", "the GPU has too little free memory for its scratch buffers")
        }
        _ if is(Status::GGML_LF_GPU_NO_LIBRARY) => {
            Decline::because("library", "hipBLASLt or cuBLASLt is missing; `llama-overlay doctor` checks it")
        }
        _ if is(Status::GGML_LF_GPU_NO_ALGORITHM) => Decline::because(
            "algorithm",
            "the GEMM library has no algorithm for a shape, or no kernels for this GPU; `llama-overlay doctor` checks those",
        ),
        _ if is(Status::GGML_LF_GPU_TABLE_REFUSED) => Decline::because(
            "table",
            "the algorithm table is damaged, or from another GPU or library; GGML_LF_KQ_BLAS_ALGOS=tune makes a new one",
        ),
        _ if is(Status::GGML_LF_GPU_NOT_EXACT) => {
            Decline::because("exponents", "a weight's block exponents span more than the GEMM's type holds")
        }
        _ if is(Status::GGML_LF_GPU_CAPTURING) => CAPTURING,
        _ => FAILED,
    })
}
