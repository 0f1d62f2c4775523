//! What the bench asks of a probe, and what it answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::processes::placement::Override;
use crate::processes::probe::kld::KldFigures;
use crate::processes::probe::recall::Recall;

/// However slow the model is, [`Task::TimeBoth`] generates so many tokens, since the first also builds a graph.
pub const FEWEST_GENERATED: usize = 3;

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
    /// Counts the text's tokens, and loads no weights.
    CountTokens,
    /// Counts them, and shows that the weights load.
    Load,
    /// Reads `depth` tokens and saves the cache, so that timed runs need not read them again.
    SaveState {
        depth: usize,
        state: PathBuf,
        /// Whether noise takes the place of the tokens' keys and values, so that nothing is read.
        is_noise: bool,
    },
    /// Times steps of `rows` tokens for at least `seconds`, with logits for all of a step's rows or only for its last.
    Time { depth: usize, state: Option<PathBuf>, rows: usize, all_logits: bool, seconds: f64 },
    /// Times the largest batch as a prompt, and then generation, each for at least `seconds`.
    TimeBoth { depth: usize, state: Option<PathBuf>, seconds: f64 },
    /// Takes logits at the last `prompt_positions` of `prefix` tokens, and at `positions` more.
    Logits { prefix: usize, prompt_positions: usize, positions: usize, file: PathBuf, is_reference: bool },
    /// Feeds the same tokens in several ways, and compares the logits.
    SameAnswer,
    /// Asks for facts that are planted in a prompt of `length` tokens.
    Recall { length: usize },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub tokens: usize,
    pub tokens_per_second: f64,
    /// In tokens per second.
    pub prompt_and_generation: [f64; 2],
    pub timed_seconds: f64,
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
