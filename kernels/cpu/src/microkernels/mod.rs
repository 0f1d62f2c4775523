//! The inner loops. Each is written once against the vector layer, and the table picks an instruction set's copy.
//!
//! # Safety
//! Every unsafe function here needs the instructions that it was compiled for, which the table sees to, and pointers that
//! cover the shapes that come with them. Each module says what else it needs.

#[cfg(target_arch = "x86_64")]
pub mod amx;
pub mod attention;
#[cfg(target_arch = "x86_64")]
pub mod byte_permutes;
pub mod convolution;
pub mod delta_rule;
pub mod floats;
pub mod floats_many;
pub mod floats_rounded;
mod outer;
pub mod packing;
pub mod panel;
pub mod prefetcher;
pub mod quantized;
pub mod rounding;
pub mod rows;
pub mod selective_scan;
pub mod unpacked;
