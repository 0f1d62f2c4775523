//! The weight types, and how each is multiplied.

use super::input::Rounding;

#[allow(non_camel_case_types)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WeightType {
    Q4_K,
    Q5_K,
    Q6_K,
    Q8_0,
    Q4_0,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// As in the model's file.
    Rows,
    /// As the base repacks at load: the blocks of 8 rows merged, with their codes interleaved by 8 bytes.
    Interleaved,
}

impl WeightType {
    pub const ALL: [Self; 8] =
        [Self::Q4_K, Self::Q5_K, Self::Q6_K, Self::Q8_0, Self::Q4_0, Self::IQ4_NL, Self::IQ4_XS, Self::MXFP4];

    /// The weights in a block, and its bytes.
    pub const fn block(self) -> (usize, usize) {
        match self {
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
            Self::IQ4_XS => (256, 136),
            Self::Q8_0 => (32, 34),
            Self::Q4_0 | Self::IQ4_NL => (32, 18),
            Self::MXFP4 => (32, 17),
        }
    }

    pub const fn row_bytes(self, columns: usize) -> usize {
        columns / self.block().0 * self.block().1
    }

    pub fn takes(self, layout: Layout, rows: usize, columns: usize) -> bool {
        let interleaves =
            matches!(self, Self::Q4_K | Self::Q4_0 | Self::IQ4_NL | Self::MXFP4) && rows.is_multiple_of(8);
        columns.is_multiple_of(self.block().0) && (layout == Layout::Rows || interleaves)
    }

    /// Whether both types multiply the same converted input.
    pub fn shares_input(self, other: Self) -> bool {
        self.rounding() == other.rounding()
    }

    pub(super) fn rounding(self) -> Rounding {
        match self {
            Self::Q4_K | Self::Q5_K | Self::Q6_K => Rounding::Tile,
            Self::Q4_0 => Rounding::Block { zero_code: 8 },
            Self::MXFP4 => Rounding::Block { zero_code: 12 },
            Self::Q8_0 | Self::IQ4_NL | Self::IQ4_XS => Rounding::BlockInPairs,
        }
    }
}
