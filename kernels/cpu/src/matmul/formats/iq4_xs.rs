//! IQ4_XS, 256 weights: `| f16 d | scales' top 2 bits: 2 | their low 4 bits: 4 | nibbles: 128 |`.
//!
//! A weight is `d * (scale - 32) * codebook[nibble]`, with a scale for each 32.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

pub static CODEBOOK: Codebook = Codebook::new(16, 1, 128, |entry, block| {
    block[..2].copy_from_slice(&f16_power_of_two(0));
    // A scale of 33 stands for 1.
    (block[2], block[4], block[8]) = (2, 1, entry as u8);
});

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 136);
    const ROUNDING: Rounding = Rounding::BlockInPairs;
    const CODEBOOK: Option<&Codebook> = Some(&CODEBOOK);
    type Scheme = Blocked<1, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let table = Some(Words::load_twice(source.codebook));
        let [head, mut low_bits, ..] = source.words(0);
        let (factor, mut high_bits) = (head.halves()[0], head.shift(-12));
        for block in 0..8 {
            let scale = low_bits.and(0x0f).or(high_bits.and(0x30)).minus(Words::splat(32));
            (low_bits, high_bits) = (low_bits.shift(-4), high_bits.shift(-2));
            nibbles::unpack(sink, block, source.words(8 + 16 * block), table);
            sink.end_block(block, factor.times(scale.to_floats()), None);
        }
    }
}
