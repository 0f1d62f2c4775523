//! The unpacked weights and the rounded input, as the quantized kernels read them.
//!
//! ```text
//!                      lane 0        lane 1           lane 15
//! codes[step]       | row 0: abcd | row 1: abcd | … | row 15: abcd |    a to d: columns 4·step to 4·step + 3
//! token.codes[4·step..]     ABCD          ABCD             ABCD          the same word, broadcast
//! ```
//!
//! So one instruction adds four products to each of 16 rows, and nothing is ever summed across lanes.

use crate::formats::block::Scales;
use crate::formats::format::{SPAN_STEPS, SUPERBLOCK_COLUMNS, SUPERBLOCK_SPANS};
use crate::vector::Lanes;

pub const SUPERBLOCK_STEPS: usize = SUPERBLOCK_SPANS * SPAN_STEPS;

/// One superblock of a group of rows.
#[repr(C, align(64))]
pub struct Unpacked {
    pub codes: [Lanes<u32>; SUPERBLOCK_STEPS],
    pub scales: Scales,
}

/// One token's part of the input for a superblock's columns.
#[repr(C, align(64))]
pub struct Token {
    pub codes: [i8; SUPERBLOCK_COLUMNS],
    /// One for each span, or only the first for the whole superblock.
    pub scales: [f32; SUPERBLOCK_SPANS],
    /// The sum of each span's codes, or as i16 of each half's, times a factor that the rounding names.
    pub sums: [i32; SUPERBLOCK_SPANS],
}

impl Token {
    /// With one scale, the last four `scales` hold the sum of each 32 codes, as i16.
    pub const SUMS_OF_32: usize = SUPERBLOCK_COLUMNS + 16;
    pub const SUMS_OF_16: usize = std::mem::offset_of!(Self, sums);

    /// The value at byte `offset`.
    ///
    /// # Safety
    /// It lies within the token, and is aligned.
    #[inline(always)]
    pub unsafe fn word<T>(token: *const Self, offset: usize) -> T {
        token.byte_add(offset).cast::<T>().read()
    }
}

/// One token's results for a group of rows, so far.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct Totals(pub Lanes<f32>);
