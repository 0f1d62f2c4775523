//! What the bench asks of Windows beyond Rust's portable library.

use std::ffi::OsString;
use std::io;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use lf_overlay::build::Build;
use windows_sys::Win32::Foundation::{CloseHandle, FALSE, STATUS_CONTROL_C_EXIT};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION};

/// The variable in which the loader looks for libraries.
pub const LIBRARY_PATH: &str = "PATH";

/// The status of a server that [`interrupt`] has ended. It handles only Ctrl-C, which cannot be sent to one process.
pub const INTERRUPTED: i32 = STATUS_CONTROL_C_EXIT;

pub fn allow_interrupt(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP)
}

/// Ends a child that has not been waited for, as Ctrl-Break does. Its libraries still write their counters.
/// It fails where the tool has no console.
pub fn interrupt(child: &Child) -> io::Result<()> {
    // SAFETY: it touches no memory, and the child leads a group of its own.
    let is_sent = unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, child.id()) != 0 };
    if is_sent { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The most memory that a running process has held.
pub fn peak_memory(process: u32) -> Option<u64> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the size is the struct's, and both calls refuse a handle that could not be opened.
    let is_read = unsafe {
        let handle = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, process);
        let is_read = GetProcessMemoryInfo(handle, &mut counters, size_of_val(&counters) as u32) != 0;
        CloseHandle(handle);
        is_read
    };
    is_read.then_some(counters.PeakWorkingSetSize as u64)
}

/// MSVC's arguments that make `library` from a source which calls llama and ggml.
pub fn library_arguments(library: &Path, build: &Build) -> Vec<OsString> {
    let joined = |option: &str, path: &Path| OsString::from_iter([option.as_ref(), path.as_os_str()]);
    let mut arguments = vec!["/LD".into(), joined("/Fe", library), joined("/Fo", &library.with_extension("obj"))];
    let imports = ["src/llama.lib", "ggml/src/ggml.lib", "ggml/src/ggml-base.lib"];
    arguments.extend(imports.map(|it| build.bin().with_file_name(it).into()));
    arguments
}
