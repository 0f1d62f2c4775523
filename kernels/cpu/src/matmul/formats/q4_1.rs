//! Q4_1, 32 weights: `| f16 d | f16 m | nibbles: 16 |`. A weight is `d * code + m`.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 20);
    const F16_OFFSETS: &[usize] = &[0, 2];
    const ROUNDING: Rounding = Rounding::BLOCK_WITH_SUM;
    type Scheme = Blocked<8, true>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        for block in 0..source.columns / 32 {
            nibbles::unpack(sink, block, source.words(20 * block + 4), None);
            let [factors, mins] = source.words(20 * block)[0].halves();
            sink.end_block(block, factors, Some(mins));
        }
    }
}
