//! Q4_1: `| f16 scale | f16 min | nibbles: 16 |`.

use super::{Blocks, nibbles};
use crate::words::Words;

pub struct Cache;

impl Blocks for Cache {
    const BYTES: usize = 20;
    const HAS_MINS: bool = true;

    #[inline(always)]
    unsafe fn codes(block: *const u8, _: Words) -> Words {
        nibbles(block.add(4))
    }
}
