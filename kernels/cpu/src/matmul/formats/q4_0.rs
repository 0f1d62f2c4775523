//! Q4_0, 32 weights: `| f16 d | nibbles: 16 |`. A weight is `d * (code - 8)`.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 18);
    const ROUNDING: Rounding = Rounding::Block { zero_code: 8 };
    const INTERLEAVES: bool = true;
    type Scheme = Blocked<8, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        for block in 0..source.columns / 32 {
            nibbles::unpack(sink, block, source.words(18 * block + 2), None);
            sink.end_block(block, source.f16_at(18 * block), None);
        }
    }

    #[inline(always)]
    unsafe fn unpack_interleaved(source: &Source, sink: &mut impl Sink) {
        for block in 0..source.columns / 32 {
            let merged = source.rows[0].add(8 * 18 * block);
            let packed = nibbles::interleaved_words(merged.add(16));
            // The base flips the top bit of each nibble when it interleaves them.
            nibbles::unpack(sink, block, steps!(step => packed[step].xor(0x8888_8888)), None);
            sink.end_block(block, Floats::load_f16(merged), None);
        }
    }
}
