//! Read ahead: an idle server reads each conversation as its next request will render it.

use super::STATE;
use super::switches::READ_AHEAD;
use crate::serving::Policy;
use crate::{Code, Decline, settings};

pub static CODE: Code = Code { policy: Some(Policy::ReadAhead(is_allowed)), ..Code::NONE };

/// Where bits depend on the batch, a lone client's reply would depend on how long it had paused.
fn is_allowed(why_bits_vary: Option<&str>) -> bool {
    let Some(why) = why_bits_vary.filter(|_| !settings().is_set(&READ_AHEAD)) else { return true };
    STATE.decline(Decline::routine("bits_vary"));
    STATE.log(format_args!("off: {why}, so replies could vary with a pause; {}=1 reads ahead", READ_AHEAD.name));
    false
}
