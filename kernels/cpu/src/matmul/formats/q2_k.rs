//! Q2_K, 256 weights: `| 4-bit scale and min for each 16: 16 | 2 bits each: 64 | f16 d | f16 dmin |`.
//!
//! A weight is `d * scale * code - dmin * min`.

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 84);
    const F16_OFFSETS: &[usize] = &[80, 82];
    type Scheme = Grouped<4, 4, true>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let (header, [factor, min_factor], packed) = (sink.header(), source.words(68)[3].halves(), source.words(0));
        header.factors(0, factor);
        header.factors(1, min_factor);
        unrolled!(pair in 0..8 => {
            let byte = pair as u8 % 2 * 2;
            let both = packed[pair / 2].select([byte, ZERO, byte + 1, ZERO]);
            header.group_pair(pair, both.and(0x000f_000f), both.field(4, 0x000f_000f));
        });
        two_bit_codes(source, 16, sink);
    }
}

/// The 64 bytes at `offset`. Each 32 of them hold 128 columns, and each pair of bits 32 of those.
#[inline(always)]
pub unsafe fn two_bit_codes(source: &Source, offset: usize, sink: &mut impl Sink) {
    for part in 0..4 {
        let packed = source.words(offset + 16 * part);
        for bits in 0..4 {
            sink.four_steps(part / 2 * 8 + 2 * bits + part % 2, steps!(step => packed[step].field(2 * bits, 0x0303_0303)));
        }
    }
}
