//! Lenient acceptance: a draft token is accepted with the chance p / (l q), in place of p / q.

use std::cell::Cell;
use std::sync::Once;

use super::STATE;
use super::switches::{LENIENCE, canonical};
use crate::{Code, Context, Decline, settings};

pub static CODE: Code = Code { advise, ..Code::NONE };

/// At this lenience and below, text starts to loop.
const LOOPS_AT: f64 = 0.5;

const TEMPERATURE: Decline = Decline::because("temperature", "it does nothing at temperature 0");
const NO_PROBABILITIES: Decline = Decline::because(
    "no_probabilities",
    "greedy and n-gram drafts have none; a model drafter needs --spec-draft-sampling probabilistic",
);

thread_local! {
    /// That of the draft that this thread is verifying.
    static CURRENT: Cell<f32> = const { Cell::new(1.0) };
}

fn advise(_: &Context) -> Option<String> {
    warn_if_low(settings().number(&LENIENCE));
    Some("it acts with --spec-draft-sampling probabilistic and a temperature above 0".to_owned())
}

fn warn_if_low(lenience: f64) {
    static WARNED: Once = Once::new();
    if lenience <= LOOPS_AT {
        WARNED.call_once(|| {
            STATE.log(format_args!("warning: at a lenience of {lenience} text starts to loop; near 0.85 is useful"))
        });
    }
}

/// The lenience that a request's `spec_lenience` stands for; 0 if it is none.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_lenience_parse(value: f64) -> f32 {
    canonical(value).inspect(|lenience| warn_if_low(*lenience)).map_or(0.0, |lenience| lenience as f32)
}

/// Call this before each draft is verified, on the same thread. `requested` is 0 where the request has no value of its own.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_lenience_begin(requested: f32, has_temperature: bool, has_probabilities: bool) {
    CURRENT.set(if requested > 0.0 { requested } else { settings().number(&LENIENCE) });
    match (has_temperature, has_probabilities) {
        _ if CURRENT.get() == 1.0 => {}
        (false, _) => STATE.decline(TEMPERATURE),
        (true, false) => STATE.decline(NO_PROBABILITIES),
        (true, true) => STATE.ran(),
    }
}

/// What takes the place of q in the base's test. The residual draw keeps the true q, which bounds a token by p / l.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_lenient(q: f32) -> f32 {
    q * CURRENT.get()
}
