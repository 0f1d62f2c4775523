//! What reading the nodes of DeltaNet and of Mamba has in common.

use ggml_sys::{GGML_TYPE_F32, ggml_tensor};
use lf_kernels::attention::Rows;

use crate::Decline;
use crate::graph::Tensor;

pub const SHAPE: Decline = Decline::because("shape", "the kernel does not cover this layout of the tensors");

/// The node's first `N` sources, if it and they have rows of floats.
pub fn float_sources<const N: usize>(node: &ggml_tensor) -> Result<[&ggml_tensor; N], Decline> {
    let is_floats =
        |tensor: &&ggml_tensor| tensor.type_ == GGML_TYPE_F32 && tensor.nb[0] == 4 && !tensor.ne.contains(&0);
    let sources = std::array::from_fn(|index| node.source(index).filter(is_floats));
    if sources.iter().any(Option::is_none) || !is_floats(&node) || !node.is_packed(4 * node.size(0)) {
        return Err(SHAPE);
    }
    Ok(sources.map(|source| source.unwrap_or(node)))
}

pub fn rows_of(tensor: &ggml_tensor) -> Rows {
    Rows { data: tensor.data.cast(), strides: [tensor.nb[1], tensor.nb[2], tensor.nb[3]] }
}
