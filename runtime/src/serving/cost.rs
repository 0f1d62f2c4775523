//! What a request cost, for its `timings` and for `/metrics`. The log has the account's own text.

use lf_scheduler::{Account, Miss, StoreMiss};
use serde_json::{Value, json};

use crate::Total;

static PROMPT_TOKENS: Total =
    Total::new("prompt_tokens_total", "Prompt tokens of finished requests, by where they came from")
        .by("source", &["slot", "other_slot", "ram", "store", "read"]);
pub(super) static READ_AHEAD: Total = Total::new(
    "read_ahead_tokens_total",
    "Tokens that an idle server read, and those of them that a request then used",
)
.by("stage", &["read", "used"]);
static DIVERGED: Total = Total::new("diverged_prompts_total", "Requests whose prompt left a known one early");
static MISSES: Total =
    Total::new("cache_misses_total", "Requests that read tokens which were known").by("reason", &Miss::NAMES);
static STORE_MISSES: Total =
    Total::new("store_misses_total", "Long prompts of which the store gave nothing").by("reason", &StoreMiss::NAMES);

pub(crate) static TOTALS: [&Total; 5] = [&PROMPT_TOKENS, &READ_AHEAD, &DIVERGED, &MISSES, &STORE_MISSES];

fn sources(account: &Account) -> [(&'static str, usize); 4] {
    let Account { from_slot, from_other_slot, from_ram, from_store, .. } = *account;
    [("slot", from_slot), ("other_slot", from_other_slot), ("ram", from_ram), ("store", from_store)]
}

pub(super) fn add_to_totals(account: &Account, read: usize) {
    for (source, count) in sources(account).into_iter().chain([("read", read)]) {
        PROMPT_TOKENS.add_to(source, count as u64);
    }
    READ_AHEAD.add_to("used", account.read_ahead as u64);
    DIVERGED.add(account.diverged.into());
    account.miss.into_iter().for_each(|miss| MISSES.add_to(miss.name(), 1));
    account.store_miss.into_iter().for_each(|miss| STORE_MISSES.add_to(miss.name(), 1));
}

/// The fields that the base's `timings` lack.
pub(super) fn timings(account: &Account) -> Value {
    let mut fields = json!({"cache_read_ahead_n": account.read_ahead});
    for (source, count) in sources(account) {
        fields[format!("cache_{source}_n")] = count.into();
    }
    if account.diverged {
        fields["cache_diverged_at"] = account.known.into();
    }
    if let Some(miss) = account.miss {
        (fields["cache_miss"], fields["cache_known_n"]) = (miss.name().into(), account.known.into());
    }
    if let Some(miss) = account.store_miss {
        (fields["store_miss"], fields["store_known_n"]) = (miss.name().into(), account.stored.into());
    }
    fields
}
