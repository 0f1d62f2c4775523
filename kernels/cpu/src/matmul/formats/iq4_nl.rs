//! IQ4_NL, 32 weights: `| f16 d | nibbles: 16 |`. A weight is `d * codebook[nibble]`.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(16, 1, 128, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(0));
    block[2] = entry as u8;
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 18);
    const ROUNDING: Rounding = Rounding::BlockInPairs;
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    const INTERLEAVES: bool = true;
    type Scheme = Blocked<1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let table = Some(Words::load_twice(source.codebook));
        for block in 0..source.columns / 32 {
            nibbles::unpack(sink, block, source.words(18 * block + 2), table);
            sink.end_block(block, source.f16_at(18 * block), None);
        }
    }

    #[inline(always)]
    unsafe fn unpack_interleaved(source: &Source, sink: &mut impl Sink) {
        let table = Some(Words::load_twice(source.codebook));
        for block in 0..source.columns / 32 {
            let merged = source.rows[0].add(8 * 18 * block);
            nibbles::unpack(sink, block, nibbles::interleaved_words(merged.add(16)), table);
            sink.end_block(block, Floats::load_f16(merged), None);
        }
    }
}
