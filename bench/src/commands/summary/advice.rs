//! The one change that would help a user most.

use std::fmt;

use lf_overlay::Result;
use serde::Serialize;

use crate::commands::report::format::printable;
use crate::measurements::contest::{Contest, Run};
use crate::measurements::setup::{GENERATION, PROMPT, Setup};
use crate::processes::child::Traces;
use crate::processes::options::QUANTIZED_CACHE;
use crate::processes::rig::Rig;
use crate::stats::Ratio;

/// Each trial runs so often.
pub const ROUNDS: usize = 4;

/// Under this share of the work, what our kernels decline is the thing to change.
const GOOD_SHARE: f64 = 0.9;
/// A file with more bits for each weight has a much smaller form that is in common use.
const MANY_BITS: f64 = 6.5;

#[derive(Debug, Clone, Serialize)]
pub struct Advice {
    pub change: String,
    /// `None` for a change that was not tried here.
    pub measured: Option<Ratio>,
}

/// Another way to run our build, and what it would change.
pub struct Trial<'a> {
    setup: Setup<'a>,
    option: String,
    /// The kinds of work that the option acts on.
    kinds: &'static [usize],
}

pub fn trials<'a>(rig: &'a Rig<'_>, cores: usize, q8_0_is_harmless: bool) -> Vec<Trial<'a>> {
    let served = Setup::served(rig);
    let cache = match rig.served_cache() {
        "f16" => q8_0_is_harmless.then_some((QUANTIZED_CACHE, "halves the cache at no cost beyond rounding")),
        _ => Some(("f16", "takes more memory")),
    };
    let cache = cache.map(|(cache, effect)| Trial {
        setup: served.with_cache(cache),
        option: format!("`serve -- -ctk {cache} -ctv {cache}`, which {effect},"),
        kinds: &[PROMPT, GENERATION],
    });
    // Prefill is bound by arithmetic, which more threads may add to, and generation by memory.
    let threads = [("-tb", cores, &[PROMPT]), ("-t", served.threads / 2, &[GENERATION])].into_iter();
    let threads = threads.filter(|(_, count, _)| !rig.options.on_gpu() && *count > 1 && *count != served.threads);
    let threads = threads.map(|(option, count, kinds)| Trial {
        setup: served.with_threads(count),
        option: format!("`serve -- {option} {count}`"),
        kinds,
    });
    cache.into_iter().chain(threads).collect()
}

/// The trial that gains most, of those that clearly gain.
pub fn best_trial<'a>(
    served: Setup<'a>,
    trials: &[Trial<'a>],
    time: impl Fn(&Setup<'a>) -> Result<Run>,
) -> Result<Option<Advice>> {
    if trials.is_empty() {
        return Ok(None);
    }
    let mut contest = Contest::new(served, trials.iter().map(|trial| trial.setup.clone()));
    (0..ROUNDS).try_for_each(|_| contest.round(&time))?;
    let gains = trials.iter().zip(&contest.rivals).flat_map(|(trial, entry)| {
        trial.kinds.iter().map(|&kind| {
            let change = format!("{} speeds up {} at depth", trial.option, ["the prompt", "generation"][kind]);
            (change, Ratio::of(&entry.speeds(kind), &contest.ours.speeds(kind)))
        })
    });
    let best = gains.filter(|(_, ratio)| ratio.is_faster()).max_by(|a, b| a.1.speedup.total_cmp(&b.1.speedup));
    Ok(best.map(|(change, ratio)| Advice { change, measured: Some(ratio) }))
}

/// `ours` are the traces of a timed run.
pub fn untried(ours: &Traces, bits_per_weight: f64) -> Advice {
    let is_low = ours.work_share().is_some_and(|share| share < GOOD_SHARE);
    let declined = ours.log.lines().find_map(|line| line.split_once("leaves some calls to stock")).filter(|_| is_low);
    let change = match declined {
        Some((_, why)) => format!("a file or options that our kernels take; they now decline work{why}"),
        None if bits_per_weight > MANY_BITS => format!(
            "a Q4_K_M file of this model, at some cost in accuracy, since each generated token reads all the weights, \
             which now have {bits_per_weight:.1} bits each"
        ),
        None => "`serve --draft MODEL` with a small model of the same family, to speed up new text".to_owned(),
    };
    Advice { change, measured: None }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.measured {
            Some(ratio) => write!(f, "{} by {ratio}", self.change),
            None => write!(f, "{} (not measured)", printable(&self.change)),
        }
    }
}
