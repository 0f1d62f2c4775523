//! Drafts by default: whether the server drafts by itself, and each step's drafts.

mod confidence;
mod drafter;
mod history;
mod record;
mod widths;

use std::sync::atomic::{AtomicU32, Ordering};

use std::sync::{Mutex, OnceLock, PoisonError};

use lf_switches::Device;

use super::STATE;
use super::switches::{DRAFTS, ROW_COST};
use crate::sequences::{PerSequence, slice};
use crate::serving::{self, DraftCosts, MOST_DRAFT_ROWS};
use crate::{Code, Decline, settings};
use drafter::Drafter;
use widths::{Lane, Rules};

pub static CODE: Code = Code {
    advise: |_| match OBSTACLE.get() {
        None | Some(None) => None,
        Some(Some(why)) => Some(format!("idle, since {why}")),
    },
    ..Code::NONE
};

const VARIES: Decline =
    Decline::because("varies", "this model's results may depend on the batch, so it drafts only with GGML_LF_DRAFTS=1");

/// More snapshots would gain little: a draft that long is seldom wrong, and falls back on a checkpoint if it is.
const MOST_SNAPSHOTS: u32 = 15;
/// The snapshots may take an eighth of the weights' memory, or this much.
const SNAPSHOT_BYTES: u64 = 512 << 20;

/// Why the server does not draft by itself, once it has decided.
static OBSTACLE: OnceLock<Option<&'static str>> = OnceLock::new();
static SNAPSHOTS: AtomicU32 = AtomicU32::new(0);
static STEP: Mutex<Step> = Mutex::new(Step { sequences: 0, most_rows: 0, free_rollback: 0, equal_widths: false });
static DRAFTERS: PerSequence<Drafter> = PerSequence::new();

/// What the server was started with.
#[repr(C)]
pub struct Options {
    has_own_drafter: bool,
    generates_text: bool,
    on_cpu_alone: bool,
    flash_attention: bool,
    /// Whether a trial context had an op whose bits may depend on the batch.
    depends_on_batch: bool,
}

/// What the coming step allows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Step {
    /// The sequences that generate in it, whether or not they may draft.
    sequences: usize,
    most_rows: usize,
    /// The widest draft that can be rolled back without a checkpoint.
    free_rollback: usize,
    equal_widths: bool,
}

/// A sequence that may draft. It is `earlier` and then `last`.
#[repr(C)]
pub struct Proposal {
    sequence: i32,
    earlier: *const i32,
    count: usize,
    last: i32,
    max_width: usize,
    /// The draft is written here.
    tokens: [i32; 30],
    width: usize,
}

fn is_switched_on() -> bool {
    settings().flag(&DRAFTS)
}

/// Decides, the first time that it is called, whether the server drafts by itself.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_start(options: &Options) -> bool {
    let decide = || {
        let varies = match options {
            _ if is_switched_on() && settings().is_set(&DRAFTS) => None,
            Options { on_cpu_alone: false, .. } => {
                Some("a GPU's bits depend on the batch; GGML_LF_DRAFTS=1 drafts there")
            }
            Options { flash_attention: false, .. } => Some("it needs -fa on to keep replies the same"),
            Options { depends_on_batch: true, .. } => VARIES.explanation,
            _ => (!STATE.is_on(Device::Cpu)).then_some("a patch that it needs is off"),
        };
        serving::DRAFTS_FOLLOW_CLOCK.store(varies.is_none(), Ordering::Relaxed);
        match options {
            _ if !is_switched_on() => Some("it is off"),
            Options { has_own_drafter: true, .. } => Some("--spec-type or a draft model was given"),
            Options { generates_text: false, .. } => Some("the model generates no text"),
            _ => varies,
        }
    };
    OBSTACLE.get_or_init(decide).is_none()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_are_default() -> bool {
    OBSTACLE.get() == Some(&None)
}

/// While the switch is on, the user's own drafters are also verified token by token, and timed.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_are_switched_on() -> bool {
    is_switched_on()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_most_tokens() -> i32 {
    MOST_DRAFT_ROWS as i32 - 1
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_note_head(is_used: bool) {
    STATE.log(if is_used { "the model's MTP head drafts too" } else { "the model's MTP head cannot be used here" });
}

/// Whether a context may be given drafts now.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_allow(depends_on_batch: bool) -> bool {
    // The server chose its drafters before the model was loaded, and a need may apply only to this kind of model.
    if !settings().is_set(&DRAFTS) && !STATE.is_on(Device::Cpu) {
        return false;
    }
    let varies = depends_on_batch && !settings().is_set(&DRAFTS);
    if varies {
        STATE.decline(VARIES);
    }
    !varies
}

/// The most snapshots whose memory keeps to its budget. `bytes_with` measures a context that has so many.
fn snapshots_that_fit(weights: u64, ubatch: u32, bytes_with: impl Fn(u32) -> u64) -> u32 {
    // The base needs more tokens in a ubatch than the snapshots and one.
    let most = MOST_SNAPSHOTS.min(ubatch.saturating_sub(2));
    let (limit, with_most) = (bytes_with(0) + (weights / 8).max(SNAPSHOT_BYTES), bytes_with(most));
    if with_most <= limit {
        return most;
    }
    // The first snapshot may bring a fixed cost, and each further one costs the same.
    let with_one = bytes_with(1);
    limit.checked_sub(with_one).map_or(0, |spare| 1 + (spare * u64::from(most - 1) / (with_most - with_one)) as u32)
}

/// Chooses how many draft tokens the context will be able to roll back without a checkpoint.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_drafts_choose_snapshots(
    weights: u64,
    ubatch: u32,
    bytes_with: unsafe extern "C" fn(*mut std::ffi::c_void, u32) -> u64,
    trial: *mut std::ffi::c_void,
) {
    // SAFETY: the header passes a function that goes with `trial`.
    let count = snapshots_that_fit(weights, ubatch, |snapshots| unsafe { bytes_with(trial, snapshots) });
    SNAPSHOTS.store(count, Ordering::Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_snapshots() -> u32 {
    SNAPSHOTS.load(Ordering::Relaxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_drafts_begin(sequence: i32, prompt: *const i32, count: usize) {
    // SAFETY: the header passes a vector with its size.
    DRAFTERS.with(sequence, |drafter| *drafter = Drafter::new(unsafe { slice(prompt, count) }));
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_drafts_set_step(step: &Step) {
    *STEP.lock().unwrap_or_else(PoisonError::into_inner) = *step;
}

/// Writes each proposal's draft. There is at least one proposal.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_drafts_propose(proposals: *mut Proposal, count: usize) {
    // SAFETY: the header passes a vector with its size.
    let proposals = unsafe { std::slice::from_raw_parts_mut(proposals, count) };
    let step = *STEP.lock().unwrap_or_else(PoisonError::into_inner);
    let lane = |proposal: &Proposal| {
        DRAFTERS.with(proposal.sequence, |drafter| {
            // SAFETY: as above.
            drafter.catch_up(unsafe { slice(proposal.earlier, proposal.count) }, proposal.last);
            let draft = drafter.draft(proposal.max_width.min(proposal.tokens.len()));
            Lane { draft, trust: drafter.record.trust(), max_width: proposal.max_width }
        })
    };
    let mut lanes: Vec<_> = proposals.iter().map(lane).collect();
    lanes.resize(step.sequences.max(count), Lane::default());
    let costs = match settings().is_set(&ROW_COST) {
        true => DraftCosts::linear(settings().number(&ROW_COST)),
        false => serving::draft_costs().unwrap_or_default(),
    };
    let Step { most_rows, free_rollback, equal_widths, .. } = step;
    let widths = widths::choose(&lanes, &Rules { costs, most_rows, equal_widths, free_rollback });
    for ((proposal, lane), width) in proposals.iter_mut().zip(lanes).zip(widths) {
        proposal.tokens = std::array::from_fn(|at| lane.draft.get(at).map_or(proposal.last, |guess| guess.token));
        proposal.width = width;
        DRAFTERS.with(proposal.sequence, |drafter| drafter.record.send(&lane.draft[..width.min(lane.draft.len())]));
        if width > 0 { STATE.ran() } else { STATE.decline(Decline::routine("no_gain")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_keep_to_their_share_of_memory() {
        let fit = |weights: u64, first: u64, each: u64| {
            snapshots_that_fit(weights << 20, 512, |count| {
                (900 + first * u64::from(count > 0) + each * u64::from(count)) << 20
            })
        };
        assert_eq!([fit(2700, 200, 12), fit(2700, 0, 210), fit(16_000, 0, 610), fit(2700, 1600, 12)], [15, 2, 3, 0]);
        assert_eq!(snapshots_that_fit(0, 8, |_| 0), 6);
    }
}
