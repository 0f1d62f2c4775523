//! K1: prefill matmuls of quantized weights as one large GEMM.

use std::sync::Once;

use ggml_sys::GGML_TYPE_MXFP4;
use once_cell::sync::Lazy;

use super::STATE;
use super::switches::{DRAFT_UB, KQ_BLAS, MIN_T, SHARE};
use crate::cpu::PREFILL_ROWS;
use crate::cpu::matmul::{Call, Rules, WeightType};
use crate::gpu::gemm::Gemm;
use crate::gpu::{self, Offer, Op, Path};
use crate::{Code, Decline, settings};

pub static CODE: Code = Code {
    cpu_matmul: Some(Rules { takes, groups: || *SHARES_INPUT, mixes_types: || true, row_by_row: false }),
    gpu: Some(gpu::Rules { groups: || *SHARES_INPUT, ..gpu::Rules::new(Op::Matmul, takes_on_gpu) }),
    ..Code::NONE
};

/// The int8 kernel beats the base's at every batch size, so the CPU's threshold is where prefill starts.
static MIN_TOKENS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_T, PREFILL_ROWS));
static SHARES_INPUT: Lazy<bool> = Lazy::new(|| settings().flag(&SHARE));

static GPU_MIN_TOKENS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_T));
static MODE: Lazy<&str> = Lazy::new(|| settings().value(&KQ_BLAS));

const NOT_QUANTIZED: Decline = Decline::routine("not_quantized");
const MXFP4: Decline = Decline::routine("mxfp4");

fn takes(call: &Call) -> Result<(), Decline> {
    match call.weights {
        _ if call.tokens < *MIN_TOKENS => Err(Decline::BATCH_SIZE),
        Some(WeightType::MXFP4) => Err(MXFP4),
        _ => Ok(()),
    }
}

/// A small weight's GEMM fills the GPU, and repays the conversion's launches, only in a larger batch.
pub fn least_gpu_tokens(min_tokens: usize, weight_elements: usize) -> usize {
    if weight_elements >= 20_000_000 { min_tokens } else { min_tokens.max(1024) }
}

fn takes_on_gpu(offer: &Offer<'_>) -> Result<Path, Decline> {
    let is_fp8 = *MODE != "f16" && offer.gpu.has_fp8();
    let gemm = Gemm { kernel: c"k1", is_fp8, shares_input: *SHARES_INPUT, is_wanted: *MODE != "auto" };
    let path = gemm.path(offer, |product| match product.weights.type_ {
        _ if product.tokens < least_gpu_tokens(*GPU_MIN_TOKENS, product.rows * product.columns) => {
            Err(Decline::BATCH_SIZE)
        }
        _ if !offer.is_quantized(product) => Err(NOT_QUANTIZED),
        GGML_TYPE_MXFP4 => Err(MXFP4),
        _ => Ok(()),
    })?;
    if *MODE != "f16" && !is_fp8 {
        static SAID: Once = Once::new();
        SAID.call_once(|| STATE.log(format_args!("{} has no fp8, so it multiplies in f16", offer.gpu)));
    }
    Ok(path)
}

/// A draft model inherits the target's ubatch, whose large compute buffer it has no use for.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_draft_ubatch(ubatch: i32) -> i32 {
    match settings().number::<u32>(&DRAFT_UB) {
        0 => ubatch,
        cap => ubatch.min(cap.try_into().unwrap_or(i32::MAX)),
    }
}
