//! The CPU backend's ops, as the patches take them.

pub mod attention;
mod coverage;
mod dispatch;
mod first_use;
pub(crate) mod host;
pub mod matmul;
pub(crate) mod positions;
pub(crate) mod rules;
mod takers;

pub(crate) use dispatch::{compute, compute_group, order_graph, work_size};
pub use host::{Cpu, Host};
pub use rules::{Fusion, Op, PREFILL_ROWS};
