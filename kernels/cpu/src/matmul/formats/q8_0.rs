//! Q8_0, 32 weights: `| f16 d | signed bytes: 32 |`. A weight is `d * byte`.

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 34);
    const ROUNDING: Rounding = Rounding::BlockInPairs;
    type Scheme = Blocked<1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        for block in 0..source.columns / 32 {
            for side in 0..2 {
                let bytes = source.words(34 * block + 2 + 16 * side);
                sink.four_steps(2 * block + side, steps!(step => bytes[step].xor(0x8080_8080)));
            }
            sink.end_block(block, source.f16_at(34 * block), None);
        }
    }
}
