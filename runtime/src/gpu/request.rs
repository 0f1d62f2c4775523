//! The leading nodes of a GPU graph, as a patch chooses by them.

use std::ffi::CStr;
use std::ops::Range;

use ggml_sys::{GGML_TYPE_F16, ggml_tensor, ggml_type};
use lf_switches::Gpu;

use super::abi::{GemmPlan, Host, Narrow};
use super::variant::{MAX_GROUP, Tokens, Variant};
use crate::Decline;
use crate::graph::Tensor;
use crate::nodes::attention::{self, SHAPE};
use crate::nodes::matmul::{Product, reads_same_input};

/// The most blocks along a launch's second and third dimension.
const MAX_BLOCKS: usize = 65535;

/// `GGML_PREC_Q8`. A matmul's fourth parameter is the coarsest rounding that its input allows, and finer ones are smaller.
const PRECISION_Q8: i32 = 30;

const PRECISION: Decline = Decline::because("precision", "the model asks for more than 8 bits for a matmul's input");
const SPLIT: Decline = Decline::because("layout", "it does not take weights that are split among GPUs");
const HEAD_SIZE: Decline = Decline::because("head_size", "a GPU takes K and V heads of one size: 64, 128 or 256");
const SOFTCAP: Decline = Decline::because("softcap", "it has no softcap on a GPU");

const ALIBI: Decline = Decline::because("alibi", "it has no ALiBi bias on a GPU");
const HEAD_MASK: Decline = Decline::because("head_mask", "it has no mask for each head on a GPU");

/// What a patch chooses an attention node by.
#[derive(Debug, Clone, Copy)]
pub struct Attention {
    /// The query rows of each sequence.
    pub tokens: usize,
    pub cells: usize,
    /// The type of K and V, if they have the same and `caches.cuh` has a reader for it.
    pub cache: Option<ggml_type>,
}

pub struct Request<'a> {
    pub(super) host: &'static Host,
    pub gpu: &'a Gpu,
    pub nodes: &'a [&'a ggml_tensor],
    /// Whether the patch's first launch has failed, and it has said that it has another.
    pub is_second_try: bool,
}

impl<'a> Request<'a> {
    pub fn has_quantized_type(&self, weights: &ggml_tensor) -> bool {
        (self.host.is_quantized)(weights.type_)
    }

    pub fn narrow_use(&self, weights: &ggml_tensor) -> Narrow {
        (self.host.narrow_use)(weights.type_)
    }

    fn type_name(&self, tensor: &ggml_tensor) -> &'static str {
        // SAFETY: ggml has a constant name for each of its types.
        unsafe { CStr::from_ptr((self.host.type_name)(tensor.type_)) }.to_str().unwrap_or_default()
    }

    pub fn is_quantized(&self, product: &Product<'_>) -> bool {
        self.has_quantized_type(product.weights)
    }

    /// The first matmul if the patch `takes` it, and those after it that read its input and that `join` it.
    pub fn matmuls(
        &self,
        takes: impl Fn(&Product<'_>) -> Result<(), Decline>,
        join: impl Fn(&Product<'_>, &Product<'_>) -> bool,
    ) -> Result<Vec<Product<'a>>, Decline> {
        let read = |node: &'a ggml_tensor| {
            let product = Product::of(node, self.host.mul_mat_id)?;
            takes(&product)?;
            product.require_dense()?;
            let Product { weights, input, rows, columns, tokens, .. } = product;
            if (1..PRECISION_Q8).contains(&node.op_params[3]) {
                return Err(PRECISION);
            } else if !weights.extra.is_null() {
                return Err(SPLIT);
            }
            // The kernels read 16 bytes at a time, and count slices of 32 in an int.
            let is_covered = [node, weights, input].iter().all(|tensor| tensor.data.addr() % 16 == 0)
                && columns % 32 == 0
                && rows.max(tokens) * columns / 4 < i32::MAX as usize;
            is_covered.then_some(product).ok_or(SHAPE)
        };
        let mut group = vec![read(self.nodes[0])?];
        let later = self.nodes[1..].iter().take(MAX_GROUP - 1);
        for node in later.take_while(|node| reads_same_input(node, self.nodes[0], self.host.mul_mat)) {
            // The allocator may give a result the memory of an earlier member's weights, if they are only a copy.
            let is_apart = |member: &Product<'_>| !overlap(node, member.weights) && !overlap(node, member.node);
            match read(node) {
                Ok(product) if join(&group[0], &product) && group.iter().all(is_apart) => group.push(product),
                _ => break,
            }
        }
        Ok(group)
    }

    /// For matmuls that [`Self::matmuls`] gave.
    pub fn variant(&self, group: &[Product<'_>], tokens: Tokens, gemm: Option<GemmPlan>) -> Variant {
        let member =
            |index| group.get(index).map(|product: &Product<'_>| (self.type_name(product.weights), product.rows));
        Variant::Matmuls { weights: std::array::from_fn(member), columns: group[0].columns, tokens, gemm }
    }

    /// The first node's variant, if the GPU's kernels cover it and the patch `takes` it. `takes` says which batch sizes share a check.
    pub fn attention(&self, takes: impl Fn(&Attention) -> Result<Tokens, Decline>) -> Result<Variant, Decline> {
        let node = self.nodes[0];
        let [Some(q), Some(k), Some(v)] = [0, 1, 2].map(|index| node.source(index)) else { return Err(SHAPE) };
        let (cells, alignment) = (attention::Call::of(node)?.columns, (self.host.cache_alignment)(k.type_));
        let cache = (k.type_ == v.type_ && alignment > 0).then_some(k.type_);
        let tokens = takes(&Attention { tokens: q.size(1), cells, cache })?;
        let (head_size, heads, kv_heads, sequences, mask) =
            (k.size(0), q.size(2), k.size(2), q.size(3), node.source(3));
        let [max_bias, softcap] = [1, 2].map(|index| f32::from_bits(node.op_params[index] as u32));
        let is_aligned = |cache: &ggml_tensor| {
            cache.nb[1..].iter().chain(&[cache.data.addr()]).all(|offset| offset.is_multiple_of(alignment))
        };
        if v.size(0) != head_size || ![64, 128, 256].contains(&head_size) {
            Err(HEAD_SIZE)
        } else if softcap != 0.0 {
            Err(SOFTCAP)
        } else if max_bias > 0.0 {
            Err(ALIBI)
        } else if mask.is_some_and(|mask| mask.size(2) != 1) {
            Err(HEAD_MASK)
        } else if cache.is_none()
            || attention::describe(node).is_err()
            || mask.is_some_and(|mask| mask.type_ != GGML_TYPE_F16)
            || !is_aligned(k)
            || !is_aligned(v)
            || !node.data.addr().is_multiple_of(16)
            || (sequences * kv_heads).max(q.size(1) * heads / kv_heads / 64) > MAX_BLOCKS
        {
            Err(SHAPE)
        } else {
            // Which kernel is faster changes with the size, so each doubling is checked again.
            let [most_cells, most_sequences] = [cells, sequences].map(usize::next_power_of_two);
            Ok(Variant::Attention {
                cache: self.type_name(k),
                heads,
                kv_heads,
                head_size,
                most_cells,
                most_sequences,
                tokens,
            })
        }
    }
}

fn overlap(a: &ggml_tensor, b: &ggml_tensor) -> bool {
    let bytes = |tensor: &ggml_tensor| -> Range<usize> {
        tensor.data.addr()..tensor.data.addr() + tensor.nb[1] * tensor.size(1) * tensor.size(2) * tensor.size(3)
    };
    bytes(a).start < bytes(b).end && bytes(b).start < bytes(a).end
}
