//! Q5_K, 256 weights: as Q4_K, with 32 bytes of fifth bits before the nibbles. Bit `g` of each byte is for group `g`.

use super::k_scales;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 176);
    const F16_OFFSETS: &[usize] = &[0, 2];
    type Scheme = Grouped<8, 4, true>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        k_scales::unpack(source, sink);
        for side in 0..2 {
            let mut fifth = source.words(16 + 16 * side);
            for pair in 0..4 {
                let packed = source.words(48 + 32 * pair + 16 * side);
                for high in 0..2 {
                    let to_fifth = 4 - high as i32;
                    let codes = steps!(step => packed[step].field(4 * high, NIBBLES).or(fifth[step].shift(to_fifth).and(0x1010_1010)));
                    sink.four_steps(4 * pair + 2 * high + side, codes);
                }
                fifth = steps!(step => fifth[step].shift(-2));
            }
        }
    }
}
