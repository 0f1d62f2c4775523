//! The summary for an embedding model, a reranker or a projector.

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use lf_overlay::series::Series;
use serde::Serialize;

use crate::commands::summary::advice::{self, Advice};
use crate::commands::summary::lines::{self, Account, Lines};
use crate::commands::summary::schedule::{ENCODER_WISHES, Line, Schedule, Step, Steps};
use crate::measurements::contest::{Contest, Gain};
use crate::measurements::encoder::{Accuracy, EncoderMeter, Setup};
use crate::measurements::encoder_jobs::{Requests, Results};
use crate::processes::options::{Encoder, EncoderJob};
use crate::processes::rig::Rig;
use crate::stats::Ratio;

/// What did not fit the time is `None`.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub model: String,
    pub hardware: Hardware,
    pub threads: usize,
    pub job: EncoderJob,
    #[serde(flatten)]
    pub gain: Gain,
    /// Stock's, and the defaults'.
    pub seconds: [f64; 2],
    pub accuracy: Option<Accuracy>,
    /// What the file gives when it is quantized, where it has floats.
    pub accuracy_with_q8_0: Option<Accuracy>,
    pub advice: Option<Advice>,
    #[serde(flatten)]
    pub account: Account,
}

struct EncoderSteps<'r, 'a> {
    rig: &'r Rig<'a>,
    meter: EncoderMeter<'r, 'a>,
    has_float_weights: bool,
    contest: Contest<Setup<'a>>,
    references: [Results; 2],
    accuracy: Option<Accuracy>,
    accuracy_with_q8_0: Option<Accuracy>,
    advice: Option<Advice>,
}

fn no_change(why: &str) -> Advice {
    Advice { change: format!("none, since {why}"), measured: None }
}

impl EncoderSteps<'_, '_> {
    fn try_q8_0(&mut self) -> Result<Advice> {
        let meter = &self.meter;
        let Some(quantized) = self.rig.if_it_runs(meter.quantized())? else {
            return Ok(no_change("llama-quantize does not take this file"));
        };
        let accuracy = meter.accuracy(&meter.run(&quantized, Requests::Together)?.0, &self.references, true);
        let cost = meter.describe(accuracy);
        self.accuracy_with_q8_0 = Some(accuracy);
        if !accuracy.is_within_budget {
            return Ok(no_change(&format!("with Q8_0 weights {cost}")));
        }
        let mut contest = Contest::new(quantized, [meter.ours.clone()]);
        (0..advice::ROUNDS).try_for_each(|_| contest.round(|setup| meter.time(setup)))?;
        let gain = Ratio::of(&contest.ours.speeds(0), &contest.rivals[0].speeds(0));
        let change = format!("a copy from `llama-quantize FILE OUT Q8_0`, with which {cost}, speeds it up");
        Ok(match gain.is_faster() {
            true => Advice { change, measured: Some(gain) },
            false => no_change(&format!("Q8_0 weights give only {gain}")),
        })
    }
}

impl Steps for EncoderSteps<'_, '_> {
    fn seconds_left(&self) -> f64 {
        self.rig.seconds_left()
    }

    fn estimate(&self, step: Step, count: usize) -> Option<f64> {
        let (stock, ours) = (self.contest.rivals[0].seconds()?, self.contest.ours.seconds()?);
        // A run that is compared also predicts a text after the image, which takes about as long again.
        let compared = if self.meter.job == EncoderJob::Image { 2.0 } else { 1.0 };
        let each = match step {
            Step::Round(Line::Speeds) => self.contest.round_seconds()?,
            Step::Round(Line::Accuracy) => compared * (2.0 * stock + ours),
            Step::Round(Line::Advice) if self.has_float_weights => {
                (1.0 + compared + 2.0 * advice::ROUNDS as f64) * ours
            }
            // One run, and three more if it stays.
            Step::Search(Line::Speeds) => 4.0 * stock,
            _ => return None,
        };
        Some(count as f64 * each)
    }

    fn run(&mut self, step: Step) -> Result<()> {
        let meter = &self.meter;
        match step {
            Step::Round(Line::Speeds) => self.contest.round(|setup| meter.time(setup))?,
            Step::Round(Line::Accuracy) => {
                self.references = meter.references()?;
                let ours = meter.run(&meter.ours, Requests::Together)?.0;
                self.accuracy = Some(meter.accuracy(&ours, &self.references, false));
            }
            Step::Round(Line::Advice) => self.advice = Some(self.try_q8_0()?),
            Step::Search(Line::Speeds) => {
                let others = vec![meter.stock_without_flash_attention()];
                self.contest.search(others, |setup| self.rig.if_it_runs(meter.time(setup)))?;
                self.contest.drop_losers();
            }
            _ => unreachable!("it has no estimate"),
        }
        Ok(())
    }
}

pub fn summarize_encoder(
    rig: &Rig<'_>,
    encoder: &Encoder,
    series: &Series,
    hardware: Hardware,
    lines: Lines<'_>,
) -> Result<Summary> {
    let (meter, job, model) = (EncoderMeter::new(rig, encoder, series), encoder.job, lines.heading(rig, &hardware));
    let mut steps = EncoderSteps {
        rig,
        contest: Contest::new(meter.ours.clone(), [meter.stock.clone()]),
        meter,
        has_float_weights: encoder.has_float_weights,
        references: Default::default(),
        accuracy: None,
        accuracy_with_q8_0: None,
        advice: (!encoder.has_float_weights).then(|| no_change("the file is already quantized")),
    };
    let mut schedule = Schedule::new(ENCODER_WISHES);
    rig.activity.step("taking a first look", || steps.run(Step::Round(Line::Speeds)))?;
    schedule.note_done(Step::Round(Line::Speeds));
    let mut measure =
        |line, doing: &str, steps: &mut EncoderSteps<'_, '_>| lines::measure(rig, &mut schedule, line, doing, steps);

    measure(Line::Speeds, "timing", &mut steps)?;
    let (gain, speeds) = steps.contest.gain(0).expect("the first look is a round");
    let seconds @ [stock, ours] = speeds.map(f64::recip);
    lines.show(
        job.label(),
        format_args!("{gain}: {ours:.2} s {}, against {stock:.2} for {}", job.work(), gain.against()),
    );

    measure(Line::Accuracy, "comparing with stock's results", &mut steps)?;
    if let Some(accuracy) = steps.accuracy {
        let verdict = if accuracy.is_within_budget { "no cost beyond rounding" } else { "WORSE than it should be" };
        lines.show("Accuracy", format_args!("{verdict}: {}", steps.meter.describe(accuracy)));
    }

    measure(Line::Advice, "trying Q8_0", &mut steps)?;
    if let Some(advice) = &steps.advice {
        lines.show("Best change", if advice.measured.is_some() { advice.to_string() } else { advice.change.clone() });
    }
    let account = lines.account(rig, &schedule, &steps);
    let EncoderSteps { accuracy, accuracy_with_q8_0, advice, .. } = steps;
    let threads = rig.options.threads;
    Ok(Summary { model, hardware, threads, job, gain, seconds, accuracy, accuracy_with_q8_0, advice, account })
}
