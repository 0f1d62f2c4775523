//! What the bench asks of the operating system beyond Rust's portable library.

use std::process::Child;

/// Ends a child that has not been waited for, as Ctrl-C does.
pub fn interrupt(child: &Child) {
    // SAFETY: it touches no memory, and the id stays the child's until it is waited for.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
}

/// The most memory that a running process has held.
pub fn peak_memory(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix("kB")?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}
