//! What the command asks of Windows beyond Rust's portable library.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use lf_overlay::{Context, Result, process};
use windows_sys::Win32::Foundation::{STATUS_CONTROL_C_EXIT, TRUE};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;

/// Lets `llama-overlay list | more` end quietly. Windows has no signal for a closed pipe, so `println!` panics.
pub fn end_on_closed_pipe() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload().downcast_ref::<String>() {
        Some(message) if message.starts_with("failed printing to stdout") => std::process::exit(1),
        _ => report(panic),
    }));
}

/// Windows cannot replace a process, so this one waits for the program and ends with its status. It returns only an error.
pub fn replace_process(command: &mut Command) -> Result<()> {
    // Ctrl-C reaches every process of the console, and the program decides what it means.
    extern "system" fn keep_waiting(_event: u32) -> i32 {
        TRUE
    }
    // SAFETY: the handler lasts as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(keep_waiting), TRUE) };
    let program = PathBuf::from(command.get_program());
    let status = process::end_with_parent(command).status().at("run", &program)?;
    std::process::exit(status.code().unwrap_or(1))
}

/// Whether Ctrl-C ended the process.
pub fn was_interrupted(status: ExitStatus) -> bool {
    status.code() == Some(STATUS_CONTROL_C_EXIT)
}
