//! `bench --summary`: whether the overlay is worth it for one model, in a few lines.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use lf_overlay::manifest::Work;
use serde::Serialize;

use crate::commands::report::format::printable;
use crate::commands::summary::advice::{self, Advice};
use crate::commands::summary::tasks::{self, AgentTask};
use crate::measurements::headline::Headline;
use crate::measurements::meter::Meter;
use crate::processes::child::Traces;
use crate::processes::options::Attention;
use crate::processes::options::QUANTIZED_CACHE;
use crate::processes::rig::Rig;

pub const PROMPT: Work = Work::Prefill { at_depth: true };
pub const GENERATION: Work = Work::Verify { rows: 1 };

const STEPS: usize = 6;

#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub model: String,
    pub hardware: Hardware,
    pub threads: usize,
    /// The tokens in the cache before each timing.
    pub depth: usize,
    /// The cache type of our side.
    pub cache: String,
    pub prompt: Speed,
    pub generation: Speed,
    pub accuracy: Accuracy,
    /// What a q8_0 cache would give, where our side has f16 and the model can take it.
    pub accuracy_with_q8_0: Option<Accuracy>,
    pub advice: Advice,
    /// Generation through the server, for a reply that repeats its prompt. This and the next need a long enough context.
    pub repeating: Option<Headline>,
    pub agent_task: Option<AgentTask>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Speed {
    #[serde(flatten)]
    pub headline: Headline,
    /// The share of the multiply-adds in matmuls and attention that our kernels took, if the build counts them.
    pub work_share: Option<f64>,
}

/// Of the defaults against stock with its own defaults.
#[derive(Debug, Clone, Serialize)]
pub struct Accuracy {
    pub kld: f64,
    pub kld_floor: f64,
    pub top1: f64,
    /// How often stock's likeliest token survives a harmless change of rounding.
    pub top1_floor: f64,
    /// How it passes its budget, if it does.
    pub over_budget: Option<String>,
}

/// Shows the summary's lines, each as soon as it is known.
#[derive(Clone, Copy)]
pub struct Lines<'a>(pub &'a dyn Fn(&str));

impl Lines<'_> {
    pub(crate) fn heading(self, rig: &Rig<'_>, hardware: &Hardware) -> String {
        let model = rig.options.model.file_name().unwrap_or_default().display().to_string();
        (self.0)(&printable(&format!("{model} on {hardware}; {} threads", rig.options.threads)));
        model
    }

    pub(crate) fn show(self, label: &str, text: impl fmt::Display) {
        let labels = [format!("{label}:")].into_iter().chain(std::iter::repeat(String::new()));
        text.to_string().lines().zip(labels).for_each(|(line, label)| (self.0)(&format!("{label:<14}{line}")));
    }
}

pub fn summarize(rig: &Rig<'_>, hardware: Hardware, bits_per_weight: f64, lines: Lines<'_>) -> Result<Summary> {
    let (meter, sizes, cache) = (Meter::new(rig), rig.options.sizes, rig.served_cache());
    let model = lines.heading(rig, &hardware);
    let speed = |step: &str, label: &str, work: &Work| {
        let headline =
            rig.activity.step(step, || meter.headline(work, sizes.depth, sizes.blocks[0]..=sizes.blocks[1]))?;
        lines.show(label, &headline);
        Ok(Speed { work_share: work_share(&headline.samples[1].traces), headline })
    };
    let prompt = speed(&format!("1 of {STEPS}: timing the prompt"), "Prompt", &PROMPT)?;
    let generation = speed(&format!("2 of {STEPS}: timing generation"), "Generation", &GENERATION)?;
    match [&prompt, &generation].map(|speed| speed.work_share.map(|share| 100.0 * share)) {
        [Some(prompt), Some(generation)] => lines.show(
            "Our kernels",
            format_args!("took {prompt:.0}% of the prompt's arithmetic and {generation:.0}% of generation's"),
        ),
        _ => lines.show("Our kernels", "their share of the work is not counted in this build"),
    }
    let step = |number: usize, doing: &str| {
        let left: f64 =
            tokens_of_steps(rig)[number - 3..].iter().map(|it| seconds_for(it, [&prompt, &generation])).sum();
        format!("{number} of {STEPS}, with about {:.0} min to go: {doing}", (left / 60.0).ceil())
    };

    let (accuracy, accuracy_with_q8_0) = rig.activity.step(&step(3, "comparing with stock's predictions"), || {
        // A cache that the model cannot run with is merely not advised.
        let is_open = cache == "f16" && rig.other_cache() == Some(QUANTIZED_CACHE);
        Ok((accuracy(&meter, cache)?, is_open.then(|| accuracy(&meter, QUANTIZED_CACHE)).and_then(Result::ok)))
    })?;
    lines.show("Accuracy", &accuracy);
    let q8_0_is_harmless = accuracy_with_q8_0.as_ref().is_some_and(|accuracy| accuracy.over_budget.is_none());
    let tried = rig
        .activity
        .step(&step(4, "trying other options"), || advice::best_trial(&meter, &hardware, q8_0_is_harmless))?;
    let advice = tried.unwrap_or_else(|| advice::untried([&prompt, &generation], bits_per_weight));
    lines.show("Best change", &advice);

    let (mut repeating, mut agent_task) = (None, None);
    if rig.options.can_chat {
        let (headline, drafter) = rig.activity.step(&step(5, "timing an edit"), || tasks::repeating(rig))?;
        lines.show("Repeating", repeating.insert(headline));
        // A conversation has both kinds of work, so only options that won both are worth trying.
        let attention = Some(prompt.headline.attention).filter(|it| *it == generation.headline.attention);
        let task = rig.activity.step(&step(6, "timing an agent's conversation"), || {
            tasks::agent(rig, attention.unwrap_or(Attention::STOCK), drafter)
        })?;
        lines.show("Agent task", agent_task.insert(task));
    } else {
        lines.show("Agent task", "left out, since the model's context is under 2048 tokens");
    }
    Ok(Summary {
        model,
        hardware,
        threads: rig.options.threads,
        depth: sizes.depth,
        cache: cache.to_owned(),
        prompt,
        generation,
        accuracy,
        accuracy_with_q8_0,
        advice,
        repeating,
        agent_task,
    })
}

/// For each step from the third, about how many tokens stock reads and generates, and how many we do.
fn tokens_of_steps(rig: &Rig<'_>) -> [[[f64; 2]; 2]; 4] {
    let sizes = rig.options.sizes;
    let (depth, known) = (sizes.depth as f64, sizes.kld_positions as f64);
    let [accuracy, trials] = [[[2.0 * depth, known]; 2], [[0.0; 2], [8.0 * sizes.batch as f64, 100.0]]];
    let if_chatting = |tokens| if rig.options.can_chat { tokens } else { [[0.0; 2]; 2] };
    [accuracy, trials, if_chatting(tasks::REPEATING_TOKENS), if_chatting(tasks::AGENT_TOKENS)]
}

fn seconds_for(tokens: &[[f64; 2]; 2], speeds: [&Speed; 2]) -> f64 {
    let of = |side: usize, kind: usize| tokens[side][kind] / speeds[kind].headline.tokens_per_second[side];
    of(0, 0) + of(0, 1) + of(1, 0) + of(1, 1)
}

fn accuracy(meter: &Meter<'_, '_>, cache: &str) -> Result<Accuracy> {
    let (found, floor) = (meter.divergence(&meter.rig.sides.defaults(), cache, "f16")?.0, meter.floor()?);
    Ok(Accuracy {
        kld: found.decode.mean,
        kld_floor: floor.decode.mean,
        top1: found.decode.top1,
        top1_floor: floor.decode.top1,
        over_budget: found.excess(&floor, meter.rig.options.defaults_budget),
    })
}

fn work_share(traces: &Traces) -> Option<f64> {
    let work = traces.counts.values().filter_map(|counts| counts.work);
    let (ran, all) = work.fold((0.0, 0.0), |(ran, all), work| (ran + work.ran, all + work.ran + work.declined));
    (all > 0.0).then(|| ran / all)
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [ours, stocks] = [self.top1, self.top1_floor].map(|share| 100.0 * share);
        match &self.over_budget {
            Some(excess) => writeln!(f, "WORSE than it should be: {excess}; `llama-overlay verify` names the patch"),
            None => writeln!(
                f,
                "no cost beyond rounding: a KLD of {:.1e}, and stock's likeliest token {ours:.1}% of the time",
                self.kld
            ),
        }?;
        write!(f, "(stock against itself, with a harmless change of rounding: {:.1e} and {stocks:.1}%)", self.kld_floor)
    }
}
