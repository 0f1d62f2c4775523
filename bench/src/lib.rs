//! KLD, throughput, statistics and reports. It knows no patch by name: each patch's manifest declares its scenario.
//!
//! Each layer uses only those under it: `commands`, `measurements`, `processes`, and the arithmetic of `stats`.

mod commands;
mod measurements;
mod processes;
mod stats;

pub use commands::bench::{Selection, bench};
pub use commands::{portable, report, summary, tune, verify};
pub use ggml_sys::CACHE_TYPES;
pub use measurements::peer::Peer;
pub use processes::options::{Encoder, EncoderJob, Options, Sizes};
pub use processes::placement::Override;
pub use processes::probe::kld::{Kld, KldFigures};
pub use processes::probe::run::run as probe;
pub use processes::rig::Rig;
pub use processes::shim::is_packaged;
pub use processes::text::check_text;
pub use stats::Ratio;
