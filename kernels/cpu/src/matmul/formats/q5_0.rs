//! Q5_0, 32 weights: `| f16 d | fifth bits: 4 | nibbles: 16 |`. A weight is `d * (code - 16)`.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 22);
    const ROUNDING: Rounding = Rounding::Block { zero_code: 16 };
    type Scheme = Blocked<4, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        for block in 0..source.columns / 32 {
            let [head, rest, ..] = source.words(22 * block);
            let fifth_bits = head.shift(-16).or(rest.shift(16));
            nibbles::unpack_five_bits(sink, block, source.words(22 * block + 6), fifth_bits);
            sink.end_block(block, head.halves()[0], None);
        }
    }
}
