//! What the engine asks of the operating system beyond Rust's portable library.

use std::fs::{Metadata, OpenOptions, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The usual mode of a file, with the execute bits of `mode`.
pub fn plain_mode(mode: u32) -> u32 {
    0o644 | mode & 0o111
}

pub fn mode_of(about: &Metadata) -> u32 {
    plain_mode(about.permissions().mode())
}

pub fn permissions(mode: u32) -> Permissions {
    Permissions::from_mode(mode)
}

pub fn create_with_mode(options: &mut OpenOptions, mode: u32) -> &mut OpenOptions {
    options.mode(mode)
}

/// Ends the child when the thread that starts it ends, so that a kill of the tool leaves nothing running.
pub fn end_with_parent(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is async-signal-safe and touches no memory.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        });
    }
    command
}

/// The bytes of memory that new processes can get, within a container's limit.
pub fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A container's use counts its file cache, which gives way, so only its limit says anything.
    system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.available_memory())
}
