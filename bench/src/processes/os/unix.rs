//! What the bench asks of Linux beyond Rust's portable library.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Child, Command};

use lf_overlay::build::Build;

/// The variable in which the loader looks for libraries.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The status of a server that [`interrupt`] has ended.
pub const INTERRUPTED: i32 = 0;

pub fn allow_interrupt(command: &mut Command) -> &mut Command {
    command
}

/// The C compiler's arguments that make `library` from a source which calls llama and ggml.
pub fn library_arguments(library: &Path, build: &Build) -> Vec<OsString> {
    vec!["-shared".into(), "-fPIC".into(), "-o".into(), library.into(), build.bin().join("libllama.so").into()]
}

/// Ends a child that has not been waited for, as Ctrl-C does.
pub fn interrupt(child: &Child) -> io::Result<()> {
    // SAFETY: it touches no memory, and the id stays the child's until it is waited for.
    let is_sent = unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) == 0 };
    if is_sent { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The most memory that a running process has held.
pub fn peak_memory(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix("kB")?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}
