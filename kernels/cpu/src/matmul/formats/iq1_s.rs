//! IQ1_S, 256 weights: `| f16 d | indices: 32 | for each 32, 4 × 3 top bits, a 3-bit scale and a sign: 16 |`.
//!
//! A weight is `d * (2 * scale + 1) * (t ± 1/8)`, with `t` from -1 to 1 in an entry of 8. Its code is `8 * t ± 1 + 9`.

use super::grids::{eights,odd};
use super::prelude::*;

pub struct Weights;

/// The codes with the plus sign.
pub static CODEBOOK: Codebook = Codebook::new(2048, 8, 9, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(3));
    (block[2], block[34]) = (entry as u8, (entry >> 8) as u8);
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 50);
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Grouped<8, 4, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let header = sink.header();
        header.factors(0, source.f16_at(0).times(Floats::splat(0.125)));
        let tails = source.words(34);
        for half in 0..2 {
            let indices = source.words(2 + 16 * half);
            for (pair, indices) in (2 * half..).zip(indices.as_chunks::<2>().0) {
                let tail = tails[pair];
                header.centred_pair(pair, odd(tail.field(12, 0x0007_0007)), 9);
                unrolled!(part in 0..4 => {
                    let (group, side) = (part / 2 % 2, part % 2);
                    let entries = each!(at in [0, 1] => {
                        let to_top = 8 - (16 * group + 6 * side + 3 * at) as i32;
                        indices[group].byte(2 * side + at).or(tail.shift(to_top).and(0x700))
                    });
                    let (codes, shift) = (eights(source, entries), shift_of(tail.repeat_byte(2 * group + 1), 0x80));
                    sink.four_steps(4 * pair + part, steps!(step => codes[step].plus_bytes(shift)));
                });
            }
        }
    }
}

/// What the sign in `bit` of each byte adds to a code: -2 or 0.
#[inline(always)]
pub unsafe fn shift_of(signs: Words, bit: u32) -> Words {
    signs.has_bits(bit * 0x0101_0101).and(0xfefe_fefe)
}
