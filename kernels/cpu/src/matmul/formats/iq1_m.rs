//! IQ1_M, 256 weights: `| indices: 32 | 3 top bits and a sign for each 8: 16 | 3-bit scale for each 16: 8 |`.
//!
//! Weights and codes are as in IQ1_S. The f16 `d` lies in the top nibbles of the four u16 of scales.

use super::grids::{eights,odd};
use super::iq1_s::shift_of;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(2048, 8, 9, |entry, block| {
    // The f16 0x4800 is 8.
    (block[53], block[55]) = (0x80, 0x40);
    (block[0], block[32]) = (entry as u8, (entry >> 8) as u8);
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 56);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<4, 4, false>;

    fn set_scales(block: &mut [u8], scale: &mut dyn FnMut() -> f32) {
        let bits = cut_to_f16(scale());
        (0..4).for_each(|at| block[49 + 2 * at] = block[49 + 2 * at] & 0x0f | ((bits >> (4 * at)) as u8) << 4);
    }

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let (header, [_, _, a, b], tails) = (sink.header(), source.words(40), source.words(32));
        let factor = a.field(12, 0xf).or(a.field(24, 0xf0)).or(b.field(4, 0xf00)).or(b.field(16, 0xf000));
        header.factors(0, factor.halves()[0].times(Floats::splat(0.125)));
        unrolled!(pair in 0..8 => {
            let six_bits = [a, b][pair / 4].field(pair / 2 % 2 * 16 + pair % 2 * 6, 0x3f);
            header.centred_pair(pair, odd(six_bits.or(six_bits.shift(13)).and(0x0007_0007)), 9);
        });
        for half in 0..2 {
            let indices = source.words(16 * half);
            for (quarter, indices) in (2 * half..).zip(indices.as_chunks::<2>().0) {
                unrolled!(part in 0..4 => {
                    let entries = each!(at in [0, 1] => {
                        let top = tails[quarter].shift(8 - (8 * part + 4 * at) as i32).and(0x700);
                        indices[part / 2 % 2].byte(part % 2 * 2 + at).or(top)
                    });
                    let (codes, signs) = (eights(source, entries), tails[quarter].repeat_byte(part));
                    sink.four_steps(4 * quarter + part, steps!(step => codes[step].plus_bytes(shift_of(signs, [0x08, 0x80][step / 2]))));
                });
            }
        }
    }
}
