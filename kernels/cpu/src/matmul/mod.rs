//! Weights of any type times f32 tokens: dense matmuls, stacks of them, and the experts of a mixture.
//!
//! 1. `routing` sorts the products by the matrix that they use, while `input` rounds each token once to int8.
//! 2. `schedule` cuts the rows into panels, and `driver` hands those to the threads.
//! 3. The weights' file in `formats` unpacks 8 rows at a time. For one or two tokens, `direct` multiplies them in registers.
//!    For more they go into a `tile` of 16 rows, and one of the `schemes` multiplies that by each token in turn,
//!    or `amx` by 16 at once.
//!    Weights that are `floats` have a kernel of their own, and so have a few tokens of the IQ2 and IQ3 types (`rowwise`).
//!
//! Integer sums are exact and floats are added in one fixed order, so a token's bits depend on neither the batch, the
//! threads, the weights' layout nor the instruction set.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod direct;
mod driver;
mod floats;
pub(crate) mod formats;
mod input;
mod routing;
#[cfg(target_arch = "x86_64")]
mod rowwise;
mod schedule;
mod schemes;
mod tile;
mod upcoming;

pub use formats::{Layout, WeightType};
pub use routing::Routing;

use crate::{Isa, Team};

/// The weights of one matmul, and where its products go.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    /// Contiguous rows of the input's width, for each matrix that the [`Routing`] names.
    pub weights: *const u8,
    pub kind: WeightType,
    pub layout: Layout,
    pub rows: usize,
    /// Contiguous: `rows` floats for each product.
    pub out: *mut f32,
}

/// Rows of `columns` floats, in three dimensions.
#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub data: *const f32,
    pub columns: usize,
    pub counts: [usize; 3],
    /// In bytes.
    pub strides: [usize; 3],
    pub routing: Routing,
}

impl Input {
    /// Contiguous tokens for one matrix.
    pub fn dense(data: *const f32, columns: usize, tokens: usize) -> Self {
        Self { data, columns, counts: [tokens, 1, 1], strides: [4 * columns, 0, 0], routing: Routing::DENSE }
    }

    fn rows(&self) -> usize {
        self.counts.iter().product()
    }

    fn row(&self, index: usize) -> *const f32 {
        let (inner, outer) = (index % self.counts[0], index / self.counts[0]);
        let offset = inner * self.strides[0] + outer % self.counts[1] * self.strides[1];
        self.data.wrapping_byte_add(offset + outer / self.counts[1] * self.strides[2])
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Matmul(Isa);

impl Matmul {
    pub fn new(isa: Isa) -> Option<Self> {
        isa.is_present().then_some(Self(isa))
    }

    pub fn work_size(self, kind: WeightType, input: &Input, threads: usize) -> usize {
        driver::work_size(kind, input, threads)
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
