//! Prefetches the weights that come next a few lines at a time, all through the work on these.
//!
//! The CPU has space for only a few misses at once. Asked for in a burst, the lines would stall it, and memory would then
//! sit idle while it multiplies.

use crate::vector::{prefetch, prefetch_far};

pub const LINE: usize = 64;

#[derive(Clone, Copy)]
pub struct Prefetcher {
    next: *const u8,
    /// The bytes that each prefetch moves on.
    stride: usize,
}

impl Prefetcher {
    /// Spreads `bytes` over that many `prefetches`.
    pub fn new(start: *const u8, bytes: usize, prefetches: usize) -> Self {
        Self { next: start, stride: bytes.div_ceil(prefetches) }
    }

    /// Into the first-level cache, for weights that are read soon.
    #[inline(always)]
    pub fn advance_near(&mut self, prefetches: usize) {
        for line in 0..prefetches {
            prefetch(self.next.wrapping_add(LINE * line));
        }
        self.next = self.next.wrapping_add(prefetches * self.stride);
    }

    /// Into the second-level cache, so that they do not push out the tiles and the tokens.
    #[inline(always)]
    pub fn advance(&mut self, prefetches: usize) {
        for line in 0..prefetches {
            prefetch_far(self.next.wrapping_add(LINE * line));
        }
        self.next = self.next.wrapping_add(prefetches * self.stride);
    }
}
