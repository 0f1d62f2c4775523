//! N-gram shadow: n-gram guesses are held back until a streak of them has been right.

mod shadow;

use lf_switches::Device;

use super::STATE;
use super::switches::{EXACT, SHADOW};
use crate::sequences::{PerSequence, slice};
use crate::{Code, Decline, settings};
use shadow::Shadow;

pub static CODE: Code = Code {
    advise: |_| {
        let options = "--spec-type ngram-mod,draft-dflash --spec-ngram-mod-n-max 15 --spec-ngram-mod-n-min 8";
        Some(format!("it acts when n-grams and a model both draft, as with {options}"))
    },
    ..Code::NONE
};

/// With the token before it, a draft of this length is the largest batch that agrees with decode on a GPU.
const EXACT_LENGTH: usize = 7;

static SHADOWS: PerSequence<Shadow> = PerSequence::new();

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_shadow_begin(sequence: i32) {
    SHADOWS.reset(sequence);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_shadow_score(sequence: i32, earlier: *const i32, count: usize, last: i32) {
    // SAFETY: the header passes a vector with its size.
    SHADOWS.with(sequence, |shadow| shadow.score(unsafe { slice(earlier, count) }, last));
}

/// How much of an n-gram drafter's guess is sent.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_shadow_admit(
    sequence: i32,
    guess: *const i32,
    count: usize,
    has_model_drafter: bool,
) -> usize {
    if !STATE.is_on(Device::Host) || count == 0 {
        return count;
    }
    if !has_model_drafter {
        STATE.decline(Decline::routine("no_model_drafter"));
        return count;
    }
    STATE.ran();
    // SAFETY: as above.
    let is_trusted = SHADOWS.with(sequence, |shadow| {
        shadow.note(unsafe { slice(guess, count) }) && shadow.streak() >= settings().number(&SHADOW)
    });
    match (is_trusted, settings().flag(&EXACT)) {
        (false, _) => 0,
        (true, true) => count.min(EXACT_LENGTH),
        (true, false) => count,
    }
}
