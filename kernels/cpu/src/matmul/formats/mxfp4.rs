//! MXFP4, 32 weights: `| exponent e: 1 | nibbles: 16 |`. A weight is `2^(e - 127)` times the nibble as an E2M1 float.

use super::nibbles;
use super::prelude::*;

pub struct Weights;

/// Twice each nibble's value, plus 12.
const CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

impl Format for Weights {
    const BLOCK: (usize, usize) = (32, 17);
    const ROUNDING: Rounding = Rounding::Block { zero_code: 12 };
    const INTERLEAVES: bool = true;
    type Scheme = Blocked<4, false>;

    fn set_scales(block: &mut [u8], scale: &mut dyn FnMut() -> f32) {
        block[0] = (scale().to_bits() >> 23) as u8;
    }

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let table = Some(Words::load_twice(CODES.as_ptr()));
        for block in 0..source.columns / 32 {
            nibbles::unpack(sink, block, source.words(17 * block + 1), table);
            sink.end_block(block, half_power_of_two(source.words(17 * block)[0].and(0xff)), None);
        }
    }

    #[inline(always)]
    unsafe fn unpack_interleaved(source: &Source, sink: &mut impl Sink) {
        let table = Some(Words::load_twice(CODES.as_ptr()));
        for block in 0..source.columns / 32 {
            let merged = source.rows[0].add(8 * 17 * block);
            nibbles::unpack(sink, block, nibbles::interleaved_words(merged.add(8)), table);
            sink.end_block(block, half_power_of_two(Words::load_bytes(merged)), None);
        }
    }
}

/// 2 to the power of `exponent - 128`. As a product of two factors it is exact at both ends of the range.
#[inline(always)]
unsafe fn half_power_of_two(exponent: Words) -> Floats {
    let (first, bias) = (exponent.shift(-1), Words::splat(63));
    let second = exponent.minus(first);
    first.plus(bias).shift(23).bits_as_floats().times(second.plus(bias).shift(23).bits_as_floats())
}
