//! F32.

use super::Element;
use crate::words::Floats;

pub struct Cache;

impl Element for Cache {
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Floats {
        Floats::load(from.cast())
    }
}
