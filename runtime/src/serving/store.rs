//! What the scheduler needs of a store on disk.

use std::path::PathBuf;

use lf_scheduler::{Item, Key};

/// What the server computes its states with.
pub struct Origin {
    /// The options that change a state, as text.
    pub options: String,
    pub build: String,
    /// The models, adapters and control vectors.
    pub files: Vec<PathBuf>,
}

/// An item's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct State<'a> {
    /// The first and the last position of a checkpoint.
    pub positions: [i32; 2],
    /// The target's, the draft model's and the drafter's.
    pub sections: [&'a [u8]; 3],
}

pub enum Change<'a> {
    Add(Item, State<'a>),
    /// Makes the item one of the most recently used.
    Touch(Item),
    /// Is left out if an addition before it has failed.
    Remove(Key),
}

pub trait PromptStore: Send + Sync {
    /// The items that have appeared and those that have gone since the last call.
    fn changes(&self) -> (Vec<Item>, Vec<Key>);

    /// Whether it had entries at that call, and only those of another model, build or options.
    fn is_foreign(&self) -> bool;

    /// Hands an item to `load`. Returns whether it was there and whole, and `load` took it.
    fn read(&self, key: Key, load: &dyn Fn(State) -> bool) -> bool;

    /// This takes as long as the disk does.
    fn apply(&self, changes: &[Change]);
}
