//! TQ2_0, 256 weights: `| 2 bits each, as in Q2_K: 64 | f16 d |`. A weight is `d * (code - 1)`.

use super::prelude::*;
use super::q2_k::two_bit_codes;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 66);
    const F16_OFFSETS: &[usize] = &[64];
    type Scheme = Grouped<8, 8, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        sink.header().factors(0, source.f16_before(66));
        for pair in 0..4 {
            sink.header().centred_pair(pair, Words::splat(0x0001_0001), 1);
        }
        two_bit_codes(source, 0, sink);
    }
}
