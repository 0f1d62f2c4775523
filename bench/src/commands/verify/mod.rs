//! `verify`: whether each patch keeps its promise.

mod checks;
mod encoder;
mod text;

pub use checks::{Check, NAMED_CHECKS, overall};
pub use encoder::verify_encoder;
pub use text::verify;

pub use crate::measurements::finding::Status;
