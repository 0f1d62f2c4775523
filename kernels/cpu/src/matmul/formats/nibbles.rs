//! Blocks of 32 columns in 16 bytes: the low nibbles are the first 16 columns, and the high ones the rest.

use super::prelude::*;

/// Gives the sink the codes of `block`, each through `table` if there is one.
#[inline(always)]
pub unsafe fn unpack(sink: &mut impl Sink, block: usize, packed: [Words; 4], table: Option<Words>) {
    for side in 0..2 {
        let codes = steps!(step => {
            let nibbles = packed[step].field(4 * side, NIBBLES);
            if let Some(table) = table { table.pick(nibbles) } else { nibbles }
        });
        sink.four_steps(2 * block + side, codes);
    }
}

/// The same with a fifth bit for each column in `fifth_bits`.
#[inline(always)]
pub unsafe fn unpack_five_bits(sink: &mut impl Sink, block: usize, packed: [Words; 4], fifth_bits: Words) {
    for side in 0..2 {
        let codes = steps!(step => {
            let fifth = fifth_bits.repeat_byte(2 * side + step / 2).has_bits(bits_of_step(step));
            packed[step].field(4 * side, NIBBLES).or(fifth.and(0x1010_1010))
        });
        sink.four_steps(2 * block + side, codes);
    }
}

/// What [`Source::words`] gives, from 16 bytes of each row that are interleaved by 8.
#[inline(always)]
pub unsafe fn interleaved_words(from: *const u8) -> [Words; 4] {
    let ([a, b], [c, d]) = (Words::deinterleaved(from), Words::deinterleaved(from.add(64)));
    [a, b, c, d]
}
