//! M4: MXFP4 weights, converted without rounding, in 0001's GEMM.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use ggml_sys::GGML_TYPE_MXFP4;
use once_cell::sync::Lazy;

use super::STATE;
use super::switches::{AMAX, CFG, CONV, DIRECT, LOG, MIN_T, SHARE, SPLITK};
use crate::cpu::PREFILL_ROWS;
use crate::cpu::matmul::{Call, Rules, WeightType};
use crate::gpu::gemm::Gemm;
use crate::gpu::{self, Offer, Op, Path};
use crate::graph::Tensor;
use crate::{Code, Context, Decline, settings};

pub static CODE: Code = Code {
    advise,
    cpu_matmul: Some(Rules { takes, groups: || *SHARES_INPUT, mixes_types: || false, row_by_row: false }),
    gpu: Some(gpu::Rules { groups: || *SHARES_INPUT, ..gpu::Rules::new(Op::Matmul, takes_on_gpu) }),
    ..Code::NONE
};

static MIN_TOKENS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_T, PREFILL_ROWS));
static SHARES_INPUT: Lazy<bool> = Lazy::new(|| settings().flag(&SHARE));

static GPU_MIN_TOKENS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_T));
static GEMM: Lazy<Gemm> = Lazy::new(|| Gemm {
    kernel: c"m4",
    is_fp8: settings().value(&DIRECT) != "f16",
    shares_input: *SHARES_INPUT,
    is_wanted: settings().is_set(&DIRECT),
});
/// The weights that have had their line in the log, if `GGML_LF_MXFP4_LOG` asks for one.
static LOGGED: Lazy<Option<Mutex<BTreeSet<String>>>> = Lazy::new(|| settings().flag(&LOG).then(Mutex::default));

const NOT_MXFP4: Decline = Decline::routine("not_mxfp4");

fn advise(_: &Context) -> Option<String> {
    let idle = [&AMAX, &CONV, &CFG, &SPLITK].into_iter().filter(|switch| settings().is_set(switch));
    let names: Vec<_> = idle.map(|switch| switch.name).collect();
    (!names.is_empty())
        .then(|| format!("there is one kernel to choose from, so nothing follows from {}", names.join(", ")))
}

fn takes(call: &Call) -> Result<(), Decline> {
    match call.weights {
        Some(WeightType::MXFP4) if call.tokens >= *MIN_TOKENS => Ok(()),
        Some(WeightType::MXFP4) => Err(Decline::BATCH_SIZE),
        _ => Err(NOT_MXFP4),
    }
}

fn takes_on_gpu(offer: &Offer<'_>) -> Result<Path, Decline> {
    let path = GEMM.path(offer, |product| match product.weights.type_ {
        GGML_TYPE_MXFP4 if product.tokens >= *GPU_MIN_TOKENS => Ok(()),
        GGML_TYPE_MXFP4 => Err(Decline::BATCH_SIZE),
        _ => Err(NOT_MXFP4),
    })?;
    if let Some(logged) = &*LOGGED {
        for name in offer.nodes[..path.nodes].iter().filter_map(|node| Some(node.source(0)?.name())) {
            if logged.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone()) {
                STATE.log(format_args!("{name}: {}", path.variant));
            }
        }
    }
    Ok(path)
}
