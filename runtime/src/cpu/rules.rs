//! How a patch says which CPU ops it takes.

use ggml_sys::ggml_tensor;
use lf_kernels::Team;
use lf_kernels::attention::Split;
use lf_kernels::matmul::WeightType;

use super::host::Cpu;
use crate::Decline;
use crate::nodes::attention::Call;

/// The least batch that counts as prefill. Smaller ones are decode and verify.
pub const PREFILL_ROWS: usize = 32;

pub type AttentionRule = fn(&Call) -> Result<Split, Decline>;

/// What a patch chooses a matmul by.
#[derive(Debug, Clone, Copy)]
pub struct MatmulCall {
    pub tokens: usize,
    /// `None` for a type that has no kernel.
    pub weights: Option<WeightType>,
    pub is_quantized: bool,
    /// Why no kernel reads these weights, if none does.
    pub kernel: Result<(), Decline>,
}

#[derive(Clone, Copy)]
pub struct MatmulRules {
    pub takes: fn(&MatmulCall) -> Result<(), Decline>,
    /// Whether matmuls that read one input form one launch.
    pub groups: fn() -> bool,
    pub mixes_types: fn() -> bool,
    /// Whether taken weights that have no kernel go through the base's kernel for one token, to keep a token's bits.
    pub row_by_row: bool,
}

/// Any other op, which the patch reads and computes by itself.
#[derive(Clone, Copy)]
pub struct Op {
    /// As `ggml_op_name` gives it.
    pub name: &'static str,
    /// For this many threads.
    pub work_size: fn(Cpu, usize) -> usize,
    /// Every thread calls it for the same allocated node, and all must give the same answer.
    pub compute: unsafe fn(Cpu, &ggml_tensor, &Team<'_>) -> Result<(), Decline>,
}

/// Several nodes that the patch computes in one step.
#[derive(Clone, Copy)]
pub struct Fusion {
    /// The op of the first node, as `ggml_op_name` gives it.
    pub first: &'static str,
    /// Brings the nodes together, before the graph is allocated.
    pub order: fn(Cpu, &mut [&ggml_tensor]),
    /// Says how many of the leading nodes it computed, or 0. Every thread calls it, with the work buffer of the patch's ops.
    pub compute: unsafe fn(Cpu, &[&ggml_tensor], &Team<'_>) -> usize,
}
