//! Shows that a long step is alive.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lf_overlay::process;

/// Off a terminal, a line comes this often.
const SECONDS_BETWEEN_LINES: u64 = 20;

/// How many processes the current step has started, and which side the last one runs.
#[derive(Default)]
pub struct Activity(Mutex<(usize, String)>);

impl Activity {
    fn runs(&self) -> MutexGuard<'_, (usize, String)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_run(&self, side: &str) {
        let mut runs = self.runs();
        *runs = (runs.0 + 1, side.to_owned());
    }

    /// Does `work`, and meanwhile shows its time so far and its current run.
    pub fn step<T>(&self, doing: &str, work: impl FnOnce() -> T) -> T {
        *self.runs() = Default::default();
        let spinner = process::spinner(doing);
        let (working, ended) = mpsc::channel::<()>();
        let show = move || {
            for second in
                (1..).take_while(|_| ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout))
            {
                let (count, side) = self.runs().clone();
                spinner.set_message(format!("{doing}: {second} s, run {count} ({side})"));
                if spinner.is_hidden() && second % SECONDS_BETWEEN_LINES == 0 {
                    eprintln!("{}", spinner.message());
                }
            }
            spinner.finish_and_clear();
        };
        std::thread::scope(|scope| {
            scope.spawn(show);
            let _until_done = working;
            work()
        })
    }
}
