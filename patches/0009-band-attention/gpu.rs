//! What band attention takes on a GPU.

use lf_switches::Gpu;
use once_cell::sync::Lazy;

use super::super::switches::{BAND_SPLIT, MIN_KV};
use crate::gpu::{Launch, Op, Request, Route, Rules, Tokens, Tolerance};
use crate::{Decline, settings};

pub const RULES: Rules = Rules::new(Op::Attention, takes);

/// It takes this many rows at any length, so that decode and verify agree, and twice as many over a long cache.
const BAND: usize = 8;

static MIN_CELLS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_KV));
static IS_WANTED: Lazy<bool> = Lazy::new(|| settings().is_set(&BAND_SPLIT));

fn takes(request: &Request<'_>) -> Result<Launch, Decline> {
    let variant = request.attention(|call| {
        if call.tokens > 2 * BAND {
            Err(Decline::BATCH_SIZE)
        } else if matches!(request.gpu, Gpu::Nvidia(..80)) {
            Err(Decline::because("gpu", "it needs sm_80 or later"))
        } else if call.cache.is_none() {
            Err(Decline::because("kv_type", "a GPU needs -ctk and -ctv to be both q8_0 or both f16"))
        } else if call.tokens > BAND && call.cells < *MIN_CELLS {
            Err(Decline::routine("kv_length"))
        } else {
            // Stock changes its kernel within the band, so each size is timed.
            Ok(Tokens::Exactly(call.tokens))
        }
    })?;
    Ok(Launch::new(Route::Kernel(c"band"), variant, Tolerance::FINE, *IS_WANTED))
}
