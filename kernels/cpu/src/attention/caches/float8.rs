//! F8_E4M3: a sign, 4 bits of exponent and 3 of mantissa. It has no infinity, and all ones are NaN.

use super::Element;
use crate::words::{Floats, Words};

pub struct Cache;

impl Element for Cache {
    const BYTES: usize = 1;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Floats {
        let bytes = Words::load_bytes(from);
        // As an f16 the same bits are 256 times too small. Only NaN carries when 1 is added, and so fills the exponent.
        let magnitude = bytes.and(0x7f);
        let bits = magnitude.or(magnitude.plus(Words::splat(1)).and(0x80)).shift(7).or(bytes.and(0x80).shift(8));
        bits.halves()[0].times(Floats::splat(256.0))
    }
}
