//! The `llama-overlay` command: arguments and presentation. Results go to stdout, progress and logs to stderr.

mod app;
mod cli;
mod commands;
mod misplaced;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    // SAFETY: no other thread runs yet. With the default action, `llama-overlay list | head -1` ends quietly.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    match misplaced::check(std::env::args_os().skip(1)).and_then(|()| commands::run(cli::Cli::parse().command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(error.exit_status())
        }
    }
}
