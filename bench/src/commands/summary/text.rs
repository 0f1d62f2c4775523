//! The summary for a model that generates text.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use serde::Serialize;

use crate::commands::summary::advice::{self, Advice};
use crate::commands::summary::lines::{self, Account, Lines};
use crate::commands::summary::schedule::{Line, Schedule, Step, TEXT_WISHES};
use crate::commands::summary::tasks::{AgentTask, Task};
use crate::commands::summary::text_steps::{Request, TextSteps, Timing};
use crate::measurements::accuracy::Accuracy;
use crate::measurements::contest::{Contest, Gain};
use crate::measurements::setup::{GENERATION, PROMPT, Setup};
use crate::processes::rig::Rig;

/// What did not fit the time, or the model's context, is `None`.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub model: String,
    pub hardware: Hardware,
    pub threads: usize,
    /// The tokens in the cache before the timings at depth.
    pub depth: usize,
    /// The cache type of our side.
    pub cache: String,
    pub prompt: Speed,
    pub generation: Speed,
    pub prompt_at_depth: Option<Speed>,
    pub generation_at_depth: Option<Speed>,
    pub accuracy: Option<Accuracy>,
    /// What a q8_0 cache would give, where our side has f16 and the model can take it.
    pub accuracy_with_q8_0: Option<Accuracy>,
    pub advice: Advice,
    /// Generation through the server, for a reply that repeats its prompt.
    pub repeating: Option<Speed>,
    pub agent_task: Option<AgentTask>,
    #[serde(flatten)]
    pub account: Account,
}

#[derive(Debug, Clone, Serialize)]
pub struct Speed {
    #[serde(flatten)]
    pub gain: Gain,
    /// Stock's, and the defaults'.
    pub tokens_per_second: [f64; 2],
    /// The tokens of a prompt's batch.
    pub batch: Option<usize>,
    /// The share of our process's multiply-adds in matmuls and attention that our kernels took, if the build counts them.
    pub work_share: Option<f64>,
}

impl Speed {
    fn of(contest: &Contest<Setup<'_>>, kind: usize, batch: Option<usize>) -> Option<Self> {
        let (gain, tokens_per_second) = contest.gain(kind)?;
        Some(Self { gain, tokens_per_second, batch, work_share: contest.ours.runs.last()?.sample.traces.work_share() })
    }

    /// The prompt's and generation's.
    fn both(Timing { contest, batch, .. }: &Timing<'_>) -> Option<(Self, Self)> {
        Self::of(contest, PROMPT, Some(*batch)).zip(Self::of(contest, GENERATION, None))
    }
}

pub fn summarize(rig: &Rig<'_>, hardware: Hardware, request: Request, lines: Lines<'_>) -> Result<Summary> {
    let (model, mut schedule) = (lines.heading(rig, &hardware), Schedule::new(TEXT_WISHES));
    let mut steps =
        rig.activity.step("taking a first look", || TextSteps::after_first_look(rig, request, hardware.cores))?;
    if steps.empty.contest.rounds() > 0 {
        schedule.note_done(Step::Round(Line::Speeds));
    }
    // The two most telling steps run before their turn, so that no other can take their time.
    rig.activity.step("taking a first look at depth", || schedule.advance(Line::Depth, &mut steps))?;
    let mut measure =
        |line, doing: &str, steps: &mut TextSteps<'_>| lines::measure(rig, &mut schedule, line, doing, steps);
    measure(Line::Accuracy, "comparing with stock's predictions", &mut steps)?;

    measure(Line::Speeds, "timing the prompt and generation", &mut steps)?;
    let (prompt, generation) = Speed::both(steps.best_look()).expect("the first look has a round");
    lines.show("Prompt", &prompt);
    lines.show("Generation", &generation);
    match prompt.work_share {
        Some(share) => lines.show("Our kernels", format_args!("took {:.0}% of the arithmetic", 100.0 * share)),
        None => lines.show("Our kernels", "their share of the work is not counted in this build"),
    }

    measure(Line::Depth, "timing both at depth", &mut steps)?;
    let (prompt_at_depth, generation_at_depth) = Speed::both(&steps.deep).unzip();
    if let Some((prompt, generation)) = prompt_at_depth.as_ref().zip(generation_at_depth.as_ref()) {
        lines.show("At depth", format_args!("with {} tokens in the cache", steps.deep.depth));
        lines.show("  Prompt", prompt);
        lines.show("  Generation", generation);
    }

    steps.accuracy.iter().for_each(|accuracy| lines.show("Accuracy", accuracy));

    measure(Line::Advice, "trying other options", &mut steps)?;
    let ours = &steps.best_look().contest.ours.runs[0].sample.traces;
    let advice = steps.advice.clone().unwrap_or_else(|| advice::untried(ours, request.bits_per_weight));
    lines.show("Best change", &advice);

    let note_if_too_long = |label: &str, task: &Task| {
        if !rig.options.holds(task.context()) {
            lines.show(label, format_args!("left out, since the model's context is under {} tokens", task.context()));
        }
    };
    measure(Line::Repeating, "timing an edit", &mut steps)?;
    let repeating = Speed::of(&steps.repeating.contest, 0, None);
    repeating.iter().for_each(|speed| lines.show("Repeating", speed));
    note_if_too_long("Repeating", &steps.repeating.task);

    measure(Line::Agent, "timing an agent's conversation", &mut steps)?;
    let agent_task = AgentTask::of(&steps.agent.contest);
    agent_task.iter().for_each(|task| lines.show("Agent task", task));
    note_if_too_long("Agent task", &steps.agent.task);

    Ok(Summary {
        account: lines.account(rig, &schedule, &steps),
        model,
        hardware,
        threads: rig.options.threads,
        depth: steps.deep.depth,
        cache: rig.served_cache().to_owned(),
        prompt,
        generation,
        prompt_at_depth,
        generation_at_depth,
        accuracy: steps.accuracy,
        accuracy_with_q8_0: steps.accuracy_with_q8_0,
        advice,
        repeating,
        agent_task,
    })
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gain, tokens_per_second: [stock, ours], batch, .. } = self;
        write!(f, "{gain}: {ours:.1} tokens/s against {stock:.1} for {}", gain.against())?;
        batch.iter().try_for_each(|batch| write!(f, ", in batches of {batch}"))
    }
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
