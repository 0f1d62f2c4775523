//! What a node of the graph says, which is the same on every device.

pub mod attention;
pub(crate) mod foreign;
pub mod matmul;
