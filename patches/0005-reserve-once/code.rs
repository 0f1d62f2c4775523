//! Reserve once: a change of backend samplers reserves the scheduler's buffers again only if its graph has outgrown them.
//!
//! The number of nodes is the one thing that cannot grow later. The allocator enlarges a buffer by itself.

use super::STATE;
use crate::{Code, Decline};

pub static CODE: Code = Code::NONE;

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_must_reserve(needed_nodes: i64, reserved_nodes: i64) -> bool {
    let must = needed_nodes > reserved_nodes;
    if must {
        STATE.decline(Decline::routine("needs_more"))
    } else {
        STATE.ran()
    }
    must
}
