//! What a matmul reads and writes.
//!
//! A product is one row of the input times one matrix, and gives one row of the output.

use crate::drivers::team::Team;
use crate::formats::weights::{InputType, Layout, WeightType};
use crate::microkernels::floats_rounded;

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

/// Brings experts into memory some at a time.
pub trait Supply {
    /// Every thread calls this with the experts that `tokens` chose, each with its count of products. It calls `multiply` on
    /// every thread with the same waves of those experts, at least one, each sorted and followed by a barrier.
    fn for_each_wave(&self, uses: &[(usize, usize)], tokens: usize, team: &Team<'_>, multiply: &dyn Fn(&[usize]));
}

/// Rows of `columns` floats, in three dimensions.
#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub data: *const f32,
    /// Whether `data` holds f16 values instead. Only weights that [take them](WeightType::takes_f16_input) may get those.
    pub is_f16: bool,
    /// Whether F16 weights are multiplied in 16-bit integers, which is faster from about 16 tokens on and slower below.
    /// Members with float weights then all have one type.
    pub may_round: bool,
    pub columns: usize,
    pub counts: [usize; 3],
    /// In bytes.
    pub strides: [usize; 3],
    pub routing: Routing,
}

impl Input {
    /// Contiguous tokens for one matrix.
    pub fn dense(data: *const f32, columns: usize, tokens: usize) -> Self {
        let (counts, strides) = ([tokens, 1, 1], [4 * columns, 0, 0]);
        Self { data, is_f16: false, may_round: false, columns, counts, strides, routing: Routing::DENSE }
    }

    /// What it is converted to for those weights.
    pub(super) fn converted_for(&self, kind: WeightType) -> InputType {
        let rounds = self.may_round && kind == WeightType::F16 && !self.is_f16 && floats_rounded::takes(self.columns);
        if rounds { InputType::Int16 } else { kind.input() }
    }

    pub(super) fn rows(&self) -> usize {
        self.counts.iter().product()
    }

    pub(super) fn row(&self, index: usize) -> *const f32 {
        let (inner, outer) = (index % self.counts[0], index / self.counts[0]);
        let offset = inner * self.strides[0] + outer % self.counts[1] * self.strides[1];
        self.data.wrapping_byte_add(offset + outer / self.counts[1] * self.strides[2])
    }

    /// Whether converting it again on each thread costs less than waiting for shares of it.
    pub fn is_small(&self) -> bool {
        self.rows() * self.columns <= 16384
    }

    pub fn products(&self) -> usize {
        match self.routing {
            Routing::Stacked { .. } => self.rows(),
            Routing::Experts { used, .. } => used * self.counts[1],
        }
    }

    /// Calls `visit` with each product's matrix and row of the input, in the order of the output.
    ///
    /// # Safety
    /// The ids cover their shape.
    pub(super) unsafe fn for_each_product(&self, mut visit: impl FnMut(usize, usize)) {
        let [inner, outer, _] = self.counts;
        match self.routing {
            Routing::Stacked { matrices } => {
                for plane in 0..self.rows() / inner {
                    let matrix = plane % outer / (outer / matrices);
                    (plane * inner..(plane + 1) * inner).for_each(|row| visit(matrix, row));
                }
            }
            Routing::Experts { ids, stride, used, experts } => {
                for token in 0..outer {
                    let ids = std::slice::from_raw_parts(ids.byte_add(token * stride), used);
                    for (id, row) in ids.iter().zip((0..inner).cycle()) {
                        visit(if *id == -1 { experts } else { *id as usize }, token * inner + row);
                    }
                }
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    /// The input's second dimension is shared evenly among the matrices, as attention heads are.
    Stacked { matrices: usize },
    /// Each token, in the input's second dimension, names `used` experts. They read one row of it, or one each.
    /// An id of -1 gives a row of zeros.
    Experts {
        ids: *const i32,
        /// The bytes from one token's ids to the next's.
        stride: usize,
        used: usize,
        experts: usize,
    },
}

impl Routing {
    pub const DENSE: Self = Self::Stacked { matrices: 1 };

    /// This is also the matrix of a product that uses none.
    pub fn matrices(self) -> usize {
        match self {
            Self::Stacked { matrices: count } | Self::Experts { experts: count, .. } => count,
        }
    }
}
