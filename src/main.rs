//! The `llama-overlay` command: arguments and presentation. Results go to stdout, progress and logs to stderr.

mod additions;
mod app;
mod backends;
mod cli;
mod commands;
mod manual;
mod misplaced;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    os::end_on_closed_pipe();
    let args = misplaced::with_long_placement_options(std::env::args_os().collect());
    match misplaced::check(args.iter().skip(1).cloned())
        .and_then(|()| commands::run(cli::Cli::parse_from(&args).command))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(error.exit_status())
        }
    }
}
