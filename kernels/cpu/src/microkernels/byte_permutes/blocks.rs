//! Reads each type's block into planes. The type's file in `formats` shows its bytes.

use std::arch::x86_64::*;

use super::planes::*;
use crate::formats::codebook::ByteTables;
use crate::formats::weights::WeightType;
use crate::vector::each;

pub trait Block {
    const KIND: WeightType;
    /// What the block's f16 is multiplied by.
    const FACTOR: f32;
    /// One for each cache line of two blocks.
    const PREFETCHES: usize = (2 * Self::KIND.block().1).div_ceil(64);
    /// For more tokens, unpacking into a superblock is faster.
    const MOST_TOKENS: usize;

    /// Two at a time, since a block with entries of eight has indices for only half a register.
    unsafe fn unpack(blocks: [*const u8; 2], codebook: &ByteTables) -> [Weights; 2];
}

pub struct Iq2Xxs;
pub struct Iq2Xs;
pub struct Iq2S;
pub struct Iq3Xxs;
pub struct Iq3S;

impl Block for Iq2Xxs {
    const KIND: WeightType = WeightType::IQ2_XXS;
    const FACTOR: f32 = 0.125;
    const MOST_TOKENS: usize = 8;

    #[inline(always)]
    unsafe fn unpack(blocks: [*const u8; 2], codebook: &ByteTables) -> [Weights; 2] {
        let groups = each!(block in [0, 1] => load(blocks[block].add(2)));
        let even_words = _mm512_shuffle_ps::<0x88>(_mm512_castsi512_ps(groups[0]), _mm512_castsi512_ps(groups[1]));
        let magnitudes = Indices { low_bytes: _mm512_castps_si512(even_words), top_bits: [] }.eights(codebook);
        each!(block in [0, 1] => with_tails(magnitudes[block], groups[block]))
    }
}

impl Block for Iq3Xxs {
    const KIND: WeightType = WeightType::IQ3_XXS;
    const FACTOR: f32 = 0.25;
    const MOST_TOKENS: usize = 16;

    #[inline(always)]
    unsafe fn unpack(blocks: [*const u8; 2], codebook: &ByteTables) -> [Weights; 2] {
        each!(block in [0, 1] => {
            let magnitudes = Indices { low_bytes: load(blocks[block].add(2)), top_bits: [] }.fours(codebook);
            let tails = _mm512_castsi256_si512(_mm256_loadu_si256(blocks[block].add(66).cast()));
            with_tails(magnitudes, _mm512_permutexvar_epi32(bytes!(at => at / 8), tails))
        })
    }
}

/// The high half of each 64 bits of `tails` has the signs and the scale of 32 columns.
#[inline(always)]
unsafe fn with_tails(magnitudes: [__m512i; 4], tails: __m512i) -> Weights {
    let signs = signs_with_parity(bytes!(at => 32 + at % 8 / 2 * 7), tails);
    Weights::new(magnitudes, signs, odd_scales(_mm512_set1_epi8(59), tails))
}

impl Block for Iq2Xs {
    const KIND: WeightType = WeightType::IQ2_XS;
    const FACTOR: f32 = 0.125;
    const MOST_TOKENS: usize = 8;

    #[inline(always)]
    unsafe fn unpack(blocks: [*const u8; 2], codebook: &ByteTables) -> [Weights; 2] {
        let entries = each!(block in [0, 1] => load(blocks[block].add(2)));
        let low_then_high = bytes!(at => at % 8 * 2 + at % 16 / 8);
        let [a, b] = each!(block in [0, 1] => _mm512_shuffle_epi8(entries[block], low_then_high));
        let top_bits = [_mm512_test_epi8_mask(_mm512_unpackhi_epi64(a, b), _mm512_set1_epi8(1))];
        let magnitudes = Indices { low_bytes: _mm512_unpacklo_epi64(a, b), top_bits }.eights(codebook);
        each!(block in [0, 1] => Weights::new(
            magnitudes[block],
            signs_with_parity(bytes!(at => 9 + at % 8 / 2 * 16), entries[block]),
            scales_of_16(blocks[block].add(66)),
        ))
    }
}

impl Block for Iq2S {
    const KIND: WeightType = WeightType::IQ2_S;
    const FACTOR: f32 = 0.125;
    const MOST_TOKENS: usize = 8;

    #[inline(always)]
    unsafe fn unpack(blocks: [*const u8; 2], codebook: &ByteTables) -> [Weights; 2] {
        let in_turns = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
        let low_bytes = _mm512_permutex2var_epi64(load(blocks[0].add(2)), in_turns, load(blocks[1].add(2)));
        let tops = _mm512_mask_blend_epi64(0xaa, eight_bytes(blocks[0].add(66)), eight_bytes(blocks[1].add(66)));
        let tops = _mm512_multishift_epi64_epi8(bytes!(at => at / 16 * 16 + at % 8 * 2), tops);
        let top_bits = each!(bit in [0, 1] => _mm512_test_epi8_mask(tops, _mm512_set1_epi8(1 << bit)));
        let magnitudes = Indices { low_bytes, top_bits }.eights(codebook);
        each!(block in [0, 1] => Weights::new(
            magnitudes[block],
            stored_signs(blocks[block].add(34)),
            scales_of_16(blocks[block].add(74)),
        ))
    }
}

impl Block for Iq3S {
    const KIND: WeightType = WeightType::IQ3_S;
    const FACTOR: f32 = 1.0;
    const MOST_TOKENS: usize = 16;

    #[inline(always)]
    unsafe fn unpack(blocks: [*const u8; 2], codebook: &ByteTables) -> [Weights; 2] {
        each!(block in [0, 1] => {
            let block = blocks[block];
            let top_bits = [block.add(66).cast::<u64>().read_unaligned()];
            Weights::new(
                Indices { low_bytes: load(block.add(2)), top_bits }.fours(codebook),
                stored_signs(block.add(74)),
                // The scales are the block's last four bytes.
                odd_scales(bytes!(at => 31 + at / 8 * 4), eight_bytes(block.add(102))),
            )
        })
    }
}

/// In each 64 bits.
#[inline(always)]
unsafe fn eight_bytes(from: *const u8) -> __m512i {
    _mm512_set1_epi64(from.cast::<i64>().read_unaligned())
}

/// From a nibble for each 16 columns. The bit before the first is the last.
#[inline(always)]
unsafe fn scales_of_16(from: *const u8) -> __m512i {
    odd_scales(bytes!(at => (at + 63) % 64), eight_bytes(from))
}
