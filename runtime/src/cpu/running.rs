//! Keeps the plans of the graphs that ggml reuses, and runs a plan's stages as ggml's threads come to their nodes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use ggml_sys::{ggml_compute_params, ggml_tensor};
use lf_kernels::{Queue, Team};

use super::host::Cpu;
use super::packed;
use super::patches::patches;
use super::plan::{GraphPlan, Step};
use super::stage::{Count, Node, Planner, Stage, Worker};
use crate::process::machine_version;
use crate::startup;

/// No set of contexts has this many graphs in use, so most of them are gone by then.
const MOST_PLANS: usize = 1024;

/// What a plan holds for, besides the address of its graph's nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    /// ggml's number for the graph, which changes when the graph does. With 0, no plan is reused.
    graph_id: u64,
    nodes: usize,
    machine: u32,
    layouts: u32,
}

/// A plan, with all else that the team shares while it runs.
struct Entry {
    key: Key,
    planner: Planner,
    plan: GraphPlan,
    queue: Queue,
    is_numa: bool,
}

thread_local! {
    /// On a thread that starts graphs: the number of the next one.
    static GRAPH_ID: Cell<u64> = const { Cell::new(0) };
    /// On such a thread, by the address of the nodes. It is the team's first, so it changes nothing while the team works.
    static ENTRIES: RefCell<HashMap<usize, Box<Entry>>> = RefCell::default();
    /// On each thread of a team: the graph's entry, if it has one, and the first step that this thread has not passed.
    static PLACE: Cell<(*const Entry, usize)> = const { Cell::new((std::ptr::null(), 0)) };
}

pub(crate) fn note_graph_id(id: u64) {
    GRAPH_ID.set(id);
}

/// Calls `read` with the graph's entry for at least that many threads.
fn with_entry<T>(cpu: Cpu, threads: usize, nodes: &[Node], graph_id: u64, read: impl FnOnce(&Entry) -> T) -> T {
    let key = || Key { graph_id, nodes: nodes.len(), machine: machine_version(), layouts: packed::layouts_version() };
    let is_current = |entry: &Entry| graph_id != 0 && entry.key == key() && entry.planner.threads >= threads;
    ENTRIES.with_borrow_mut(|entries| {
        let address = nodes.as_ptr().addr();
        if !entries.get(&address).is_some_and(|entry| is_current(entry)) {
            if entries.len() >= MOST_PLANS {
                entries.clear();
            }
            let is_encoder = patches(|code| code.cpu_is_encoder).any(|(_, rounds)| rounds(cpu, nodes));
            let planner = Planner { cpu, threads, is_encoder };
            let (plan, queue) = (GraphPlan::new(planner, nodes), Queue::new(threads));
            entries.insert(address, Box::new(Entry { key: key(), planner, plan, queue, is_numa: cpu.is_numa() }));
        }
        read(&entries[&address])
    })
}

/// Plans the graph, and returns the work buffer that it needs.
pub(crate) fn plan_graph(threads: usize, nodes: &[Node]) -> usize {
    startup::announce(None);
    let size = |cpu| with_entry(cpu, threads, nodes, GRAPH_ID.get(), |entry| entry.plan.work_size);
    // `enter_graph` passes a pointer through it.
    Cpu::get().map_or(0, |cpu| size(cpu).max(size_of::<*const Entry>()))
}

/// # Safety
/// Every thread of the pool calls this before it computes the graph, whose work buffer [`plan_graph`] has sized.
pub(crate) unsafe fn enter_graph(params: &ggml_compute_params, nodes: &[Node]) {
    let (graph_id, slot) = (GRAPH_ID.take(), params.wdata.cast::<*const Entry>());
    PLACE.set((std::ptr::null(), 0));
    let Some(cpu) = Cpu::get().filter(|_| !params.use_ref && params.wsize >= size_of_val(&slot)) else { return };
    if params.ith == 0 {
        let entry = with_entry(cpu, params.nth as usize, nodes, graph_id, |entry| {
            entry.queue.reset();
            for stage in entry.plan.steps.iter().flat_map(|step| &step.alone) {
                assert!(
                    stage.work_size <= params.wsize,
                    "the graph has changed since ggml_graph_plan sized its work buffer"
                );
                stage.prepare.iter().for_each(|prepare| prepare());
            }
            std::ptr::from_ref(entry)
        });
        // SAFETY: the buffer has space for it, and no thread reads it before the barrier.
        unsafe { slot.write_unaligned(entry) };
    }
    // SAFETY: all threads come here. The second barrier keeps the first node from overwriting the pointer too soon.
    unsafe {
        (cpu.host.barrier)(params.threadpool);
        PLACE.set((slot.read_unaligned(), 0));
        (cpu.host.barrier)(params.threadpool);
    }
}

/// Whether a patch computed `node`.
///
/// # Safety
/// Every thread of the pool calls this for the same node, within a graph that it has entered.
pub(crate) unsafe fn compute(params: &ggml_compute_params, node: &ggml_tensor) -> bool {
    // SAFETY: passed on from the caller.
    let Some((entry, steps)) = (unsafe { steps_from(params, node) }) else { return false };
    match &steps[0].alone {
        Ok(stage) => run(entry, params, stage, steps.get(1)),
        Err(counts) => {
            count(params, counts);
            false
        }
    }
}

/// How many of the leading `nodes` a patch computed in one stage: none, or two or more.
///
/// # Safety
/// As for [`compute`].
pub(crate) unsafe fn compute_group(params: &ggml_compute_params, nodes: &[Node]) -> usize {
    // SAFETY: passed on from the caller.
    let Some((entry, steps)) = (unsafe { steps_from(params, nodes[0]) }) else { return 0 };
    // What can be fused depends on addresses, and a graph may have been planned before it had any.
    let Some(stage) = steps[0].fused.as_ref().filter(|stage| stage.work_size <= params.wsize) else { return 0 };
    if run(entry, params, stage, steps.get(steps[0].fused_steps)) { stage.nodes } else { 0 }
}

/// The plan's steps from that of `node` on.
unsafe fn steps_from<'a>(params: &ggml_compute_params, node: &ggml_tensor) -> Option<(&'a Entry, &'a [Step])> {
    let (entry, first) = PLACE.get();
    // SAFETY: the team's first thread keeps the entry until it starts another graph.
    let entry = unsafe { entry.as_ref() }.filter(|_| !params.use_ref)?;
    let index = first + entry.plan.steps[first..].iter().position(|step| std::ptr::eq(step.node, node))?;
    PLACE.set((entry, index));
    Some((entry, &entry.plan.steps[index..]))
}

fn run(entry: &Entry, params: &ggml_compute_params, stage: &Stage, next: Option<&Step>) -> bool {
    let cpu = entry.planner.cpu;
    // SAFETY: every thread of the pool runs the same stage, so all of them reach each barrier.
    let barrier = || unsafe { (cpu.host.barrier)(params.threadpool) };
    let (index, size, work) = (params.ith as usize, params.nth as usize, params.wdata.cast());
    let team = Team { index, size, work, barrier: &barrier, queue: &entry.queue, keeps_rows: entry.is_numa };
    let worker = Worker { team, cpu, params };
    let has_run = (stage.run)(&worker);
    if has_run {
        if let Some(prefetch) = next.and_then(|step| step.stages().next()?.prefetch.as_ref()) {
            prefetch(&worker.team);
        }
        count(params, &stage.counts);
    }
    has_run
}

/// One thread counts for the team.
fn count(params: &ggml_compute_params, counts: &[Count]) {
    if params.ith == 0 {
        counts.iter().for_each(Count::add);
    }
}
