//! Q8_0: `| f16 scale | signed bytes: 32 |`.

use super::{Blocks};
use crate::words::Words;

pub struct Cache;

impl Blocks for Cache {
    const BYTES: usize = 34;

    #[inline(always)]
    unsafe fn codes(block: *const u8, _: Words) -> Words {
        Words::load(block.add(2))
    }

    #[inline(always)]
    unsafe fn transposed_codes(rows: &[*const u8; 8], offset: usize, _: Words) -> [Words; 8] {
        let ([a, b, c, d], [e, f, g, h]) = (Words::transposed(rows, offset + 2), Words::transposed(rows, offset + 18));
        [a, b, c, d, e, f, g, h]
    }
}
