//! For a model that generates text: with everything off the build is stock, exact patches are exact, numeric ones keep
//! their budgets, planted facts are recalled, the same tokens give the same logits, and each fix corrects its fault.

use lf_overlay::Result;
use lf_overlay::manifest::{Class, Manifest, Scenario, Work};
use lf_overlay::series::Series;

use crate::commands::verify::checks::{Check, Checks};
use crate::measurements::finding::{Finding, Status};
use crate::measurements::meter::{Meter, OwnError};
use crate::processes::options::QUANTIZED_CACHE;
use crate::processes::probe::job::{Divergence, Task};
use crate::processes::probe::recall;
use crate::processes::rig::Rig;
use crate::processes::sides::{Side, Sides};

/// Runs every check, or `only` some.
pub fn verify(
    rig: &Rig<'_>,
    series: &Series,
    only: Option<&[&str]>,
    skip_fixes: bool,
    show: &dyn Fn(&Check),
) -> Vec<Check> {
    let (meter, mut checks) = (Meter::new(rig), Checks::new(only, show));
    let caches = rig.options.cache.as_deref().map_or(vec!["f16", QUANTIZED_CACHE], |cache| vec![cache]);
    let (mut any_patch, mut any_other) = (false, false);
    for cache in &caches {
        any_other |= checks.run("off", &format!("GGML_LF_ALL=0, {cache} cache"), &|| check_all_off(&meter, cache));
    }
    for patch in series.numbered() {
        let manifest = &patch.manifest;
        if let Some(scenario) = &manifest.scenario {
            any_patch |= checks.run(&manifest.id, &manifest.name, &|| check_patch(&meter, manifest, scenario));
        }
    }
    any_other |= !skip_fixes && checks.run_reproducers(rig, series);
    for cache in &caches {
        any_other |= checks.run("all", &format!("All defaults, {cache} cache"), &|| check_defaults(&meter, cache));
    }
    any_other |= checks.run("recall", "Exact recall", &|| check_recall(rig));
    for cache in &caches {
        any_other |= checks.run("same", &format!("The same answer, {cache} cache"), &|| check_same_answer(rig, cache));
    }
    checks.finish(any_patch || (only.is_some() && any_other))
}

fn check_all_off(meter: &Meter<'_, '_>, cache: &str) -> Result<Finding> {
    if !meter.rig.has_real_stock() {
        return Ok((Status::Unchecked, "a package has no stock build to compare with".to_owned()));
    }
    if meter.rig.has_stand_in(cache) {
        return Ok((Status::Unchecked, "stock aborts on this model with this cache".to_owned()));
    }
    meter.divergence(&meter.rig.sides.all_off(), cache, cache).map(|(found, _)| judge(&found, &found, 0.0))
}

/// What `serve` runs against stock's defaults, over twice the length that the KLD covers.
fn check_recall(rig: &Rig<'_>) -> Result<Finding> {
    let length = 2 * (rig.options.sizes.depth + rig.options.sizes.kld_positions);
    let ask = |side: Side<'_>, cache| rig.probe(&side, &rig.job(&side, cache, Task::Recall { length })?);
    let (ours, traces) = ask(rig.sides.defaults(), rig.served_cache())?;
    if traces.counts.values().all(|counts| counts.ran == 0) {
        return Ok((Status::Unchecked, "no patch ran".to_owned()));
    }
    let stock = ask(Sides::stock(rig.stock), "f16")?.0.recall;
    let (ours, planted) = (ours.recall.copied, recall::FACTS);
    let counts = format!(
        "{ours} of {planted} numbers and identifiers are copied from {length} tokens, and {} by stock",
        stock.copied
    );
    Ok(match stock.surely_copied {
        sure if sure < planted / 4 => (Status::Unchecked, format!("this model is sure of too few: {counts}")),
        sure if ours < sure => (Status::Failed, format!("only {counts}")),
        _ => (Status::Passed, counts),
    })
}

/// What `serve` runs is held to stock's own defaults, so that the cost of its cache counts too.
fn check_defaults(meter: &Meter<'_, '_>, cache: &str) -> Result<Finding> {
    let (rig, is_served) = (meter.rig, cache == meter.rig.served_cache());
    let (found, traces) = meter.divergence(&rig.sides.defaults(), cache, if is_served { "f16" } else { cache })?;
    let finding = match is_served {
        true => judge(&found, &meter.floor()?, rig.options.defaults_budget),
        false => judge_own_error(meter, &found, cache, rig.options.defaults_budget)?,
    };
    let is_empty = finding.0 == Status::Passed && traces.counts.values().all(|counts| counts.ran == 0);
    Ok(if is_empty { (Status::Unchecked, "no patch ran".to_owned()) } else { finding })
}

fn judge_own_error(meter: &Meter<'_, '_>, found: &Divergence, cache: &str, budget: f64) -> Result<Finding> {
    Ok(match meter.own_error(found, cache, budget)? {
        OwnError::Hidden(why) => (Status::Unchecked, why),
        OwnError::Within | OwnError::Over(_) => judge(found, &meter.floor()?, budget),
    })
}

fn check_same_answer(rig: &Rig<'_>, cache: &str) -> Result<Finding> {
    if rig.options.has_gpu {
        return Ok((Status::Unchecked, "it is promised only on a CPU".to_owned()));
    }
    let side = rig.sides.defaults();
    let (outcome, traces) = rig.probe(&side, &rig.job(&side, cache, Task::SameAnswer)?)?;
    if traces.counts.values().all(|counts| counts.ran == 0) {
        return Ok((Status::Unchecked, "no patch ran".to_owned()));
    }
    Ok(match outcome.difference {
        Some(difference) => (Status::Failed, difference),
        None => (Status::Passed, "the batch, another client and the threads change no bit of the logits".to_owned()),
    })
}

fn judge(found: &Divergence, floor: &Divergence, budget: f64) -> Finding {
    let within = || {
        let (decode, prompt) = ((found.decode.mean, floor.decode.mean), (found.prompt.mean, floor.prompt.mean));
        format!(
            "KLD {:.2e} (floor {:.2e}), prompt {:.2e} (floor {:.2e}); budget {budget} times the floor",
            decode.0, decode.1, prompt.0, prompt.1
        )
    };
    match found.excess(floor, budget) {
        Some(excess) => (Status::Failed, excess),
        None if budget == 0.0 => (Status::Passed, "logits equal stock's bit for bit".to_owned()),
        None => (Status::Passed, within()),
    }
}

fn check_patch<'r>(meter: &Meter<'r, '_>, manifest: &Manifest, scenario: &'r Scenario) -> Result<Finding> {
    if let Some(reason) = meter.obstacle(manifest, scenario) {
        return Ok((Status::Unchecked, format!("it never ran: {reason}")));
    }
    if manifest.class == Class::Behavioural {
        return Ok((Status::Unchecked, "it changes what is generated on purpose".to_owned()));
    }
    if !meter.promises_same_replies(scenario) {
        return Ok((Status::Unchecked, "it keeps replies the same only on a CPU".to_owned()));
    }
    let (id, cache) = (manifest.id.as_str(), meter.cache_of(scenario));
    let [reference, alone] = meter.rig.sides.alone(id, scenario, meter.rig.stock);
    let never_ran = |why: String| Ok((Status::Unchecked, format!("it never ran: {why}")));
    if matches!(scenario.work, Work::Server { .. }) {
        let logprobs = manifest.class == Class::Exact;
        let patched = meter.sample(&alone, &scenario.work, cache, logprobs)?;
        if patched.traces.ran(id) == 0 {
            return never_ran(patched.traces.why_not(id, scenario));
        }
        let what = if logprobs { "replies and log-probabilities" } else { "replies" };
        let is_same = meter.sample(&reference, &scenario.work, cache, logprobs)?.replies == patched.replies;
        return Ok(if is_same {
            (Status::Passed, format!("the server's {what} are the same"))
        } else {
            (Status::Failed, format!("the server's {what} differ with the patch on"))
        });
    }
    let (found, traces) = meter.divergence(&alone, cache, cache)?;
    if traces.ran(id) == 0 {
        return never_ran(traces.why_not(id, scenario));
    }
    judge_own_error(meter, &found, cache, manifest.budget(meter.rig.options.on_gpu()))
}
