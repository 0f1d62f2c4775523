//! Graph room: the base's limit on a graph's nodes also covers those that a quantized cache adds.

use lf_switches::Device;

use super::STATE;
use crate::Code;

pub static CODE: Code = Code::NONE;

/// A quantized cache rotates Q, K, V and the output, with three nodes each and two matrices. An fp8 cache scales them
/// instead. This is over twice that, for layers with a second cache.
const NODES_PER_LAYER: u32 = 32;

/// The base sets its limit before it makes the cache, so the room is there for every cache type.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_graph_room(layers: u32) -> u32 {
    if !STATE.is_on(Device::Host) {
        return 0;
    }
    STATE.ran();
    layers * NODES_PER_LAYER
}
