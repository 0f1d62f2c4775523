//! The two measurements: a sample of speed and memory, and the divergence from a reference.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use lf_overlay::manifest::{Manifest, Scenario, Work};
use lf_overlay::{Error, Result};

use crate::measurements::sample::Sample;
use crate::measurements::session;
use crate::processes::child::Traces;
use crate::processes::options::Attention;
use crate::processes::probe::job::{Divergence, Job, Task};
use crate::processes::rig::Rig;
use crate::processes::sides::{Side, Sides};

/// A KLD below this is only the order of f32 additions, and no floor.
const F32_NOISE: f64 = 1e-10;

/// Measures with a rig, and keeps what several measurements need.
pub struct Meter<'r, 'a> {
    pub rig: &'r Rig<'a>,
    divergences: RefCell<BTreeMap<String, (Divergence, Traces)>>,
}

impl<'r, 'a> Meter<'r, 'a> {
    pub fn new(rig: &'r Rig<'a>) -> Self {
        Self { rig, divergences: RefCell::default() }
    }

    pub fn cache_of(&self, scenario: &'r Scenario) -> &'r str {
        let options = &self.rig.options;
        let has_gpu_kernels = options.on_gpu() && self.rig.build().record.backend.spec().has_our_kernels;
        options.cache.as_deref().or(scenario.gpu_cache.as_deref().filter(|_| has_gpu_kernels)).unwrap_or("f16")
    }

    /// Why a patch cannot be measured at all.
    pub fn obstacle(&self, manifest: &Manifest, scenario: &Scenario) -> Option<&'static str> {
        match &scenario.work {
            _ if !self.rig.build().record.patches.contains(&manifest.id) => Some("it is not in this build"),
            _ if scenario.on.is_empty() && !self.rig.has_real_stock() => {
                Some("it has no switch, and a package has no stock build to compare with")
            }
            Work::Server(session) if session::needs_draft_model(session) && self.rig.options.draft_model.is_none() => {
                Some("its scenario needs --draft-model")
            }
            _ => None,
        }
    }

    /// A GPU's bits depend on the batch.
    pub fn promises_same_replies(&self, scenario: &Scenario) -> bool {
        !(scenario.changes_batches && self.rig.options.has_gpu)
    }

    pub fn sample(&self, side: &Side<'_>, work: &Work, cache: &str, logprobs: bool) -> Result<Sample> {
        let side = &self.rig.runnable(side, cache);
        match work {
            Work::Server(session) => session::run(self.rig, side, session, Attention::flash(cache), logprobs),
            _ => self.time(side, &self.timed_job(side, work, cache, self.rig.options.sizes.depth)?),
        }
    }

    pub fn time(&self, side: &Side<'_>, job: &Job) -> Result<Sample> {
        let (outcome, traces) = self.rig.probe(side, job)?;
        Ok(Sample {
            tokens_per_second: outcome.tokens_per_second,
            peak_bytes: outcome.peak_bytes,
            traces,
            ..Sample::default()
        })
    }

    pub fn timed_job(&self, side: &Side<'_>, work: &Work, cache: &str, depth: usize) -> Result<Job> {
        self.timed_job_with(side, work, Attention::flash(cache), depth)
    }

    pub fn timed_job_with(&self, side: &Side<'_>, work: &Work, attention: Attention<'_>, depth: usize) -> Result<Job> {
        let sizes = self.rig.options.sizes;
        let (depth, rows, all_logits) = match *work {
            Work::Prefill { at_depth } => (if at_depth { depth } else { 0 }, sizes.batch, false),
            Work::Verify { rows } => (depth, rows, true),
            Work::Server { .. } => return Err(Error::input("requests to the server cannot be timed at a depth")),
        };
        let state = (depth > 0).then(|| self.state(attention, depth, false)).transpose()?;
        let job = self.rig.job(
            side,
            attention.cache,
            Task::Time { depth, state, rows, all_logits, seconds: sizes.seconds },
        )?;
        Ok(Job { batch: job.batch.max(rows), flash_attention: attention.flash, ..job })
    }

    /// A saved cache for timing alone. A CPU's holds noise, and a GPU reads the tokens quickly enough.
    pub fn quick_state(&self, attention: Attention<'_>, depth: usize) -> Result<PathBuf> {
        self.state(attention, depth, !self.rig.options.has_gpu)
    }

    /// A saved cache of `depth` tokens. The defaults read them fastest, and stock does if the defaults cannot.
    fn state(&self, Attention { cache, flash }: Attention<'_>, depth: usize, is_noise: bool) -> Result<PathBuf> {
        // Without flash attention the cache holds V transposed.
        let state = self.rig.scratch.join(format!("state-{cache}-{flash}-{depth}-{is_noise}"));
        let save = |side: Side<'_>| {
            let side = self.rig.runnable(&side, cache);
            let job = self.rig.job(&side, cache, Task::SaveState { depth, state: state.clone(), is_noise })?;
            self.rig.probe(&side, &Job { flash_attention: flash, ..job })
        };
        if !state.exists() {
            save(self.rig.sides.defaults()).or_else(|_| save(Sides::stock(self.rig.stock)))?;
        }
        Ok(state)
    }

    /// `side` with `cache`, against stock with `reference_cache`.
    pub fn divergence(&self, side: &Side<'_>, cache: &str, reference_cache: &str) -> Result<(Divergence, Traces)> {
        self.diverge(side, cache, &Sides::stock(self.rig.stock), reference_cache, |job| job)
    }

    /// `side` against a `reference` that need not be stock.
    pub fn divergence_from(&self, reference: &Side<'_>, side: &Side<'_>, cache: &str) -> Result<Divergence> {
        Ok(self.diverge(side, cache, reference, cache, |job| job)?.0)
    }

    /// What a harmless change of rounding gives: stock with flash attention off, against on.
    pub fn floor(&self) -> Result<Divergence> {
        let stock = Sides::stock(self.rig.stock);
        // Where that changes nothing, as in an f32 model or one with no attention, another change is tried.
        // Flash attention would round an f32 cache to f16.
        for cache in ["f16", "f32"] {
            let floor = self.diverge(&stock, cache, &stock, "f16", |job| Job { flash_attention: false, ..job })?.0;
            if floor.decode.mean.min(floor.prompt.mean) > F32_NOISE {
                return Ok(floor);
            }
        }
        Ok(self.diverge(&stock, "f16", &stock, "f16", |job| Job { batch: 17, ..job })?.0)
    }

    fn diverge(
        &self,
        side: &Side<'_>,
        cache: &str,
        reference: &Side<'_>,
        reference_cache: &str,
        adjust: impl Fn(Job) -> Job,
    ) -> Result<(Divergence, Traces)> {
        let (side, sizes) = (&self.rig.runnable(side, cache), self.rig.options.sizes);
        let file = self.rig.scratch.join(format!("logits-{reference_cache}-{:.12}", reference.build.record.digest));
        let prefix = sizes.depth.max(1);
        let task = |is_reference| Task::Logits {
            prefix,
            // In a mixture of experts a few changed choices make most of the KLD, so one short batch says little.
            prompt_positions: sizes.batch.max(sizes.kld_positions).min(prefix),
            positions: sizes.kld_positions,
            file: file.clone(),
            is_reference,
        };
        let job = adjust(self.rig.job(side, cache, task(false))?);
        let key = format!("{job:?} {:?}", side.env);
        if let Some(known) = self.divergences.borrow().get(&key) {
            return Ok(known.clone());
        }
        if !file.exists() {
            let reference = self.rig.runnable(reference, reference_cache);
            let written = self.rig.probe(&reference, &self.rig.job(&reference, reference_cache, task(true))?);
            written.inspect_err(|_| drop(std::fs::remove_file(&file)))?;
        }
        let (outcome, traces) = self.rig.probe(side, &job)?;
        let divergence =
            outcome.divergence.ok_or_else(|| Error::failed(format!("the run of {} gave no logits", side.label)))?;
        self.divergences.borrow_mut().insert(key, (divergence, traces.clone()));
        Ok((divergence, traces))
    }

    /// How `side` with `cache` passes the budget of all patches together, against stock with its own defaults, if it does.
    pub fn excess_over_stock(&self, side: &Side<'_>, cache: &str) -> Result<Option<String>> {
        Ok(self.divergence(side, cache, "f16")?.0.excess(&self.floor()?, self.rig.options.defaults_budget))
    }

    /// Judges a kernel's own error, which was `found` against a reference with the same `cache`.
    pub fn own_error(&self, found: &Divergence, cache: &str, budget: f64) -> Result<OwnError> {
        let Some(excess) = found.excess(&self.floor()?, budget) else { return Ok(OwnError::Within) };
        if cache == "f16" {
            return Ok(OwnError::Over(excess));
        }
        // A quantized cache rounds again whatever changed before it, so even a harmless change can move the logits as far
        // as quantizing the cache does. That can excuse a kernel, but never show it to be right.
        let loss = self.divergence(&Sides::stock(self.rig.stock), cache, "f16")?.0;
        Ok(match found.excess(&loss, budget) {
            Some(_) => OwnError::Over(excess),
            None => OwnError::Hidden(format!(
                "{excess}, but the {cache} cache alone moves stock by {:.2e}, which hides a kernel's own error",
                loss.decode.mean
            )),
        })
    }
}

pub enum OwnError {
    Within,
    Hidden(String),
    Over(String),
}

impl Divergence {
    /// How it passes `budget` times `floor`, if it does. A budget of 0 asks for the reference's bits.
    pub fn excess(&self, floor: &Self, budget: f64) -> Option<String> {
        [("decode", self.decode, floor.decode), ("prompt", self.prompt, floor.prompt)].into_iter().find_map(
            |(path, found, floor)| {
                if found.broken > 0 {
                    Some(format!("the logits of {} {path} positions hold a NaN or an infinity", found.broken))
                } else if budget == 0.0 && !found.identical {
                    Some(format!("the {path} logits differ from stock's, with a KLD of {:.2e}", found.mean))
                } else {
                    // A floor that is no number shows nothing to be inside it.
                    (found.mean > budget * floor.mean || floor.mean.is_nan()).then(|| {
                        format!(
                            "the {path} KLD is {:.2e}, over its budget of {budget} times the floor of {:.2e}",
                            found.mean, floor.mean
                        )
                    })
                }
            },
        )
    }
}
