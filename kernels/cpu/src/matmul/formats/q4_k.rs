//! Q4_K, 256 weights: `| f16 d | f16 dmin | scale and min for each 32: 12 | nibbles: 128 |`.
//!
//! A weight is `d * scale * code - dmin * min`. Each 32 bytes hold one group in their low nibbles and the next in their high ones.

use super::k_scales;
use super::nibbles::interleaved_words;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (256, 144);
    const F16_OFFSETS: &[usize] = &[0, 2];
    const INTERLEAVES: bool = true;
    type Scheme = Grouped<8, 8, true>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        k_scales::unpack(source, sink);
        for part in 0..8 {
            codes(sink, part, source.words(16 + 16 * part));
        }
    }

    #[inline(always)]
    unsafe fn unpack_interleaved(source: &Source, sink: &mut impl Sink) {
        let (block, header) = (source.rows[0], sink.header());
        header.factors(0, Floats::load_f16(block));
        header.factors(1, Floats::load_f16(block.add(16)));
        // Here each 12 bytes hold one group's scales and mins for all 8 rows, so the lanes start as groups.
        let [a, b, c, _] = Words::transposed(&each!(group in [0, 1, 2, 3, 4, 5, 6, 7] => block.add(32 + 12 * group)), 0);
        let (scales, mins) = k_scales::decode([a, b, c]);
        let mut by_group = [[0u32; 8]; 4];
        for (to, words) in by_group.iter_mut().zip([scales[0].zip(scales[1]), mins[0].zip(mins[1])].as_flattened()) {
            words.store(to.as_mut_ptr());
        }
        for pair in 0..4 {
            let scales = Words::load_twice(by_group[pair % 2][pair / 2 * 4..].as_ptr().cast());
            let mins = Words::load_twice(by_group[2 + pair % 2][pair / 2 * 4..].as_ptr().cast());
            header.scales(2 * pair, scales.pick(by_row(0, 0)));
            header.scales(2 * pair + 1, scales.pick(by_row(8, 8)));
            header.mins(pair, mins.pick(by_row(0, 8)));
        }
        for part in 0..8 {
            codes(sink, part, interleaved_words(block.add(128 + 128 * part)));
        }
    }
}

#[inline(always)]
unsafe fn codes(sink: &mut impl Sink, part: usize, packed: [Words; 4]) {
    for side in 0..2 {
        sink.four_steps(part / 2 * 4 + 2 * side + part % 2, steps!(step => packed[step].field(4 * side, NIBBLES)));
    }
}

/// Indices that give lane `r` the bytes `low + r` and `high + r`, as two i16.
#[inline(always)]
unsafe fn by_row(low: u8, high: u8) -> Words {
    let indices = each!(row in [0, 1, 2, 3, 4, 5, 6, 7] => [low + row as u8, ZERO, high + row as u8, ZERO]);
    Words::load(indices.as_ptr().cast())
}
