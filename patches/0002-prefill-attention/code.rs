//! F8: prefill attention straight from a q8_0 cache.

use ggml_sys::GGML_TYPE_Q8_0;
use once_cell::sync::Lazy;

use super::switches::{MIN_KV, MIN_T};
use crate::cpu::attention::{CacheType, Call, Split};
use crate::{Code, Context, Decline, settings};

pub static CODE: Code = Code { advise, cpu_attention: Some(takes), ..Code::NONE };

const NEEDS: &str = "it needs -fa on -ctk q8_0 -ctv q8_0";

static MIN_TOKENS: Lazy<usize> = Lazy::new(|| settings().number(&MIN_T));
/// The CPU kernel beats the base's on the shortest cache too.
static MIN_COLUMNS: Lazy<usize> = Lazy::new(|| settings().number_or(&MIN_KV, 0));

fn advise(context: &Context) -> Option<String> {
    let can_run = context.flash_attention && [context.type_k, context.type_v] == [GGML_TYPE_Q8_0; 2];
    (!can_run).then(|| NEEDS.to_owned())
}

fn takes(call: &Call) -> Result<Split, Decline> {
    if call.tokens < *MIN_TOKENS {
        Err(Decline::BATCH_SIZE)
    } else if call.caches != [Some(CacheType::Q8_0); 2] {
        Err(Decline::because("kv_type", NEEDS))
    } else if call.columns < *MIN_COLUMNS {
        Err(Decline::routine("kv_length"))
    } else {
        Ok(Split::Rows)
    }
}
