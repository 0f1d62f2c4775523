//! How many cores this process may really use. ggml's barriers spin, so more threads than that crawl.

use crate::os;

/// The machine's physical cores, which is what llama.cpp counts.
pub fn physical() -> usize {
    os::physical_cores()
}

/// The physical cores in the affinity mask, and no more than the cgroup's quota.
pub fn usable() -> usize {
    // The standard library reads the quota.
    let most = std::thread::available_parallelism().map_or(1, usize::from);
    Some(os::allowed_cores()).filter(|cores| *cores > 0).map_or(most, |cores| cores.min(most))
}
