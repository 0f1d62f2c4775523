//! What a run is told: the model, its placement, and how much is measured.

use std::path::PathBuf;
use std::time::Duration;

use lf_overlay::build::Backend;
use serde::{Deserialize, Serialize};

use crate::processes::placement::Override;

/// The quantized cache type that is tried beside f16.
pub const QUANTIZED_CACHE: &str = "q8_0";

/// How much is measured.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    /// The tokens in the cache before a timed batch, and before KLD's known tokens.
    pub depth: usize,
    /// The tokens of a prefill batch.
    pub batch: usize,
    pub kld_positions: usize,
    /// The least time that one process is timed for.
    pub seconds: f64,
    /// The fewest and the most blocks of ABBA.
    pub blocks: [usize; 2],
    /// The length of a reply from the server.
    pub reply_tokens: usize,
}

impl Sizes {
    pub fn full(backend: Backend) -> Self {
        let batch = if backend == Backend::Cpu { 512 } else { 2048 };
        Self { depth: 4096, batch, kld_positions: 400, seconds: 1.0, blocks: [3, 10], reply_tokens: 192 }
    }

    pub fn quick(backend: Backend) -> Self {
        let short = Self { depth: 512, batch: 96, kld_positions: 144, seconds: 0.15, blocks: [2, 4], reply_tokens: 32 };
        // The GPU kernels take only large batches, and are fast enough for them.
        if backend == Backend::Cpu { short } else { Self { depth: 2048, batch: 1024, ..short } }
    }

    pub fn for_verify(backend: Backend) -> Self {
        let quick = Self::quick(backend);
        Self {
            depth: quick.depth.max(1024),
            batch: quick.batch.max(256),
            kld_positions: 400,
            reply_tokens: 64,
            ..quick
        }
    }

    /// The summary sizes its own timings and counts its own runs. The depth is that of the KLD.
    pub fn for_summary(backend: Backend) -> Self {
        let quick = Self::quick(backend);
        Self { batch: quick.batch.max(192), kld_positions: 192, seconds: 0.3, ..quick }
    }

    pub fn for_tune(backend: Backend) -> Self {
        let quick = Self { seconds: 0.4, blocks: [2, 6], ..Self::quick(backend) };
        // Together with a batch, this is the longest ubatch that is tried.
        if backend == Backend::Cpu { quick } else { Self { depth: 3072, ..quick } }
    }

    pub(crate) fn tokens_needed(&self) -> usize {
        self.depth + self.batch.max(self.kld_positions).max(64)
    }
}

#[derive(Debug, Clone)]
pub struct Options {
    pub model: PathBuf,
    pub draft_model: Option<PathBuf>,
    pub encoder: Option<Encoder>,
    pub text: Option<PathBuf>,
    pub sizes: Sizes,
    pub threads: usize,
    pub gpu_layers: i32,
    pub overrides: Vec<Override>,
    /// Whether the build has a GPU. llama.cpp gives it large batches even with no layer on it.
    pub has_gpu: bool,
    /// Whether some of the layers' weights lie in RAM, where our CPU kernels take them.
    pub has_weights_in_ram: bool,
    /// Whether a larger ubatch would make each turn of a chat read more text again.
    pub resumes_from_checkpoints: bool,
    /// The tokens that the model was trained to hold, if it says.
    pub context_length: Option<usize>,
    /// What all patches together may cost, as a multiple of the floor.
    pub defaults_budget: f64,
    /// The KV cache's type with which `serve` runs this model, and the ubatch if it adds one.
    pub served_cache: String,
    pub served_ubatch: Option<usize>,
    /// A KV cache type in place of that, and of each scenario's own.
    pub cache: Option<String>,
    /// For one child process.
    pub timeout: Duration,
    /// For all of them together.
    pub budget: Option<Duration>,
    /// A program and its arguments that pass one more argument to the probe and print the result.
    pub probe_command: Vec<std::ffi::OsString>,
}

impl Options {
    pub fn on_gpu(&self) -> bool {
        self.gpu_layers != 0
    }

    pub fn holds(&self, tokens: usize) -> bool {
        self.context_length.is_none_or(|most| tokens <= most)
    }
}

/// The options that decide which attention runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attention<'c> {
    pub cache: &'c str,
    pub flash: bool,
}

impl<'c> Attention<'c> {
    /// Stock's defaults.
    pub const STOCK: Self = Self { cache: "f16", flash: true };

    pub fn flash(cache: &'c str) -> Self {
        Self { cache, flash: true }
    }
}

impl std::fmt::Display for Attention<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.cache, self.flash) {
            ("f16", true) => write!(f, "its defaults"),
            (_, false) => write!(f, "-fa off"),
            (cache, true) => write!(f, "a {cache} cache"),
        }
    }
}

/// What is measured in place of text.
#[derive(Debug, Clone)]
pub struct Encoder {
    pub job: EncoderJob,
    /// The model's own file, or the projector.
    pub file: PathBuf,
    pub has_float_weights: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EncoderJob {
    Embeddings,
    Reranking,
    Image,
}
