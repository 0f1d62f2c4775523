//! TQ1_0, 256 weights: `| five digits each: 32 + 16 | four digits each: 4 | f16 d |`. A weight is `d * (digit - 1)`.
//!
//! A byte is a fraction in base 3, so tripling it brings the next digit to the front.

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 54);
    const F16_OFFSETS: &[usize] = &[52];
    type Scheme = Grouped<8, 8, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        sink.header().factors(0, source.f16_before(54));
        for pair in 0..4 {
            sink.header().centred_pair(pair, Words::splat(0x0001_0001), 1);
        }
        for (part, (first, stride)) in [(0, 2), (1, 2), (10, 1)].into_iter().enumerate() {
            let mut fractions = source.words(16 * part);
            for digit in 0..5 {
                sink.four_steps(first + stride * digit, steps!(step => next_digit(&mut fractions[step])));
            }
        }
        let mut last = source.words(36)[3];
        sink.four_steps(15, steps!(_step => next_digit(&mut last)));
    }
}

#[inline(always)]
unsafe fn next_digit(fractions: &mut Words) -> Words {
    let digits = fractions.is_over(85).and(0x0101_0101).plus_bytes(fractions.is_over(170).and(0x0101_0101));
    *fractions = fractions.plus_bytes(*fractions).plus_bytes(*fractions);
    digits
}
