//! Flash attention straight from a cache of any type, for any number of rows.
//!
//! ```text
//! a sequence's positions   0     128   256   384   512   640 …
//! tiles                    |-----|-----|-----|-----|-----|--      each updates a row's running softmax
//! ranges                   |-----------|-----------|--------      each starts a new one; they are merged in order
//! ```
//!
//! Tiles and ranges lie at fixed positions, wherever the cells are (`order`), and a hidden cell adds an exact zero.
//! Threads may share a row's ranges or not (`schedule`), and the merges are the same. So a row's bits depend only on its
//! query and on the cells that it sees. `walk` sends each tile through the microkernels.
//! The heads of a GQA group, a block of tokens, and clients with a common prefix share each tile.

mod ahead;
mod order;
mod schedule;
mod walk;

pub use self::order::Order;
pub use self::schedule::Split;
use super::team::Team;
pub use crate::formats::caches::{CacheType, MAX_HEAD_SIZE};
use crate::isa::Isa;
pub use crate::microkernels::attention::{Cache, Problem, Rows};
use crate::table::Table;

#[derive(Clone, Copy)]
pub struct Attention(&'static Table);

impl Attention {
    pub fn new(isa: Isa) -> Option<Self> {
        Table::of(isa).map(Self)
    }

    pub fn work_size(self, problem: &Problem, split: Split, threads: usize) -> usize {
        walk::work_size(self.0, &schedule::Limits::new(problem, split, threads))
    }

    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the buffer holds [`Self::work_size`] bytes.
    /// The pointers cover their shapes, no count is 0, each cache takes its head size, the KV heads and KV
    /// sequences divide the heads and sequences, and `order` was made for this problem's mask and `kv_rows`.
    pub unsafe fn run(self, problem: &Problem, order: &Order, split: Split, team: &Team<'_>) {
        let schedule = schedule::Schedule::new(schedule::Limits::new(problem, split, team.size), order);
        walk::run(self.0, &schedule, team);
    }
}
