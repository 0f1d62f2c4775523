//! IQ3_S, 256 weights: `| f16 d | indices: 64 | their ninth bits: 8 | signs: 32 | 4-bit scale for each 32: 4 |`.
//!
//! A weight is `d * (2 * scale + 1)` times a signed byte, up to 15, of an entry of 4.

use super::grids::{odd_nibbles,signed};
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(512, 4, 0, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(0));
    (block[2], block[66]) = (entry as u8, (entry >> 8) as u8);
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 110);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<8, 4, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let header = sink.header();
        header.factors(0, source.f16_at(0));
        let (scales, ninth_bits) = (source.words(94)[3], source.words(66));
        unrolled!(pair in 0..4 => {
            header.centred_pair(pair, odd_nibbles(scales, pair), 16);
        });
        for half in 0..2 {
            let (signs, mut ninth) = (source.words(74 + 16 * half), ninth_bits[half]);
            for (pair, signs) in (2 * half..).zip(signs.as_chunks::<2>().0) {
                let indices = source.words(2 + 16 * pair);
                unrolled!(word in 0..4 => {
                    let magnitudes = steps!(step => {
                        let top = ninth.shift(8 - (4 * word + step) as i32).and(0x100);
                        indices[word % 4].byte(step).or(top).look_up(source.codebook.cast())
                    });
                    sink.four_steps(4 * pair + word, signed(magnitudes, signs[word / 2 % 2], [word % 2 * 2, word % 2 * 2 + 1], 16));
                });
                ninth = ninth.shift(-16);
            }
        }
    }
}
