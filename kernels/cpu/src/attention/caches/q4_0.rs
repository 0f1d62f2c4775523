//! Q4_0: `| f16 scale | nibbles: 16 |`. A code is its nibble less 8.

use super::{Blocks, nibbles};
use crate::words::Words;

pub struct Cache;

impl Blocks for Cache {
    const BYTES: usize = 18;

    #[inline(always)]
    unsafe fn codes(block: *const u8, _: Words) -> Words {
        nibbles(block.add(2)).plus_bytes(Words::splat(0xf8f8_f8f8))
    }
}
