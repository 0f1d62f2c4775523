//! `FLASH_ATTN_EXT` on the CPU: runs the kernel for the first patch that takes the node.

use ggml_sys::{ggml_compute_params, ggml_tensor};
pub use lf_kernels::attention::Split;
use lf_kernels::attention::{Attention, Order, Problem};

use super::host::Cpu;
use super::positions::order_of;
pub use super::rules::AttentionRule as Rule;
use super::takers::{WORK_SIZE, first_to_compute, patches};
use crate::Decline;
use crate::graph::Tensor;
pub use crate::nodes::attention::{CacheType, Call};
use crate::nodes::attention::{SHAPE, describe};

const MASK: usize = 3;

pub(super) fn work_size(cpu: Cpu, threads: usize, node: &ggml_tensor) -> usize {
    let size = |(_, rule)| {
        let (kernel, problem, split) = prepare(cpu, rule, node).ok()?;
        // Sorting the columns now spares the other threads a wait.
        // SAFETY: a mask gets its positions as it is filled.
        node.source(MASK).and_then(|mask| unsafe { order_of(mask, &problem) });
        Some(kernel.work_size(&problem, split, threads))
    };
    patches(|code| code.cpu_attention).find_map(size).unwrap_or(0)
}

/// Why the patches would leave the node to stock, if one of them would explain that.
pub(super) fn foresee(cpu: Cpu, node: &ggml_tensor) -> Option<Decline> {
    let outcomes: Option<Vec<_>> =
        patches(|code| code.cpu_attention).map(|(_, rule)| prepare(cpu, rule, node).err()).collect();
    outcomes?.into_iter().find(|decline| decline.explanation.is_some())
}

/// Whether our kernel takes the node, but must sum its columns in the order of the cache's cells.
pub(super) fn lacks_positions(cpu: Cpu, node: &ggml_tensor) -> bool {
    let is_taken = patches(|code| code.cpu_attention).any(|(_, rule)| prepare(cpu, rule, node).is_ok());
    is_taken && node.source(MASK).is_some_and(|mask| !crate::graph::is_leaf(mask))
}

pub(super) unsafe fn compute(cpu: Cpu, params: &ggml_compute_params, node: &ggml_tensor) -> bool {
    // Hidden cells count too, since only the mask's values tell them apart.
    let work = node
        .source(0)
        .zip(Call::of(node).ok())
        .map_or(0, |(q, call)| (q.size(0) + node.size(0)) * node.size(1) * node.size(2) * node.size(3) * call.columns);
    first_to_compute(params, patches(|code| code.cpu_attention), work as u64, |rule| {
        let (kernel, problem, split) = prepare(cpu, rule, node)?;
        if kernel.work_size(&problem, split, params.nth as usize) > params.wsize {
            return Err(WORK_SIZE);
        }
        // SAFETY: `describe` checked the shapes, and the caller is every thread of the pool.
        cpu.with_team(params, |team| unsafe {
            match node.source(MASK).and_then(|mask| order_of(mask, &problem)) {
                Some(order) => kernel.run(&problem, order, split, team),
                None => kernel.run(&problem, &Order::by_columns(&problem), split, team),
            }
        });
        Ok(())
    })
}

fn prepare(cpu: Cpu, rule: Rule, node: &ggml_tensor) -> Result<(Attention, Problem, Split), Decline> {
    let split = rule(&Call::of(node)?)?;
    Ok((Attention::new(cpu.isa).ok_or(SHAPE)?, describe(node)?, split))
}
