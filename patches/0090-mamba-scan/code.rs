//! Mamba-2 on the CPU: reads the `SSM_SCAN` node, and runs our kernel on it.

use ggml_sys::{GGML_TYPE_I32, ggml_tensor};
use lf_kernels::attention::Rows;
use lf_kernels::mamba::{Mamba, SelectiveScan};

use crate::cpu::{Node, Op, Planner, Stage};
use crate::graph::Tensor;
use crate::nodes::foreign::require_known;
use crate::nodes::recurrent::{SHAPE, float_sources, rows_of};
use crate::{Code, Decline};

pub static CODE: Code = Code { cpu_ops: &[Op { name: "SSM_SCAN", plan }], ..Code::NONE };

const MAMBA_1: Decline = Decline::because("mamba_1", "it takes one decay for each head, as Mamba-2 has");
const SIZE: Decline =
    Decline::because("head_size", "it takes state sizes in steps of 16, and head sizes in steps of 4");

fn plan(planner: Planner, node: Node) -> Result<Stage, Decline> {
    let (kernel, scan) = (Mamba::new(planner.cpu.isa).ok_or(SHAPE)?, scan_of(node)?);
    // SAFETY: the shapes are checked, and every thread runs the stage. As stock does, it trusts llama's ids.
    Ok(Stage::new(1, 0, move |worker| unsafe { kernel.scan(&scan, &worker.team) }))
}

fn scan_of(node: &ggml_tensor) -> Result<SelectiveScan, Decline> {
    require_known(node, 7, 1)?;
    let [states, x, dt, a, b, c] = float_sources(node)?;
    let ids = node.source(6).filter(|ids| ids.type_ == GGML_TYPE_I32 && ids.nb[0] == 4).ok_or(SHAPE)?;
    let [channels, heads, tokens, sequences] = x.ne.map(|size| size as usize);
    let (size, snapshots) = (states.size(0), node.op_params[0].max(0) as usize);
    if a.size(0) != 1 {
        return Err(MAMBA_1);
    }
    if !SelectiveScan::takes(size, channels) {
        return Err(SIZE);
    }
    let is_covered = states.is_packed(4 * size)
        && states.ne[1..3] == x.ne[..2]
        && dt.ne[..3] == x.ne[1..]
        && (a.is_packed(4) && a.count() == heads)
        && (b.ne == c.ne && b.size(0) == size && b.ne[2..] == x.ne[2..] && heads.is_multiple_of(b.size(1)))
        && ids.size(0) == sequences
        && snapshots > 0
        && node.count() == x.count() + snapshots * size * channels * heads * sequences;
    let scan = SelectiveScan {
        x: rows_of(x),
        dt: Rows { data: dt.data.cast(), strides: [dt.nb[0], dt.nb[1], dt.nb[2]] },
        a: a.data.cast(),
        b: rows_of(b),
        c: rows_of(c),
        states: states.data.cast(),
        ids: ids.data.cast(),
        out: node.data.cast(),
        new_states: node.data.cast::<f32>().wrapping_add(x.count()),
        snapshots,
        size,
        channels,
        heads,
        groups: b.size(1),
        tokens,
        sequences,
    };
    is_covered.then_some(scan).ok_or(SHAPE)
}
