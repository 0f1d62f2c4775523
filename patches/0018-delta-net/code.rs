//! DeltaNet on the CPU: reads the `GATED_DELTA_NET` and `SSM_CONV` nodes, and runs our kernels on them.

mod in_place;
mod snapshots;

use ggml_sys::ggml_tensor;
use lf_kernels::delta_net::{Convolution, DeltaNet, DeltaRule};

use crate::cpu::{Fusion, Node, Op, Planner, Stage};
use crate::graph::Tensor;
use crate::nodes::foreign::require_known;
use crate::nodes::recurrent::{SHAPE, float_sources, rows_of};
use crate::{Code, Decline};

pub static CODE: Code = Code {
    cpu_ops: &[
        Op { name: "GATED_DELTA_NET", plan: plan_rule },
        Op { name: "SSM_CONV", plan: plan_convolution },
        Op { name: "SET_ROWS", plan: snapshots::plan },
    ],
    cpu_fusion: Some(Fusion { order: in_place::order, plan: in_place::plan }),
    ..Code::NONE
};

const HEAD_SIZE: Decline = Decline::because("head_size", "it takes head sizes up to 512, in steps of 16");
const TAPS: Decline =
    Decline::because("convolution", "it takes convolutions of 4 taps, over a multiple of 16 channels");

fn plan_rule(planner: Planner, node: Node) -> Result<Stage, Decline> {
    let (kernel, rule) = (DeltaNet::new(planner.cpu.isa).ok_or(SHAPE)?, rule_of(node)?);
    // SAFETY: the shapes are checked, and every thread runs the stage.
    Ok(Stage::new(1, 0, move |worker| unsafe { kernel.apply(&rule, &worker.team) }))
}

fn rule_of(node: &ggml_tensor) -> Result<DeltaRule, Decline> {
    require_known(node, 6, 1)?;
    let [queries, keys, values, gates, betas, states] = float_sources(node)?;
    let ([size, heads, tokens, sequences], snapshots) =
        (values.ne.map(|size| size as usize), node.op_params[0] as usize);
    if !DeltaRule::takes_size(size) {
        return Err(HEAD_SIZE);
    }
    let is_covered = queries.ne == keys.ne
        && [keys.size(0), keys.size(2), keys.size(3)] == [size, tokens, sequences]
        && [gates, betas].iter().all(|factors| factors.ne[1..] == values.ne[1..])
        && [1, size].contains(&gates.size(0))
        && states.is_packed(4 * states.size(0))
        && states.count() == size * size * heads * sequences
        && (1..=i32::MAX as usize).contains(&snapshots)
        && node.count() == values.count() + snapshots * states.count();
    let rule = DeltaRule {
        queries: rows_of(queries),
        keys: rows_of(keys),
        values: rows_of(values),
        gates: rows_of(gates),
        betas: rows_of(betas),
        has_gate_per_column: gates.size(0) == size,
        states: states.data.cast(),
        out: node.data.cast(),
        new_states: node.data.cast::<f32>().wrapping_add(values.count()),
        snapshots,
        size,
        heads,
        key_heads: keys.size(1),
        tokens,
        sequences,
    };
    is_covered.then_some(rule).ok_or(SHAPE)
}

fn plan_convolution(planner: Planner, node: Node) -> Result<Stage, Decline> {
    require_known(node, 2, 0)?;
    let [input, weights] = float_sources(node)?;
    let (channels, tokens) = (node.size(0), node.size(1));
    if weights.size(0) != Convolution::TAPS || !channels.is_multiple_of(Convolution::CHANNEL_STEP) {
        return Err(TAPS);
    }
    let is_covered = input.nb[1] == 4 * (tokens + Convolution::TAPS - 1) && weights.is_packed(4 * Convolution::TAPS);
    let convolution = Convolution {
        input: input.data.cast(),
        input_stride: input.nb[2],
        weights: weights.data.cast(),
        out: node.data.cast(),
        channels,
        tokens,
        sequences: node.size(2),
    };
    let kernel = DeltaNet::new(planner.cpu.isa).filter(|_| is_covered).ok_or(SHAPE)?;
    // SAFETY: as above.
    Ok(Stage::new(1, 0, move |worker| unsafe { kernel.convolve(&convolution, &worker.team) }))
}
