//! The unpacked forms that the multiplying kernels read.

pub const ROWS: usize = 16;
pub const COLUMNS: usize = 256;
pub const BLOCKS: usize = COLUMNS / 32;

/// One 32-bit lane for each row of a tile.
pub type Lanes<T> = [T; ROWS];

/// A K-quant's weight is `factors[0] * scale * code - factors[1] * min`, with a scale and a min for each group of 16 or
/// 32 columns. Any other type's is `factors[block] * (code - zero code)`.
#[repr(C, align(64))]
pub struct Tile {
    /// For each step of four columns, each row's four unsigned codes.
    pub codes: [Lanes<u32>; COLUMNS / 4],
    pub factors: [Lanes<f32>; BLOCKS],
    /// Each group's scale, as two equal i16.
    pub scales: [Lanes<u32>; 16],
    /// The mins of two neighbouring groups, as two i16.
    pub mins: [Lanes<u32>; 8],
}

/// One token's part of the input for a tile's columns.
#[repr(C, align(64))]
pub struct Token {
    pub codes: [i8; COLUMNS],
    /// One for each block, or only the first for the whole tile.
    pub scales: [f32; BLOCKS],
    /// With a scale for each block: what the weights' zero code adds to its sum, negated.
    /// With one scale: the sum of each 16 codes, as i16.
    pub sums: [i32; BLOCKS],
}

impl Token {
    /// With one scale, the last four `scales` hold the sum of each 32 codes, as i16.
    pub const SUMS_OF_32: usize = COLUMNS + 16;
    pub const SUMS_OF_16: usize = std::mem::offset_of!(Self, sums);
}

#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct Totals(pub Lanes<f32>);
