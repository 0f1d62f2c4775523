//! A few tokens times the IQ2 and IQ3 types, with AVX-512's byte permutes (VBMI), which look up 64 entries of a
//! codebook at once. The types' own `codes` read them one at a time. This reads the layout of the file.
//!
//! Here a register holds columns of one row, where the other kernels give each row a lane:
//!
//! ```text
//!              byte 0      byte 1          byte 63
//! planes[k] | column k | column 4 + k | … | column 252 + k |
//! ```
//!
//! So lane `i` of all four planes has the columns from `16·i` on, which share a scale. A superblock's integer sum and the float
//! steps are those of `quantized`, so the bits are too.

mod blocks;
mod planes;

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

pub use self::blocks::{Block, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
use self::planes::{Inputs, Weights};
use super::panel::Panel;
use crate::formats::codebook::Codebook;
use crate::formats::format::SUPERBLOCK_COLUMNS;
use crate::vector::{Features, Floats, Floats8, Ints, Ints8, each, outlined, unrolled};

/// No type's [`Block::MOST_TOKENS`] is more.
pub const ANY_TOKENS: usize = 16;

/// Whether this CPU has the permutes, and this base's codebook fits them. The kernel also needs AVX-512 with VNNI.
pub fn is_usable<B: Block>() -> bool {
    is_x86_feature_detected!("avx512vbmi") && B::KIND.codebook().and_then(Codebook::byte_tables).is_some()
}

/// For a panel of `T` tokens, which stay in registers, or with [`ANY_TOKENS`] for as many as it has.
pub unsafe fn multiply<B: Block, const T: usize>(panel: &Panel<'_>) {
    outlined!(with Features::Avx512Vbmi, {
        const { assert!(B::MOST_TOKENS <= ANY_TOKENS) };
        let (block_bytes, superblocks) = (B::KIND.block().1, panel.columns / SUPERBLOCK_COLUMNS);
        let tokens = if T < ANY_TOKENS { T } else { panel.input_rows.len().min(ANY_TOKENS) };
        let codebook = B::KIND.codebook().and_then(Codebook::byte_tables).expect("`is_usable` has seen it");
        let mut prefetcher = panel.prefetcher(panel.rows.len().div_ceil(8) * superblocks * 4 * B::PREFETCHES);
        let mut inputs = [MaybeUninit::<Inputs>::uninit(); T];
        let mut pairs = [[MaybeUninit::<__m512i>::uninit(); 4]; T];
        for first_row in panel.rows.clone().step_by(8) {
            let (mut blocks, mut totals) = (panel.rows_from::<8>(first_row), [Floats8::splat(0.0); T]);
            for superblock in 0..superblocks {
                for token in 0..tokens {
                    inputs[token].write(Inputs::of(&*panel.tokens_of(superblock).add(panel.input_rows[token] as usize)));
                }
                unrolled!(pair in 0..4 => {
                    prefetcher.advance(B::PREFETCHES);
                    let rows = B::unpack([blocks[2 * pair % 8], blocks[(2 * pair + 1) % 8]], codebook);
                    for token in 0..tokens {
                        pairs[token][pair % 4].write(multiply_pair(&rows, inputs[token].assume_init_ref()));
                    }
                });
                let factors = Ints8::transposed(&blocks, 0)[0].f16_pairs()[0].scaled(B::FACTOR);
                for token in 0..tokens {
                    let sums = row_sums(each!(pair in [0, 1, 2, 3] => pairs[token][pair].assume_init()));
                    let scale = Floats8::splat(inputs[token].assume_init_ref().scale);
                    totals[token] = sums.to_floats().mul_add(factors.times(scale), totals[token]);
                }
                blocks = blocks.map(|block| block.wrapping_add(block_bytes));
            }
            for token in 0..tokens {
                panel.write::<8>(token, first_row, &std::mem::transmute::<Floats8, [f32; 8]>(totals[token]));
            }
        }
    })
}

/// Partial sums of the first row in the even lanes, and of the second in the odd ones.
#[inline(always)]
unsafe fn multiply_pair(rows: &[Weights; 2], inputs: &Inputs) -> __m512i {
    let [a, b] = each!(row in [0, 1] => rows[row].times(inputs));
    _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b))
}

/// The sum of each of eight rows, from what [`multiply_pair`] gave.
#[inline(always)]
unsafe fn row_sums(pairs: [__m512i; 4]) -> Ints8 {
    let [low, high] = each!(four in [0, 1] => {
        let (a, b) = (pairs[2 * four], pairs[2 * four + 1]);
        _mm512_add_epi32(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b))
    });
    let (even, odd) = (_mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15));
    let halves =
        _mm512_add_epi32(_mm512_permutex2var_epi64(low, even, high), _mm512_permutex2var_epi64(low, odd, high));
    Ints8(_mm256_add_epi32(_mm512_castsi512_si256(halves), _mm512_extracti64x4_epi64::<1>(halves)))
}
