//! What mmvk takes on a GPU.

use ggml_sys::ggml_tensor;
use once_cell::sync::Lazy;

use super::super::switches::EXT;
use super::{GROUPS, IS_WANTED, MIXES_TYPES};
use crate::gpu::{Launch, Narrow, Op, Request, Route, Rules, Tokens, Tolerance};
use crate::nodes::matmul::{Product, WEIGHT_TYPE};
use crate::{Decline, settings};

pub const RULES: Rules = Rules { groups: || *GROUPS, takes_weights, ..Rules::new(Op::Matmul, takes) };

const MOST_TOKENS: usize = 8;

static TAKES_MORE_TYPES: Lazy<bool> = Lazy::new(|| settings().number::<u32>(&EXT) & 2 != 0);

fn takes_weights(request: &Request<'_>, weights: &ggml_tensor) -> bool {
    match request.narrow_use(weights) {
        Narrow::Never => false,
        Narrow::OnRequest => *TAKES_MORE_TYPES,
        Narrow::Always => true,
    }
}

fn takes(request: &Request<'_>) -> Result<Launch, Decline> {
    let takes = |product: &Product<'_>| match product.tokens {
        ..=MOST_TOKENS => takes_weights(request, product.weights).then_some(()).ok_or(WEIGHT_TYPE),
        _ => Err(Decline::BATCH_SIZE),
    };
    let group = request
        .matmuls(takes, |first, other| *GROUPS && (*MIXES_TYPES || first.weights.type_ == other.weights.type_))?;
    let variant = request.variant(&group, Tokens::Exactly(group[0].tokens), None);
    Ok(Launch { nodes: group.len(), ..Launch::new(Route::Kernel(c"mmvk"), variant, Tolerance::FINE, *IS_WANTED) })
}
