//! Reads and writes GGUF, and makes the SmolLM2 and Granite models with no need of PyTorch.

mod catalogue;
mod convert;
pub mod gguf;
mod hub;
mod os;

pub use catalogue::{DEFAULT_QUANT, MODELS, Recipe, is_ours};
