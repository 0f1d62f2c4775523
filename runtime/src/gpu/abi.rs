//! The types and functions of `ggml-lf-gpu.h`.

use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;

use ggml_sys::{ggml_op, ggml_tensor, ggml_type};

use super::Plan;
use super::algorithms::{self, Shape};
use crate::Decline;
use crate::graph::Tensor;

#[repr(C)]
pub struct Work {
    /// Null for stock's kernels.
    pub path: *const c_char,
    pub nodes: *const *const ggml_tensor,
    pub n_nodes: i32,
    pub plan: Plan,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Host {
    size: usize,
    layout: [usize; 9],
    pub mul_mat: ggml_op,
    pub mul_mat_id: ggml_op,
    pub flash_attn_ext: ggml_op,
    pub gated_delta_net: ggml_op,
    pub run: unsafe extern "C" fn(*mut c_void, &Work) -> u32,
    pub time: unsafe extern "C" fn(*mut c_void, &Work) -> f32,
    pub erase: unsafe extern "C" fn(*mut c_void, &ggml_tensor),
    pub read: unsafe extern "C" fn(*mut c_void, &ggml_tensor, *mut f32),
    pub is_capturing: unsafe extern "C" fn(*mut c_void) -> bool,
    pub is_quantized: extern "C" fn(ggml_type) -> bool,
    type_name: extern "C" fn(ggml_type) -> *const c_char,
}

impl Host {
    pub fn name_of(&self, kind: ggml_type) -> String {
        // SAFETY: ggml has a constant name for each of its types.
        unsafe { text((self.type_name)(kind)) }
    }
}

/// In the order of `GGML_LF_GPU_LAYOUT`.
const LAYOUT: [usize; 9] = [
    size_of::<ggml_tensor>(),
    offset_of!(ggml_tensor, ne),
    offset_of!(ggml_tensor, op),
    offset_of!(ggml_tensor, flags),
    offset_of!(ggml_tensor, src),
    offset_of!(ggml_tensor, data),
    offset_of!(ggml_tensor, name),
    size_of::<Work>(),
    ggml_sys::GGML_TENSOR_FLAG_COMPUTE as usize,
];

pub(super) const CAPTURING: Decline =
    Decline::because("capturing", "a call's first time needs a step that a GPU graph cannot capture");
pub(super) const FAILED: Decline = Decline::because("failed", "the GPU or its GEMM library refused the call");

/// What an `enum ggml_lf_gpu_status` means.
pub fn outcome(status: u32) -> Result<(), Decline> {
    Err(match status {
        0 => return Ok(()),
        1 => Decline::because("memory", "the GPU has too little free memory for its scratch buffers"),
        2 => Decline::because("library", "hipBLASLt or cuBLASLt is missing; `llama-overlay doctor` checks it"),
        3 => Decline::because(
            "algorithm",
            "the GEMM library has no algorithm for a shape, or no kernels for this GPU; `llama-overlay doctor` checks those",
        ),
        4 => Decline::because(
            "table",
            "the algorithm table is damaged, or from another GPU or library; GGML_LF_KQ_BLAS_ALGOS=tune makes a new one",
        ),
        5 => Decline::because("exponents", "a weight's block exponents span more than the GEMM's type holds"),
        6 => CAPTURING,
        _ => FAILED,
    })
}

#[repr(C)]
struct Device {
    target: *const c_char,
    description: *const c_char,
}

#[repr(C)]
struct Gemm {
    library_version: u64,
    gpu: i32,
    rows: u32,
    tokens: u32,
    columns: u32,
    is_fp8: bool,
}

unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller passes a C string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_gpu_attach(host: *const Host, gpus: *const Device, count: i32) {
    // SAFETY: every version of the struct starts with its own size, and the rest is read only if that is ours.
    let host = unsafe { (host.cast::<usize>().read() == size_of::<Host>()).then(|| *host) };
    let Some(host) = host.filter(|host| host.layout == LAYOUT) else {
        return crate::log(
            "error: libggml-lf does not match this ggml, so no GPU kernel runs; build both from one tree",
        );
    };
    // SAFETY: the backend passes `count` devices, each with two C strings.
    let names = |index| unsafe { [text((*gpus.add(index)).target), text((*gpus.add(index)).description)] };
    super::attach(host, (0..count as usize).map(names).collect());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_gpu_compute(call: *mut c_void, gpu: i32, nodes: *const &ggml_tensor, count: i32) -> i32 {
    // SAFETY: the hook passes the rest of an allocated graph, none of whose nodes is null, and the call that goes with it.
    unsafe { super::compute(call, gpu as usize, std::slice::from_raw_parts(nodes, count as usize)) as i32 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_gpu_order_graph(gpu: i32, nodes: *mut &ggml_tensor, count: i32) {
    if count > 0 {
        // SAFETY: the scheduler lends its split's nodes to `graph_optimize` for reordering.
        super::order_graph(gpu as usize, unsafe { std::slice::from_raw_parts_mut(nodes, count as usize) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_gpu_algorithm(
    gemm: &Gemm,
    time: unsafe extern "C" fn(*mut c_void, i32) -> f32,
    with: *mut c_void,
) -> i32 {
    let Some((_, card)) = super::card(gemm.gpu as usize) else { return 0 };
    let shape = Shape { rows: gemm.rows, tokens: gemm.tokens, columns: gemm.columns };
    // SAFETY: the backend passes a function that goes with `with`.
    let time = |place: u8| unsafe { time(with, place.into()) };
    algorithms::choose(&card.description, gemm.library_version, gemm.is_fp8, shape, &time).map_or(-1, i32::from)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_gpu_note_conversions(weights: &ggml_tensor, bytes_that_differ: u32) {
    crate::log(format_args!("{}: {bytes_that_differ} bytes differ between the two conversions", weights.name()));
}
