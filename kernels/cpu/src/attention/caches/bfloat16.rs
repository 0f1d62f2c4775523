//! BF16: the high half of an f32.

use super::Element;
use crate::words::{Floats, Words};

pub struct Cache;

impl Element for Cache {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Floats {
        Words::load_shorts(from).shift(16).bits_as_floats()
    }
}
