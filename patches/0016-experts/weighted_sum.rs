//! The sum of a token's experts, each times its weight. The graph has a `MUL`, a `VIEW` for each expert, and a chain of
//! `ADD`s. This takes each token through all of them while it is in the cache, and writes the very bits that they would.

use std::ops::Range;

use ggml_sys::ggml_tensor;
use lf_kernels::{Team, rows};

use crate::cpu::Cpu;
use crate::graph::Tensor;

/// The columns of one piece of work.
const WIDTH: usize = 512;

struct Sum<'a> {
    experts: &'a ggml_tensor,
    weights: &'a ggml_tensor,
    weighted: &'a ggml_tensor,
    additions: &'a [&'a ggml_tensor],
}

fn overlap(a: Range<usize>, b: Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

impl<'a> Sum<'a> {
    fn find(cpu: Cpu, nodes: &'a [&'a ggml_tensor]) -> Option<Self> {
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
        let may_meet =
            |a: &ggml_tensor, b: &ggml_tensor| (a.data, a.ne) == (b.data, b.ne) || !overlap(a.span(), b.span());
        let fits = [experts, weights, weighted].iter().all(|tensor| tensor.is_floats())
            && views.iter().enumerate().all(is_view)
            && additions.iter().enumerate().all(is_addition)
            && all().all(|a| all().all(|b| may_meet(a, b)));
        fits.then_some(Self { experts, weights, weighted, additions })
    }
}

pub unsafe fn compute(cpu: Cpu, nodes: &[&ggml_tensor], team: &Team<'_>) -> usize {
    let Some(Sum { experts, weights, weighted, additions }) = Sum::find(cpu, nodes) else { return 0 };
    let [columns, used, tokens] = [0, 1, 2].map(|dimension| weighted.size(dimension));
    let pieces = columns.div_ceil(WIDTH);
    let share = team.share(tokens * pieces);
    let own_tokens = share.start / pieces..share.end.div_ceil(pieces);
    let at = |tensor: &ggml_tensor, offset: usize| tensor.data.cast::<f32>().wrapping_add(offset);
    // SAFETY: `find` checked the shapes, and each thread has columns of its own.
    unsafe {
        let factors =
            std::slice::from_raw_parts(at(weights, own_tokens.start * used), own_tokens.len() * used).to_vec();
        if additions.iter().any(|sum| overlap(sum.span(), weights.span())) {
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
    2 * used
}
