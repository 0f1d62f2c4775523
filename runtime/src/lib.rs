//! What all patches share in a running process: the C ABI, the log, the counters, and the dispatch of ops to patches.
//!
//! It knows no patch by name. A panic cannot cross the ABI: at an `extern "C"` function Rust prints it and ends the process.

mod abi;
pub mod cpu;
pub mod gpu;
pub mod graph;
pub mod nodes;
mod report;
mod runtime;
pub mod sequences;
mod series;
mod state;

pub use runtime::{Context, log, settings};
pub use series::Series;
pub use state::{Code, Decline, State};
