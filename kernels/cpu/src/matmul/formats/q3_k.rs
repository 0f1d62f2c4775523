//! Q3_K, 256 weights: `| third bits: 32 | low 2 bits: 64 | 6-bit scale for each 16: 12 | f16 d |`.
//!
//! A weight is `d * (scale - 32) * (code - 4)`.

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 110);
    const F16_OFFSETS: &[usize] = &[108];
    type Scheme = Grouped<4, 4, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let (header, [_, a, b, high]) = (sink.header(), source.words(92));
        header.factors(0, source.f16_before(110));
        unrolled!(pair in 0..8 => {
            let (word, byte) = (pair / 2, pair as u8 % 2 * 2);
            let scales = [a, b][word % 2].field(word / 2 * 4, NIBBLES).or(high.field(2 * word, 0x0303_0303).shift(4));
            header.centred_pair(pair, scales.select([byte, ZERO, byte + 1, ZERO]).plus_shorts(-32), 4);
        });
        for side in 0..2 {
            let third = source.words(16 * side);
            unrolled!(upper in 0..2 => {
                let low = source.words(32 + 32 * upper + 16 * side);
                unrolled!(bits in 0..4 => {
                    let to_third = 2 - (4 * upper + bits) as i32;
                    let codes = steps!(step => low[step].field(2 * bits, 0x0303_0303).or(third[step].shift(to_third).and(0x0404_0404)));
                    sink.four_steps(8 * upper + 2 * bits + side, codes);
                });
            });
        }
    }
}
