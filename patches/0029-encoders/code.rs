//! Encoders: the F16 matmuls of embedding models and vision towers, and the ops between them.

mod chain;
mod pooling;

use std::sync::OnceLock;

use ggml_sys::ggml_tensor;
use lf_kernels::rows::Gelu;

use crate::Code;
use crate::cpu::{Cpu, Fusion, Node, Op};
use crate::graph::{Tensor, is_leaf};

pub static CODE: Code = Code {
    cpu_ops: &[Op { name: "NORM", plan: chain::plan_alone }, Op { name: "UNARY", plan: chain::plan_alone }],
    cpu_fusion: Some(Fusion {
        order: |_, _| (),
        plan: |planner, nodes| chain::plan(planner, nodes).or_else(|| pooling::plan(planner, nodes)),
    }),
    cpu_is_encoder: Some(is_encoder),
    ..Code::NONE
};

/// An encoder has attention, and neither reads nor writes a cache. So it never generates token by token, which integers
/// would slow down.
fn is_encoder(cpu: Cpu, nodes: &[Node]) -> bool {
    // SAFETY: a view's owner lives as long as the graph.
    let is_stored = |tensor: &ggml_tensor| is_leaf(unsafe { &*tensor.owner() });
    let with_op = |op: &'static str| nodes.iter().filter(move |node| cpu.op_of(node) == op);
    with_op("FLASH_ATTN_EXT").next().and_then(|node| node.source(1)).is_some_and(|keys| !is_stored(keys))
        && !with_op("SET_ROWS").any(|node| is_stored(node))
}

/// Each form of GELU with its number among the unary ops, which moves between bases.
static GELUS: OnceLock<[(i32, Gelu); 3]> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_encoders_note_gelus(tanh: i32, erf: i32, quick: i32) {
    GELUS.get_or_init(|| [(tanh, Gelu::Tanh), (erf, Gelu::Erf), (quick, Gelu::Quick)]);
}
