//! Which slot a request goes to, what it displaces there, and how its prompt starts.

use std::cmp::Reverse;

use crate::plan::Action;
use crate::resume::{LEAST_GAIN, Resume};
use crate::tokens::common;
use crate::{Account, Miss, Phase, Request, Run, Scheduler, Snapshot};

/// A prompt waits for another's reading only for this many tokens or more.
const LEAST_WAITED_FOR: usize = 32;
/// A checkpoint at a fork is worth its memory when the nearest one lies this far before it.
const LEAST_CHECKPOINT_GAP: usize = 64;
/// A chat template may end a prompt with a few tokens that the next turn does not repeat.
const TEMPLATE_TAIL: usize = 8;
/// A conversation's own tokens are worth keeping once they are this share of it, or in any case this many.
const KEPT_SHARE: usize = 16;
const ALWAYS_KEPT: usize = 256;
/// After so many starts that could not be loaded, a prompt is read from its first token.
const MOST_FAILED_STARTS: usize = 4;

impl Scheduler {
    /// The idle slots, those that lose least by being taken first: the empty ones, and then the least recently used.
    pub(crate) fn idle_slots(&self, snapshot: &Snapshot) -> Vec<usize> {
        let mut idle: Vec<_> = (0..self.slots.len()).filter(|at| snapshot.slots[*at].request.is_none()).collect();
        let loss = |at: usize| (!snapshot.slots[at].tokens.is_empty(), self.slots[at].last_used);
        idle.sort_by(|a, b| loss(*a).0.cmp(&loss(*b).0).then(loss(*a).1.total_cmp(&loss(*b).1)));
        idle
    }

    /// Whether the request would overwrite another conversation. To go on from the slot's last prompt, or to ask it
    /// again, is the same conversation.
    fn displaces(&self, snapshot: &Snapshot, at: usize, request: &Request) -> bool {
        let slot = &snapshot.slots[at];
        let (length, common) = (slot.tokens.len(), slot.common(request.scope, request.tokens));
        let is_worth_keeping = length - common >= (length / KEPT_SHARE).clamp(LEAST_GAIN, ALWAYS_KEPT);
        common + TEMPLATE_TAIL < self.slots[at].asked.min(length) && is_worth_keeping
    }

    /// `idle` is not empty, and is in the order of [`Self::idle_slots`].
    pub(crate) fn choose_slot(&self, snapshot: &Snapshot, request: &Request, idle: &[usize]) -> usize {
        let commons = idle.iter().map(|at| (snapshot.slots[*at].common(request.scope, request.tokens), Reverse(*at)));
        let least = self.config.least_similarity * request.tokens.len() as f64;
        let similar = commons.max().filter(|(common, _)| request.is_text && least > 0.0 && *common as f64 > least);
        let Some((common, Reverse(similar))) = similar else { return idle[0] };

        // The prompt can have their common part in an empty slot too, which spares the other conversation.
        let shared = if self.config.shares_cells { common } else { 0 };
        let needed = self.claims(snapshot) + request.tokens.len() - shared + self.config.window_cells;
        // Without RAM to fall back on, the cells that this takes may later cost a third conversation.
        let headroom = if snapshot.ram_budget == 0 { 4 } else { 1 };
        let has_space = snapshot.slots[idle[0]].tokens.is_empty()
            && snapshot.free_cells.is_none_or(|free| needed + self.expected_reply(request) <= free / headroom);
        let may_share = self.config.policies.shares_prefixes && !request.shifts_cells && common >= 2 * LEAST_GAIN;
        // Only the slot itself has the cells that have left its window, which let a later edit go further back.
        let slot = &snapshot.slots[similar];
        let keeps_window = self.config.needs_checkpoints && slot.earliest < common && snapshot.ram_budget > 0;
        if may_share && !keeps_window && has_space && self.displaces(snapshot, similar, request) {
            idle[0]
        } else {
            similar
        }
    }

    /// Whether another slot is about to read much of this prompt. It is then told where the two fork.
    pub(crate) fn waits_for_reader(&mut self, snapshot: &Snapshot, request: &Request, resume: &Resume) -> bool {
        if !self.config.policies.shares_prefixes {
            return false;
        }
        let fork_of = |(at, slot, reader): (usize, &crate::Slot, &Request)| {
            let is_reading = matches!(slot.phase, Phase::Starting | Phase::Reading) && !self.is_refused(reader);
            if !is_reading || !reader.is_text || slot.scope != request.scope {
                return None;
            }
            let fork = common(reader.tokens, request.wanted()).min(slot.shareable);
            let read = reader.tokens.len() - slot.unread();
            // Where the reader is itself the best source, the prompt waits for the last few tokens too.
            let without = if read >= resume.end { resume.account.from_slot } else { resume.end };
            (read < fork && fork >= without + LEAST_WAITED_FOR).then_some((fork, at))
        };
        let Some((fork, reader)) = self.running(snapshot).filter_map(fork_of).max() else { return false };
        self.mark_fork(reader, fork);
        true
    }

    fn mark_fork(&mut self, slot: usize, fork: usize) {
        if self.config.needs_checkpoints && !self.run_mut(slot).forks.contains(&fork) {
            self.run_mut(slot).forks.push(fork);
        }
    }

    /// Leaves a checkpoint in each slot that has read up to a fork.
    pub(crate) fn checkpoint_forks(&mut self, snapshot: &Snapshot, actions: &mut Vec<Action>) {
        let has_forks = |at: &usize| self.run(*at).is_some_and(|run| !run.forks.is_empty());
        for at in self.running(snapshot).map(|(at, ..)| at).filter(has_forks).collect::<Vec<_>>() {
            let (slot, may_keep) = (&snapshot.slots[at], self.config.most_checkpoints > 0);
            let (length, forks) = (slot.tokens.len(), &mut self.run_mut(at).forks);
            if slot.phase != Phase::Starting {
                if may_keep && forks.contains(&length) && !slot.checkpoints.contains(&length) {
                    actions.push(Action::Checkpoint { slot: at });
                }
                forks.retain(|fork| *fork > length);
            }
        }
    }

    /// Saves or drops what the request's slots hold, one slot at a time, and then launches it.
    pub(crate) fn launch(&mut self, snapshot: &Snapshot, request: &Request, slots: &[usize]) -> Vec<Action> {
        let (at, followers) = (slots[0], &slots[1..]);
        if let Some(taken) = followers.iter().find(|other| !snapshot.slots[**other].tokens.is_empty()) {
            return self.evict(snapshot, *taken);
        }
        let slot = &snapshot.slots[at];
        let common = slot.common(request.scope, request.tokens);
        let mut actions = Vec::new();
        let displaces = self.displaces(snapshot, at, request);
        let own = Some(at).filter(|_| common > 0 && !displaces);
        self.slots[at].conversation = self.conversation_of(snapshot, request, own);
        if displaces || 2 * common < slot.tokens.len() {
            actions = self.save(snapshot, at);
        }
        // With shifts, the base looks for the prompt's later passages among the slot's tokens.
        if slot.scope != request.scope || request.reusable == 0 || (common == 0 && !request.shifts_cells) {
            self.history.note_displaced(slot.scope, slot.shared_tokens());
            actions.push(Action::Clear { slot: at });
        }
        actions.extend(followers.iter().map(|slot| Action::Follow { slot: *slot }));
        actions.push(Action::Launch { slot: at, request: request.id });
        let needs_start = request.is_text && !self.is_refused(request);
        self.slots[at].run = Some(Run { request: request.id, needs_start, ..Run::default() });
        self.has_launched = true;
        actions
    }

    /// Gives a launched request the known part of its prompt.
    pub(crate) fn start(&mut self, snapshot: &Snapshot, at: usize, request: &Request) -> Vec<Action> {
        let failed_starts = self.run_mut(at).failed_starts;
        let mut resume = self.best_resume(snapshot, at, request.scope, request.wanted());
        let (best, has_space) = (resume.account, self.can_load(snapshot, at, &resume));
        if failed_starts >= MOST_FAILED_STARTS || !has_space {
            resume = self.resume_alone(snapshot, at, request.scope, request.wanted());
        }
        self.prefixes.touch(resume.items.iter().copied());
        self.storing.note_used(&resume.items);
        let begun_at = self.slots[at].conversation.begun_at.take();
        let read_ahead = begun_at.map_or(0, |begun_at| resume.account.from_slot.saturating_sub(begun_at));
        let account = Account { read_ahead, known: best.known, diverged: best.diverged, ..resume.account };
        let obstacle = if failed_starts > 0 { Some(Miss::Unreadable) } else { (!has_space).then_some(Miss::NoSpace) };
        let account = self.explain(snapshot, at, request, account, obstacle);
        let run = self.run_mut(at);
        (run.needs_start, run.account) = (false, account);

        let slot = &snapshot.slots[at];
        let is_own = resume.account.from_slot == resume.end;
        // A shift moves a cell for every slot that holds it.
        if request.shifts_cells && is_own && self.shared_cells(snapshot, at) <= common(slot.tokens, request.tokens) {
            return Vec::new();
        }
        if resume.account.known >= resume.end + LEAST_CHECKPOINT_GAP && self.config.most_checkpoints > 0 {
            self.mark_fork(at, resume.account.known);
        }
        resume.actions.push(Action::Start { slot: at, end: resume.end });
        resume.actions
    }

    /// The first idle slot that should move to RAM now that a request has started. One whose cells are mostly a
    /// running request's stays, since it costs next to nothing.
    pub(crate) fn slot_to_clear(&self, snapshot: &Snapshot) -> Option<usize> {
        let is_mostly_shared = |at: usize| {
            let shared = self.cells_shared_with(snapshot, at, |other| snapshot.slots[other].request.is_some());
            shared >= LEAST_GAIN && 2 * shared >= snapshot.slots[at].tokens.len()
        };
        let may_go = |at: &usize| self.fits_ram(snapshot, snapshot.slots[*at].tokens.len()) && !is_mostly_shared(*at);
        self.idle_slots(snapshot).into_iter().filter(|at| !snapshot.slots[*at].tokens.is_empty()).find(may_go)
    }
}
