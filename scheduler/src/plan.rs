//! What the scheduler answers, and what it is told of the step that followed.

use crate::prefixes::Key;

/// A part of a slot's state that can be copied out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The cells that attend to the whole prompt, for the tokens from `start` to `end`.
    Cells { slot: usize, start: usize, end: usize },
    /// The recurrent state or the window after `end` tokens: the slot's checkpoint there, or else its live state.
    State { slot: usize, end: usize },
    /// What was saved under this key, from RAM if it is there and otherwise from the store.
    Item(Key),
}

/// Whether a next turn has the last reply's reasoning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Echoed,
    Bare,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// The slot goes to a further choice of the request that is launched next.
    Follow {
        slot: usize,
    },
    Launch {
        slot: usize,
        request: i32,
    },
    /// Drops an idle slot's cells and tokens.
    Clear {
        slot: usize,
    },
    /// The slot's cells become the donor's own, for the first `end` tokens.
    Share {
        slot: usize,
        donor: usize,
        end: usize,
    },
    /// Replaces the slot's cells from token `start` on.
    LoadCells {
        slot: usize,
        start: usize,
        from: Part,
    },
    /// Replaces the slot's recurrent state or window.
    LoadState {
        slot: usize,
        from: Part,
    },
    /// The slot now holds the first `end` tokens of its prompt and no more, and goes on from there.
    Start {
        slot: usize,
        end: usize,
    },
    /// The slot keeps a checkpoint of its state as it is.
    Checkpoint {
        slot: usize,
    },
    /// Copies a part to RAM, if [`crate::Scheduler::reserve`] allows its size.
    Save {
        key: Key,
        from: Part,
    },
    /// Drops a running request's cells, and keeps its tokens.
    SwapOut {
        slot: usize,
    },
    /// The slot holds the cells of all its tokens again.
    SwapIn {
        slot: usize,
    },
    /// Writes a part to the store.
    Store {
        key: Key,
        from: Part,
    },
    /// Makes an item the store's most recently used.
    Touch {
        key: Key,
    },
    /// Removes an item from the store, unless a write before it has failed.
    Unstore {
        key: Key,
    },
    /// Starts to render the slot's next turn, on another thread.
    Render {
        slot: usize,
    },
    /// Launches a form of the slot's next turn as a guess.
    ReadAhead {
        slot: usize,
        form: Form,
    },
    /// Ends a guess. The slot keeps what it has read.
    Release {
        slot: usize,
    },
}

/// What one slot may put in the step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rows {
    /// The slot takes no part in this step.
    pub is_held: bool,
    /// It reads its prompt until it holds this many tokens, and adds at most `prompt` of them.
    pub stop: usize,
    pub prompt: usize,
    pub draft: usize,
}

impl Rows {
    pub const UNLIMITED: Self = Self { is_held: false, stop: usize::MAX, prompt: usize::MAX, draft: usize::MAX };
}

#[derive(Debug, Default)]
pub struct StepPlan {
    pub actions: Vec<Action>,
    /// For each slot. It is empty while there are actions.
    pub rows: Vec<Rows>,
    /// Whether prompts are read in chunks. The caller then waits for the step's end, so that its time is known.
    pub is_chunked: bool,
    /// Whether the step is a guess's. The caller waits for the end of that too, so that no work is left queued on a GPU.
    pub is_reading_ahead: bool,
    /// An idle server should ask again after so many seconds.
    pub wake_after: Option<f64>,
    /// The requests that have just begun to wait for cells.
    pub short_of_cells: Vec<i32>,
}

#[derive(Debug, Clone, Copy)]
pub struct StepResult {
    pub rows: usize,
    pub prompt_rows: usize,
    /// The mean position of its rows.
    pub depth: f64,
    pub seconds: f64,
    /// Whether `seconds` is the time of these rows. A GPU may still be at work, or the base may have split the batch.
    pub is_timed: bool,
    pub was_interrupted: bool,
}
