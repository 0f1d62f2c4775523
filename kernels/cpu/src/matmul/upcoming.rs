//! Prefetches the next panel's weights a few lines at a time, all through the work on this one.
//!
//! The CPU has room for only a few misses at once. Asked for in a burst, the lines would stall it, and memory would then
//! sit idle while it multiplies.

use crate::words::prefetch;

#[derive(Clone, Copy)]
pub struct Upcoming {
    next: *const u8,
    /// A third of the bytes that each step asks for: at most a cache line.
    third: usize,
}

impl Upcoming {
    pub fn new(start: *const u8, bytes: usize, steps: usize) -> Self {
        Self { next: start, third: bytes.div_ceil(3 * steps) }
    }

    #[inline(always)]
    pub unsafe fn step(&mut self) {
        for _ in 0..3 {
            prefetch(self.next);
            self.next = self.next.wrapping_add(self.third);
        }
    }
}
