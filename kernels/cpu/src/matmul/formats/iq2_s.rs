//! IQ2_S, 256 weights: `| f16 d | indices: 32 | signs: 32 | the indices' top 2 bits: 8 | 4-bit scale for each 16: 8 |`.
//!
//! A weight is `d / 8 * (2 * scale + 1)` times a signed byte of an entry of 8.

use super::grids::*;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(1024, 8, 0, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(3));
    (block[2], block[66]) = (entry as u8, (entry >> 8) as u8);
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 82);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<4, 1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let header = sink.header();
        header.factors(0, source.f16_at(0).times(Floats::splat(0.125)));
        let tail = source.words(66);
        unrolled!(pair in 0..8 => {
            header.centred_pair(pair, odd_nibbles(tail[2 + pair / 4], pair % 4), ZERO_CODE);
        });
        for half in 0..2 {
            let (indices, signs, mut top) = (source.words(2 + 16 * half), source.words(34 + 16 * half), tail[half]);
            for word in 0..4 {
                unrolled!(side in 0..2 => {
                    let entries = each!(at in [0, 1] => {
                        indices[word].byte(2 * side + at).or(top.shift(8 - 2 * (2 * side + at) as i32).and(0x300))
                    });
                    let codes = signed(eights(source, entries), signs[word], [2 * side, 2 * side + 1], ZERO_CODE);
                    sink.four_steps(8 * half + 2 * word + side, codes);
                });
                top = top.shift(-8);
            }
        }
    }
}
