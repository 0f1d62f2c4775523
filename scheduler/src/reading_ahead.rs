//! While the server is idle, a slot reads its conversation as the next request will probably render it.
//!
//! A guess stays in the slot of its own conversation and takes only free cells, so no other client loses anything by it.

use std::cmp::Ordering;

use crate::plan::{Action, Form, Rows, StepPlan};
use crate::resume::Resume;
use crate::saving::QUIET_SECONDS;
use crate::tokens::{Token, common, is_media};
use crate::{NextTurn, Phase, Request, Run, Scheduler, Snapshot};

/// Where a batch cannot be interrupted, a newcomer waits for the rest of a step, so a step may take only this long.
const BRIEF_SECONDS: f64 = 0.1;

/// What the scheduler remembers of the conversation in a slot.
#[derive(Default, Clone, Copy)]
pub struct Conversation {
    /// Whether its client has been seen to send a reply back without the reasoning.
    drops_reasoning: bool,
    /// The tokens that the slot kept when it began to read ahead.
    pub begun_at: Option<usize>,
}

/// The last token of a guess is not read, since it may merge with the text that the client adds.
fn certain(guess: &[Token]) -> &[Token] {
    &guess[..guess.len().saturating_sub(1)]
}

impl Scheduler {
    /// Plans the step of a slot that is reading ahead. Returns whether there is one.
    pub(crate) fn go_on_reading_ahead(&mut self, snapshot: &Snapshot, plan: &mut StepPlan) -> bool {
        let Some((at, slot, guess)) = self.running(snapshot).find(|(.., request)| request.is_guess) else {
            return false;
        };
        let (tokens, read) = (certain(guess.tokens), slot.tokens.len());
        let is_alone = snapshot.queue.is_empty() && self.running(snapshot).count() == 1;
        if is_alone && std::mem::take(&mut self.run_mut(at).needs_start) {
            let resume = self.resume_alone(snapshot, at, guess.scope, tokens);
            let begun_at = self.slots[at].conversation.begun_at.get_or_insert(resume.end);
            *begun_at = resume.end.min(*begun_at);
            plan.actions = resume.actions;
            plan.actions.push(Action::Start { slot: at, end: resume.end });
            return true;
        }
        let rows = self.rows_ahead(read).min(tokens.len().saturating_sub(read));
        if is_alone && rows > 0 && snapshot.free_cells.is_none_or(|free| rows <= free) {
            plan.rows = vec![Rows::UNLIMITED; self.slots.len()];
            (plan.rows[at].prompt, plan.rows[at].stop, plan.is_reading_ahead) = (rows, tokens.len(), true);
            self.pacer.lone = Some((at, read)).filter(|_| self.config.can_interrupt);
        } else {
            // What is left is given up for good, unless it was a request that came between.
            self.slots[at].is_guess_over = is_alone;
            plan.actions.push(Action::Release { slot: at });
        }
        true
    }

    /// Every slot is idle. Returns whether there is something to read ahead, now or after the plan's wait.
    pub(crate) fn begin_reading_ahead(&mut self, snapshot: &Snapshot, now: f64, plan: &mut StepPlan) -> bool {
        if !self.config.policies.reads_ahead || snapshot.is_rendering {
            return snapshot.is_rendering;
        }
        // The client that was served last is the likeliest to come back.
        let mut slots = self.idle_slots(snapshot).into_iter().rev();
        let Some(action) = slots.find_map(|at| self.next_action_ahead(snapshot, at)) else { return false };
        if !self.storing.is_quiet(now) {
            plan.wake_after = Some(QUIET_SECONDS);
            return true;
        }
        if let Action::ReadAhead { slot, .. } = action {
            self.slots[slot].run = Some(Run { is_guess: true, needs_start: true, ..Run::default() });
        }
        plan.actions.push(action);
        true
    }

    fn next_action_ahead(&self, snapshot: &Snapshot, at: usize) -> Option<Action> {
        let (slot, record) = (&snapshot.slots[at], &self.slots[at]);
        let is_reusable = !slot.tokens.is_empty() && slot.shareable >= slot.tokens.len() && record.may_reuse_all;
        if !is_reusable || record.is_guess_over || self.rows_ahead(slot.tokens.len()) == 0 {
            return None;
        }
        // Until the client has shown otherwise, nothing is dropped that it would reuse by sending its reasoning back.
        let (form, guess) = match slot.next_turn {
            NextTurn::Unknown => return None,
            NextTurn::Unrendered => return Some(Action::Render { slot: at }),
            NextTurn::Rendered { bare, .. } if record.conversation.drops_reasoning => (Form::Bare, bare),
            NextTurn::Rendered { echoed, .. } => (Form::Echoed, echoed),
        };
        let resume = self.resume_alone(snapshot, at, slot.scope, certain(guess));
        let unread = &certain(guess)[resume.end..];
        // A guess that goes on from the slot's tokens adds only the template's closing tags.
        let only_closes = guess.starts_with(slot.tokens) && record.conversation.begun_at.is_none();
        // An image's encoder cannot be interrupted.
        let is_possible = guess.len() < self.config.slot_cells && !unread.iter().any(|token| is_media(*token));
        let fits = self.can_load(snapshot, at, &Resume { loaded: unread.len(), ..resume });
        (!unread.is_empty() && !only_closes && is_possible && fits).then_some(Action::ReadAhead { slot: at, form })
    }

    /// The rows of one step, or 0 where no step is brief enough. An interrupted step's work is lost, so that is short too.
    fn rows_ahead(&self, depth: usize) -> usize {
        match self.config.can_interrupt {
            true => self.costs.chunk(depth, 0, f64::INFINITY).min(self.config.ubatch),
            false => self.costs.rows_within(BRIEF_SECONDS, depth),
        }
    }

    /// What is known of the conversation that `request` goes on with, if its slot's is that one or a guess foresaw it.
    pub(crate) fn conversation_of(&self, snapshot: &Snapshot, request: &Request, own: Option<usize>) -> Conversation {
        let evidence = |slot: &crate::Slot| {
            let NextTurn::Rendered { echoed, bare } = slot.next_turn else { return None };
            let is_comparable = slot.scope == request.scope && slot.phase == Phase::Idle;
            let [echoed, bare] = [echoed, bare].map(|form| common(form, request.tokens));
            (is_comparable && echoed != bare).then_some((echoed.max(bare), bare.cmp(&echoed)))
        };
        let before = own.map(|at| self.slots[at].conversation).unwrap_or_default();
        let shown = snapshot.slots.iter().filter_map(evidence).max();
        let drops_reasoning = shown.map_or(before.drops_reasoning, |(_, bare)| bare == Ordering::Greater);
        Conversation { drops_reasoning, ..before }
    }
}
