//! Band attention: decode and verify batches read each tile of the cache once, for all rows and heads of a group.

use lf_switches::Gpu;
use once_cell::sync::Lazy;

use super::switches::{BAND_SPLIT, MIN_KV};
use crate::cpu::PREFILL_ROWS;
use crate::cpu::attention::{Call, Split};
use crate::gpu::{self, Offer, Op, Path, Plan, Route, Tolerance};
use crate::{Code, Context, Decline, settings};

pub static CODE: Code =
    Code { advise, cpu_attention: Some(takes), gpu: Some(gpu::Rules::new(Op::Attention, takes_on_gpu)), ..Code::NONE };

/// A threshold would make a row's bits depend on the cache's padding, and the CPU kernel wins at any length.
static MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_KV, 0));

static GPU_MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_KV));
static IS_WANTED: Lazy<bool> = Lazy::new(|| settings().is_set(&BAND_SPLIT));

/// A GPU takes this many rows at any length, so that decode and verify agree, and twice as many over a long cache.
const GPU_BAND: usize = 8;

fn advise(context: &Context) -> Option<String> {
    (!context.flash_attention).then(|| "it needs -fa on".to_owned())
}

fn takes(call: &Call) -> Result<Split, Decline> {
    if call.tokens >= PREFILL_ROWS {
        Err(Decline::BATCH_SIZE)
    } else if call.columns < *MIN_COLUMNS {
        Err(Decline::routine("kv_length"))
    } else {
        call.require_known_caches().map(|()| Split::Columns)
    }
}

fn takes_on_gpu(offer: &Offer<'_>) -> Result<Path, Decline> {
    let heads = offer.attention(|call| {
        if call.tokens > 2 * GPU_BAND {
            Err(Decline::BATCH_SIZE)
        } else if matches!(offer.gpu, Gpu::Nvidia(..80)) {
            Err(Decline::because("gpu", "it needs sm_80 or later"))
        } else if call.caches[0].is_none() || call.caches[0] != call.caches[1] {
            Err(Decline::because("kv_type", "a GPU needs -ctk and -ctv to be both q8_0 or both f16"))
        } else if call.tokens > GPU_BAND && call.columns < *GPU_MIN_COLUMNS {
            Err(Decline::routine("kv_length"))
        } else {
            Ok(())
        }
    })?;
    // One verdict serves the whole band, or decode and verify could get different kernels.
    let rows = (offer.nodes[0].ne[2] as usize).next_multiple_of(GPU_BAND);
    Ok(Path {
        route: Route::Kernel(c"band"),
        nodes: 1,
        plan: Plan::default(),
        variant: format!("{heads}, tokens to {rows}"),
        tolerance: Tolerance::FINE,
        is_wanted: *IS_WANTED,
    })
}
