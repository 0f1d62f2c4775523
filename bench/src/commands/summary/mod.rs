mod advice;
mod encoder;
mod tasks;
mod text;

pub use encoder::summarize_encoder;
pub use text::{Lines, summarize};
