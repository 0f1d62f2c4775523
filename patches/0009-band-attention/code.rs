//! Band attention: decode and verify batches read each tile of the cache once, for all rows and heads of a group.

mod gpu;

use once_cell::sync::Lazy;

use super::switches::MIN_KV;
use crate::cpu::PREFILL_ROWS;
use crate::cpu::attention::{Call, Split};
use crate::{Code, Context, Decline, settings};

pub static CODE: Code = Code { advise, cpu_attention: Some(takes), gpu: Some(gpu::RULES), ..Code::NONE };

/// A threshold would make a row's bits depend on the cache's padding, and the CPU kernel wins at any length.
static MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_KV, 0));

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
