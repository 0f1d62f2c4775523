//! Whole windows: a batch drops no cell that a sliding window still needs.

use lf_switches::Device;

use super::STATE;
use crate::Code;

pub static CODE: Code = Code::NONE;

/// Whether to guard the windows of a batch that has several ubatches. Each such batch is counted.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_windows_guard_batch() -> bool {
    let is_on = STATE.is_on(Device::Host);
    if is_on {
        STATE.ran();
    }
    is_on
}
