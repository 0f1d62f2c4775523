//! libggml-lf: the patch series behind a C ABI.
//!
//! Each folder of `series` becomes a module `pNNNN`, with its `switches`, its `code` and its `STATE`.
//! A panic cannot cross the ABI: at an `extern "C"` function Rust prints it and ends the process.

mod abi;
pub mod cpu;
pub mod gpu;
pub mod graph;
pub mod nodes;
mod report;
mod runtime;
pub mod sequences;
mod state;

pub use runtime::{Context, log, settings};
pub use state::{Code, Decline, State};

include!(concat!(env!("OUT_DIR"), "/series.rs"));

pub static REGISTRY: lf_switches::Registry =
    lf_switches::Registry { patches: PATCHES, cpu_has: |name| lf_kernels::Isa::choose(name).is_some() };

/// Property tests are seeded, so that a failure repeats.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
