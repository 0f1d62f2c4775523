//! A child process, and the log and the counters that it leaves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use lf_overlay::manifest::Scenario;
use lf_overlay::{Context, Error, Result, process, store};
use lf_switches::STATS;
use serde::Deserialize;

use crate::processes::os;

/// A patch's counters, as `GGML_LF_STATS` writes them.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Counts {
    pub ran: u64,
    pub declined: BTreeMap<String, u64>,
    pub work: Option<MultiplyAdds>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct MultiplyAdds {
    pub ran: f64,
    /// Only those that no patch took.
    pub declined: f64,
}

/// What a finished child process left behind.
#[derive(Debug, Clone, Default)]
pub struct Traces {
    pub counts: BTreeMap<String, Counts>,
    pub log: String,
    /// From its start to its end.
    pub seconds: f64,
}

impl Traces {
    /// The share of the multiply-adds in matmuls and attention that our kernels took, if the build counts them.
    pub fn work_share(&self) -> Option<f64> {
        let work = self.counts.values().filter_map(|counts| counts.work);
        let (ran, all) = work.fold((0.0, 0.0), |(ran, all), work| (ran + work.ran, all + work.ran + work.declined));
        (all > 0.0).then(|| ran / all)
    }

    pub fn ran(&self, id: &str) -> u64 {
        self.counts.get(id).map_or(0, |counts| counts.ran)
    }

    /// Why a patch did not run: its declines, and its line of the start-up log.
    pub fn why_not(&self, id: &str, scenario: &Scenario) -> String {
        let declined = self.counts.get(id).into_iter().flat_map(|counts| &counts.declined);
        let declined: Vec<_> = declined.map(|(reason, count)| format!("{reason} {count} times")).collect();
        let mut lines =
            self.log.lines().filter_map(|line| line.split_once(&format!("ggml-lf: {id} "))?.1.split_once(' '));
        let said = lines.next_back().map_or("the build does not have it", |(_, said)| said);
        let needs = scenario.needs.as_ref().map_or(String::new(), |needs| format!("; measure it on {needs}"));
        if declined.is_empty() {
            format!("it met no work of its kind: {said}{needs}")
        } else {
            format!("it declined for {}: {said}{needs}", declined.join(", "))
        }
    }
}

/// How long a child may take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// After this, it counts as hung.
    pub timeout: Duration,
    /// The end of the whole command's budget.
    pub deadline: Option<Instant>,
}

impl Limits {
    pub fn check_deadline(&self) -> Result<()> {
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => {
                Err(Error::failed("the time was up before each side had run once").then("allow more with --minutes"))
            }
            _ => Ok(()),
        }
    }

    /// For something that starts now.
    pub fn longest_wait(&self) -> Duration {
        self.deadline.map_or(self.timeout, |it| self.timeout.min(it.saturating_duration_since(Instant::now())))
    }
}

/// A child process, which is killed if it is dropped before it ends.
pub(crate) struct Running {
    child: Child,
    label: String,
    started: Instant,
    limits: Limits,
    output: PathBuf,
    log: PathBuf,
    counts: PathBuf,
}

impl Running {
    /// Its output, its log and its counters go into files in `scratch`.
    pub fn start(mut command: Command, label: &str, scratch: &Path, limits: Limits) -> Result<Self> {
        limits.check_deadline()?;
        let [output, log, counts] = ["stdout", "stderr", "counts.json"].map(|name| scratch.join(name));
        store::remove_file(&counts)?;
        command.env(STATS.name, &counts).stdin(Stdio::null());
        command.stdout(File::create(&output).at("create", &output)?).stderr(File::create(&log).at("create", &log)?);
        let program = PathBuf::from(command.get_program());
        let child = process::end_with_parent(os::allow_interrupt(&mut command)).spawn().at("run", &program)?;
        Ok(Self { child, label: label.to_owned(), started: Instant::now(), limits, output, log, counts })
    }

    pub fn peak_bytes(&self) -> u64 {
        os::peak_memory(self.child.id()).unwrap_or(0)
    }

    /// Lets it end normally, so that it writes its counters.
    pub fn stop(self) -> Result<(String, Traces)> {
        os::interrupt(&self.child).map_err(|error| self.failure(format!("it cannot be told to stop: {error}")))?;
        self.finish()
    }

    pub fn kill(self) -> Traces {
        Traces { log: read(&self.log), seconds: self.started.elapsed().as_secs_f64(), ..Traces::default() }
    }

    pub fn failure(&self, what: impl std::fmt::Display) -> Error {
        let log: String =
            read(&self.log).lines().filter(|line| !line.contains("ggml-lf: 0")).flat_map(|line| [line, "\n"]).collect();
        process::failure(&format!("the run of {}", self.label), &format!("{}\n{what}", process::tail(&log, 8)))
    }

    /// Waits a moment, and gives the status if the process has ended. Fails once its time is up.
    pub fn poll(&mut self) -> Result<Option<ExitStatus>> {
        std::thread::sleep(Duration::from_millis(10));
        match self.child.try_wait().map_err(|error| self.failure(error))? {
            None if self.started.elapsed() > self.limits.timeout => Err(self
                .failure(format!("it did not end within {} s", self.limits.timeout.as_secs()))
                .then("if it is only slow, raise --timeout")),
            None => self.limits.check_deadline().map(|()| None),
            status => Ok(status),
        }
    }

    /// Waits for a clean exit, and returns the standard output.
    pub fn finish(mut self) -> Result<(String, Traces)> {
        let status = loop {
            if let Some(status) = self.poll()? {
                break status;
            }
        };
        match status.code() {
            Some(code) if code == 0 || code == os::INTERRUPTED => {}
            Some(2) => return Err(self.failure(status).into_input()),
            _ => return Err(self.failure(format!("it ended with {status}"))),
        }
        // Stock writes no counters.
        let counts = serde_json::from_str(&read(&self.counts)).unwrap_or_default();
        Ok((read(&self.output), Traces { counts, ..self.kill() }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
