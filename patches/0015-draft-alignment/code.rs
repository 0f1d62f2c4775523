//! Draft alignment: the sequences of a round send drafts of one length, which a hybrid model verifies in one ubatch.

use std::sync::atomic::{AtomicBool, Ordering};

use lf_switches::Device;

use super::STATE;
use super::switches::CUT;
use crate::{Code, Decline, settings};

pub static CODE: Code = Code::NONE;

static HAS_RECURRENT_STATE: AtomicBool = AtomicBool::new(false);

/// One sequence that drafts in this round. Replays are none.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lane {
    /// The longest draft that fits its context and its reply.
    max_length: i32,
    /// The length of its draft if that is finished, else the width that it is about to draft.
    length: i32,
    is_finished: bool,
}

/// Raises the widths to the widest, and with `to_finished` also to the longest finished draft.
fn rise(lanes: &mut [Lane], most: i32, to_finished: bool) {
    let widest =
        lanes.iter().filter(|lane| to_finished || !lane.is_finished).map(|lane| lane.length).max().unwrap_or(0);
    lanes
        .iter_mut()
        .filter(|lane| !lane.is_finished)
        .for_each(|lane| lane.length = lane.length.max(widest.min(most).min(lane.max_length)));
}

/// Cuts the drafts to the shortest that is not empty.
fn cut(lanes: &mut [Lane]) {
    let shortest = lanes.iter().map(|lane| lane.length).filter(|length| *length > 0).min().unwrap_or(0);
    lanes.iter_mut().for_each(|lane| lane.length = lane.length.min(shortest));
}

/// Applies `change`, and counts a run if it changed anything.
unsafe fn align(lanes: *mut Lane, count: usize, change: impl FnOnce(&mut [Lane])) {
    if count > 1 {
        // SAFETY: the header passes a vector with its size.
        let lanes = unsafe { std::slice::from_raw_parts_mut(lanes, count) };
        let before = lanes.to_vec();
        change(lanes);
        if *lanes == *before { STATE.decline(Decline::routine("equal_already")) } else { STATE.ran() }
    }
}

/// The server calls this, since the drafters do not know the target where only n-grams draft.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_align_note_target(has_recurrent_state: bool) {
    HAS_RECURRENT_STATE.store(has_recurrent_state, Ordering::Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_align_applies() -> bool {
    let has_recurrent_state = HAS_RECURRENT_STATE.load(Ordering::Relaxed);
    if STATE.is_on(Device::Host) && !has_recurrent_state {
        STATE.decline(Decline::routine("not_hybrid"));
    }
    STATE.is_on(Device::Host) && has_recurrent_state
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_align_rise(lanes: *mut Lane, count: usize, most: i32) {
    // SAFETY: passed on from the header.
    unsafe { align(lanes, count, |lanes| rise(lanes, most, settings().flag(&CUT))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_align_cut(lanes: *mut Lane, count: usize) {
    if settings().flag(&CUT) {
        // SAFETY: passed on from the header.
        unsafe { align(lanes, count, cut) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn lanes() -> impl Strategy<Value = Vec<Lane>> {
        let lane = (0..12, 0..12, any::<bool>()).prop_map(|(length, spare, is_finished)| Lane {
            max_length: length + spare,
            length,
            is_finished,
        });
        prop::collection::vec(lane, 0..6)
    }

    #[test]
    fn a_finished_draft_lifts_the_others_only_with_the_second_switch() {
        for (to_finished, lengths) in [(false, [15, 4, 4]), (true, [15, 8, 8])] {
            let mut lanes = [(15, true), (2, false), (4, false)].map(|(length, is_finished)| Lane {
                max_length: 99,
                length,
                is_finished,
            });
            rise(&mut lanes, 8, to_finished);
            assert_eq!(lanes.map(|lane| lane.length), lengths);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_rise_stays_inside_each_limit_and_leaves_finished_drafts(before in lanes(), most in 1..12, to_finished: bool) {
            let mut after = before.clone();
            rise(&mut after, most, to_finished);
            for (before, after) in before.iter().zip(&after) {
                prop_assert!(after.length == before.length || (!after.is_finished && after.length > before.length && after.length <= most.min(after.max_length)));
            }
        }

        #[test]
        fn a_cut_leaves_one_length_and_empties_no_draft(before in lanes()) {
            let mut after = before.clone();
            cut(&mut after);
            let shortest = before.iter().map(|lane| lane.length).filter(|length| *length > 0).min();
            for (before, after) in before.iter().zip(&after) {
                prop_assert_eq!(Some(after.length), if before.length == 0 { Some(0) } else { shortest });
            }
        }
    }
}
