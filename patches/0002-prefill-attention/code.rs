//! F8: prefill attention straight from the cache.

use ggml_sys::GGML_TYPE_Q8_0;
use lf_switches::Device;
use once_cell::sync::Lazy;

use super::switches::{FA_FP8, MIN_KV, MIN_T};
use crate::cpu::attention::{CacheType, Call, Split};
use crate::gpu::{self, Offer, Op, Path, Plan, Route, Tolerance};
use crate::{Code, Context, Decline, settings};

pub static CODE: Code = Code {
    advise,
    cpu_attention: Some(|call| takes(call, *MIN_COLUMNS, call.require_known_caches()).map(|()| Split::Rows)),
    gpu: Some(gpu::Rules { on_every_gpu: cap_staging, ..gpu::Rules::new(Op::Attention, takes_on_gpu) }),
    ..Code::NONE
};

const NEEDS: &str = "it needs -fa on -ctk q8_0 -ctv q8_0";

static MIN_TOKENS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_T));
/// The CPU kernel beats the base's on the shortest cache too.
static MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_KV, 0));

static GPU_MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_KV));

fn advise(context: &Context) -> Option<String> {
    let suits_gpu = context.flash_attention && [context.type_k, context.type_v] == [GGML_TYPE_Q8_0; 2];
    if context.has_gpu && super::STATE.is_on(Device::Gpu) && !suits_gpu {
        return Some(format!("on a GPU {NEEDS}"));
    }
    (!context.flash_attention).then(|| "it needs -fa on".to_owned())
}

fn takes(call: &Call, min_columns: usize, caches: Result<(), Decline>) -> Result<(), Decline> {
    if call.tokens < *MIN_TOKENS {
        Err(Decline::BATCH_SIZE)
    } else if caches.is_err() {
        caches
    } else if call.columns < min_columns {
        Err(Decline::routine("kv_length"))
    } else {
        Ok(())
    }
}

fn takes_on_gpu(offer: &Offer<'_>) -> Result<Path, Decline> {
    let heads = offer.attention(|call| {
        let is_q8_0 = call.caches == [Some(CacheType::Q8_0); 2];
        takes(call, *GPU_MIN_COLUMNS, is_q8_0.then_some(()).ok_or(Decline::because("kv_type", NEEDS)))
    })?;
    let tokens = offer.nodes[0].ne[2] as usize;
    Ok(Path {
        route: Route::Kernel(c"f8"),
        nodes: 1,
        plan: Plan::default(),
        variant: format!("{heads}, tokens to {}", tokens.next_power_of_two()),
        tolerance: Tolerance::FP8,
        is_wanted: settings().is_set(&FA_FP8),
    })
}

/// The rdna-boosts fork keeps an f16 copy of the cache for prefill, which this patch has no use for.
fn cap_staging() {
    // SAFETY: both are C strings. This runs once, as the first backend starts and before any graph is computed.
    unsafe { libc::setenv(c"GGML_CUDA_FA_STAGE_MAX_MB".as_ptr(), c"1".as_ptr(), 0) };
}
