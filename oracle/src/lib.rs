//! The base's own ggml, as the reference in kernel tests and the baseline in kernel benches.

pub mod attention;
pub mod delta_net;
mod ggml;
mod guarded;
pub mod mamba;
pub mod matmul;
mod threads;

pub use ggml::{Ggml, Graph};
pub use guarded::{Edge, Guarded};
pub use threads::run_team;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lf_kernels::Isa;
use lf_overlay::base::BaseSpec;

#[cfg(target_arch = "x86_64")]
pub const TARGET: &str = "x86_64-unknown-linux-gnu";
#[cfg(target_arch = "aarch64")]
pub const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Where tests keep bases, builds and models: `LLAMA_OVERLAY_HOME`, else a folder under `target`.
pub fn home() -> PathBuf {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the checkout");
    std::env::var_os("LLAMA_OVERLAY_HOME").map_or_else(|| checkout.join("target/test-home"), PathBuf::from)
}

/// Those that this CPU can run.
pub fn instruction_sets() -> Vec<Isa> {
    let present: Vec<_> = Isa::present().collect();
    assert!(!present.is_empty(), "this CPU has no kernels to test");
    present
}

/// The pinned base.
pub fn base() -> &'static Path {
    static BASE: LazyLock<PathBuf> =
        LazyLock::new(|| BaseSpec::Pinned.get(&home().join("bases")).unwrap_or_else(|error| panic!("{error}")));
    &BASE
}
