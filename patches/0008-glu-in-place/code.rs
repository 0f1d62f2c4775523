//! GLU in place: the allocator may give a GLU its gate's memory, under its usual rules for an op that works in place.

use lf_switches::Device;

use super::STATE;
use crate::{Code, Decline};

pub static CODE: Code = Code::NONE;

const ONE_TENSOR: Decline = Decline::because("one_tensor", "this model's gate and up are halves of one tensor");
const GATE_IN_USE: Decline =
    Decline::because("gate_in_use", "the gate is a view, has another reader, or is pinned by a fusion");

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_glu_is_on() -> bool {
    STATE.is_on(Device::Host)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_glu_count(took_gate: bool, has_up: bool) {
    match (took_gate, has_up) {
        _ if !ggml_lf_glu_is_on() => {}
        (true, _) => STATE.ran(),
        (false, true) => STATE.decline(GATE_IN_USE),
        (false, false) => STATE.decline(ONE_TENSOR),
    }
}
