//! `FLASH_ATTN_EXT` on the CPU: plans the kernel for the first patch that takes the node.

use ggml_sys::ggml_tensor;
pub use lf_kernels::attention::Split;
use lf_kernels::attention::{Attention, Order, Problem};
use once_cell::sync::OnceCell;

use super::host::Cpu;
use super::patches::{first_to_take, patches};
use super::positions::order_of;
pub use super::rules::AttentionRule as Rule;
use super::stage::{Count, Node, Planner, Stage};
use crate::Decline;
use crate::graph::Tensor;
pub use crate::nodes::attention::{CacheType, Call};
use crate::nodes::attention::{SHAPE, describe};

const MASK: usize = 3;
const KV_ROWS: usize = 5;

/// Why the patches would leave the node to stock, if one of them would explain that.
pub(super) fn foresee(cpu: Cpu, node: &ggml_tensor) -> Option<Decline> {
    let outcomes: Option<Vec<_>> =
        patches(|code| code.cpu_attention).map(|(_, rule)| prepare(cpu, rule, node).err()).collect();
    outcomes?.into_iter().find(|decline| decline.explanation.is_some())
}

/// Whether our kernel takes the node, but must sum its columns in the order of the cache's cells.
pub(super) fn lacks_positions(cpu: Cpu, node: &ggml_tensor) -> bool {
    let is_taken = patches(|code| code.cpu_attention).any(|(_, rule)| prepare(cpu, rule, node).is_ok());
    is_taken && computes_its_cells(node)
}

fn computes_its_cells(node: &ggml_tensor) -> bool {
    [MASK, KV_ROWS].into_iter().filter_map(|source| node.source(source)).any(|input| !crate::graph::is_leaf(input))
}

pub(super) fn plan(Planner { cpu, threads, is_encoder }: Planner, node: Node) -> Result<Stage, Vec<Count>> {
    // Hidden cells count too, since only the mask's values tell them apart.
    let work = node
        .source(0)
        .zip(Call::of(node).ok())
        .map_or(0, |(q, call)| (q.size(0) + node.size(0)) * node.size(1) * node.size(2) * node.size(3) * call.columns);
    first_to_take(patches(|code| code.cpu_attention), work as u64, |rule| {
        let ((kernel, problem, split), by_columns) = (prepare(cpu, rule, node)?, OnceCell::new());
        // Decode must round as prefill does, and one query row for each KV head would not repay that.
        let repays_rounding = is_encoder || problem.heads > problem.kv_heads;
        // A tile shares its scales. Without positions, which cells form a tile depends on the other clients.
        let problem =
            Problem { may_round: problem.may_round && repays_rounding && !computes_its_cells(node), ..problem };
        // The order compares the clients' cells, so those must be known before the graph starts.
        let knows_cells = node.source(KV_ROWS).is_none_or(crate::graph::is_leaf);
        // SAFETY: a mask gets its positions as it is filled, which is before its graph starts.
        let by_positions =
            move || node.source(MASK).filter(|_| knows_cells).and_then(|mask| unsafe { order_of(mask, &problem) });
        let stage = Stage::new(1, kernel.work_size(&problem, split, threads), move |worker| {
            let order = by_positions().unwrap_or_else(|| by_columns.get_or_init(|| Order::by_columns(&problem)));
            // SAFETY: `describe` checked the shapes, and every thread runs the stage.
            unsafe { kernel.run(&problem, order, split, &worker.team) }
        });
        // Sorting the columns beforehand spares the other threads a wait.
        Ok(Stage { prepare: Some(Box::new(move || _ = by_positions())), ..stage })
    })
}

fn prepare(cpu: Cpu, rule: Rule, node: &ggml_tensor) -> Result<(Attention, Problem, Split), Decline> {
    let split = rule(&Call::of(node)?)?;
    // Whichever patch takes this batch, it must round as the others do.
    let may_round = patches(|code| code.cpu_rounds_cache).any(|(_, is_wanted)| is_wanted());
    Ok((Attention::new(cpu.isa).ok_or(SHAPE)?, Problem { may_round, ..describe(node)? }, split))
}
