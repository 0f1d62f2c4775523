//! The CPU kernels that several patches share. They know ggml's block formats, and nothing else of ggml.
//!
//! A kernel value can only be made where the CPU has its instructions.

// A kernel is pointer arithmetic throughout. Each unsafe function states what it relies on, in place of a block per line.
#![allow(unsafe_op_in_unsafe_fn)]
// An index that walks several register arrays at once reads better than zipped iterators.
#![allow(clippy::needless_range_loop)]

pub mod attention;
mod codebook;
pub mod delta_net;
mod isa;
pub mod matmul;
pub mod rows;
mod simd;
mod team;
mod words;

pub use codebook::{Dequantize, learn_codebooks};
pub use isa::Isa;
pub use team::Team;
