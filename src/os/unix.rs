//! What the command asks of Linux beyond Rust's portable library.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use lf_overlay::{Context, Result};

/// Lets `llama-overlay list | head -1` end quietly. Call it before any other thread runs.
pub fn end_on_closed_pipe() {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

/// The program takes this process's place, so signals reach it and its exit status is ours. It returns only an error.
pub fn replace_process(command: &mut Command) -> Result<()> {
    Err(command.exec()).at("run", &PathBuf::from(command.get_program()))
}

/// Whether Ctrl-C ended the process.
pub fn was_interrupted(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGINT)
}
