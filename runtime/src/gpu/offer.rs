//! The leading nodes of a GPU graph, as a patch chooses by them.

use std::fmt::Write;
use std::ops::Range;

use ggml_sys::ggml_tensor;
use lf_kernels::attention::{CacheType, Problem};
use lf_switches::Gpu;

use super::abi::Host;
use crate::Decline;
use crate::graph::Tensor;
use crate::nodes::attention::{self, SHAPE};
use crate::nodes::matmul::{Product, reads_same_input};

/// `MAX_MEMBERS` of `mmvk.cu`.
const MAX_GROUP: usize = 4;
/// The most blocks along a launch's second and third dimension.
const MAX_BLOCKS: usize = 65535;

/// `GGML_PREC_Q8`. A matmul's fourth parameter is the coarsest rounding that its input allows, and finer ones are smaller.
const PRECISION_Q8: i32 = 30;

const PRECISION: Decline = Decline::because("precision", "the model asks for more than 8 bits for a matmul's input");
const SPLIT: Decline = Decline::because("layout", "it does not take weights that are split among GPUs");
const HEAD_SIZE: Decline = Decline::because("head_size", "a GPU takes K and V heads of one size: 64, 128 or 256");
const SOFTCAP: Decline = Decline::because("softcap", "it has no softcap on a GPU");

pub struct Offer<'a> {
    pub(super) host: &'static Host,
    pub gpu: &'a Gpu,
    pub nodes: &'a [&'a ggml_tensor],
}

impl<'a> Offer<'a> {
    pub fn is_quantized(&self, product: &Product<'_>) -> bool {
        (self.host.is_quantized)(product.weights.type_)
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

    /// As in `q4_K 1024x5120 + q6_K 1024x5120`.
    pub fn describe(&self, group: &[Product<'_>]) -> String {
        let mut text = String::new();
        for product in group {
            let (plus, name) = (if text.is_empty() { "" } else { " + " }, self.host.name_of(product.weights.type_));
            let _ = write!(text, "{plus}{name} {}x{}", product.rows, product.columns);
        }
        text
    }

    /// The attention call if the patch `takes` it, described by its heads and the length of its cache.
    pub fn attention(&self, takes: impl Fn(&attention::Call) -> Result<(), Decline>) -> Result<String, Decline> {
        takes(&attention::Call::of(self.nodes[0])?)?;
        let Problem { k, v, heads, kv_heads, tokens, sequences, columns, softcap, .. } =
            attention::describe(self.nodes[0])?;
        let is_aligned = |cache: &lf_kernels::attention::Cache| {
            let mut offsets = cache.rows.strides.into_iter().chain([cache.rows.data.addr()]);
            cache.kind == CacheType::Q8_0 || offsets.all(|offset| offset % 8 == 0)
        };
        if k.head_size != v.head_size || ![64, 128, 256].contains(&k.head_size) {
            Err(HEAD_SIZE)
        } else if softcap != 0.0 {
            Err(SOFTCAP)
        } else if !is_aligned(&k)
            || !is_aligned(&v)
            || !self.nodes[0].data.addr().is_multiple_of(16)
            || (sequences * kv_heads).max(tokens * heads / kv_heads / 64) > MAX_BLOCKS
        {
            Err(SHAPE)
        } else {
            // Which kernel is faster changes with the length, so each doubling is checked again.
            Ok(format!("{:?} {heads}/{kv_heads}x{}, cells to {}", k.kind, k.head_size, columns.next_power_of_two()))
        }
    }
}

fn overlap(a: &ggml_tensor, b: &ggml_tensor) -> bool {
    let bytes = |tensor: &ggml_tensor| -> Range<usize> {
        tensor.data.addr()..tensor.data.addr() + tensor.nb[1] * tensor.size(1) * tensor.size(2) * tensor.size(3)
    };
    bytes(a).start < bytes(b).end && bytes(b).start < bytes(a).end
}
