//! What the scheduler is told: the server's shape once, and its requests and slots before each decision.

use crate::Phase;
use crate::prefixes::Key;
use crate::tokens::{Token, common};

#[derive(Debug, Clone, Copy, Default)]
pub struct Policies {
    /// A prompt takes another slot's cells, and requests take turns in a full context.
    pub shares_prefixes: bool,
    /// Prompts are read in chunks while other clients are served.
    pub chunks_prefill: bool,
    /// Prompts are kept on disk.
    pub stores_prompts: bool,
    /// An idle slot reads its conversation's next turn.
    pub reads_ahead: bool,
}

impl Policies {
    /// Whether the queue, the choice of slots and the cache in RAM are the scheduler's. Otherwise they are the base's.
    pub fn manages_prompts(&self) -> bool {
        self.shares_prefixes || self.stores_prompts || self.reads_ahead
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Config {
    pub policies: Policies,
    pub slots: usize,
    /// The most tokens that one slot holds.
    pub slot_cells: usize,
    pub batch: usize,
    pub ubatch: usize,
    /// A recurrent state or a sliding window cannot be cut back at will, so a prompt resumes from a checkpoint of it.
    pub needs_checkpoints: bool,
    pub most_checkpoints: usize,
    /// The tokens whose cells are saved together, or `usize::MAX` for a memory that can only be saved whole.
    pub block: usize,
    /// Whether two slots can hold the same cell. Otherwise cells are copied.
    pub shares_cells: bool,
    /// The cells that a slot's own sliding window takes, where the windows' cache can fill; otherwise 0.
    pub window_cells: usize,
    /// The share of a prompt that an idle slot must hold to be chosen for it; 0 never chooses by that.
    pub least_similarity: f64,
    /// Whether idle slots move to RAM when a request starts.
    pub clears_idle_slots: bool,
    /// Whether a running batch can be stopped.
    pub can_interrupt: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    /// Requests are numbered as they arrive.
    pub id: i32,
    /// Stands for its API key, its salt and its adapters. Nothing is shared or counted between two scopes.
    pub scope: Key,
    pub tokens: &'a [Token],
    /// How many leading tokens it may take from others.
    pub reusable: usize,
    /// The most tokens that its reply may still get.
    pub reply: usize,
    /// The slot that it asks for.
    pub slot: Option<usize>,
    /// It takes a slot for each of its choices.
    pub choices: usize,
    /// Only a request for text is read in chunks or swapped out.
    pub is_text: bool,
    /// Whether the base may move its slot's later cells to fit the prompt.
    pub shifts_cells: bool,
    /// Requests of two groups cannot be in one batch.
    pub group: usize,
    /// Whether it is the scheduler's own guess of a next turn, for which no client waits.
    pub is_guess: bool,
}

/// The prompt that the next request of a slot's conversation will probably start with.
#[derive(Debug, Clone, Copy)]
pub enum NextTurn<'a> {
    Unknown,
    /// The slot's last request was a chat, and [`crate::Action::Render`] would give the tokens.
    Unrendered,
    /// From a client that sends the reply's reasoning back, and from one that does not. The two may be the same.
    Rendered {
        echoed: &'a [Token],
        bare: &'a [Token],
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Slot<'a> {
    pub phase: Phase,
    pub request: Option<Request<'a>>,
    /// The tokens whose cells it holds, or has swapped out.
    pub tokens: &'a [Token],
    pub scope: Key,
    /// How many of its leading tokens have the cells that any request of its scope would compute.
    pub shareable: usize,
    pub is_storable: bool,
    /// The fewest tokens to which it can be cut back without a checkpoint.
    pub earliest: usize,
    /// The lengths at which it has checkpoints.
    pub checkpoints: &'a [usize],
    /// The tokens of its reply so far.
    pub generated: usize,
    /// The rows of its reply's next step, before any new draft.
    pub rows: usize,
    pub next_turn: NextTurn<'a>,
}

impl Slot<'_> {
    /// The leading tokens of `tokens` that it could give to a request of `scope`.
    pub(crate) fn common(&self, scope: Key, tokens: &[Token]) -> usize {
        if self.scope == scope { common(self.shared_tokens(), tokens) } else { 0 }
    }

    pub(crate) fn shared_tokens(&self) -> &[Token] {
        &self.tokens[..self.shareable.min(self.tokens.len())]
    }

    pub(crate) fn unread(&self) -> usize {
        match (self.phase, self.request) {
            (Phase::Starting, Some(request)) => request.tokens.len() - common(self.tokens, request.wanted()),
            (Phase::Reading, Some(request)) => request.tokens.len().saturating_sub(self.tokens.len()),
            _ => 0,
        }
    }
}

impl<'a> Request<'a> {
    /// The tokens that it could take. The last is read in any case, for its logits.
    pub(crate) fn wanted(&self) -> &'a [Token] {
        let most = self.reusable.min(self.tokens.len().saturating_sub(1));
        &self.tokens[..crate::tokens::boundary_before(self.tokens, most)]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Snapshot<'a> {
    pub slots: &'a [Slot<'a>],
    /// The requests that have no slot yet.
    pub queue: &'a [Request<'a>],
    /// `None` where the slots do not compete for cells, as when each has a stream of its own.
    pub free_cells: Option<usize>,
    /// The bytes that saved and swapped states may take together.
    pub ram_budget: usize,
    /// Whether the last items that were sent to the store are still being written.
    pub is_writing: bool,
    /// Whether a next turn is being rendered. The caller asks again when that is done.
    pub is_rendering: bool,
}
