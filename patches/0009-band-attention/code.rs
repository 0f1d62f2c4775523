//! Band attention: decode and verify batches read each tile of the cache once, for all rows and heads of a group.

use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_Q8_0};
use once_cell::sync::Lazy;

use super::switches::MIN_KV;
use crate::cpu::PREFILL_ROWS;
use crate::cpu::attention::{Call, Split};
use crate::{Code, Context, Decline, settings};

pub static CODE: Code = Code { advise, cpu_attention: Some(takes), ..Code::NONE };

const NEEDS_CACHE: &str = "it needs -ctk and -ctv to be q8_0 or f16";

/// A threshold would make a row's bits depend on the cache's padding, and the CPU kernel wins at any length.
static MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_KV, 0));

fn advise(context: &Context) -> Option<String> {
    if !context.flash_attention {
        return Some("it needs -fa on".to_owned());
    }
    let has_kernel = |cache| matches!(cache, GGML_TYPE_Q8_0 | GGML_TYPE_F16);
    (!has_kernel(context.type_k) || !has_kernel(context.type_v)).then(|| NEEDS_CACHE.to_owned())
}

fn takes(call: &Call) -> Result<Split, Decline> {
    if call.tokens >= PREFILL_ROWS {
        Err(Decline::BATCH_SIZE)
    } else if call.caches.contains(&None) {
        Err(Decline::because("kv_type", NEEDS_CACHE))
    } else if call.columns < *MIN_COLUMNS {
        Err(Decline::routine("kv_length"))
    } else {
        Ok(Split::Columns)
    }
}
