//! The threads that run one op together, and what they share.

use std::ops::Range;

use super::queue::{Queue, Stealing, share};

/// One thread's view of the team.
pub struct Team<'a> {
    pub index: usize,
    pub size: usize,
    pub work: *mut u8,
    pub barrier: &'a dyn Fn(),
    /// It has space for this team. A barrier lies between any two ops that use it.
    pub queue: &'a Queue,
    /// Whether a thread always takes the same rows of a matrix, so that they can lie in its own NUMA node's memory.
    pub keeps_rows: bool,
}

impl<'a> Team<'a> {
    /// A team of one.
    pub fn alone(work: &'a mut [u8], queue: &'a Queue) -> Self {
        Self { index: 0, size: 1, work: work.as_mut_ptr(), barrier: &|| (), queue, keeps_rows: false }
    }

    /// This thread's even part of `0..count`, for work that is too small to repay a queue.
    pub fn share(&self, count: usize) -> Range<usize> {
        share(count, self.index, self.size)
    }

    /// This thread's part of `0..count`. Every thread asks, with the same count.
    pub(crate) fn items(&self, count: usize, stealing: Stealing) -> impl Iterator<Item = usize> {
        self.queue.items(count, self.index, self.size, stealing)
    }
}
