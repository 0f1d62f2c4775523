//! A group of matmuls with the ops on both sides of it.
//!
//! - The **prologue** is a norm of the input. Each thread computes it again for itself, which is quicker than waiting for one.
//! - The **epilogue** works value by value on the results, as a GLU or a residual does. A thread computes it for the rows
//!   that it has just multiplied.

use std::ops::Range;

use ggml_sys::ggml_tensor;
use lf_kernels::Arena;

use super::super::STATE;
use super::sources;
use crate::cpu::matmul::{Epilogue, Group};
use crate::cpu::{Cpu, Node, PREFILL_ROWS, Planner, Stage, Worker, is_wanted_by_another};
use crate::graph::Tensor;

const MOST_IN_EPILOGUE: usize = 4;

fn is(a: &ggml_tensor, b: &ggml_tensor) -> bool {
    std::ptr::eq(a, b)
}

/// How many of the leading nodes are a norm with its weights and bias, each computed from the one before.
fn norm_length(cpu: Cpu, nodes: &[Node]) -> usize {
    let is_plain = |node: &ggml_tensor| cpu.computes(node) && sources(node).chain([node]).all(Tensor::is_floats);
    if !matches!(cpu.op_of(nodes[0]), "RMS_NORM" | "NORM") || !is_plain(nodes[0]) {
        return 0;
    }
    let follows = |(op, pair): &(&str, &[Node])| {
        cpu.op_of(pair[1]) == *op && is_plain(pair[1]) && pair[1].source(0).is_some_and(|first| is(first, pair[0]))
    };
    1 + ["MUL", "ADD"].into_iter().zip(nodes.windows(2)).take_while(follows).count()
}

/// Whether stock gives each value the same bits, however a row is cut at multiples of 16.
fn works_by_value(cpu: Cpu, node: &ggml_tensor) -> bool {
    match cpu.op_of(node) {
        "ADD" | "MUL" => true,
        // With a bias, stock's vector loop may round once where its scalar loop rounds twice.
        "SCALE" => node.op_params[1] == 0,
        "GLU" => node.source(1).is_some(),
        _ => false,
    }
}

struct Parts<'a> {
    prologue: &'a [Node],
    matmuls: &'a [Node],
    epilogue: &'a [Node],
}

impl Parts<'_> {
    /// What the stage writes row by row.
    fn results(&self) -> impl Iterator<Item = Node> {
        self.matmuls.iter().chain(self.epilogue).copied()
    }

    /// What any thread may read whole, until the stage ends.
    fn shared_inputs(&self) -> impl Iterator<Item = Node> {
        let before = self.prologue.iter().chain(self.matmuls).flat_map(|node| sources(node));
        before.chain(self.prologue.iter().copied())
    }

    /// The first thread also writes the prologue's own tensors, for any later reader, while the others still read its sources.
    fn has_safe_prologue(&self) -> bool {
        let Some(last) = self.prologue.last() else { return true };
        let chained = |node: &Node| sources(node).skip(usize::from(!is(node, self.prologue[0])));
        let read_by_others = || {
            let ids = self.matmuls[0].source(2);
            self.prologue.iter().flat_map(chained).chain(ids).chain(self.epilogue.iter().flat_map(|node| sources(node)))
        };
        self.matmuls[0].source(1).is_some_and(|input| is(input, last))
            && self.prologue.iter().all(|written| !read_by_others().any(|read| read.overlaps(written)))
    }

    fn has_safe_results(&self) -> bool {
        let shape = self.matmuls[0].ne;
        let operands = || self.epilogue.iter().flat_map(|node| sources(node));
        // The same values of two such tensors belong to one thread.
        let may_meet = |written: Node, other: Node| {
            (written.data, written.ne) == (other.data, other.ne) || !written.overlaps(other)
        };
        let has_whole_rows = |tensor: Node| tensor.is_floats() && tensor.ne == shape;
        let is_one_row = |tensor: Node| tensor.is_floats() && tensor.ne == [shape[0], 1, 1, 1];
        let has_shapes =
            self.results().all(has_whole_rows) && operands().all(|each| has_whole_rows(each) || is_one_row(each));
        (self.epilogue.is_empty() || has_shapes)
            && self.results().all(|written| {
                !self.shared_inputs().any(|input| input.overlaps(written))
                    && self.results().chain(operands()).all(|other| may_meet(written, other))
            })
    }
}

pub fn plan(planner @ Planner { cpu, threads, .. }: Planner, nodes: &[Node]) -> Option<Stage> {
    let (prologue, rest) = nodes.split_at(norm_length(cpu, nodes));
    // Another patch's norm has other bits than stock's, and must have them in every batch.
    if !prologue.is_empty() && is_wanted_by_another(planner, &STATE, nodes) {
        return None;
    }
    let group = Group::find(planner, rest).filter(|group| prologue.is_empty() || group.has_small_input())?;
    let (matmuls, rest) = rest.split_at(group.nodes());
    let tokens =
        if matmuls[0].source(2).is_some() { matmuls[0].size(2) } else { matmuls[0].count() / matmuls[0].size(0) };
    if tokens >= PREFILL_ROWS {
        return None;
    }
    let longest = rest.iter().take(MOST_IN_EPILOGUE).take_while(|node| cpu.computes(node) && works_by_value(cpu, node));
    let mut choices = (0..=longest.count()).rev().map(|length| Parts { prologue, matmuls, epilogue: &rest[..length] });
    let parts = choices.find(|parts| parts.has_safe_prologue() && parts.has_safe_results())?;
    let (prologue, epilogue) = (prologue.to_vec(), parts.epilogue.to_vec());
    if prologue.is_empty() && epilogue.is_empty() {
        return None;
    }

    // The threads' own copies of the input follow the group's part of the work buffer.
    let (group_bytes, values) = (group.work_size(threads), prologue.first().map_or(0, |norm| norm.count()));
    let own_copy =
        move |arena: &mut Arena, thread| arena.per_thread(thread, threads, |arena| arena.take::<f32>(values));
    let work_size = group_bytes + Arena::measure(|arena| own_copy(arena, 0));
    let count = prologue.len() + matmuls.len() + epilogue.len();
    Some(group.into_stage(count, work_size, !epilogue.is_empty(), move |group, worker| {
        let team = &worker.team;
        let copy = own_copy(&mut Arena::new(team.work.wrapping_add(group_bytes)), team.index);
        // SAFETY: `Parts` has checked the shapes, and that no thread writes what another touches. All threads run the stage.
        unsafe {
            let values = (!prologue.is_empty()).then(|| compute_prologue(worker, &prologue, copy));
            let finish = |rows: Range<usize>, products: &[u32]| compute_epilogue(worker, &epilogue, rows, products);
            group.run(values, (!epilogue.is_empty()).then_some(&finish as Epilogue<'_>), team);
        }
    }))
}

/// Returns where this thread's result lies: in the last node for the first thread, and in `copy` for the others.
unsafe fn compute_prologue(worker: &Worker<'_>, prologue: &[Node], copy: *mut f32) -> *const f32 {
    let mut result = copy;
    for (index, node) in prologue.iter().enumerate() {
        let (mut own, mut earlier) = (**node, **node);
        if worker.team.index > 0 {
            (own.data, earlier.data) = (copy.cast(), copy.cast());
            own.src[0] = if index == 0 { node.src[0] } else { &raw mut earlier };
        }
        // SAFETY: passed on from the caller. These ops need no work buffer.
        unsafe { worker.compute_alone(&own, &mut []) };
        result = own.data.cast();
    }
    result
}

unsafe fn compute_epilogue(worker: &Worker<'_>, epilogue: &[Node], rows: Range<usize>, products: &[u32]) {
    for product in products {
        let slice = |tensor: &ggml_tensor| {
            let (width, bytes) = (tensor.size(0), 4 * rows.len());
            let first = if tensor.count() == width { 0 } else { *product as usize * width } + rows.start;
            let data = tensor.data.wrapping_byte_add(4 * first);
            ggml_tensor { ne: [rows.len() as i64, 1, 1, 1], nb: [4, bytes, bytes, bytes], data, ..*tensor }
        };
        for node in epilogue {
            let (mut own, mut operands) = (slice(node), [0, 1].map(|index| node.source(index).map(slice)));
            for (source, operand) in own.src.iter_mut().zip(&mut operands) {
                *source = operand.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut);
            }
            // SAFETY: passed on from the caller. These ops need no work buffer.
            unsafe { worker.compute_alone(&own, &mut []) };
        }
    }
}
