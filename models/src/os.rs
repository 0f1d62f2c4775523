//! What the package asks of the operating system beyond Rust's portable library.

pub use std::os::unix::fs::symlink;
