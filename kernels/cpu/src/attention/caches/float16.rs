//! F16.

use super::Element;
use crate::words::Floats;

pub struct Cache;

impl Element for Cache {
    const BYTES: usize = 2;
    const IS_F16: bool = true;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Floats {
        Floats::load_f16(from)
    }
}
