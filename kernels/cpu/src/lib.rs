//! The CPU kernels that several patches share. They know ggml's block formats, and nothing else of ggml.
//!
//! Each layer uses only those under it: `drivers`, `table`, `microkernels`, `formats`, `vector`.
//!
//! A kernel value can only be made where the CPU has its instructions.

// A microkernel is pointer arithmetic throughout. Each module states what it relies on, in place of a block per line.
#![allow(unsafe_op_in_unsafe_fn)]
// An index that walks several register arrays at once reads better than zipped iterators.
#![allow(clippy::needless_range_loop)]

mod arena;
mod drivers;
mod formats;
mod isa;
mod microkernels;
mod table;
mod vector;

pub use arena::Arena;
pub use drivers::queue::Queue;
pub use drivers::team::Team;
pub use drivers::{attention, delta_net, mamba, matmul};
pub use formats::codebook::Dequantize;
pub use formats::weights::learn_codebooks;
pub use isa::Isa;
pub use microkernels::rows;
