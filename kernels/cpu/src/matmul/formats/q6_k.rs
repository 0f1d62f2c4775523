//! Q6_K, 256 weights: `| low nibbles: 128 | top 2 bits: 64 | signed scale for each 16: 16 | f16 d |`.
//!
//! A weight is `d * scale * (code - 32)`.

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 210);
    const F16_OFFSETS: &[usize] = &[208];
    type Scheme = Grouped<4, 2, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let (header, scales) = (sink.header(), source.words(192));
        header.factors(0, source.f16_before(210));
        unrolled!(pair in 0..8 => {
            let byte = pair as u8 % 2 * 2;
            header.centred_pair(pair, scales[pair / 2].select([ZERO, byte, ZERO, byte + 1]).signed_high_bytes(), 32);
        });
        for part in 0..4 {
            let (upper, side, top) = (part / 2, part % 2, source.words(128 + 16 * part));
            unrolled!(quarter in 0..2 => {
                let low = source.words(64 * upper + 32 * quarter + 16 * side);
                for high in 0..2 {
                    let to_top = 4 - (4 * high + 2 * quarter) as i32;
                    let codes = steps!(step => low[step].field(4 * high, NIBBLES).or(top[step].shift(to_top).and(0x3030_3030)));
                    sink.four_steps(8 * upper + 4 * high + 2 * quarter + side, codes);
                }
            });
        }
    }
}
