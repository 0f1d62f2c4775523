//! What all measurements share: the model, the text, the builds, and the running of child processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use lf_overlay::build::Build;
use lf_overlay::series::Series;
use lf_overlay::store::{self, Lock};
use lf_overlay::{Context, Error, Result};
use lf_switches::{Registry, Settings};

use crate::processes::child::{Limits, Running, Traces};
use crate::processes::options::{Attention, Options, QUANTIZED_CACHE};
use crate::processes::placement::Override;
use crate::processes::probe::job::{Job, Outcome, Task};
use crate::processes::progress::Activity;
use crate::processes::shim;
use crate::processes::sides::{Env, Side, Sides};
use crate::processes::text::Text;

/// So much of the text is read, if it has that much, for the requests to the server.
const FEWEST_TOKENS_READ: usize = 1024;

/// A shorter prompt is not worth sharing or storing, and a longer one would only make a run slow.
const SHORTEST_LONG_PASSAGE: usize = 384;
const LONGEST_LONG_PASSAGE: usize = 2048;

pub struct Rig<'a> {
    pub options: Options,
    pub stock: &'a Build,
    pub(crate) sides: Sides<'a>,
    pub(crate) text: Text,
    /// In all of the text that was read.
    text_tokens: usize,
    pub(crate) scratch: PathBuf,
    pub(crate) activity: Activity,
    /// Where stock aborts with a quantized cache, the switches of an exact patch that fixes that.
    stock_needs: Option<Env>,
    started: Instant,
    pub(crate) limits: Limits,
    _one_bench_at_a_time: Lock,
}

impl<'a> Rig<'a> {
    pub fn new(
        options: Options,
        build: &'a Build,
        stock: &'a Build,
        registry: &'a Registry,
        user: &Settings,
        home: &Path,
    ) -> Result<Self> {
        let needed = options.sizes.tokens_needed();
        let text = Text::load(options.text.as_deref(), &stock.tree(), needed.max(FEWEST_TOKENS_READ))?;
        // Two benches at once would spoil each other's timings. The fixed name lets a run clear what a killed one left.
        let scratch = home.join("bench-scratch");
        let lock = Lock::acquire(&scratch)?;
        store::remove_folder(&scratch)?;
        let started = Instant::now();
        let mut rig = Self {
            started,
            limits: Limits { timeout: options.timeout, deadline: options.budget.map(|budget| started + budget) },
            options,
            stock,
            sides: Sides::new(registry, build, user),
            text,
            text_tokens: 0,
            scratch,
            activity: Activity::default(),
            stock_needs: None,
            _one_bench_at_a_time: lock,
        };
        store::replace(&rig.scratch.join("text"), rig.text.body.as_bytes(), 0o644)?;
        let side = Sides::stock(stock);
        // Loading a large model would take much of a budget.
        let task = if rig.options.budget.is_some() { Task::CountTokens } else { Task::Load };
        let count = rig.probe(&side, &rig.job(&side, "f16", task)?)?.0.tokens;
        if count < needed {
            return Err(Error::input(format!(
                "the text {} has {count} tokens, and this run needs {needed}",
                rig.text.name
            ))
            .then("give a longer one with --text, or lower --depth"));
        }
        rig.text_tokens = count;
        Ok(rig)
    }

    pub(crate) fn count_tokens(&self, text: &str) -> Result<usize> {
        let (side, file) = (Sides::stock(self.stock), self.scratch.join("counted-text"));
        fs::write(&file, text).at("write", &file)?;
        Ok(self.probe(&side, &Job { text: file, ..self.job(&side, "f16", Task::CountTokens)? })?.0.tokens)
    }

    pub(crate) fn budget_seconds(&self) -> f64 {
        self.options.budget.map_or(f64::INFINITY, |budget| budget.as_secs_f64())
    }

    pub(crate) fn seconds_spent(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub(crate) fn seconds_left(&self) -> f64 {
        (self.budget_seconds() - self.seconds_spent()).max(0.0)
    }

    /// `None` for a run that failed, as one does with options that the model cannot take. Only the deadline is an error.
    pub(crate) fn if_it_runs<T>(&self, result: Result<T>) -> Result<Option<T>> {
        result.map(Some).or_else(|_| self.limits.check_deadline().map(|()| None))
    }

    /// About how many tokens `{long}` stands for in a request.
    pub(crate) fn long_passage_tokens(&self) -> usize {
        self.options.sizes.depth.clamp(SHORTEST_LONG_PASSAGE, LONGEST_LONG_PASSAGE).min(self.text_tokens)
    }

    /// A message with passages of the text in place of `{prose}`, `{code}` and `{long}`.
    pub(crate) fn fill(&self, message: &str) -> String {
        self.text.fill(message, self.text.body.chars().count() * self.long_passage_tokens() / self.text_tokens)
    }

    pub fn build(&self) -> &'a Build {
        self.sides.build
    }

    /// False in a package, where the patched build with `GGML_LF_ALL=0` stands in for stock.
    pub fn has_real_stock(&self) -> bool {
        self.stock.record.stock
    }

    /// The cache type that the defaults are measured with.
    pub(crate) fn served_cache(&self) -> &str {
        self.options.cache.as_deref().unwrap_or(&self.options.served_cache)
    }

    /// The cache type other than f16 that some run may get.
    pub(crate) fn other_cache(&self) -> Option<&str> {
        Some(self.options.cache.as_deref().unwrap_or(QUANTIZED_CACHE)).filter(|cache| *cache != "f16")
    }

    /// If stock cannot run the model with that cache, looks for a fix that lets it stand in.
    pub fn find_stand_in(mut self, series: &Series) -> Self {
        let Some(cache) = self.other_cache().filter(|_| self.options.encoder.is_none()) else { return self };
        let starts = |side: &Side<'_>| {
            let task = Task::SaveState { depth: 1, state: self.scratch.join("state-trial"), is_noise: false };
            self.job(side, cache, task).and_then(|job| self.probe(side, &job)).is_ok()
        };
        if starts(&Sides::stock(self.stock)) {
            return self;
        }
        let mut safeguards = series.numbered().iter().map(|patch| &patch.manifest).filter(|it| it.safeguard.is_some());
        let alone =
            |env| Side { env: self.sides.all_off().env.into_iter().chain(env).collect(), ..self.sides.all_off() };
        if let Some(manifest) = safeguards.find(|manifest| starts(&alone(manifest.on_values()))) {
            eprintln!(
                "note: stock aborts on this model with a {cache} cache, so there {} alone stands in for it",
                manifest.id
            );
            self.stock_needs = Some(manifest.on_values());
        }
        self
    }

    /// What stock may be faster with than with its defaults.
    pub(crate) fn stocks_other_attentions(&self) -> Vec<Attention<'static>> {
        // Stock against itself shows the machine's noise, so both sides get the same options.
        if self.build().record.stock {
            return Vec::new();
        }
        let takes_quantized = self.other_cache() == Some(QUANTIZED_CACHE) && self.stock_needs.is_none();
        let quantized = takes_quantized.then_some(Attention::flash(QUANTIZED_CACHE));
        [Attention { flash: false, ..Attention::STOCK }].into_iter().chain(quantized).collect()
    }

    /// Whether a patched build takes stock's place with `cache`.
    pub(crate) fn has_stand_in(&self, cache: &str) -> bool {
        self.stock_needs.is_some() && cache != "f16" && cache != "f32"
    }

    /// `side`, with what it needs to start with `cache`.
    pub(crate) fn runnable<'s>(&'s self, side: &Side<'s>, cache: &str) -> Side<'s> {
        let Some(needed) = self.stock_needs.clone().filter(|_| self.has_stand_in(cache)) else { return side.clone() };
        let side = if side.build.record.stock { self.sides.all_off() } else { side.clone() };
        Side { env: needed.into_iter().chain(side.env).collect(), ..side }
    }

    pub(crate) fn job(&self, side: &Side<'_>, cache: &str, task: Task) -> Result<Job> {
        let known = ggml_sys::CACHE_TYPES.iter().find(|(name, _)| *name == cache);
        Ok(Job {
            bin: side.build.bin(),
            shim: shim::library(side.build, &self.scratch)?,
            model: self.options.model.clone(),
            text: self.scratch.join("text"),
            threads: self.options.threads,
            gpu_layers: self.options.gpu_layers,
            overrides: self.options.overrides.clone(),
            flash_attention: true,
            cache: known.ok_or_else(|| Error::input(format!("there is no cache type {cache}")))?.1,
            batch: self.options.sizes.batch.max(16),
            task,
        })
    }

    pub(crate) fn probe(&self, side: &Side<'_>, job: &Job) -> Result<(Outcome, Traces)> {
        let job_file = self.scratch.join("job.json");
        fs::write(&job_file, serde_json::to_vec(job).at("write", &job_file)?).at("write", &job_file)?;
        let mut command = Command::new(&self.options.probe_command[0]);
        command.args(&self.options.probe_command[1..]).arg(job_file);
        let (output, traces) = self.start(side, &job.bin, command)?.finish()?;
        let outcome = serde_json::from_str(output.lines().last().unwrap_or_default());
        Ok((
            outcome.map_err(|error| Error::failed(format!("the run of {} gave no result: {error}", side.label)))?,
            traces,
        ))
    }

    /// Starts `command` with the side's switches. `bin` holds the libraries that it should load.
    pub(crate) fn start(&self, side: &Side<'_>, bin: &Path, mut command: Command) -> Result<Running> {
        self.activity.note_run(&side.label);
        self.sides.apply(&side.env, bin, &mut command);
        // Other sites' pages stay out of a server. A base that lacks the option ignores its variable.
        command.env("LLAMA_ARG_CORS_ORIGINS", "localhost");
        command.envs(Override::joined(&self.options.overrides, ",").map(|list| ("LLAMA_ARG_OVERRIDE_TENSOR", list)));
        // ggml would attach a debugger to a run that aborts.
        command.env("GGML_NO_BACKTRACE", "1");
        Running::start(command, &side.label, &self.scratch, self.limits)
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        // What stays is removed by the next run.
        let _ = store::remove_folder(&self.scratch);
    }
}
