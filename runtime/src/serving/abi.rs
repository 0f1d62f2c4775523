//! The scheduler's types as the adapter sees them. `lf_scheduler` says what their fields mean.

use std::ffi::{c_char, c_void};

use lf_scheduler::{self as rust, Phase};

use super::store;
use crate::sequences::slice;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Key {
    pub bytes: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub data: *const u8,
    pub size: usize,
}

#[repr(C)]
pub struct Tokens {
    data: *const i32,
    count: usize,
}

#[repr(C)]
pub struct Config {
    /// Whether the model keeps a state from token to token. No policy applies to any other.
    pub is_causal: bool,
    slots: usize,
    slot_cells: usize,
    batch: usize,
    ubatch: usize,
    needs_checkpoints: bool,
    most_checkpoints: usize,
    /// Whether the cells of some tokens can be saved and loaded by themselves.
    has_blocks: bool,
    shares_cells: bool,
    window_cells: usize,
    least_similarity: f64,
    clears_idle_slots: bool,
    can_interrupt: bool,
    /// What can make a token's bits depend on its batch.
    uses_gpu: bool,
    lacks_flash_attention: bool,
    has_varying_op: bool,
}

/// What the server computes its states with.
#[repr(C)]
pub struct Origin {
    pub options: *const c_char,
    pub files: *const *const c_char,
    pub file_count: usize,
    /// Any function of libllama, by which its build is known.
    pub library: *const c_void,
}

#[repr(C)]
pub struct Duties {
    /// Whether each step is to be planned.
    pub plans_steps: bool,
    /// Whether requests go to the scheduler's queue.
    pub manages_prompts: bool,
    /// Whether chats are to offer their next turns.
    pub reads_ahead: bool,
}

#[repr(C)]
pub struct Request {
    pub id: i32,
    scope: Key,
    tokens: Tokens,
    reusable: usize,
    reply: usize,
    /// -1 for any.
    slot: i32,
    choices: usize,
    is_text: bool,
    shifts_cells: bool,
    group: usize,
    is_guess: bool,
}

#[repr(C)]
pub struct NextTurn {
    is_offered: bool,
    /// Both are empty until it has been rendered.
    echoed: Tokens,
    bare: Tokens,
}

#[repr(C)]
pub struct Slot {
    pub phase: Phase,
    /// Ignored in an idle slot.
    request: Request,
    tokens: Tokens,
    scope: Key,
    shareable: usize,
    is_storable: bool,
    earliest: usize,
    checkpoints: *const usize,
    checkpoint_count: usize,
    generated: usize,
    rows: usize,
    next_turn: NextTurn,
}

#[repr(C)]
pub struct Snapshot {
    slots: *const Slot,
    slot_count: usize,
    queue: *const Request,
    queue_length: usize,
    /// -1 where the slots do not compete for cells.
    free_cells: i32,
    ram_budget: usize,
    is_writing: bool,
    is_rendering: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub enum PartKind {
    #[default]
    Cells,
    State,
    Item,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Part {
    kind: PartKind,
    slot: usize,
    start: usize,
    end: usize,
    key: Key,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub enum ActionKind {
    #[default]
    Follow,
    Launch,
    Clear,
    Share,
    LoadCells,
    LoadState,
    Start,
    Checkpoint,
    Save,
    SwapOut,
    SwapIn,
    Store,
    Touch,
    Unstore,
    Render,
    ReadEchoed,
    ReadBare,
    Release,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Action {
    kind: ActionKind,
    slot: usize,
    request: i32,
    /// Where loaded cells start, or where a started prompt goes on.
    token: usize,
    key: Key,
    from: Part,
}

#[repr(C)]
pub struct Rows {
    is_held: bool,
    stop: usize,
    prompt: usize,
    draft: usize,
}

/// A `StepPlan` as C reads it. Its lists last until the next plan.
#[repr(C)]
pub struct PlanView {
    pub actions: *const Action,
    pub action_count: usize,
    /// For each slot, if there are no actions.
    pub rows: *const Rows,
    /// Whether the adapter must wait for the end of the step, which a GPU would otherwise run in the background.
    pub is_awaited: bool,
    /// In seconds; 0 for never.
    pub wake_after: f64,
    pub short_of_cells: *const i32,
    pub short_count: usize,
}

#[repr(C)]
pub struct StepResult {
    rows: usize,
    prompt_rows: usize,
    depth: f64,
    seconds: f64,
    is_timed: bool,
    was_interrupted: bool,
}

/// An item's bytes: the target's, the draft model's and the drafter's.
#[repr(C)]
pub struct State {
    first_position: i32,
    last_position: i32,
    sections: [Bytes; 3],
}

/// One of the actions on the store, with the state that it writes.
#[repr(C)]
pub struct Write {
    pub kind: ActionKind,
    pub key: Key,
    pub state: State,
}

/// The tokens whose cells are saved together. A fork or a new turn saves up to so many again.
const BLOCK: usize = 128;

impl From<Key> for rust::Key {
    fn from(key: Key) -> Self {
        Self(key.bytes)
    }
}

impl From<rust::Key> for Key {
    fn from(key: rust::Key) -> Self {
        Self { bytes: key.0 }
    }
}

impl Config {
    /// Why a reply could depend on how its prompt was cut into batches.
    pub fn why_bits_vary(&self) -> Option<&'static str> {
        let causes = [
            (self.uses_gpu, "a GPU's bits depend on the batch"),
            (self.lacks_flash_attention, "without -fa on, bits depend on the batch"),
            (self.has_varying_op, "this model's bits depend on the batch"),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    pub fn with(&self, policies: rust::Policies) -> rust::Config {
        rust::Config {
            policies,
            slots: self.slots,
            slot_cells: self.slot_cells,
            batch: self.batch,
            ubatch: self.ubatch,
            needs_checkpoints: self.needs_checkpoints,
            most_checkpoints: self.most_checkpoints,
            block: if self.has_blocks { BLOCK } else { usize::MAX },
            shares_cells: self.shares_cells,
            window_cells: self.window_cells,
            least_similarity: self.least_similarity,
            clears_idle_slots: self.clears_idle_slots,
            can_interrupt: self.can_interrupt,
        }
    }
}

// Only the adapter makes the structs below, from vectors that outlast the call to which it passes them.

impl Bytes {
    pub fn view(&self) -> &[u8] {
        // SAFETY: see above.
        unsafe { slice(self.data, self.size) }
    }
}

impl Tokens {
    fn view(&self) -> &[i32] {
        // SAFETY: see above.
        unsafe { slice(self.data, self.count) }
    }
}

impl Request {
    pub fn view(&self) -> rust::Request<'_> {
        let Self { id, reusable, reply, choices, is_text, shifts_cells, group, is_guess, .. } = *self;
        let (scope, tokens, slot) = (self.scope.into(), self.tokens.view(), self.slot.try_into().ok());
        rust::Request { id, scope, tokens, reusable, reply, slot, choices, is_text, shifts_cells, group, is_guess }
    }
}

impl NextTurn {
    fn view(&self) -> rust::NextTurn<'_> {
        match (self.is_offered, self.echoed.view(), self.bare.view()) {
            (false, ..) => rust::NextTurn::Unknown,
            (true, [], []) => rust::NextTurn::Unrendered,
            (true, echoed, bare) => rust::NextTurn::Rendered { echoed, bare },
        }
    }
}

impl Slot {
    fn view(&self) -> rust::Slot<'_> {
        rust::Slot {
            phase: self.phase,
            request: (self.phase != Phase::Idle).then(|| self.request.view()),
            tokens: self.tokens.view(),
            scope: self.scope.into(),
            shareable: self.shareable,
            is_storable: self.is_storable,
            earliest: self.earliest,
            // SAFETY: see above.
            checkpoints: unsafe { slice(self.checkpoints, self.checkpoint_count) },
            generated: self.generated,
            rows: self.rows,
            next_turn: self.next_turn.view(),
        }
    }
}

impl Snapshot {
    pub fn read<R>(&self, act: impl FnOnce(&rust::Snapshot) -> R) -> R {
        // SAFETY: see above.
        let (slots, queue) = unsafe { (slice(self.slots, self.slot_count), slice(self.queue, self.queue_length)) };
        act(&rust::Snapshot {
            slots: &slots.iter().map(Slot::view).collect::<Vec<_>>(),
            queue: &queue.iter().map(Request::view).collect::<Vec<_>>(),
            free_cells: self.free_cells.try_into().ok(),
            ram_budget: self.ram_budget,
            is_writing: self.is_writing,
            is_rendering: self.is_rendering,
        })
    }
}

impl State {
    pub fn view(&self) -> store::State<'_> {
        let sections = self.sections.each_ref().map(Bytes::view);
        store::State { positions: [self.first_position, self.last_position], sections }
    }

    pub fn of(state: store::State) -> Self {
        let sections = state.sections.map(|section| Bytes { data: section.as_ptr(), size: section.len() });
        Self { first_position: state.positions[0], last_position: state.positions[1], sections }
    }
}

impl From<&StepResult> for rust::StepResult {
    fn from(&StepResult { rows, prompt_rows, depth, seconds, is_timed, was_interrupted }: &StepResult) -> Self {
        Self { rows, prompt_rows, depth, seconds, is_timed, was_interrupted }
    }
}

impl From<rust::Rows> for Rows {
    fn from(rust::Rows { is_held, stop, prompt, draft }: rust::Rows) -> Self {
        Self { is_held, stop, prompt, draft }
    }
}

impl From<rust::Part> for Part {
    fn from(part: rust::Part) -> Self {
        let none = Self::default();
        match part {
            rust::Part::Cells { slot, start, end } => Self { kind: PartKind::Cells, slot, start, end, ..none },
            rust::Part::State { slot, end } => Self { kind: PartKind::State, slot, end, ..none },
            rust::Part::Item(key) => Self { kind: PartKind::Item, key: key.into(), ..none },
        }
    }
}

impl From<rust::Action> for Action {
    fn from(action: rust::Action) -> Self {
        use ActionKind as Kind;
        use rust::Action::*;
        let on = |kind, slot| Self { kind, slot, ..Self::default() };
        let of = |kind, key: rust::Key| Self { kind, key: key.into(), ..Self::default() };
        match action {
            Follow { slot } => on(Kind::Follow, slot),
            Launch { slot, request } => Self { request, ..on(Kind::Launch, slot) },
            Clear { slot } => on(Kind::Clear, slot),
            Share { slot, donor, end } => {
                Self { from: rust::Part::Cells { slot: donor, start: 0, end }.into(), ..on(Kind::Share, slot) }
            }
            LoadCells { slot, start, from } => Self { token: start, from: from.into(), ..on(Kind::LoadCells, slot) },
            LoadState { slot, from } => Self { from: from.into(), ..on(Kind::LoadState, slot) },
            Start { slot, end } => Self { token: end, ..on(Kind::Start, slot) },
            Checkpoint { slot } => on(Kind::Checkpoint, slot),
            Save { key, from } => Self { from: from.into(), ..of(Kind::Save, key) },
            SwapOut { slot } => on(Kind::SwapOut, slot),
            SwapIn { slot } => on(Kind::SwapIn, slot),
            Store { key, from } => Self { from: from.into(), ..of(Kind::Store, key) },
            Touch { key } => of(Kind::Touch, key),
            Unstore { key } => of(Kind::Unstore, key),
            Render { slot } => on(Kind::Render, slot),
            ReadAhead { slot, form: rust::Form::Echoed } => on(Kind::ReadEchoed, slot),
            ReadAhead { slot, form: rust::Form::Bare } => on(Kind::ReadBare, slot),
            Release { slot } => on(Kind::Release, slot),
        }
    }
}
