//! What all threads do between two of ggml's barriers, in place of one node or several.

use ggml_sys::{ggml_compute_params, ggml_tensor};
use lf_kernels::Team;

use super::host::Cpu;
use crate::{Decline, State};

/// A tensor of the graph that is being planned. A plan is only run while its graph lives and is unchanged.
pub type Node = &'static ggml_tensor;

/// What a stage is planned for.
#[derive(Clone, Copy)]
pub struct Planner {
    pub cpu: Cpu,
    /// The team may turn out smaller.
    pub threads: usize,
    /// Whether a patch knows the graph for an encoder's. Its F16 operands are then multiplied in integers, whatever its batch.
    pub is_encoder: bool,
}

/// One of ggml's threads.
pub struct Worker<'a> {
    pub team: Team<'a>,
    pub(super) cpu: Cpu,
    pub(super) params: &'a ggml_compute_params,
}

impl Worker<'_> {
    /// Computes all of `node` on this thread, with stock's own code.
    ///
    /// # Safety
    /// The node's tensors are valid, no other thread writes what it reads or touches what it writes, stock's op has no
    /// barrier, and `work` has the space that the op needs for one thread.
    pub unsafe fn compute_alone(&self, node: &ggml_tensor, work: &mut [u8]) {
        // The reference path keeps the call from coming back here, and changes only matmuls and attention.
        let (wdata, wsize) = (work.as_mut_ptr().cast(), work.len());
        let mut alone = ggml_compute_params { ith: 0, nth: 1, wdata, wsize, use_ref: true, ..*self.params };
        // SAFETY: passed on from the caller. The op writes the tensor's data, and never the tensor.
        unsafe { (self.cpu.host.compute_forward)(&mut alone, std::ptr::from_ref(node).cast_mut()) }
    }
}

type Run = Box<dyn Fn(&Worker<'_>) -> bool>;
type Prefetch = Box<dyn Fn(&Team<'_>)>;

pub struct Stage {
    /// How many nodes it stands for.
    pub(super) nodes: usize,
    pub(super) work_size: usize,
    pub(super) run: Run,
    /// One thread calls it each time, before the graph starts.
    pub(super) prepare: Option<Box<dyn Fn()>>,
    /// Each thread calls it before it waits for the stage before this one to end.
    pub(super) prefetch: Option<Prefetch>,
    /// What each run adds to the counters.
    pub(super) counts: Vec<Count>,
}

impl Stage {
    /// Every thread calls `run`, once the nodes' sources are computed, with a work buffer of `work_size` bytes.
    pub fn new(nodes: usize, work_size: usize, run: impl Fn(&Worker<'_>) + 'static) -> Self {
        Self::conditional(nodes, work_size, move |worker| {
            run(worker);
            true
        })
    }

    /// For a stage that depends on the sources' values. `run` says whether it computed the nodes, and all threads must agree.
    pub fn conditional(nodes: usize, work_size: usize, run: impl Fn(&Worker<'_>) -> bool + 'static) -> Self {
        Self { nodes, work_size, run: Box::new(run), prepare: None, prefetch: None, counts: Vec::new() }
    }
}

/// The numbers are multiply-adds.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Ran(&'static State, u64),
    Declined(&'static State, Decline),
    LeftToStock(&'static State, u64),
}

impl Count {
    pub fn add(&self) {
        match *self {
            Self::Ran(state, work) => state.ran_on(work),
            Self::Declined(state, decline) => state.decline(decline),
            Self::LeftToStock(state, work) => state.left_to_stock(work),
        }
    }
}
