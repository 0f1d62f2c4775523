//! What all patches share in a running process: the C ABI, the log, the counters, and the dispatch of ops to patches.
//!
//! It knows no patch by name. A panic cannot cross the ABI: at an `extern "C"` function Rust prints it and ends the process.

mod abi;
mod compare;
pub mod cpu;
mod decline;
pub mod gpu;
pub mod graph;
pub mod nodes;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
pub mod os;
mod process;
mod report;
mod saved;
pub mod sequences;
mod series;
pub mod serving;
mod startup;
mod state;
mod total;

pub use decline::Decline;
pub use process::{log, machine, settings};
pub use saved::{build_of, folder as home_folder};
pub use series::Series;
pub use state::{Code, Context, State};
pub use total::Total;
