//! IQ2_XS, 256 weights: `| f16 d | a 9-bit index and 7 signs for each 8: 64 | 4-bit scale for each 16: 8 |`.
//!
//! A weight is `d / 8 * (2 * scale + 1)` times a signed byte of an entry of 8.

use super::grids::*;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(512, 8, 0, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(3));
    block[2..4].copy_from_slice(&(entry as u16).to_le_bytes());
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 74);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<4, 1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let header = sink.header();
        header.factors(0, source.f16_at(0).times(Floats::splat(0.125)));
        let scales = source.words(58);
        unrolled!(pair in 0..8 => {
            header.centred_pair(pair, odd_nibbles(scales[2 + pair / 4], pair % 4), ZERO_CODE);
        });
        for part in 0..4 {
            for (group, word) in (4 * part..).zip(source.words(2 + 16 * part)) {
                let magnitudes = eights(source, [word.and(511), word.field(16, 511)]);
                sink.four_steps(group, signed(magnitudes, with_parity(word.field(9, 0x007f_007f)), [0, 2], ZERO_CODE));
            }
        }
    }
}
