//! The summary for an embedding model, a reranker or a projector.

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use lf_overlay::series::Series;
use serde::Serialize;

use crate::commands::summary::advice::Advice;
use crate::commands::summary::text::Lines;
use crate::measurements::encoder::{Accuracy, EncoderMeter};
use crate::measurements::encoder_jobs::Requests;
use crate::processes::options::{Encoder, EncoderJob};
use crate::processes::rig::Rig;
use crate::stats::Ratio;

#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub model: String,
    pub hardware: Hardware,
    pub threads: usize,
    pub job: EncoderJob,
    #[serde(flatten)]
    pub ratio: Ratio,
    /// Stock's at its best, and the defaults'.
    pub seconds: [f64; 2],
    pub stock_options: String,
    pub accuracy: Accuracy,
    /// What the file gives when it is quantized, where it has floats.
    pub accuracy_with_q8_0: Option<Accuracy>,
    pub advice: Advice,
}

pub fn summarize_encoder(
    rig: &Rig<'_>,
    encoder: &Encoder,
    series: &Series,
    hardware: Hardware,
    lines: Lines<'_>,
) -> Result<Summary> {
    let (meter, job, model) = (EncoderMeter::new(rig, encoder, series), encoder.job, lines.heading(rig, &hardware));
    let (references, accuracy) = rig.activity.step("1 of 3: comparing with stock's results", || {
        let references = meter.references()?;
        let accuracy = meter.accuracy(&meter.run(&meter.ours, Requests::Together)?.0, &references, false);
        Ok((references, accuracy))
    })?;
    let verdict = if accuracy.is_within_budget { "no cost beyond rounding" } else { "WORSE than it should be" };
    lines.show("Accuracy", format_args!("{verdict}: {}", meter.describe(accuracy)));

    let is_faster_without = references[1].seconds < references[0].seconds;
    let best = if is_faster_without { meter.stock_without_flash_attention() } else { meter.stock.clone() };
    let (ratio, [stock, ours]) = rig.activity.step("2 of 3: timing", || meter.compare([&best, &meter.ours]))?;
    let (verdict, work, stock_options) = (ratio.verdict(), job.work(), best.attention.to_string());
    let text = format!("{verdict}, {ratio}: {ours:.2} s {work}, against {stock:.2} for stock with {stock_options}");
    lines.show(job.label(), text);

    let (accuracy_with_q8_0, advice) = rig.activity.step("3 of 3: trying Q8_0", || {
        let keep = |why: String| Advice { change: format!("none, since {why}"), measured: None };
        if !encoder.has_float_weights {
            return Ok((None, keep("the file is already quantized".to_owned())));
        }
        let Ok(quantized) = meter.quantized(&encoder.file) else {
            return Ok((None, keep("llama-quantize does not take this file".to_owned())));
        };
        let accuracy = meter.accuracy(&meter.run(&quantized, Requests::Together)?.0, &references, true);
        if !accuracy.is_within_budget {
            return Ok((Some(accuracy), keep(format!("with Q8_0 weights {}", meter.describe(accuracy)))));
        }
        let (gain, cost) = (meter.compare([&meter.ours, &quantized])?.0, meter.describe(accuracy));
        let change = format!("a copy from `llama-quantize FILE OUT Q8_0`, with which {cost}, speeds it up");
        let advice = match gain.is_faster() {
            true => Advice { change, measured: Some(gain) },
            false => keep(format!("Q8_0 weights give only {gain}")),
        };
        Ok((Some(accuracy), advice))
    })?;
    lines.show("Best change", if advice.measured.is_some() { advice.to_string() } else { advice.change.clone() });
    let (threads, seconds) = (rig.options.threads, [stock, ours]);
    Ok(Summary { model, hardware, threads, job, ratio, seconds, stock_options, accuracy, accuracy_with_q8_0, advice })
}
