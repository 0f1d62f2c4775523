//! What describes a quantized weight type.
//!
//! A **step** is 4 columns, whose codes fill a lane. A **span** is 8 steps, and a **superblock** is 8 spans.

use std::ops::Range;

use super::block::{Block, Scales};
use super::codebook::Codebook;
use super::elements::cut_to_f16;
use crate::vector::Ints;

pub const SPAN_STEPS: usize = 8;
pub const SPAN_COLUMNS: usize = 4 * SPAN_STEPS;
pub const SUPERBLOCK_SPANS: usize = 8;
pub const SUPERBLOCK_COLUMNS: usize = SUPERBLOCK_SPANS * SPAN_COLUMNS;

pub trait Format {
    /// The weights in a block, and its bytes.
    const BLOCK: (usize, usize);
    /// The bytes of a block that are packed as words. The others are packed two at a time, or as one last byte.
    const WORDS: Range<usize>;
    /// Packing flips these bits of each word.
    const FLIPPED_BITS: u32 = 0;
    /// Where a block has f16 scales.
    const F16_OFFSETS: &[usize] = &[0];
    /// After how many spans the shifts in [`Self::codes`] repeat. A kernel writes that many out, to make them constants.
    const PERIOD: usize = 1;
    /// Whether many models use the type. It then gets kernels for more counts of tokens, which take time to compile.
    const IS_COMMON: bool = false;
    /// Whether `codes` takes at most a shift and a mask, so that doing it twice costs less than storing the codes.
    const UNPACKS_QUICKLY: bool = false;
    const ROUNDING: Rounding = Rounding::Superblock;
    const CODEBOOK: Option<&Codebook> = None;
    /// How the base repacks the type on x86, if it does.
    const INTERLEAVING: Option<Interleaving> = None;
    type Scheme: Scheme;

    /// Decodes the scales of a superblock's block `index`.
    fn scales<V: Ints>(block: Block<'_, V>, index: usize, scales: &mut Scales);

    /// The unsigned codes of the steps `2 * pair` and `2 * pair + 1` of the block's span `span`.
    fn codes<V: Ints>(block: Block<'_, V>, span: usize, pair: usize) -> [V; 2];

    /// Makes a valid block of random bytes, for checks and tests, by giving it finite scales.
    fn write_scales(block: &mut [u8], scale: &mut dyn FnMut() -> f32) {
        for offset in Self::F16_OFFSETS {
            block[*offset..][..2].copy_from_slice(&cut_to_f16(scale()).to_le_bytes());
        }
    }
}

/// The base merges the blocks of 8 rows field by field, and takes their codes 8 bytes at a time.
#[derive(Clone, Copy)]
pub struct Interleaving {
    /// Whether the first three words are the 6-bit scales of Q4_K, which the base arranges anew.
    pub has_k_scales: bool,
    /// The bits of each word of codes that the base flips.
    pub flipped_bits: u32,
}

impl Interleaving {
    pub const PLAIN: Self = Self { has_k_scales: false, flipped_bits: 0 };
}

/// How a weight follows from its code.
pub trait Scheme {
    const HAS_INTEGER_SCALES: bool;
    /// The steps that share a scale: 4 or 8.
    const STEPS: usize;
    /// The steps whose products fit 16 bits: `RUN * 2 * largest code * 127` is below 32768.
    const RUN: usize;
    const HAS_MINS: bool;
    /// The same scheme for 32-bit runs, which never overflow. More types share it, so fewer kernels are compiled.
    type WithLongRuns: Scheme;
}

/// A float scale for each `STEPS` steps.
///
/// With `MINS`, a weight is `factor * code + min`. Without, it is `factor * (code - zero code)`.
pub struct FloatScales<const STEPS: usize, const RUN: usize, const MINS: bool>;

/// One block for a whole superblock, with an integer scale for each `STEPS` steps. `scale * code` must fit an i16.
///
/// With `MINS`, a weight is `factors[0] * scale * code - factors[1] * min`.
/// Without, it is `factors[0] * (scale * code + min)`, where the min takes back the code that stands for zero.
pub struct IntegerScales<const STEPS: usize, const RUN: usize, const MINS: bool>;

impl<const STEPS: usize, const RUN: usize, const MINS: bool> Scheme for FloatScales<STEPS, RUN, MINS> {
    const HAS_INTEGER_SCALES: bool = false;
    const STEPS: usize = STEPS;
    const RUN: usize = RUN;
    const HAS_MINS: bool = MINS;
    type WithLongRuns = FloatScales<STEPS, STEPS, MINS>;
}

impl<const STEPS: usize, const RUN: usize, const MINS: bool> Scheme for IntegerScales<STEPS, RUN, MINS> {
    const HAS_INTEGER_SCALES: bool = true;
    const STEPS: usize = STEPS;
    const RUN: usize = RUN;
    const HAS_MINS: bool = MINS;
    type WithLongRuns = IntegerScales<STEPS, STEPS, MINS>;
}

/// How the input is rounded to int8 for a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// One scale for 256 columns, as in the base's Q8_K. Integer scales need this.
    Superblock,
    /// One scale for 32 columns, as in the base's Q8_0, for weights whose code for zero is `zero_code`.
    Span { zero_code: i32 },
    /// The same for weights that have a float scale for each half of a span.
    HalfSpans { zero_code: i16 },
    /// The same for weights that span a whole byte around 128. The scale also bounds the sum of each pair of neighbours
    /// by 128, so that AVX2's sum of two byte products cannot saturate and needs no step to move the sign.
    SpanInPairs,
}

impl Rounding {
    /// For float scales with a min, which is multiplied by the plain sum of the input.
    pub const SPAN_WITH_SUM: Self = Self::Span { zero_code: -1 };
}
