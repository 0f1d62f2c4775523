//! Unpacks 8 rows by up to 256 columns of each weight type into half a tile.
//!
//! Every function relies on its pointers covering whole blocks. None reads outside the blocks that it unpacks.

use super::format::{Layout, WeightType};
use super::tile::{BLOCKS, Tile};
use super::upcoming::Upcoming;
use crate::words::{Floats, Words};

const NIBBLES: u32 = 0x0f0f_0f0f;

/// IQ4's values plus 128.
const IQ4_CODES: [u8; 16] = [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];
/// Twice MXFP4's values, plus 12.
const MXFP4_CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

#[derive(Clone, Copy)]
pub struct Source {
    /// Each row's first block; only the first pointer counts in the interleaved layout.
    pub rows: [*const u8; 8],
    /// Blocks of 32 columns.
    pub blocks: usize,
}

/// Rows 0 to 7, or 8 to 15, of a tile.
#[derive(Clone, Copy)]
pub struct Half {
    pub tile: *mut Tile,
    pub first_row: usize,
}

/// It takes a step of `Upcoming` for each block of 32 columns.
pub type Unpack = unsafe fn(&Source, Half, &mut Upcoming);

pub fn choose(kind: WeightType, layout: Layout) -> Unpack {
    match (kind, layout) {
        (WeightType::Q4_K, Layout::Rows) => q4_k,
        (WeightType::Q4_K, Layout::Interleaved) => q4_k_interleaved,
        (WeightType::Q5_K, _) => q5_k,
        (WeightType::Q6_K, _) => q6_k,
        (WeightType::Q8_0, _) => q8_0,
        (WeightType::IQ4_XS, _) => iq4_xs,
        (WeightType::Q4_0, Layout::Rows) => small_blocks::<Q4_0, false>,
        (WeightType::Q4_0, Layout::Interleaved) => small_blocks::<Q4_0, true>,
        (WeightType::IQ4_NL, Layout::Rows) => small_blocks::<IQ4_NL, false>,
        (WeightType::IQ4_NL, Layout::Interleaved) => small_blocks::<IQ4_NL, true>,
        (WeightType::MXFP4, Layout::Rows) => small_blocks::<MXFP4, false>,
        (WeightType::MXFP4, Layout::Interleaved) => small_blocks::<MXFP4, true>,
    }
}

impl Half {
    #[inline(always)]
    unsafe fn codes(self, step: usize, codes: Words) {
        codes.store((&raw mut (*self.tile).codes).cast::<u32>().add(16 * step + self.first_row));
    }

    #[inline(always)]
    unsafe fn factors(self, index: usize, factors: Floats) {
        factors.store((&raw mut (*self.tile).factors).cast::<f32>().add(16 * index + self.first_row));
    }

    #[inline(always)]
    unsafe fn scales(self, group: usize, scales: Words) {
        scales.store((&raw mut (*self.tile).scales).cast::<u32>().add(16 * group + self.first_row));
    }

    #[inline(always)]
    unsafe fn mins(self, pair: usize, mins: Words) {
        mins.store((&raw mut (*self.tile).mins).cast::<u32>().add(16 * pair + self.first_row));
    }
}

/// Indices for [`Words::pick`]: lane `r` gets `lane(r)`.
macro_rules! indices {
    (|$row:ident| $lane:expr) => {
        Words::load(std::array::from_fn::<[u8; 4], 8, _>(|$row| $lane.map(|index: usize| index as u8)).as_ptr().cast())
    };
}

const ZERO: usize = 128;

/// Decodes the 12 bytes that hold eight 6-bit scales and mins, into four of each in a word.
#[inline(always)]
unsafe fn six_bit_pairs([a, b, c]: [Words; 3]) -> ([Words; 2], [Words; 2]) {
    let scales = [a.and(0x3f3f_3f3f), c.and(NIBBLES).or(a.shift(-2).and(0x3030_3030))];
    let mins = [b.and(0x3f3f_3f3f), c.shift(-4).and(NIBBLES).or(b.shift(-2).and(0x3030_3030))];
    (scales, mins)
}

/// The 16 bytes that Q4_K and Q5_K blocks start with.
#[inline(always)]
pub(super) unsafe fn k_header(source: &Source, half: Half) {
    let [factors, a, b, c] = Words::transposed(&source.rows, 0);
    let [scale, min] = factors.halves();
    half.factors(0, scale);
    half.factors(1, min);
    let (scales, mins) = six_bit_pairs([a, b, c]);
    for group in 0..8 {
        let byte = group % 4;
        half.scales(
            group,
            scales[group / 4].pick(indices!(|row| [row % 4 * 4 + byte, ZERO, row % 4 * 4 + byte, ZERO])),
        );
        if group % 2 == 0 {
            half.mins(
                group / 2,
                mins[group / 4].pick(indices!(|row| [row % 4 * 4 + byte, ZERO, row % 4 * 4 + byte + 1, ZERO])),
            );
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn q4_k(source: &Source, half: Half, upcoming: &mut Upcoming) {
    k_header(source, half);
    for part in 0..8 {
        upcoming.step();
        for (index, words) in Words::transposed(&source.rows, 16 + 16 * part).into_iter().enumerate() {
            let step = part / 2 * 16 + part % 2 * 4 + index;
            half.codes(step, words.and(NIBBLES));
            half.codes(step + 8, words.shift(-4).and(NIBBLES));
        }
    }
}

/// What [`k_header`] gives, from the merged block of 8 rows.
#[inline(always)]
pub(super) unsafe fn interleaved_k_header(block: *const u8, half: Half) {
    half.factors(0, Floats::load_f16(block));
    half.factors(1, Floats::load_f16(block.add(16)));
    // Here each 12 bytes hold one group's scales and mins for all 8 rows.
    let [a, b, c, _] = Words::transposed(&std::array::from_fn(|group| block.add(32 + 12 * group)), 0);
    let (scales, mins) = six_bit_pairs([a, b, c]);
    let mut by_group = [[0u32; 8]; 4];
    for (to, words) in by_group.iter_mut().zip([scales[0].zip(scales[1]), mins[0].zip(mins[1])].as_flattened()) {
        words.store(to.as_mut_ptr());
    }
    for pair in 0..4 {
        let scales = Words::load_twice(by_group[pair % 2][pair / 2 * 4..].as_ptr().cast());
        let mins = Words::load_twice(by_group[2 + pair % 2][pair / 2 * 4..].as_ptr().cast());
        half.scales(2 * pair, scales.pick(indices!(|row| [row, ZERO, row, ZERO])));
        half.scales(2 * pair + 1, scales.pick(indices!(|row| [8 + row, ZERO, 8 + row, ZERO])));
        half.mins(pair, mins.pick(indices!(|row| [row, ZERO, 8 + row, ZERO])));
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn q4_k_interleaved(source: &Source, half: Half, upcoming: &mut Upcoming) {
    let block = source.rows[0];
    interleaved_k_header(block, half);
    for part in 0..8 {
        upcoming.step();
        for (index, words) in interleaved_words(block.add(128 + 128 * part)).into_iter().enumerate() {
            let step = part / 2 * 16 + part % 2 * 4 + index;
            half.codes(step, words.and(NIBBLES));
            half.codes(step + 8, words.shift(-4).and(NIBBLES));
        }
    }
}

/// What [`Words::transposed`] gives, from 16 bytes of each row that are interleaved by 8.
#[inline(always)]
unsafe fn interleaved_words(from: *const u8) -> [Words; 4] {
    let ([a, b], [c, d]) = (Words::deinterleaved(from), Words::deinterleaved(from.add(64)));
    [a, b, c, d]
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn q5_k(source: &Source, half: Half, upcoming: &mut Upcoming) {
    k_header(source, half);
    for side in 0..2 {
        let mut fifth_bits = Words::transposed(&source.rows, 16 + 16 * side);
        for pair in 0..4 {
            upcoming.step();
            for (index, words) in Words::transposed(&source.rows, 48 + 32 * pair + 16 * side).into_iter().enumerate() {
                let (step, bits) = (16 * pair + 4 * side + index, fifth_bits[index]);
                half.codes(step, words.and(NIBBLES).or(bits.shift(4).and(0x1010_1010)));
                half.codes(step + 8, words.shift(-4).and(NIBBLES).or(bits.shift(3).and(0x1010_1010)));
                fifth_bits[index] = bits.shift(-2);
            }
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn q6_k(source: &Source, half: Half, upcoming: &mut Upcoming) {
    // A code stands for itself less 32, which is a min of 32 times the scale.
    let factor = Words::transposed(&source.rows, 194)[3].halves()[1];
    half.factors(0, factor);
    half.factors(1, factor.times(Words::splat(32).to_floats()));
    for (index, scales) in Words::transposed(&source.rows, 192).into_iter().enumerate() {
        for byte in 0..4 {
            let twice = scales.pick(indices!(|row| [ZERO, row % 4 * 4 + byte, ZERO, row % 4 * 4 + byte]));
            half.scales(4 * index + byte, twice.signed_high_bytes());
            if byte % 2 == 0 {
                let with_next = scales.pick(indices!(|row| [ZERO, row % 4 * 4 + byte, ZERO, row % 4 * 4 + byte + 1]));
                half.mins(2 * index + byte / 2, with_next.signed_high_bytes());
            }
        }
    }
    for part in 0..4 {
        let (upper, side) = (part / 2, part % 2);
        let high_bits = Words::transposed(&source.rows, 128 + 16 * part);
        for quarter in 0..2 {
            upcoming.step();
            let low_bits = Words::transposed(&source.rows, 64 * upper + 32 * quarter + 16 * side);
            for index in 0..4 {
                let step = 32 * upper + 8 * quarter + 4 * side + index;
                let (low, high, skip) = (low_bits[index], high_bits[index], 2 * quarter as i32);
                half.codes(step, low.and(NIBBLES).or(high.shift(4 - skip).and(0x3030_3030)));
                half.codes(step + 16, low.shift(-4).and(NIBBLES).or(high.shift(-skip).and(0x3030_3030)));
            }
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn q8_0(source: &Source, half: Half, upcoming: &mut Upcoming) {
    let rows = source.rows;
    for block in 0..source.blocks {
        upcoming.step();
        half.factors(block, Words::transposed(&rows, 34 * block)[0].halves()[0]);
        for side in 0..2 {
            for (index, words) in Words::transposed(&rows, 34 * block + 2 + 16 * side).into_iter().enumerate() {
                half.codes(8 * block + 4 * side + index, words.xor(0x8080_8080));
            }
        }
    }
}

/// A block of 32 nibbles: the low ones first, each through `table` if there is one.
#[inline(always)]
unsafe fn nibble_block(half: Half, block: usize, packed: [Words; 4], table: Option<Words>) {
    for (index, words) in packed.into_iter().enumerate() {
        for (side, nibbles) in [words.and(NIBBLES), words.shift(-4).and(NIBBLES)].into_iter().enumerate() {
            let codes = if let Some(table) = table { table.pick(nibbles) } else { nibbles };
            half.codes(8 * block + 4 * side + index, codes);
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn iq4_xs(source: &Source, half: Half, upcoming: &mut Upcoming) {
    let rows = source.rows;
    let [head, mut low_bits, ..] = Words::transposed(&rows, 0);
    let (factor, mut high_bits) = (head.halves()[0], head.shift(-12));
    for block in 0..BLOCKS {
        upcoming.step();
        let scale = low_bits.and(0x0f).or(high_bits.and(0x30)).minus(Words::splat(32));
        (low_bits, high_bits) = (low_bits.shift(-4), high_bits.shift(-2));
        half.factors(block, factor.times(scale.to_floats()));
        nibble_block(
            half,
            block,
            Words::transposed(&rows, 8 + 16 * block),
            Some(Words::load_twice(IQ4_CODES.as_ptr())),
        );
    }
}

const Q4_0: u8 = 0;
const IQ4_NL: u8 = 1;
const MXFP4: u8 = 2;

/// The types whose block is a scale and 32 nibbles.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
unsafe fn small_blocks<const TYPE: u8, const INTERLEAVED: bool>(source: &Source, half: Half, upcoming: &mut Upcoming) {
    let (kind, table) = match TYPE {
        Q4_0 => (WeightType::Q4_0, None),
        IQ4_NL => (WeightType::IQ4_NL, Some(Words::load_twice(IQ4_CODES.as_ptr()))),
        _ => (WeightType::MXFP4, Some(Words::load_twice(MXFP4_CODES.as_ptr()))),
    };
    let (rows, bytes) = (source.rows, kind.block().1);
    for block in 0..source.blocks {
        upcoming.step();
        let (factors, packed) = if INTERLEAVED {
            let merged = rows[0].add(8 * bytes * block);
            let factors =
                if TYPE == MXFP4 { half_power_of_two(Words::load_bytes(merged)) } else { Floats::load_f16(merged) };
            let packed = interleaved_words(merged.add(8 * (bytes - 16)));
            // The base flips the top bit of Q4_0's nibbles when it interleaves them.
            (factors, if TYPE == Q4_0 { packed.map(|words| words.xor(0x8888_8888)) } else { packed })
        } else {
            let head = Words::transposed(&rows, bytes * block)[0];
            let factors = if TYPE == MXFP4 { half_power_of_two(head.and(0xff)) } else { head.halves()[0] };
            (factors, Words::transposed(&rows, bytes * block + bytes - 16))
        };
        half.factors(block, factors);
        nibble_block(half, block, packed, table);
    }
}

/// 2 to the power of `exponent - 128`. As a product of two factors it is exact at both ends of the range.
#[inline(always)]
unsafe fn half_power_of_two(exponent: Words) -> Floats {
    let (first, less_bias) = (exponent.shift(-1), Words::splat(63u32.wrapping_neg()));
    let second = exponent.minus(first);
    first.minus(less_bias).shift(23).bits_as_floats().times(second.minus(less_bias).shift(23).bits_as_floats())
}
