//! Quantized weights times f32 tokens, in int8: the CPU side of 0001, 0003 and 0006.
//!
//! A tile of 16 rows by 256 columns is unpacked into unsigned bytes, and stays in the first-level cache while the tokens
//! pass over it. Integer sums are exact and floats are added in one fixed order, so a token's bits depend on neither the
//! batch, the threads, the weights' layout nor the instruction set.

mod dot;
mod driver;
mod format;
mod input;
#[cfg(target_arch = "x86_64")]
mod one_token;
mod tile;
mod unpack;
mod upcoming;

pub use format::{Layout, WeightType};

use crate::{Isa, Team};

/// One matrix of weights, and where its products go.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    /// Contiguous rows of the input's width.
    pub weights: *const u8,
    pub kind: WeightType,
    pub layout: Layout,
    pub rows: usize,
    /// Contiguous: `rows` floats for each token.
    pub out: *mut f32,
}

#[derive(Debug, Clone, Copy)]
pub struct Input {
    /// Contiguous: `columns` floats for each token.
    pub data: *const f32,
    pub columns: usize,
    pub tokens: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Matmul(Isa);

impl Matmul {
    pub fn new(isa: Isa) -> Option<Self> {
        isa.is_present().then_some(Self(isa))
    }

    pub fn work_size(self, input: &Input, threads: usize) -> usize {
        driver::work_size(input, threads)
    }

    /// Multiplies each member by `input`, which is converted once.
    ///
    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the buffer holds [`Self::work_size`] bytes.
    /// The pointers cover their shapes and no count is 0. Each member's type [shares its input](WeightType::shares_input)
    /// with the first's, and [takes](WeightType::takes) its layout and shape.
    pub unsafe fn run(self, members: &[Member], input: &Input, team: &Team<'_>) {
        driver::run(self.0, members, input, team);
    }
}
