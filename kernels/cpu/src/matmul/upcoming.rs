//! Prefetches the next panel's weights a few lines at a time, all through the work on this one.
//!
//! The CPU has room for only a few misses at once. Asked for in a burst, the lines would stall it, and memory would then
//! sit idle while it multiplies. They go to the second-level cache, which has room for more misses than the first.

use crate::words::prefetch_far;

#[derive(Clone, Copy)]
pub struct Upcoming {
    next: *const u8,
    /// At most a cache line.
    stride: usize,
}

impl Upcoming {
    /// Spreads `bytes` over that many `prefetches`.
    pub fn new(start: *const u8, bytes: usize, prefetches: usize) -> Self {
        Self { next: start, stride: bytes.div_ceil(prefetches) }
    }

    #[inline(always)]
    pub unsafe fn advance(&mut self, prefetches: usize) {
        for _ in 0..prefetches {
            prefetch_far(self.next);
            self.next = self.next.wrapping_add(self.stride);
        }
    }
}
