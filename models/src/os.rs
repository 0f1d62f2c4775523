//! What the package asks of the operating system beyond Rust's portable library.

#[cfg(unix)]
pub use std::os::unix::fs::symlink as link;

/// A symbolic link needs a privilege here, and a hard link the same drive.
#[cfg(windows)]
pub fn link(original: std::path::PathBuf, link: &std::path::Path) -> std::io::Result<()> {
    std::fs::hard_link(&original, link).or_else(|_| std::fs::copy(&original, link).map(drop))
}
