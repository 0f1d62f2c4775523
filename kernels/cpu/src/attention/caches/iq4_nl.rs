//! IQ4_NL: `| f16 scale | nibbles: 16 |`. A code is the entry of the codebook that its nibble indexes.

use super::{Blocks, nibbles};
use crate::matmul::formats::iq4_nl::CODEBOOK;
use crate::words::Words;

pub struct Cache;

impl Blocks for Cache {
    const BYTES: usize = 18;

    #[inline(always)]
    unsafe fn table() -> Words {
        // The matmul's entries are unsigned.
        Words::load_twice(CODEBOOK.table()).xor(0x8080_8080)
    }

    #[inline(always)]
    unsafe fn codes(block: *const u8, table: Words) -> Words {
        table.pick(nibbles(block.add(2)))
    }
}
