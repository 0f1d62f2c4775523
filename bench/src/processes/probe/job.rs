//! What the bench asks of a probe, and what it answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::processes::placement::Override;
use crate::processes::probe::kld::KldFigures;
use crate::processes::probe::recall::Recall;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub bin: PathBuf,
    pub shim: PathBuf,
    pub model: PathBuf,
    pub text: PathBuf,
    pub threads: usize,
    pub gpu_layers: i32,
    pub overrides: Vec<Override>,
    pub flash_attention: bool,
    pub cache: u32,
    /// The largest batch.
    pub batch: usize,
    pub task: Task,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Task {
    CountTokens,
    /// Reads `depth` tokens and saves the cache, so that timed runs need not read them again.
    SaveState {
        depth: usize,
        state: PathBuf,
    },
    /// Times steps of `rows` tokens for at least `seconds`, with logits for all of a step's rows or only for its last.
    Time {
        depth: usize,
        state: Option<PathBuf>,
        rows: usize,
        all_logits: bool,
        seconds: f64,
    },
    /// Takes logits at the last `prompt_positions` of `prefix` tokens, and at `positions` more.
    Logits {
        prefix: usize,
        prompt_positions: usize,
        positions: usize,
        file: PathBuf,
        is_reference: bool,
    },
    /// Feeds the same tokens in several ways, and compares the logits.
    SameAnswer,
    /// Asks for facts that are planted in a prompt of `length` tokens.
    Recall {
        length: usize,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub tokens: usize,
    pub tokens_per_second: f64,
    pub divergence: Option<Divergence>,
    pub difference: Option<String>,
    pub recall: Recall,
    pub peak_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    pub prompt: KldFigures,
    pub decode: KldFigures,
}
