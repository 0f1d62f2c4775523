//! Does a job, inside the probe.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::Instant;

use ggml_sys::{Context, ContextOptions, Llama, Model, llama_token};
use lf_overlay::{Context as _, Error, Result};

use crate::processes::os;
use crate::processes::probe::job::{Divergence, FEWEST_GENERATED, Job, Outcome, Task};
use crate::processes::probe::kld::{Kld, KldFigures};
use crate::processes::probe::{recall, same_answer};
use crate::stats::median;

/// After the prefix, a third of the known tokens goes in batches of each size.
const FEED_BATCHES: [usize; 3] = [1, 6, 16];

/// A timed run restores its depth after this many tokens, unless one batch is longer.
const TIMED_TOKENS: usize = 64;

/// Runs the job that `job_file` holds, and returns its outcome as JSON.
pub fn run(job_file: &Path) -> Result<String> {
    let job: Job = serde_json::from_slice(&fs::read(job_file).at("read", job_file)?).at("parse", job_file)?;
    // SAFETY: the bench compiled the shim for this build.
    let llama = unsafe { Llama::load(&job.bin, &job.shim) }.map_err(Error::failed)?;
    let text = fs::read_to_string(&job.text).at("read", &job.text)?;
    let outcome = match job.task {
        Task::CountTokens => {
            Outcome { tokens: llama.count_tokens(&job.model, &text).map_err(Error::input)?, ..Outcome::default() }
        }
        _ => run_with_weights(&job, &llama, &text)?,
    };
    serde_json::to_string(&outcome).at("write", job_file)
}

fn run_with_weights(job: &Job, llama: &Llama, text: &str) -> Result<Outcome> {
    let overrides: Vec<_> = job.overrides.iter().map(|it| [it.pattern.as_str(), &it.buffer]).collect();
    let model = llama.placed_model(&job.model, job.gpu_layers, &overrides).map_err(Error::input)?;
    let tokens = model.tokenize(text).map_err(Error::input)?;
    // Where only speed counts, a short text is repeated.
    let cycled =
        |first: usize, count: usize| tokens.iter().cycle().skip(first).take(count).copied().collect::<Vec<_>>();
    let mut outcome = Outcome { tokens: tokens.len(), ..Outcome::default() };
    match &job.task {
        Task::CountTokens | Task::Load => {}
        Task::SameAnswer => {
            let tokens = &tokens[..tokens.len().min(same_answer::TOKENS)];
            outcome.difference =
                same_answer::find_difference(&model, tokens, job.threads, job.cache).map_err(Error::failed)?;
        }
        Task::Recall { length } => {
            let mut context = job.context(&model, length + recall::MOST_EXTRA_TOKENS)?;
            outcome.recall =
                recall::measure(&model, &mut context, &tokens, *length, job.batch).map_err(Error::failed)?;
        }
        Task::SaveState { depth, state, is_noise: true } => {
            let options = ContextOptions { cells: *depth, ..job.context_options(*depth) };
            model.save_noise(options, state).map_err(Error::failed)?;
        }
        Task::SaveState { depth, state, is_noise: false } => {
            let mut context = job.context(&model, *depth)?;
            job.read(&mut context, &cycled(0, *depth)).and_then(|()| context.save(state)).map_err(Error::failed)?;
        }
        Task::Time { depth, state, rows, all_logits, seconds } => {
            let timed = &tokens[*depth..depth + (TIMED_TOKENS / rows).max(1) * rows];
            let mut context = job.context(&model, depth + timed.len())?;
            let steps = Steps { job, state: state.as_deref(), tokens: timed, rows: *rows, all_logits: *all_logits };
            steps.warm_up(&mut context).map_err(Error::failed)?;
            let times = steps.time(&mut context, *seconds, 1).map_err(Error::failed)?;
            outcome.tokens_per_second = steps.speed(&times);
        }
        Task::TimeBoth { depth, state, seconds } => {
            let timed = cycled(*depth, job.batch.max(TIMED_TOKENS));
            let mut context = job.context(&model, depth + timed.len())?;
            let prompt =
                Steps { job, state: state.as_deref(), tokens: &timed[..job.batch], rows: job.batch, all_logits: false };
            let generation = Steps { tokens: &timed[..TIMED_TOKENS], rows: 1, ..prompt };
            prompt.warm_up(&mut context).map_err(Error::failed)?;
            for (kind, (steps, fewest)) in [(prompt, 1), (generation, FEWEST_GENERATED)].into_iter().enumerate() {
                let times = steps.time(&mut context, *seconds, fewest).map_err(Error::failed)?;
                outcome.prompt_and_generation[kind] = steps.speed(&times);
                outcome.timed_seconds += times.iter().sum::<f64>();
            }
        }
        Task::Logits { prefix, prompt_positions, positions, file, is_reference } => {
            let mut context = job.context(&model, prefix + positions)?;
            let (head, rest) = tokens[..prefix + positions].split_at(prefix - prompt_positions);
            job.read(&mut context, head).map_err(Error::failed)?;
            let (prompt, known) = rest.split_at(*prompt_positions);
            let feed = known
                .chunks(positions.div_ceil(FEED_BATCHES.len()))
                .zip(FEED_BATCHES)
                .flat_map(|(part, size)| part.chunks(size));
            let mut sink = Sink::open(file, *is_reference)?;
            let prompt = sink.take(&mut context, prompt.chunks(job.batch))?;
            let decode = sink.take(&mut context, feed)?;
            outcome.divergence = (!is_reference).then_some(Divergence { prompt, decode });
        }
    }
    outcome.peak_bytes = os::peak_memory(std::process::id()).unwrap_or(0);
    Ok(outcome)
}

impl Job {
    fn context_options(&self, cells: usize) -> ContextOptions {
        let Self { batch, threads, flash_attention, cache, .. } = *self;
        ContextOptions { cells: cells.max(batch), batch, threads, flash_attention, cache }
    }

    fn context<'m>(&self, model: &'m Model<'m>, cells: usize) -> Result<Context<'m>> {
        model.context(self.context_options(cells)).map_err(Error::failed)
    }

    fn read(&self, context: &mut Context<'_>, tokens: &[llama_token]) -> std::result::Result<(), String> {
        tokens.chunks(self.batch).try_for_each(|batch| context.decode(batch, 1).map(drop))
    }
}

struct Steps<'a> {
    job: &'a Job,
    state: Option<&'a Path>,
    tokens: &'a [llama_token],
    rows: usize,
    all_logits: bool,
}

impl Steps<'_> {
    /// Pages the weights in and starts the threads. A GPU also chooses its kernels, so it needs the real shapes.
    fn warm_up(&self, context: &mut Context<'_>) -> std::result::Result<(), String> {
        if self.job.gpu_layers == 0 {
            return self.job.read(context, &self.tokens[..self.rows.min(2)]);
        }
        self.rewind(context)?;
        self.job.read(context, &self.tokens[..self.rows])
    }

    /// The median, which a passing disturbance does not move.
    fn speed(&self, seconds: &[f64]) -> f64 {
        self.rows as f64 / median(seconds)
    }

    /// The seconds of each step.
    fn time(
        &self,
        context: &mut Context<'_>,
        least_seconds: f64,
        fewest_steps: usize,
    ) -> std::result::Result<Vec<f64>, String> {
        let mut seconds: Vec<f64> = Vec::new();
        loop {
            self.rewind(context)?;
            for step in self.tokens.chunks(self.rows) {
                let start = Instant::now();
                if self.all_logits {
                    context.decode(step, step.len()).map(drop)
                } else {
                    self.job.read(context, step)
                }?;
                seconds.push(start.elapsed().as_secs_f64());
                if seconds.iter().sum::<f64>() >= least_seconds && seconds.len() >= fewest_steps {
                    return Ok(seconds);
                }
            }
        }
    }

    fn rewind(&self, context: &mut Context<'_>) -> std::result::Result<(), String> {
        context.clear();
        self.state.map_or(Ok(()), |state| context.restore(state))
    }
}

/// Writes the reference's logits, or compares with them, a row at a time. The file's size depends on the number of
/// positions and not on the text, and only one model is ever in memory.
struct Sink<'a> {
    path: &'a Path,
    file: File,
    is_reference: bool,
}

impl<'a> Sink<'a> {
    fn open(path: &'a Path, is_reference: bool) -> Result<Self> {
        Ok(Self {
            path,
            file: if is_reference { File::create(path) } else { File::open(path) }.at("open", path)?,
            is_reference,
        })
    }

    fn take<'t>(
        &mut self,
        context: &mut Context<'_>,
        batches: impl Iterator<Item = &'t [llama_token]>,
    ) -> Result<KldFigures> {
        let mut kld = Kld::default();
        let mut reference: Vec<f32> = Vec::new();
        for batch in batches {
            for logits in context.decode(batch, batch.len()).map_err(Error::failed)? {
                if self.is_reference {
                    self.file.write_all(bytemuck::cast_slice(logits)).at("write", self.path)?;
                } else {
                    reference.resize(logits.len(), 0.0);
                    self.file.read_exact(bytemuck::cast_slice_mut(&mut reference)).at("read", self.path)?;
                    kld.add(&reference, logits);
                }
            }
        }
        Ok(kld.figures())
    }
}
