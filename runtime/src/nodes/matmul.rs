//! Reads a `MUL_MAT` or `MUL_MAT_ID` node.

use ggml_sys::{GGML_TENSOR_FLAG_COMPUTE, GGML_TYPE_F32, ggml_op, ggml_tensor};

use crate::Decline;
use crate::graph::{Tensor, is_dense_weight};

pub const WEIGHT_TYPE: Decline = Decline::because("weight_type", "it has no kernel for this type of weights");
const EXPERTS: Decline = Decline::because("experts", "it does not take the experts of a MoE model");
pub(crate) const NOT_DENSE: Decline = Decline::because("not_dense", "it takes stored matrices, not views or results");
pub(crate) const INPUT: Decline = Decline::because("input", "it takes f32 tokens with no gaps between them");
/// The base has a special kernel for it, such as the rotation of a quantized cache.
pub(crate) const HINT: Decline = Decline::routine("hint");

/// The precision of the sums, the hint, and the precision of each operand.
const KNOWN_PARAMS: usize = 4;

#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub node: &'a ggml_tensor,
    pub weights: &'a ggml_tensor,
    pub input: &'a ggml_tensor,
    pub tokens: usize,
    pub rows: usize,
    pub columns: usize,
    has_experts: bool,
}

impl<'a> Product<'a> {
    pub(crate) fn of(node: &'a ggml_tensor, mul_mat_id: ggml_op) -> Result<Self, Decline> {
        let (Some(weights), Some(input)) = (node.source(0), node.source(1)) else { return Err(NOT_DENSE) };
        let has_experts = node.op == mul_mat_id;
        super::foreign::require_known(node, if has_experts { 3 } else { 2 }, KNOWN_PARAMS)?;
        let tokens = if has_experts { input.size(2) } else { tokens_of(input) };
        Ok(Self { node, weights, input, tokens, rows: weights.size(1), columns: weights.size(0), has_experts })
    }

    /// Declines all but a stored matrix times plain f32 tokens.
    pub(crate) fn require_dense(&self) -> Result<(), Decline> {
        let is_plain = |tensor: &ggml_tensor| {
            tensor.type_ == GGML_TYPE_F32 && tensor.nb[0] == 4 && tensor.is_packed(4 * tensor.size(0))
        };
        if self.has_experts {
            Err(EXPERTS)
        } else if !is_dense_weight(self.weights) {
            Err(NOT_DENSE)
        } else if self.node.op_params[1] != 0 {
            Err(HINT)
        } else if !is_plain(self.input) || !is_plain(self.node) || self.tokens * self.rows * self.columns == 0 {
            Err(INPUT)
        } else {
            Ok(())
        }
    }
}

pub(crate) fn tokens_of(input: &ggml_tensor) -> usize {
    input.size(1) * input.size(2) * input.size(3)
}

/// Whether `node` is a matmul that is to be computed from the input of `first`.
pub(crate) fn reads_same_input(node: &ggml_tensor, first: &ggml_tensor, mul_mat: ggml_op) -> bool {
    node.op == mul_mat && node.src[1] == first.src[1] && node.flags & GGML_TENSOR_FLAG_COMPUTE as i32 != 0
}
