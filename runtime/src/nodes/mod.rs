//! What a node of the graph says, which is the same on every device.

pub mod attention;
pub mod foreign;
pub mod matmul;
pub mod recurrent;
