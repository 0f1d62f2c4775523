//! The sum of a token's experts, each times its weight. The graph has a `MUL`, a `VIEW` for each expert, and a chain of
//! `ADD`s. This takes each token through all of them while it is in the cache, and writes the very bits that they would.

use ggml_sys::ggml_tensor;
use lf_kernels::{Arena, Team, rows};

use crate::cpu::{Cpu, Node, Planner, Stage};
use crate::graph::Tensor;

/// The columns of one piece of work.
const WIDTH: usize = 512;

struct Sum {
    experts: Node,
    weights: Node,
    weighted: Node,
    additions: Vec<Node>,
}

impl Sum {
    fn find(cpu: Cpu, nodes: &[Node]) -> Option<Self> {
        if cpu.op_of(nodes[0]) != "MUL" {
            return None;
        }
        let (weighted, experts, weights) = (nodes[0], nodes[0].source(0)?, nodes[0].source(1)?);
        let [columns, used, tokens, _] = weighted.ne;
        if weights.ne != [1, used, tokens, 1] || experts.ne != [columns, used, tokens, 1] || used < 2 || tokens == 0 {
            return None;
        }
        let (views, additions) = nodes.get(1..2 * used as usize)?.split_at(used as usize);
        let is_view = |(slot, view): (usize, &&ggml_tensor)| {
            let is_placed = view.data == weighted.data.wrapping_byte_add(slot * weighted.nb[1]);
            cpu.op_of(view) == "VIEW" && is_placed && view.ne == [columns, tokens, 1, 1] && view.nb[1] == weighted.nb[2]
        };
        let is_addition = |(slot, sum): (usize, &&ggml_tensor)| {
            let earlier = if slot == 0 { views[0] } else { additions[slot - 1] };
            let is_chained = std::ptr::eq(sum.src[0], earlier) && std::ptr::eq(sum.src[1], views[slot + 1]);
            cpu.op_of(sum) == "ADD" && is_chained && sum.is_floats()
        };
        // The allocator gives a later node the memory that an earlier one is done with, and here none is done yet.
        let all = || [experts, weighted].into_iter().chain(additions.iter().copied());
        let may_meet = |a: &ggml_tensor, b: &ggml_tensor| (a.data, a.ne) == (b.data, b.ne) || !a.overlaps(b);
        let fits = [experts, weights, weighted].iter().all(|tensor| tensor.is_floats())
            && views.iter().enumerate().all(is_view)
            && additions.iter().enumerate().all(is_addition)
            && all().all(|a| all().all(|b| may_meet(a, b)));
        fits.then(|| Self { experts, weights, weighted, additions: additions.to_vec() })
    }
}

pub fn plan(Planner { cpu, threads, .. }: Planner, nodes: &[Node]) -> Option<Stage> {
    let sum = Sum::find(cpu, nodes)?;
    let work_size = (1..=threads).map(|team| Arena::measure(|arena| factors(arena, &sum, 0, team))).max()?;
    // SAFETY: `find` checked the shapes, and every thread runs the stage.
    Some(Stage::new(2 * sum.weighted.size(1), work_size, move |worker| unsafe { compute(&sum, &worker.team) }))
}

/// Room for a thread's copy of the weights, which a sum may overwrite.
fn factors(arena: &mut Arena, sum: &Sum, thread: usize, threads: usize) -> *mut f32 {
    let own_tokens = sum.weighted.size(2).div_ceil(threads) + 2;
    arena.per_thread(thread, threads, |arena| arena.take(own_tokens * sum.weighted.size(1)))
}

unsafe fn compute(sum: &Sum, team: &Team<'_>) {
    let Sum { experts, weights, weighted, additions } = sum;
    let [columns, used, tokens] = [0, 1, 2].map(|dimension| weighted.size(dimension));
    let pieces = columns.div_ceil(WIDTH);
    let share = team.share(tokens * pieces);
    let own_tokens = share.start / pieces..share.end.div_ceil(pieces);
    let at = |tensor: &ggml_tensor, offset: usize| tensor.data.cast::<f32>().wrapping_add(offset);
    // SAFETY: `find` checked the shapes, and each thread has columns of its own.
    unsafe {
        let (copy, count) = (factors(&mut Arena::new(team.work), sum, team.index, team.size), own_tokens.len() * used);
        copy.copy_from_nonoverlapping(at(weights, own_tokens.start * used), count);
        let factors = std::slice::from_raw_parts(copy, count);
        if additions.iter().any(|sum| sum.overlaps(weights)) {
            (team.barrier)();
        }
        for piece in share {
            let (token, first) = (piece / pieces, piece % pieces * WIDTH);
            let (count, row) = (WIDTH.min(columns - first), |slot: usize| (token * used + slot) * columns + first);
            for (slot, factor) in factors[(token - own_tokens.start) * used..][..used].iter().enumerate() {
                rows::scale(at(weighted, row(slot)), at(experts, row(slot)), *factor, count);
            }
            let mut earlier = at(weighted, row(0));
            for (slot, sum) in (1..).zip(additions) {
                let out = at(sum, token * columns + first);
                rows::add(out, earlier, at(weighted, row(slot)), count);
                earlier = out;
            }
        }
    }
}
