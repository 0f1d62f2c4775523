//! What one timed process gives.

use crate::rig::Traces;

#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub tokens_per_second: f64,
    pub peak_bytes: u64,
    /// The memory that the scenario's `memory_line` names.
    pub logged_bytes: Option<u64>,
    pub replies: Vec<serde_json::Value>,
    pub traces: Traces,
}
