//! mmvk: matmuls of a few tokens read each weight once, and give a token the same bits in any batch.

use ggml_sys::{GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K};
use once_cell::sync::Lazy;

use super::switches::{EXT, MMVK};
use crate::cpu::PREFILL_ROWS;
use crate::cpu::matmul::{Call, Rules};
use crate::gpu::{self, Offer, Op, Path, Plan, Route, Tolerance};
use crate::nodes::matmul::{Product, WEIGHT_TYPE};
use crate::{Code, Decline, settings};

pub static CODE: Code = Code {
    advise: |_| Some(if *GROUPS { "matmuls of one input form one launch" } else { "one launch per matmul" }.to_owned()),
    cpu_matmul: Some(Rules { takes, groups: || *GROUPS, mixes_types: || *MIXES_TYPES, row_by_row: true }),
    gpu: Some(gpu::Rules { groups: || *GROUPS, ..gpu::Rules::new(Op::Matmul, takes_on_gpu) }),
    ..Code::NONE
};

static GROUPS: Lazy<bool> = Lazy::new(|| matches!(settings().number(&MMVK), 2 | 4));
static MIXES_TYPES: Lazy<bool> = Lazy::new(|| settings().number::<u32>(&EXT) & 1 != 0);

static TAKES_TABLE_TYPES: Lazy<bool> = Lazy::new(|| settings().number::<u32>(&EXT) & 2 != 0);
static IS_WANTED: Lazy<bool> = Lazy::new(|| settings().is_set(&MMVK));

const GPU_TOKENS: usize = 8;

fn takes(call: &Call) -> Result<(), Decline> {
    match call.kernel {
        _ if call.tokens >= PREFILL_ROWS => Err(Decline::BATCH_SIZE),
        // Going row by row may be slower than stock, so it waits to be asked for.
        Err(decline) if !*IS_WANTED => Err(decline),
        _ => Ok(()),
    }
}

fn takes_on_gpu(offer: &Offer<'_>) -> Result<Path, Decline> {
    let takes = |product: &Product<'_>| match product.weights.type_ {
        _ if product.tokens > GPU_TOKENS => Err(Decline::BATCH_SIZE),
        GGML_TYPE_Q4_K | GGML_TYPE_Q5_K | GGML_TYPE_Q6_K => Ok(()),
        GGML_TYPE_IQ4_XS | GGML_TYPE_IQ4_NL | GGML_TYPE_MXFP4 if *TAKES_TABLE_TYPES => Ok(()),
        _ => Err(WEIGHT_TYPE),
    };
    let group =
        offer.matmuls(takes, |first, other| *GROUPS && (*MIXES_TYPES || first.weights.type_ == other.weights.type_))?;
    Ok(Path {
        route: Route::Kernel(c"mmvk"),
        nodes: group.len(),
        plan: Plan::default(),
        variant: format!("{}, {} tokens", offer.describe(&group), group[0].tokens),
        tolerance: Tolerance::FINE,
        is_wanted: *IS_WANTED,
    })
}
