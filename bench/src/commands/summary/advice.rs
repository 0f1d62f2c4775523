//! The one change that would help a user most.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use lf_overlay::manifest::Work;
use serde::Serialize;

use crate::commands::report::format::printable;
use crate::commands::summary::text::{GENERATION, PROMPT, Speed};
use crate::measurements::meter::Meter;
use crate::processes::options::QUANTIZED_CACHE;
use crate::processes::probe::job::Job;
use crate::stats::{Ratio, abba};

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

/// The option that gains most, of those that clearly gain.
pub fn best_trial(meter: &Meter<'_, '_>, hardware: &Hardware, q8_0_is_harmless: bool) -> Result<Option<Advice>> {
    let rig = meter.rig;
    let (side, usual) = (rig.sides.defaults(), rig.options.threads);
    let job = |work: &Work, cache: &str| meter.timed_job(&side, work, cache, rig.options.sizes.depth);
    let mut trials = Vec::new();
    for (name, work) in [("the prompt", PROMPT), ("generation", GENERATION)] {
        let served = job(&work, rig.served_cache())?;
        if rig.served_cache() != "f16" {
            let change = format!("`serve -- -ctk f16 -ctv f16`, which takes more memory, speeds up {name}");
            trials.push((change, [served.clone(), job(&work, "f16")?]));
        } else if q8_0_is_harmless {
            let change = format!(
                "`serve -- -ctk q8_0 -ctv q8_0`, which halves the cache at no cost beyond rounding, speeds up {name}"
            );
            trials.push((change, [served.clone(), job(&work, QUANTIZED_CACHE)?]));
        }
        // Prefill is bound by arithmetic, which more threads may add to, and generation by memory.
        let (option, threads) = if work == PROMPT { ("-tb", hardware.cores) } else { ("-t", usual / 2) };
        if !rig.options.on_gpu() && threads > 1 && threads != usual {
            trials.push((
                format!("`serve -- {option} {threads}` speeds up {name}"),
                [served.clone(), Job { threads, ..served }],
            ));
        }
    }
    let mut gains = Vec::new();
    for (change, jobs) in trials {
        let speeds =
            abba(2, 2..=2, 1.0, |index| meter.time(&side, &jobs[index]).map(|sample| sample.tokens_per_second))?;
        gains.push((change, Ratio::of(&speeds[1], &speeds[0])));
    }
    let best =
        gains.into_iter().filter(|(_, ratio)| ratio.is_faster()).max_by(|a, b| a.1.speedup.total_cmp(&b.1.speedup));
    Ok(best.map(|(change, ratio)| Advice { change, measured: Some(ratio) }))
}

pub fn untried(speeds: [&Speed; 2], bits_per_weight: f64) -> Advice {
    let is_low = |speed: &&Speed| speed.work_share.is_some_and(|share| share < GOOD_SHARE);
    let declined = speeds.into_iter().filter(is_low).find_map(|speed| {
        speed.headline.samples[1].traces.log.lines().find_map(|line| line.split_once("leaves some calls to stock"))
    });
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
