//! What the server does in each step. It knows neither llama.cpp nor a clock.
//!
//! The caller passes a [`Snapshot`] to [`Scheduler::plan`]. While the plan has actions, it carries them out and asks
//! again with a new snapshot, so no decision rests on a guess of what an action did. The first plan without actions has
//! the step's rows. The caller runs that step, and passes its time to [`Scheduler::observe`].

mod account;
mod admission;
mod costs;
mod misses;
mod pacing;
mod phase;
mod placement;
mod plan;
mod prefixes;
mod reading_ahead;
mod resume;
mod saving;
mod snapshot;
mod tokens;

use std::collections::BTreeMap;

pub use account::{Account, Miss, StoreMiss};
pub use costs::{DraftCosts, MOST_DRAFT_ROWS};
pub use phase::Phase;
pub use plan::{Action, Form, Part, Rows, StepPlan, StepResult};
pub use prefixes::{Item, Key};
pub use snapshot::{Config, NextTurn, Policies, Request, Slot, Snapshot};
pub use tokens::{Token, media_token};

use costs::Costs;
use prefixes::Prefixes;

pub struct Scheduler {
    config: Config,
    costs: Costs,
    prefixes: Prefixes,
    history: misses::History,
    slots: Vec<SlotRecord>,
    /// For each request that waits for slots or cells, how many later ones have gone before it.
    overtaken: BTreeMap<i32, usize>,
    /// Whether a request has been launched since the idle slots were last cleared.
    has_launched: bool,
    storing: saving::Storing,
    pacer: pacing::Pacer,
}

/// What the scheduler remembers of a slot.
#[derive(Default)]
struct SlotRecord {
    last_used: f64,
    /// The length of its last prompt.
    asked: usize,
    /// Whether it holds tokens that the store may lack.
    has_news: bool,
    /// Whether its last request could have taken all of its prompt from the cache.
    may_reuse_all: bool,
    conversation: reading_ahead::Conversation,
    /// Whether as much has been read ahead of that request as ever will be.
    is_guess_over: bool,
    run: Option<Run>,
}

/// What the scheduler remembers of a request, for as long as that has a slot.
#[derive(Default)]
struct Run {
    request: i32,
    /// A guess gets its number from the caller, so `request` is not that.
    is_guess: bool,
    /// Whether its slot has yet to be given the known part of its prompt.
    needs_start: bool,
    failed_starts: usize,
    /// Where it will leave a checkpoint for other prompts.
    forks: Vec<usize>,
    swapped: Option<saving::Swapped>,
    pace: pacing::Pace,
    account: Account,
}

impl Scheduler {
    pub fn new(config: Config) -> Self {
        Self {
            costs: Costs::new(config.ubatch),
            prefixes: Prefixes::new(config.block),
            history: misses::History::new(config.block),
            slots: (0..config.slots).map(|_| SlotRecord::default()).collect(),
            overtaken: BTreeMap::new(),
            has_launched: false,
            storing: saving::Storing::default(),
            pacer: pacing::Pacer::default(),
            config,
        }
    }

    pub fn plan(&mut self, snapshot: &Snapshot, now: f64) -> StepPlan {
        self.follow(snapshot, now);
        self.settle(snapshot.ram_budget);
        let mut plan = StepPlan::default();
        if self.go_on_reading_ahead(snapshot, &mut plan) {
            return plan;
        }
        if self.config.policies.manages_prompts() {
            self.admit(snapshot, &mut plan);
        }
        let is_idle = plan.actions.is_empty() && snapshot.slots.iter().all(|slot| slot.request.is_none());
        // The store waits for what is read ahead, since that replaces the slot's last tokens.
        if is_idle && !self.begin_reading_ahead(snapshot, now, &mut plan) {
            self.store_when_quiet(snapshot, now, &mut plan);
        }
        if plan.actions.is_empty() {
            self.share_out(snapshot, now, &mut plan);
        }
        plan
    }

    /// An action on this slot has failed. The caller has emptied the slot, and has dropped the rest of the plan.
    pub fn note_failure(&mut self, slot: usize, item: Option<Key>) {
        if let Some(key) = item {
            self.prefixes.discard(key);
        }
        if let Some(run) = &mut self.slots[slot].run {
            run.failed_starts += 1;
            run.needs_start = true;
        }
    }

    /// Where the prompt of the slot's request came from.
    pub fn account(&self, slot: usize) -> Option<Account> {
        self.run(slot).map(|run| run.account)
    }

    /// The slot's request has ended. Returns where its prompt came from.
    pub fn finish(&mut self, slot: usize) -> Option<Account> {
        let run = self.slots[slot].run.take()?;
        if let Some(swapped) = run.swapped {
            self.release(swapped);
        }
        Some(run.account)
    }

    /// What steps of up to [`MOST_DRAFT_ROWS`] rows cost, in seconds; `None` before the first.
    pub fn draft_costs(&self) -> Option<DraftCosts> {
        self.costs.of_drafts()
    }

    /// Brings the records up to date with requests that the base has started or ended by itself.
    fn follow(&mut self, snapshot: &Snapshot, now: f64) {
        for (at, slot) in snapshot.slots.iter().enumerate() {
            if slot.request.is_some_and(|request| request.is_guess) {
                (self.run_mut(at).is_guess, self.slots[at].has_news) = (true, true);
                continue;
            }
            if self.run(at).map(|run| run.request) != slot.request.map(|request| request.id) {
                self.finish(at);
                self.slots[at].run = slot.request.map(|request| Run { request: request.id, ..Run::default() });
            }
            if let Some(request) = slot.request {
                let record = &mut self.slots[at];
                (record.last_used, record.asked, record.has_news) = (now, request.tokens.len(), true);
                (record.may_reuse_all, record.is_guess_over) = (request.reusable >= request.tokens.len(), false);
                self.storing.note_activity(now);
            }
        }
    }

    fn run(&self, slot: usize) -> Option<&Run> {
        self.slots[slot].run.as_ref()
    }

    fn run_mut(&mut self, slot: usize) -> &mut Run {
        self.slots[slot].run.get_or_insert_default()
    }

    fn is_swapped(&self, slot: usize) -> bool {
        self.run(slot).is_some_and(|run| run.swapped.is_some())
    }

    /// The slots that have a request and its cells, without those that wait for another choice's prompt.
    fn running<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = (usize, &'a Slot<'a>, &'a Request<'a>)> {
        let slots = snapshot.slots.iter().enumerate();
        let slots = slots.filter(|(at, slot)| slot.phase != Phase::Following && !self.is_swapped(*at));
        slots.filter_map(|(at, slot)| Some((at, slot, slot.request.as_ref()?)))
    }

    /// The base answers such a prompt with an error, so it needs no cells and should not wait.
    fn is_refused(&self, request: &Request) -> bool {
        request.tokens.is_empty() || request.tokens.len() >= self.config.slot_cells
    }
}
