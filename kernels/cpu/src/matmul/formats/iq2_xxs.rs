//! IQ2_XXS, 256 weights: `| f16 d |`, then for each 32 `| 4 indices | 4 × 7 signs and a 4-bit scale |`.
//!
//! A weight is `d / 8 * (2 * scale + 1)` times a signed byte of an entry of 8.

use super::grids::*;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(256, 8, 0, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(3));
    block[2] = entry as u8;
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 66);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<8, 1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let header = sink.header();
        header.factors(0, source.f16_at(0).times(Floats::splat(0.125)));
        for pair in 0..4 {
            let words = source.words(2 + 16 * pair);
            header.centred_pair(pair, odd(words[1].shift(-28).or(words[3].field(12, 0x000f_0000))), ZERO_CODE);
            unrolled!(group in 0..2 => {
                let (indices, signs) = (words[2 * group % 4], packed_signs(words[(2 * group + 1) % 4]));
                unrolled!(side in 0..2 => {
                    let magnitudes = eights(source, [indices.byte(2 * side), indices.byte(2 * side + 1)]);
                    sink.four_steps(4 * pair + 2 * group + side, signed(magnitudes, signs, [2 * side, 2 * side + 1], ZERO_CODE));
                });
            });
        }
    }
}
