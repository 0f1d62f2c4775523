//! A fake of the server and its adapter, with a fake clock. Each cell holds a hash of its scope and of all the tokens up
//! to it, so a cell that reaches the wrong prompt or the wrong client is noticed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use lf_scheduler::*;

use crate::machine::{Machine, Memory};

#[derive(Debug, Clone)]
pub struct Job {
    pub owner: u8,
    pub prompt: Vec<Token>,
    pub reply: usize,
    pub slot: Option<usize>,
    pub choices: usize,
    pub uses_cache: bool,
    pub chat: Option<Chat>,
}

/// How a template renders a reply in the next turn.
#[derive(Debug, Clone, Copy)]
pub struct Chat {
    /// So many of the reply's first tokens are reasoning.
    pub reasoning: usize,
    /// Whether the template shows reasoning that the client sends back.
    pub shows_reasoning: bool,
}

/// What ends a reply and opens the client's message.
pub const CLOSING: [Token; 3] = [60_001, 60_002, 60_003];
/// The number that every guess has.
const GUESS: i32 = -1;

impl Job {
    pub fn new(prompt: Vec<Token>, reply: usize) -> Self {
        Self { owner: 0, prompt, reply, slot: None, choices: 1, uses_cache: true, chat: None }
    }

    /// The start of the next prompt, given this one with its reply.
    pub fn next_turn(&self, tokens: &[Token], form: Form) -> Vec<Token> {
        let Some(chat) = self.chat.filter(|_| !tokens.is_empty()) else { return tokens.to_vec() };
        let (prompt, reply) = tokens.split_at(self.prompt.len());
        let dropped = if chat.shows_reasoning && form == Form::Echoed { 0 } else { chat.reasoning.min(reply.len()) };
        [prompt, &reply[dropped..], &CLOSING].concat()
    }

    fn request(&self, id: i32, generated: usize) -> Request<'_> {
        let reusable = if self.uses_cache { usize::MAX } else { 0 };
        let (scope, tokens, reply) = (Key([self.owner; 16]), &self.prompt[..], self.reply - generated);
        let Self { slot, choices, .. } = *self;
        let (is_text, shifts_cells, is_guess) = (true, false, id == GUESS);
        Request { id, scope, tokens, reusable, reply, slot, choices, is_text, shifts_cells, group: 0, is_guess }
    }
}

/// What became of a request.
#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub arrived: f64,
    pub first_token: Option<f64>,
    pub last_token: f64,
    pub longest_pause: f64,
    pub read: usize,
    pub prompt_steps: usize,
    pub account: Account,
    /// The prompt and the reply, once it has ended.
    pub tokens: Option<Vec<Token>>,
}

/// A cell of the cache, which counts itself for as long as any slot holds it.
struct Taken(Rc<Cell<usize>>, u64);

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

struct FakeSlot {
    phase: Phase,
    job: Option<(i32, Job)>,
    parent: Option<i32>,
    owner: u8,
    tokens: Vec<Token>,
    cells: Vec<Rc<Taken>>,
    /// The hash that its recurrent state or window ends with, and the fewest tokens that this can be cut back to.
    state: (u64, usize),
    checkpoints: BTreeMap<usize, u64>,
    generated: usize,
    is_swapped: bool,
    /// Its two forms, and whether the scheduler has asked for them.
    next_turn: Option<([Vec<Token>; 2], bool)>,
}

#[derive(Clone)]
pub enum Blob {
    Cells(Vec<u64>),
    State(u64, usize),
}

pub type Disk = BTreeMap<Key, (Item, Blob)>;

/// Counts over a whole run.
#[derive(Debug, Default)]
pub struct Totals {
    pub steps: usize,
    pub swaps: usize,
    pub interruptions: usize,
    pub read_ahead: usize,
    pub written_bytes: usize,
    pub most_ram: usize,
}

pub struct Base {
    pub machine: Machine,
    pub now: f64,
    pub outcomes: Vec<Outcome>,
    pub disk: Disk,
    pub totals: Totals,
    /// The draft rows that each reply was allowed in the last step.
    pub draft_rows: Vec<usize>,
    scheduler: Scheduler,
    slots: Vec<FakeSlot>,
    queue: Vec<(i32, Job)>,
    /// In the order of their times.
    arrivals: Vec<(f64, i32, Job)>,
    ram: BTreeMap<Key, Blob>,
    used: Rc<Cell<usize>>,
    followers: Vec<usize>,
}

fn chain(hash: u64, token: Token) -> u64 {
    (hash ^ token as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}

/// The token that the model says after these.
pub fn next_token(tokens: &[Token]) -> Token {
    (tokens.iter().rev().take(3).fold(tokens.len() as u64, |hash, token| chain(hash, *token)) % 1000) as Token
}

impl FakeSlot {
    fn hash(&self) -> u64 {
        self.cells.last().map_or(self.owner.into(), |cell| cell.1)
    }

    fn clear(&mut self) {
        (self.tokens, self.cells, self.checkpoints) = Default::default();
    }

    fn cut(&mut self, end: usize) {
        self.tokens.truncate(end);
        self.cells.truncate(end);
        self.checkpoints.retain(|at, _| *at <= end);
    }
}

impl Base {
    pub fn new(machine: Machine, disk: Disk) -> Self {
        let mut scheduler = Scheduler::new(machine.config());
        disk.values().for_each(|(item, _)| scheduler.note_stored(item.clone()));
        let slot = |_| FakeSlot {
            phase: Phase::Idle,
            job: None,
            parent: None,
            owner: 0,
            tokens: Vec::new(),
            cells: Vec::new(),
            state: (0, 0),
            checkpoints: BTreeMap::new(),
            generated: 0,
            is_swapped: false,
            next_turn: None,
        };
        let slots = (0..machine.slots).map(slot).collect();
        let (outcomes, totals, draft_rows, queue, arrivals, ram, used, followers) = Default::default();
        Self {
            machine,
            now: 0.0,
            outcomes,
            disk,
            totals,
            draft_rows,
            scheduler,
            slots,
            queue,
            arrivals,
            ram,
            used,
            followers,
        }
    }

    /// The request arrives after so many seconds. Returns its place in `outcomes`.
    pub fn send(&mut self, after: f64, job: Job) -> usize {
        let (arrived, id) = (self.now + after, self.outcomes.len());
        self.outcomes.push(Outcome { arrived, ..Outcome::default() });
        self.arrivals.insert(self.arrivals.partition_point(|it| it.0 <= arrived), (arrived, id as i32, job));
        id
    }

    pub fn cancel(&mut self, id: usize) {
        self.queue.retain(|(queued, _)| *queued != id as i32);
        self.arrivals.retain(|(_, sent, _)| *sent != id as i32);
        for at in 0..self.slots.len() {
            let slot = &self.slots[at];
            if slot.job.as_ref().is_some_and(|(own, _)| slot.parent.unwrap_or(*own) == id as i32) {
                self.release(at);
            }
        }
        self.outcomes[id].tokens.get_or_insert_default();
    }

    /// Runs until every request has ended and the server has nothing more to store.
    pub fn run(&mut self) {
        while self.step() {}
    }

    /// Sends one request, and waits for its end.
    pub fn ask(&mut self, job: Job) -> Outcome {
        let id = self.send(0.0, job);
        self.run();
        self.outcomes[id].clone()
    }

    /// As another server does that needs the space.
    pub fn empty_store(&mut self) {
        std::mem::take(&mut self.disk).into_keys().for_each(|key| self.scheduler.note_unstored(key));
    }

    /// Ends the server, and returns what it has stored.
    pub fn stop(mut self) -> Disk {
        loop {
            let actions = self.with_snapshot(Scheduler::plan_exit);
            if actions.is_empty() {
                return self.disk;
            }
            actions.into_iter().for_each(|action| self.act(action));
        }
    }

    fn with_snapshot<R>(&mut self, act: impl FnOnce(&mut Scheduler, &Snapshot) -> R) -> R {
        let checkpoints: Vec<Vec<_>> = self.slots.iter().map(|it| it.checkpoints.keys().copied().collect()).collect();
        let slots = self.slots.iter().zip(&checkpoints).map(|(slot, checkpoints)| Slot {
            phase: slot.phase,
            request: slot.job.as_ref().map(|(id, job)| Request { choices: 1, ..job.request(*id, slot.generated) }),
            tokens: &slot.tokens,
            scope: Key([slot.owner; 16]),
            shareable: usize::MAX,
            is_storable: true,
            earliest: if self.machine.memory == Memory::Plain { 0 } else { slot.state.1 },
            checkpoints,
            generated: slot.generated,
            rows: 1,
            next_turn: match slot.next_turn.as_ref().filter(|_| slot.job.is_none()) {
                None => NextTurn::Unknown,
                Some((_, false)) => NextTurn::Unrendered,
                Some(([echoed, bare], true)) => NextTurn::Rendered { echoed, bare },
            },
        });
        let queue: Vec<_> = self.queue.iter().map(|(id, job)| job.request(*id, 0)).collect();
        let free_cells = self.machine.is_pool.then(|| self.machine.cells - self.used.get());
        let slots = &slots.collect::<Vec<_>>();
        let (ram_budget, is_writing, is_rendering) = (self.machine.ram, false, false);
        let snapshot = Snapshot { slots, queue: &queue, free_cells, ram_budget, is_writing, is_rendering };
        act(&mut self.scheduler, &snapshot)
    }

    fn take_cell(&mut self, at: usize, hash: u64) {
        self.used.set(self.used.get() + 1);
        self.slots[at].cells.push(Rc::new(Taken(self.used.clone(), hash)));
        let held = if self.machine.is_pool { self.used.get() } else { self.slots[at].cells.len() };
        assert!(held <= self.machine.cells, "the cache is overfull");
    }

    fn blob(&self, part: Part) -> Blob {
        match part {
            Part::Cells { slot, start, end } => {
                Blob::Cells(self.slots[slot].cells[start..end].iter().map(|it| it.1).collect())
            }
            Part::State { slot, end } => {
                let slot = &self.slots[slot];
                let live = || {
                    assert!(end >= slot.state.1 && slot.state.0 == slot.hash(), "no state after {end} tokens");
                    slot.cells[end - 1].1
                };
                Blob::State(slot.checkpoints.get(&end).copied().unwrap_or_else(live), end)
            }
            Part::Item(key) => self.ram.get(&key).unwrap_or_else(|| &self.disk[&key].1).clone(),
        }
    }

    fn bytes(&self, blob: &Blob) -> usize {
        match blob {
            Blob::Cells(cells) => cells.len(),
            Blob::State(..) => self.machine.state_bytes(),
        }
    }

    pub fn ram_bytes(&self) -> usize {
        self.ram.values().map(|blob| self.bytes(blob)).sum()
    }

    /// The slot goes on after its first `end` tokens. Its cells and its state must be those that reading them gives.
    fn resume(&mut self, at: usize, end: usize) {
        let slot = &mut self.slots[at];
        let is_live = slot.state.0 == slot.hash() && end >= slot.state.1;
        slot.cut(end);
        let mut hash = slot.owner.into();
        assert_eq!(slot.cells.len(), end, "cells are missing");
        for (token, cell) in slot.tokens.iter().zip(&slot.cells) {
            hash = chain(hash, *token);
            assert_eq!(cell.1, hash, "a cell is another prompt's or another client's");
        }
        let has_state = self.machine.memory == Memory::Plain || end == 0 || is_live || slot.state.0 == hash;
        assert!(has_state, "the state is not that of {end} tokens");
        slot.state = (hash, slot.state.1.min(end));
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Follow { slot } => self.followers.push(slot),
            Action::Launch { slot, request } => {
                let (id, job) = self.queue.remove(self.queue.iter().position(|it| it.0 == request).unwrap());
                assert!(self.followers.len() + 1 == job.choices && job.slot.is_none_or(|asked| asked == slot));
                for at in std::mem::take(&mut self.followers).into_iter().chain([slot]) {
                    let taken = &mut self.slots[at];
                    assert!(taken.job.is_none() && (taken.tokens.is_empty() || taken.owner == job.owner));
                    (taken.phase, taken.parent) =
                        if at == slot { (Phase::Starting, None) } else { (Phase::Following, Some(id)) };
                    (taken.job, taken.owner, taken.generated) = (Some((id, job.clone())), job.owner, 0);
                    taken.next_turn = None;
                }
            }
            Action::Clear { slot } => {
                assert!(self.slots[slot].job.is_none());
                self.slots[slot].clear();
            }
            Action::Share { slot, donor, end } => {
                assert!(self.machine.is_pool);
                self.slots[slot].cells = self.slots[donor].cells[..end].to_vec();
                let inherited = self.slots[donor].checkpoints.range(..=end).map(|(at, hash)| (*at, *hash)).collect();
                self.slots[slot].checkpoints = inherited;
            }
            Action::LoadCells { slot, start, from } => {
                let Blob::Cells(cells) = self.blob(from) else { panic!("a checkpoint is loaded as cells") };
                assert!(self.slots[slot].cells.len() >= start);
                self.slots[slot].cells.truncate(start);
                cells.into_iter().for_each(|hash| self.take_cell(slot, hash));
            }
            Action::LoadState { slot, from } => {
                let Blob::State(hash, end) = self.blob(from) else { panic!("cells are loaded as a checkpoint") };
                self.slots[slot].state = (hash, end);
            }
            Action::Start { slot: at, end } => {
                let slot = &mut self.slots[at];
                let (prompt, old) = (&slot.job.as_ref().unwrap().1.prompt, &slot.tokens);
                let cells = &slot.cells;
                slot.checkpoints.retain(|at, hash| cells.get(at - 1).is_some_and(|cell| cell.1 == *hash));
                assert!(end < prompt.len() && old.len() <= self.machine.cells);
                slot.tokens = prompt[..end].to_vec();
                self.resume(at, end);
            }
            Action::Checkpoint { slot } => self.checkpoint(slot),
            Action::Save { key, from } => {
                let blob = self.blob(from);
                if self.scheduler.reserve(key, self.bytes(&blob), self.machine.ram) {
                    self.ram.insert(key, blob);
                }
            }
            Action::SwapOut { slot } => {
                (self.slots[slot].cells, self.slots[slot].state, self.slots[slot].is_swapped) =
                    (Vec::new(), (0, 0), true);
                self.totals.swaps += 1;
            }
            Action::SwapIn { slot } => {
                self.slots[slot].is_swapped = false;
                self.resume(slot, self.slots[slot].tokens.len());
            }
            Action::Store { key, from } => {
                let (item, blob) = (self.scheduler.item(key).unwrap().clone(), self.blob(from));
                self.totals.written_bytes += self.bytes(&blob);
                self.scheduler.note_stored(item.clone());
                self.disk.insert(key, (item, blob));
            }
            Action::Touch { key } => assert!(self.disk.contains_key(&key)),
            Action::Unstore { key } => {
                self.disk.remove(&key);
                self.scheduler.note_unstored(key);
            }
            Action::Render { slot } => self.slots[slot].next_turn.as_mut().unwrap().1 = true,
            Action::ReadAhead { slot, form } => {
                assert!(self.queue.is_empty() && self.slots.iter().all(|it| it.job.is_none()), "the server is busy");
                let slot = &mut self.slots[slot];
                let tokens = slot.next_turn.as_ref().unwrap().0[form as usize].clone();
                let guess = Job { owner: slot.owner, ..Job::new(tokens, 0) };
                (slot.job, slot.phase, slot.generated) = (Some((GUESS, guess)), Phase::Starting, 0);
            }
            Action::Release { slot } => {
                assert_eq!(self.slots[slot].job.as_ref().unwrap().0, GUESS);
                self.release(slot);
            }
        }
    }

    fn checkpoint(&mut self, at: usize) {
        let slot = &mut self.slots[at];
        if self.machine.memory != Memory::Plain && !slot.tokens.is_empty() {
            slot.checkpoints.insert(slot.tokens.len(), slot.hash());
        }
    }

    fn plan(&mut self) -> StepPlan {
        for _ in 0..10_000 {
            let now = self.now;
            let plan = self.with_snapshot(|scheduler, snapshot| scheduler.plan(snapshot, now));
            for key in self.scheduler.take_freed() {
                self.ram.remove(&key);
            }
            let has_clients = self.slots.iter().any(|slot| slot.job.as_ref().is_some_and(|(id, _)| *id != GUESS));
            let evicts = plan.actions.iter().any(|action| matches!(action, Action::Clear { .. } | Action::Save { .. }));
            assert!(!evicts || has_clients || !self.queue.is_empty(), "a state makes way for a guess");
            if plan.actions.is_empty() {
                assert!(!plan.is_reading_ahead || (!has_clients && self.queue.is_empty()), "a guess delays a request");
                let swapped = self.slots.iter().filter(|slot| slot.is_swapped);
                let swapped: usize = swapped.map(|slot| slot.tokens.len() + 128 + self.machine.state_bytes()).sum();
                assert_eq!(self.ram_bytes(), self.scheduler.ram_bytes());
                assert!(self.ram_bytes() <= self.machine.ram.max(swapped), "RAM is over its budget");
                self.totals.most_ram = self.totals.most_ram.max(self.ram_bytes());
                return plan;
            }
            plan.actions.into_iter().for_each(|action| self.act(action));
        }
        panic!("the scheduler never comes to a step");
    }

    fn release(&mut self, at: usize) {
        self.scheduler.finish(at);
        let slot = &mut self.slots[at];
        if std::mem::take(&mut slot.is_swapped) | slot.parent.take().is_some() {
            slot.clear();
        }
        (slot.phase, slot.job) = (Phase::Idle, None);
    }

    /// The tokens that each slot adds in this step. As the base does, it stops where a prompt gets a checkpoint.
    fn fill_batch(&self, plan: &StepPlan) -> Vec<usize> {
        let runs = |at: usize, phases: &[Phase]| !plan.rows[at].is_held && phases.contains(&self.slots[at].phase);
        let mut rows: Vec<_> = (0..self.slots.len()).map(|at| usize::from(runs(at, &[Phase::Generating]))).collect();
        for at in (0..self.slots.len()).filter(|at| runs(*at, &[Phase::Starting, Phase::Reading])) {
            let (slot, left) = (&self.slots[at], self.machine.batch - rows.iter().sum::<usize>());
            let (read, length) = (slot.tokens.len(), slot.job.as_ref().unwrap().1.prompt.len());
            let stops = self.machine.checkpoints_of(length).into_iter().chain([length, plan.rows[at].stop]);
            rows[at] = (stops.filter(|stop| *stop > read).min().unwrap() - read).min(plan.rows[at].prompt).min(left);
        }
        rows
    }

    /// When a newcomer stops the batch, if one does.
    fn interruption(&mut self, rows: &[usize], seconds: f64) -> Option<f64> {
        let lone = self.scheduler.begin_batch(rows.iter().sum(), self.now)?;
        assert_eq!(rows[lone], rows.iter().sum());
        let during: Vec<_> = self.arrivals.iter().filter(|it| it.0 < self.now + seconds).cloned().collect();
        let interrupts = |(at, id, job): &(f64, i32, Job)| {
            self.with_snapshot(|scheduler, snapshot| scheduler.interrupts_for(snapshot, &job.request(*id, 0), *at))
        };
        during.into_iter().find(interrupts).map(|(at, ..)| at)
    }

    /// Returns whether there is more to do.
    pub fn step(&mut self) -> bool {
        let due = self.arrivals.partition_point(|it| it.0 <= self.now);
        self.queue.extend(self.arrivals.drain(..due).map(|(_, id, job)| (id, job)));
        let plan = self.plan();
        let rows = self.fill_batch(&plan);
        let total: usize = rows.iter().sum();
        if total == 0 {
            assert!(self.queue.is_empty() && self.slots.iter().all(|it| it.job.is_none()), "requests wait for nothing");
            let next = self.arrivals.first().map(|it| it.0).into_iter().chain(plan.wake_after.map(|it| self.now + it));
            return next.reduce(f64::min).inspect(|next| self.now = *next).is_some();
        }
        let is_reply = |at: &usize| self.slots[*at].phase == Phase::Generating && rows[*at] > 0;
        self.draft_rows = (0..rows.len()).filter(is_reply).map(|at| plan.rows[at].draft).collect();
        let positions = rows.iter().zip(&self.slots).map(|(rows, slot)| rows * (slot.tokens.len() + rows / 2));
        let depth = positions.sum::<usize>() as f64 / total as f64;
        let mut seconds = self.machine.seconds(total, depth);
        let stopped = self.interruption(&rows, seconds);
        seconds = stopped.map_or(seconds, |at| at - self.now);
        self.now = stopped.unwrap_or(self.now + seconds);
        let (prompt_rows, was_interrupted) = (total - self.draft_rows.len(), stopped.is_some());
        self.scheduler.observe(&StepResult {
            rows: total,
            prompt_rows,
            depth,
            seconds,
            is_timed: true,
            was_interrupted,
        });
        self.totals.steps += 1;
        self.totals.interruptions += usize::from(was_interrupted);
        for at in (0..rows.len()).filter(|at| rows[*at] > 0 && !was_interrupted) {
            self.advance(at, rows[at]);
        }
        true
    }

    fn advance(&mut self, at: usize, rows: usize) {
        let slot = &self.slots[at];
        let ((id, job), read) = (slot.job.as_ref().unwrap(), slot.tokens.len());
        let (is_guess, id, length) = (*id == GUESS, *id as usize, job.prompt.len());
        let added = if read < length { job.prompt[read..read + rows].to_vec() } else { vec![next_token(&slot.tokens)] };
        if is_guess {
            assert!(read + rows < length, "a guess comes to a reply");
            self.totals.read_ahead += rows;
        } else if read < length {
            let outcome = &mut self.outcomes[id];
            (outcome.read, outcome.prompt_steps) = (outcome.read + rows, outcome.prompt_steps + 1);
            outcome.account = self.scheduler.account(at).unwrap();
        }
        if read < length && self.machine.checkpoints_of(length).contains(&read) {
            self.checkpoint(at);
        }
        for token in added {
            self.take_cell(at, chain(self.slots[at].hash(), token));
            self.slots[at].tokens.push(token);
        }
        let slot = &mut self.slots[at];
        slot.state = (slot.hash(), slot.state.1.max(self.machine.earliest(slot.tokens.len())));
        slot.phase = if slot.tokens.len() < length { Phase::Reading } else { Phase::Generating };
        if slot.phase == Phase::Generating {
            let is_follower =
                |it: &usize| self.slots[*it].phase == Phase::Following && self.slots[*it].parent == Some(id as i32);
            for other in (0..self.slots.len()).filter(is_follower).collect::<Vec<_>>() {
                let FakeSlot { tokens, cells, state, .. } = &self.slots[at];
                let copy = (tokens.clone(), cells.clone(), *state, Phase::Generating);
                let follower = &mut self.slots[other];
                (follower.tokens, follower.cells, follower.state, follower.phase) = copy;
                self.emit(other, id);
            }
            self.emit(at, id);
        }
    }

    fn emit(&mut self, at: usize, id: usize) {
        let (slot, outcome) = (&mut self.slots[at], &mut self.outcomes[id]);
        slot.generated += 1;
        let has_ended = slot.generated == slot.job.as_ref().unwrap().1.reply;
        if slot.parent.is_none() {
            let pause = outcome.first_token.map_or(0.0, |_| self.now - outcome.last_token);
            (outcome.longest_pause, outcome.last_token) = (outcome.longest_pause.max(pause), self.now);
            outcome.first_token.get_or_insert(self.now);
            outcome.tokens = has_ended.then(|| [&slot.tokens[..], &[next_token(&slot.tokens)]].concat());
            let job = &slot.job.as_ref().unwrap().1;
            let offered = outcome.tokens.as_ref().filter(|_| job.chat.is_some() && job.choices == 1);
            slot.next_turn =
                offered.map(|all| ([Form::Echoed, Form::Bare].map(|form| job.next_turn(all, form)), false));
        }
        if has_ended {
            self.release(at);
        }
    }
}
