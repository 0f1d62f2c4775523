//! Shared prefixes: the decisions. The slots and their cells are the server's objects, so they are in `tree/tools/server`.

mod prefixes;
mod room;

use lf_switches::Device;

use super::STATE;
use crate::sequences::slice;
use crate::{Code, Decline, resume};

pub static CODE: Code = Code::NONE;

/// A state that a prompt could start from.
#[repr(C)]
pub struct PrefixSource {
    usable: usize,
    copied: usize,
}

/// A request's claim on the cells of a unified cache.
#[repr(C)]
pub struct Claim {
    needed: usize,
    is_generating: bool,
    is_resident: bool,
    waits_for_prefix: bool,
    /// The answer is written here.
    runs: bool,
}

#[repr(C)]
pub enum RoomAction {
    EvictIdle,
    SwapOut,
    Run,
}

#[repr(C)]
pub struct RoomStep {
    action: RoomAction,
    /// The claim to swap out, or the cells that are left for drafts.
    value: usize,
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_is_on() -> bool {
    STATE.is_on(Device::Host)
}

/// `checkpoints` count only where the model `needs_checkpoints`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_share_usable(
    common: usize,
    length: usize,
    needs_checkpoints: bool,
    checkpoints: *const usize,
    count: usize,
) -> usize {
    // SAFETY: the header passes a vector with its size.
    resume::usable(common, length, needs_checkpoints.then(|| unsafe { slice(checkpoints, count) }))
}

/// The index of the source to take, or `count` for none.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_share_choose(own: usize, sources: *const PrefixSource, count: usize) -> usize {
    // SAFETY: as above.
    let sources = unsafe { slice(sources, count) }.iter();
    let sources: Vec<_> = sources.map(|it| prefixes::Source { usable: it.usable, copied: it.copied }).collect();
    prefixes::best_source(own, &sources).unwrap_or(count)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_count(is_taken: bool) {
    if is_taken {
        STATE.ran();
    } else {
        STATE
            .decline(Decline::because("unreadable_state", "a state could not be loaded, so its tokens are read again"));
    }
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_should_wait(own: usize, usable: usize, common: usize, read: usize) -> bool {
    prefixes::should_wait(own, usable, common, read)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_should_mark_fork(usable: usize, common: usize) -> bool {
    prefixes::should_mark_fork(usable, common)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_is_worth_keeping(length: usize, common: usize) -> bool {
    prefixes::is_worth_keeping(length, common)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_would_displace(length: usize, asked: usize, common: usize) -> bool {
    prefixes::would_displace(length, asked, common)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_share_stays_resident(length: usize, common: usize) -> bool {
    prefixes::stays_resident(length, common)
}

/// There is at least one claim, and the strongest is first.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_share_room(free: usize, has_idle: bool, claims: *mut Claim, count: usize) -> RoomStep {
    // SAFETY: as above.
    let claims = unsafe { std::slice::from_raw_parts_mut(claims, count) };
    let request = |it: &Claim| room::Request {
        needed: it.needed,
        is_generating: it.is_generating,
        is_resident: it.is_resident,
        waits_for_prefix: it.waits_for_prefix,
    };
    match room::next_step(free, has_idle, &claims.iter().map(request).collect::<Vec<_>>()) {
        room::Step::EvictIdle => RoomStep { action: RoomAction::EvictIdle, value: 0 },
        room::Step::SwapOut(claim) => {
            STATE.ran();
            RoomStep { action: RoomAction::SwapOut, value: claim }
        }
        room::Step::Run { runs, spare } => {
            claims.iter_mut().zip(runs).for_each(|(claim, runs)| claim.runs = runs);
            RoomStep { action: RoomAction::Run, value: spare }
        }
    }
}
