//! The unpacked weights and the rounded input, as the multiplying kernels read them.
//!
//! ```text
//!                      lane 0        lane 1           lane 15
//! tile.codes[step]  | row 0: abcd | row 1: abcd | … | row 15: abcd |    a to d: columns 4·step to 4·step + 3
//! token.codes[4·step..]     ABCD          ABCD             ABCD          the same word, broadcast
//! ```
//!
//! So one instruction adds four products to each of 16 rows, and nothing is ever summed across lanes.

use super::formats::Sink;
use super::upcoming::Upcoming;
use crate::simd::{LANES, Lanes};
use crate::words::{Floats, Words};

pub const ROWS: usize = LANES;
pub const STEPS: usize = 64;
pub const COLUMNS: usize = 4 * STEPS;
pub const BLOCKS: usize = COLUMNS / 32;

/// Each of the `schemes` says what a weight is made of.
#[repr(C, align(64))]
pub struct Tile {
    pub codes: [Lanes<u32>; STEPS],
    pub factors: [Lanes<f32>; BLOCKS],
    /// Each group's scale, as two equal i16.
    pub scales: [Lanes<u32>; 16],
    /// The mins of two neighbouring groups, as two i16; or a block's, as f32.
    pub mins: [Lanes<u32>; 8],
}

/// One token's part of the input for a tile's columns.
#[repr(C, align(64))]
pub struct Token {
    pub codes: [i8; COLUMNS],
    /// One for each block, or only the first for the whole tile.
    pub scales: [f32; BLOCKS],
    /// With a scale for each block: the sum of its codes, times a factor that the rounding names.
    /// With one scale: the sum of each 16 codes, as i16.
    pub sums: [i32; BLOCKS],
}

impl Token {
    /// With one scale, the last four `scales` hold the sum of each 32 codes, as i16.
    pub const SUMS_OF_32: usize = COLUMNS + 16;
    pub const SUMS_OF_16: usize = std::mem::offset_of!(Self, sums);

    /// The word at byte `offset`.
    #[inline(always)]
    pub unsafe fn word<T>(token: *const Self, offset: usize) -> T {
        token.byte_add(offset).cast::<T>().read()
    }
}

#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct Totals(pub Lanes<f32>);

/// Rows 0 to 7, or 8 to 15, of a tile.
#[derive(Clone, Copy)]
pub struct Half {
    pub tile: *mut Tile,
    pub first_row: usize,
}

impl Half {
    #[inline(always)]
    unsafe fn store<A>(self, array: *mut A, index: usize, words: Words) {
        words.store(array.cast::<u32>().add(ROWS * index + self.first_row));
    }

    #[inline(always)]
    pub unsafe fn factors(self, index: usize, factors: Floats) {
        self.store(&raw mut (*self.tile).factors, index, factors.bits());
    }

    #[inline(always)]
    pub unsafe fn scales(self, group: usize, scales: Words) {
        self.store(&raw mut (*self.tile).scales, group, scales);
    }

    #[inline(always)]
    pub unsafe fn mins(self, pair: usize, mins: Words) {
        self.store(&raw mut (*self.tile).mins, pair, mins);
    }

    /// The scales and the mins of two neighbouring groups, each as two i16.
    #[inline(always)]
    pub unsafe fn group_pair(self, pair: usize, scales: Words, mins: Words) {
        self.scales(2 * pair, scales.select([0, 1, 0, 1]));
        self.scales(2 * pair + 1, scales.select([2, 3, 2, 3]));
        self.mins(pair, mins);
    }

    /// The same for a type with no mins, whose weight is 0 at `zero_code`.
    #[inline(always)]
    pub unsafe fn centred_pair(self, pair: usize, scales: Words, zero_code: i16) {
        self.group_pair(pair, scales, scales.times_shorts(-zero_code));
    }
}

/// Stores what a format unpacks.
pub struct Writer {
    pub half: Half,
    pub upcoming: Upcoming,
}

impl Writer {
    /// For each four steps.
    pub const PREFETCHES: usize = 2;
}

impl Sink for Writer {
    #[inline(always)]
    fn header(&self) -> Half {
        self.half
    }

    #[inline(always)]
    unsafe fn four_steps(&mut self, index: usize, steps: [Words; 4]) {
        self.upcoming.advance(Self::PREFETCHES);
        for step in 0..4 {
            self.half.store(&raw mut (*self.half.tile).codes, 4 * index + step, steps[step]);
        }
    }

    #[inline(always)]
    unsafe fn end_block(&mut self, block: usize, factors: Floats, mins: Option<Floats>) {
        self.half.factors(block, factors);
        if let Some(mins) = mins {
            self.half.mins(block, mins.bits());
        }
    }
}
