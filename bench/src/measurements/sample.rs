//! What one timed process gives.

use serde::{Deserialize, Serialize};

use crate::processes::child::Traces;

#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub tokens_per_second: f64,
    pub peak_bytes: u64,
    /// The memory that the scenario's `memory_line` names.
    pub logged_bytes: Option<u64>,
    pub replies: Vec<serde_json::Value>,
    /// The tokens of each reply.
    pub reply_lengths: Vec<u64>,
    /// The part of its process's time that the speeds come from.
    pub timed_seconds: f64,
    /// Only a server has them.
    pub waits: Option<Waits>,
    pub traces: Traces,
}

/// What the clients of one server saw.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// From the first request to the last token.
    pub seconds: f64,
    pub tokens_read: u64,
    pub tokens_generated: u64,
    /// From each reply's first token to its last, summed.
    pub generation_seconds: f64,
    /// The longest wait of any request.
    pub first_token_seconds: f64,
    pub longest_pause_seconds: f64,
}
