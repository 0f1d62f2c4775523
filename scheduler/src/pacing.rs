//! Each request's rows in a step. While several clients are served, prompts are read in chunks of a measured length.
//!
//! A lone prompt keeps whole ubatches, each of which takes seconds on a CPU. There a newcomer interrupts the ubatch.

use crate::plan::{Rows, StepPlan, StepResult};
use crate::tokens::common;
use crate::{Phase, Request, Scheduler, Slot, Snapshot};

/// All that is done for other clients may slow a prompt by this share of its time. The rest of 20% is left for error.
const MOST_OVERHEAD: f64 = 0.16;
/// Of that, so much may go to standing back for short requests. Interruptions after the first may cost as much.
const MOST_LOST: f64 = 0.1;
/// A prompt stands back for a later one that has only so many tokens to read, and for the first seconds of its reply.
const SHORT_PROMPT: usize = 32;
const YIELDED_SECONDS: f64 = 3.0;
/// While prompts could fill a step, drafts get one in so many of its rows.
const ROWS_PER_DRAFT_ROW: usize = 64;
/// Prompts get at least this many rows, however many replies there are.
const FEWEST_PROMPT_ROWS: usize = 8;
/// Each so many steps the oldest prompt goes first, so that short ones cannot starve it.
const OLDEST_EVERY: u64 = 4;
/// A batch is not interrupted if it has no more rows than this, or will end within this time.
const FEWEST_INTERRUPTED_ROWS: usize = 64;
const INTERRUPT_SECONDS: f64 = 0.6;

#[derive(Default)]
pub struct Pacer {
    steps: u64,
    /// The slot that has this step to itself and may be interrupted, and the tokens that it had before the step.
    pub lone: Option<(usize, usize)>,
    /// The rows of the running batch, and when it began.
    batch: (usize, f64),
}

/// How one request has been paced.
#[derive(Default)]
pub struct Pace {
    /// The tokens that were unread at first.
    size: Option<usize>,
    /// The seconds that it has lost by standing back, and by being interrupted.
    yielded: f64,
    undone: Option<f64>,
    is_yielding: bool,
    generating_since: Option<f64>,
}

struct Reader {
    slot: usize,
    request: i32,
    group: usize,
    unread: usize,
    depth: usize,
    stop: usize,
}

impl Scheduler {
    pub(crate) fn share_out(&mut self, snapshot: &Snapshot, now: f64, plan: &mut StepPlan) {
        let rows = |at: usize| {
            let stop = self.run(at).and_then(|run| run.forks.iter().min().copied()).unwrap_or(usize::MAX);
            Rows { is_held: self.is_swapped(at), stop, ..Rows::UNLIMITED }
        };
        plan.rows = (0..self.slots.len()).map(rows).collect();
        let (mut readers, mut replies) = (Vec::new(), Vec::new());
        for (at, slot, request) in self.running(snapshot).collect::<Vec<_>>() {
            let (is_chunkable, unread) = (request.is_text && !self.is_refused(request), slot.unread());
            let pace = &mut self.run_mut(at).pace;
            pace.is_yielding = false;
            if slot.phase == Phase::Generating {
                pace.generating_since.get_or_insert(now);
                replies.push((at, slot, request));
            } else if is_chunkable {
                pace.size.get_or_insert(unread);
                let (depth, stop) = (request.tokens.len() - unread, plan.rows[at].stop);
                readers.push(Reader { slot: at, request: request.id, group: request.group, unread, depth, stop });
            }
        }
        if let Some(free) = snapshot.free_cells.filter(|_| self.config.policies.shares_prefixes) {
            let spare = free.saturating_sub(self.claims(snapshot));
            replies.iter().for_each(|(at, ..)| plan.rows[*at].draft = spare / replies.len());
        }
        self.pacer.lone = None;
        if !self.config.policies.chunks_prefill || readers.is_empty() {
            return;
        }
        if let ([reader], []) = (&readers[..], &replies[..]) {
            return self.read_alone(snapshot, reader, plan);
        }
        (plan.is_chunked, self.pacer.steps) = (true, self.pacer.steps + 1);
        // The base runs one group in a step, and whichever it chooses has a whole step's work.
        readers.sort_by_key(|reader| reader.group);
        for readers in readers.chunk_by_mut(|a, b| a.group == b.group) {
            let replies: Vec<_> = replies.iter().filter(|(.., it)| it.group == readers[0].group).copied().collect();
            self.share_chunk(readers, &replies, now, &mut plan.rows);
        }
    }

    fn read_alone(&mut self, snapshot: &Snapshot, reader: &Reader, plan: &mut StepPlan) {
        if self.config.can_interrupt && self.slots.len() > 1 {
            plan.rows[reader.slot].prompt = self.config.ubatch;
            // The first batch after a shift starts by rotating the moved keys, which cannot be left half done.
            let slot = &snapshot.slots[reader.slot];
            let may_shift = slot.phase == Phase::Starting && slot.request.is_some_and(|request| request.shifts_cells);
            self.pacer.lone = Some((reader.slot, reader.depth)).filter(|_| !may_shift);
        }
    }

    /// The time that a prompt would take alone; `None` while that is unknown.
    fn own_seconds(&self, slot: usize, depth: usize) -> Option<f64> {
        self.costs.of_reading(self.run(slot)?.pace.size?.max(1), depth)
    }

    fn share_chunk(
        &mut self,
        readers: &mut [Reader],
        replies: &[(usize, &Slot, &Request)],
        now: f64,
        rows: &mut [Rows],
    ) {
        let newest = replies.iter().max_by_key(|(.., request)| request.id).filter(|(at, ..)| {
            self.run(*at).and_then(|run| run.pace.generating_since).is_some_and(|since| now - since < YIELDED_SECONDS)
        });
        let shortest = readers.iter().filter(|reader| reader.unread <= SHORT_PROMPT).map(|reader| reader.request);
        let overtaker = shortest.chain(newest.map(|(.., request)| request.id)).max();
        let (mut unread, mut depth, mut lost) = (0, 0, 0.0f64);
        for reader in readers.iter() {
            let yielded = self.run_mut(reader.slot).pace.yielded;
            let share = self.own_seconds(reader.slot, reader.depth).map(|own| yielded / own);
            let is_overtaken = reader.unread > SHORT_PROMPT && overtaker.is_some_and(|id| id > reader.request);
            if is_overtaken && share.is_some_and(|share| share < MOST_LOST) {
                self.run_mut(reader.slot).pace.is_yielding = true;
            } else {
                (unread, depth, lost) =
                    (unread + reader.unread, depth.max(reader.depth), lost.max(share.unwrap_or(0.0)));
            }
        }
        let reply_rows: usize = replies.iter().map(|(_, slot, _)| slot.rows).sum();
        let chunk = self.costs.chunk(depth, reply_rows, MOST_OVERHEAD - lost.min(MOST_LOST)).min(self.config.batch);
        let mut left = chunk.saturating_sub(reply_rows).max(FEWEST_PROMPT_ROWS);
        if unread > 0 {
            let spare = left.saturating_sub(unread).max(left / ROWS_PER_DRAFT_ROW);
            for (at, ..) in replies {
                rows[*at].draft = rows[*at].draft.min(spare / replies.len());
            }
        }
        // A prompt that ends in this step goes first in any case.
        let is_oldests_turn = self.pacer.steps.is_multiple_of(OLDEST_EVERY);
        readers.sort_by_key(|it| {
            (if is_oldests_turn && it.unread > left / 2 { usize::MAX } else { it.unread }, it.request)
        });
        for reader in readers.iter() {
            let is_yielding = self.run_mut(reader.slot).pace.is_yielding;
            // A model that needs checkpoints may keep fewer tokens than its slot has in common with the prompt.
            let is_last = reader.unread < left && readers.last().is_some_and(|last| last.slot == reader.slot);
            let wanted = if is_last { left } else { reader.unread.min(reader.stop.saturating_sub(reader.depth)) };
            let share = if is_yielding { 0 } else { wanted.min(left) };
            (rows[reader.slot].prompt, rows[reader.slot].is_held) = (share, share == 0);
            left -= share;
        }
    }

    /// A batch of `rows` begins. Returns the slot to which they must all belong, if a newcomer may interrupt it.
    pub fn begin_batch(&mut self, rows: usize, now: f64) -> Option<usize> {
        self.pacer.batch = (rows, now);
        self.pacer.lone.filter(|_| self.is_guess_running() || self.has_long_to_go(now)).map(|(slot, _)| slot)
    }

    /// Whether the batch that may be interrupted is a guess's.
    pub fn is_guess_running(&self) -> bool {
        self.pacer.lone.and_then(|(slot, _)| self.run(slot)).is_some_and(|run| run.is_guess)
    }

    fn has_long_to_go(&self, now: f64) -> bool {
        let (rows, began) = self.pacer.batch;
        let seconds = self.pacer.lone.and_then(|(_, depth)| self.costs.of_reading(rows, depth));
        rows > FEWEST_INTERRUPTED_ROWS && seconds.is_none_or(|seconds| seconds - (now - began) > INTERRUPT_SECONDS)
    }

    /// Whether to stop the running batch, now that its own request is cancelled.
    pub fn interrupts_for_cancel(&self, request: i32, now: f64) -> bool {
        let is_lone = self
            .pacer
            .lone
            .and_then(|(slot, _)| self.run(slot))
            .is_some_and(|run| !run.is_guess && run.request == request);
        is_lone && self.has_long_to_go(now)
    }

    /// Whether to stop the running batch for a request that has just arrived. Of the slots, only the tokens are read.
    pub fn interrupts_for(&self, snapshot: &Snapshot, newcomer: &Request, now: f64) -> bool {
        if self.is_guess_running() {
            return true;
        }
        let Some((at, depth)) = self.pacer.lone.filter(|_| newcomer.is_text && self.has_long_to_go(now)) else {
            return false;
        };
        let (Some(lone), Some(run)) = (snapshot.slots[at].request, self.run(at)) else { return false };
        let (rows, began) = self.pacer.batch;
        let allowed = MOST_LOST * self.own_seconds(at, depth).unwrap_or(0.0);
        let can_afford = run.pace.undone.is_none_or(|undone| undone + now - began <= allowed);
        let idle = self.idle_slots(snapshot);
        let has_slots = idle.len() >= newcomer.choices && newcomer.slot.is_none_or(|asked| idle.contains(&asked));
        // A request that needs this batch's tokens would only wait for them, and a longer one would go second.
        let wanted = newcomer.wanted();
        let shared = if lone.scope == newcomer.scope { common(lone.tokens, wanted) } else { 0 };
        let in_slots = snapshot.slots.iter().map(|slot| slot.common(newcomer.scope, wanted)).max().unwrap_or(0);
        let known = in_slots.max(self.prefixes.find(newcomer.scope, wanted, |_| true).reach);
        let goes_first = shared <= depth + rows / 2 && 2 * (newcomer.tokens.len() - known) < lone.tokens.len() - depth;
        has_slots && goes_first && can_afford
    }

    pub fn observe(&mut self, step: &StepResult) {
        let lone = self.pacer.lone.take().filter(|_| step.was_interrupted).map(|(slot, _)| slot);
        for (at, record) in self.slots.iter_mut().enumerate() {
            let Some(pace) = record.run.as_mut().map(|run| &mut run.pace) else { continue };
            if std::mem::take(&mut pace.is_yielding) {
                pace.yielded += step.seconds;
            }
            if lone == Some(at) {
                *pace.undone.get_or_insert(0.0) += step.seconds;
            }
        }
        if !step.was_interrupted {
            self.costs.observe(step);
        }
    }
}
