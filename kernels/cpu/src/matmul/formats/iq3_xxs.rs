//! IQ3_XXS, 256 weights: `| f16 d | indices: 64 | for each 32, 4 × 7 signs and a 4-bit scale: 32 |`.
//!
//! A weight is `d / 4 * (2 * scale + 1)` times a signed byte of an entry of 4.

use super::grids::*;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(256, 4, 0, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(2));
    block[2] = entry as u8;
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 98);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<8, 1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let header = sink.header();
        header.factors(0, source.f16_at(0).times(Floats::splat(0.25)));
        for half in 0..2 {
            let tails = source.words(66 + 16 * half);
            for (pair, tails) in (2 * half..).zip(tails.as_chunks::<2>().0) {
                header.centred_pair(pair, odd(tails[0].shift(-28).or(tails[1].field(12, 0x000f_0000))), ZERO_CODE);
                let (indices, signs) = (source.words(2 + 16 * pair), [packed_signs(tails[0]), packed_signs(tails[1])]);
                unrolled!(word in 0..4 => {
                    let magnitudes = steps!(step => indices[word % 4].byte(step).look_up(source.codebook.cast()));
                    let codes = signed(magnitudes, signs[word / 2 % 2], [word % 2 * 2, word % 2 * 2 + 1], ZERO_CODE);
                    sink.four_steps(4 * pair + word, codes);
                });
            }
        }
    }
}
