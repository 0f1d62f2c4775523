//! One way to run a model that generates text, and the runs that a contest asks of it.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::manifest::Session;

use crate::measurements::contest::Run;
use crate::measurements::meter::Meter;
use crate::measurements::sample::Sample;
use crate::measurements::session;
use crate::processes::options::Attention;
use crate::processes::probe::job::{Job, Task};
use crate::processes::rig::Rig;
use crate::processes::sides::{Side, Sides};

/// The places of the speeds that [`Setup::time`] gives.
pub const PROMPT: usize = 0;
pub const GENERATION: usize = 1;

#[derive(Clone)]
pub struct Setup<'a> {
    side: Side<'a>,
    pub attention: Attention<'a>,
    pub threads: usize,
    /// For a server.
    pub args: String,
}

impl<'a> Setup<'a> {
    /// What `serve` runs.
    pub fn served(rig: &'a Rig<'_>) -> Self {
        let args = rig.options.served_ubatch.map_or(String::new(), |size| format!("-ub {size} -b {size}"));
        let attention = Attention::flash(rig.served_cache());
        Self { side: rig.sides.defaults(), attention, threads: rig.options.threads, args }
    }

    pub fn stock(rig: &'a Rig<'_>, attention: Attention<'a>, args: &str) -> Self {
        Self { side: Sides::stock(rig.stock), attention, threads: rig.options.threads, args: args.to_owned() }
    }

    pub fn with_cache(&self, cache: &'a str) -> Self {
        Self { attention: Attention::flash(cache), ..self.clone() }
    }

    pub fn with_threads(&self, threads: usize) -> Self {
        Self { threads, ..self.clone() }
    }

    /// Times a batch of the prompt and generation in one process, since loading a large model takes longer than both.
    pub fn time(&self, meter: &Meter<'_, '_>, depth: usize, batch: usize) -> Result<Run> {
        let (rig, Attention { cache, flash }) = (meter.rig, self.attention);
        let state = (depth > 0).then(|| meter.quick_state(self.attention, depth)).transpose()?;
        let job = rig.job(&self.side, cache, Task::TimeBoth { depth, state, seconds: rig.options.sizes.seconds })?;
        let (outcome, traces) =
            rig.probe(&self.side, &Job { batch, flash_attention: flash, threads: self.threads, ..job })?;
        let sample = Sample { timed_seconds: outcome.timed_seconds, traces, ..Sample::default() };
        Ok(Run { speeds: outcome.prompt_and_generation.into(), sample })
    }

    pub fn converse(&self, rig: &Rig<'_>, task: &Session) -> Result<Sample> {
        let args = task.args.iter().cloned().chain(self.args.split_whitespace().map(str::to_owned)).collect();
        session::run(rig, &self.side, &Session { args, ..task.clone() }, self.attention, false)
    }
}

impl fmt::Display for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.attention == Attention::STOCK, self.args.as_str()) {
            (_, "") => self.attention.fmt(f),
            (true, args) => f.write_str(args),
            (false, args) => write!(f, "{} and {args}", self.attention),
        }
    }
}
