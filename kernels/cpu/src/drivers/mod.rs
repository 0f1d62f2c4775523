//! Each driver splits one op over a team of threads, and calls the microkernels that the table gives it.
//!
//! # Safety
//! A driver's public `run` states what it needs. Its private unsafe functions rely on that same promise.

pub mod attention;
pub mod delta_net;
pub mod mamba;
pub mod matmul;
pub mod queue;
pub mod team;
