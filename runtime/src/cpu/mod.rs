//! Offers each op of the CPU backend to the patches, and runs it on ggml's threads and work buffer.

pub mod attention;
pub mod matmul;

use std::mem::offset_of;

use ggml_sys::{ggml_compute_params, ggml_op, ggml_tensor, ggml_threadpool};
use lf_kernels::attention::Attention;
use lf_kernels::{Isa, Team};
use lf_switches::{CPU_ISA, Device, Settings};
use once_cell::sync::{Lazy, OnceCell};

use crate::series::states;
use crate::{Code, Decline, State, graph, runtime, settings};

/// What the library needs of the ggml that loads it. Op numbers move between bases.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Host {
    size: usize,
    layout: [usize; 12],
    mul_mat: ggml_op,
    mul_mat_id: ggml_op,
    flash_attn_ext: ggml_op,
    barrier: unsafe extern "C" fn(*mut ggml_threadpool),
    compute_forward: unsafe extern "C" fn(*mut ggml_compute_params, *mut ggml_tensor),
}

/// In the order of `GGML_LF_LAYOUT` in `ggml-lf-layout.h`.
const LAYOUT: [usize; 12] = [
    size_of::<ggml_tensor>(),
    offset_of!(ggml_tensor, ne),
    offset_of!(ggml_tensor, op),
    offset_of!(ggml_tensor, flags),
    offset_of!(ggml_tensor, src),
    offset_of!(ggml_tensor, data),
    offset_of!(ggml_tensor, extra),
    size_of::<ggml_compute_params>(),
    offset_of!(ggml_compute_params, wdata),
    offset_of!(ggml_compute_params, threadpool),
    offset_of!(ggml_compute_params, use_ref),
    ggml_sys::GGML_TENSOR_FLAG_COMPUTE as usize,
];

/// `Some(None)` once a ggml with other layouts has attached.
static HOST: OnceCell<Option<Host>> = OnceCell::new();
static ISA: Lazy<Option<Isa>> = Lazy::new(|| Isa::choose(settings().value(&CPU_ISA)));

const WORK_SIZE: Decline = Decline::because("work_size", "the graph was planned with too small a work buffer");

/// # Safety
/// `host` points to a struct that starts with its size.
pub(crate) unsafe fn attach(host: *const Host) {
    // SAFETY: the rest is read only if the size is ours.
    let host = unsafe { (host.cast::<usize>().read() == size_of::<Host>()).then(|| *host) };
    if HOST.get_or_init(|| host.filter(|host| host.layout == LAYOUT)).is_none() {
        runtime::log("error: libggml-lf does not match this ggml, so no CPU kernel runs; build both from one tree");
    }
    runtime::start();
    runtime::refresh();
}

/// Why a patch's kernels cannot run on this CPU with these settings.
pub(crate) fn obstacle(code: &Code, settings: &Settings) -> Option<&'static str> {
    match Isa::choose(settings.value(&CPU_ISA)) {
        _ if matches!(HOST.get(), Some(None)) => Some("libggml-lf does not match this ggml"),
        None if cfg!(target_arch = "aarch64") => {
            Some("nobody has timed the NEON kernels; GGML_LF_CPU_ISA=neon tries them")
        }
        None => Some("this CPU has no AVX2"),
        Some(isa) if code.cpu_attention.is_some() && Attention::new(isa).is_none() => {
            Some("it has no kernel for this CPU")
        }
        Some(_) => None,
    }
}

/// The patches that are on for the CPU, each with the part of its code that `part` picks.
fn patches<T>(part: impl Fn(&Code) -> Option<T>) -> impl Iterator<Item = (&'static State, T)> {
    states().filter_map(move |state| Some((state, part(state.code?)?))).filter(|(state, _)| state.is_on(Device::Cpu))
}

#[derive(Clone, Copy)]
struct Cpu {
    host: &'static Host,
    isa: Isa,
}

impl Cpu {
    fn get() -> Option<Self> {
        Some(Self { host: HOST.get()?.as_ref()?, isa: (*ISA)? })
    }

    fn with_team(self, params: &ggml_compute_params, run: impl FnOnce(&Team<'_>)) {
        // SAFETY: every thread of the pool runs the same kernel, so all of them reach each barrier.
        let barrier = || unsafe { (self.host.barrier)(params.threadpool) };
        run(&Team {
            index: params.ith as usize,
            size: params.nth as usize,
            work: params.wdata.cast(),
            barrier: &barrier,
        });
    }
}

/// Counts a decline once for the whole team.
fn decline(params: &ggml_compute_params, state: &State, decline: Decline) {
    if params.ith == 0 {
        state.decline(decline);
    }
}

pub(crate) fn work_size(threads: usize, node: &ggml_tensor) -> usize {
    runtime::announce(None);
    match Cpu::get() {
        Some(cpu) if node.op == cpu.host.flash_attn_ext => attention::work_size(cpu, threads, node),
        Some(cpu) if node.op == cpu.host.mul_mat => matmul::work_size(cpu, threads, node),
        _ => 0,
    }
}

/// Whether a patch computed `node`.
///
/// # Safety
/// Every thread of the pool calls this for the same allocated node.
pub(crate) unsafe fn compute(params: &ggml_compute_params, node: &ggml_tensor) -> bool {
    // SAFETY: passed on from the caller.
    unsafe {
        match Cpu::get().filter(|_| !params.use_ref) {
            Some(cpu) if node.op == cpu.host.flash_attn_ext => attention::compute(cpu, params, node),
            Some(cpu) if node.op == cpu.host.mul_mat || node.op == cpu.host.mul_mat_id => {
                matmul::compute(cpu, params, node)
            }
            _ => false,
        }
    }
}

/// How many of the leading `nodes` a patch computed in one launch: none, or two or more.
///
/// # Safety
/// As for [`compute`].
pub(crate) unsafe fn compute_group(params: &ggml_compute_params, nodes: &[&ggml_tensor]) -> usize {
    // SAFETY: passed on from the caller.
    Cpu::get().map_or(0, |cpu| unsafe { matmul::compute_group(cpu, params, nodes) })
}

pub(crate) fn order_graph(nodes: &mut [&ggml_tensor]) {
    if let Some(cpu) = Cpu::get().filter(|_| patches(|code| code.cpu_matmul).any(|(_, rules)| (rules.groups)())) {
        graph::gather_matmuls(nodes, cpu.host.mul_mat);
    }
}

/// The least batch that counts as prefill. Smaller ones are decode and verify.
pub const PREFILL_ROWS: usize = 32;
