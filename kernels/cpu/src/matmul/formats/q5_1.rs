//! Q5_1, 32 weights: `| f16 d | f16 m | fifth bits: 4 | nibbles: 16 |`. A weight is `d * code + m`.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 24);
    const F16_OFFSETS: &[usize] = &[0, 2];
    const ROUNDING: Rounding = Rounding::BLOCK_WITH_SUM;
    type Scheme = Blocked<4, true>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        for block in 0..source.columns / 32 {
            let [head, fifth_bits, ..] = source.words(24 * block);
            nibbles::unpack_five_bits(sink, block, source.words(24 * block + 8), fifth_bits);
            let [factors, mins] = head.halves();
            sink.end_block(block, factors, Some(mins));
        }
    }
}
