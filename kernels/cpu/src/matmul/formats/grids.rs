//! What the IQ2 and IQ3 types share: magnitudes from a codebook, a sign for each, and scales that stand for odd numbers.

use super::prelude::*;

/// The code for zero where magnitudes reach 62. Two products of such codes still fit 16 bits.
pub const ZERO_CODE: i16 = 64;

/// Two scales `s`, one in each 16 bits, as `2 * s + 1`.
#[inline(always)]
pub unsafe fn odd(scales: Words) -> Words {
    scales.shift(1).or(Words::splat(0x0001_0001))
}

/// The two 4-bit scales in byte `index`, as [`odd`] gives them.
#[inline(always)]
pub unsafe fn odd_nibbles(scales: Words, index: usize) -> Words {
    let byte = scales.byte(index);
    odd(byte.or(byte.shift(12)).and(0x000f_000f))
}

/// Adds to each byte of seven signs the eighth, which makes the count of minus signs even.
#[inline(always)]
pub unsafe fn with_parity(signs: Words) -> Words {
    const PARITY: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    let table = Words::load_twice(PARITY.as_ptr());
    signs.or(table.pick(signs.and(NIBBLES)).plus_bytes(table.pick(signs.field(4, NIBBLES))))
}

/// Four bytes of signs, from four sevens of bits.
#[inline(always)]
pub unsafe fn packed_signs(bits: Words) -> Words {
    let fourteens = bits.and(0x3fff).or(bits.shift(2).and(0x3fff_0000));
    with_parity(fourteens.and(0x007f_007f).or(fourteens.shift(1).and(0x7f00_7f00)))
}

/// The codes of 16 columns, whose signs are the two bytes of `signs` that `bytes` names.
#[inline(always)]
pub unsafe fn signed(magnitudes: [Words; 4], signs: Words, bytes: [usize; 2], zero_code: i16) -> [Words; 4] {
    let zero = Words::splat(zero_code as u32 * 0x0101_0101);
    steps!(step => magnitudes[step].negated_where(signs.repeat_byte(bytes[step / 2]), bits_of_step(step)).plus_bytes(zero))
}

/// Two entries of eight weights.
#[inline(always)]
pub unsafe fn eights(source: &Source, [first, second]: [Words; 2]) -> [Words; 4] {
    let ([a, b], [c, d]) = (first.look_up_pairs(source.codebook.cast()), second.look_up_pairs(source.codebook.cast()));
    [a, b, c, d]
}
