//! Huge pages: large buffers in main memory are marked for Linux's transparent huge pages.

use std::ffi::c_void;

use lf_switches::Device;

use super::STATE;
use crate::{Code, Decline, os};

pub static CODE: Code = Code::NONE;

const HUGE_PAGE: usize = 2 << 20;

const SMALL: Decline = Decline::routine("small");
const UNSUPPORTED: Decline = Decline::because("unsupported", "this system has no transparent huge pages");

/// Call this before the memory is first written.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_advise_huge_pages(data: *mut c_void, size: usize) {
    if !STATE.is_on(Device::Host) {
        return;
    }
    // Only whole pages inside the buffer, so that no neighbour grows.
    let skipped = data.addr().wrapping_neg() % HUGE_PAGE;
    match size.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE {
        0 => STATE.decline(SMALL),
        whole if os::advise_huge_pages(data.wrapping_byte_add(skipped), whole) => STATE.ran(),
        _ => STATE.decline(UNSUPPORTED),
    }
}
