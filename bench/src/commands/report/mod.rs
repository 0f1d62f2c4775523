//! A bench's results: the stored format, and its tables, plots and comparison.

mod compare;
mod files;
pub(crate) mod format;
mod plots;
mod tables;

pub use compare::compare;
pub use format::Report;
