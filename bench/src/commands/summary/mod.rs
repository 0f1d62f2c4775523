//! `bench --summary`: whether the overlay is worth it for one model, in a few lines and a few minutes.

mod advice;
mod encoder;
mod lines;
mod pace;
mod schedule;
mod tasks;
mod text;
mod text_steps;

pub use encoder::summarize_encoder;
pub use lines::Lines;
pub use text::summarize;
pub use text_steps::Request;
