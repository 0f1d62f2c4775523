//! The checks for an embedding model, a reranker or a projector.

use lf_overlay::Result;
use lf_overlay::series::Series;

use crate::commands::verify::checks::{Check, Checks};
use crate::measurements::encoder::{EncoderMeter, Setup};
use crate::measurements::encoder_jobs::{Requests, Results};
use crate::measurements::finding::Status;
use crate::processes::options::Encoder;
use crate::processes::rig::Rig;

pub fn verify_encoder(
    rig: &Rig<'_>,
    encoder: &Encoder,
    series: &Series,
    only: Option<&[&str]>,
    skip_fixes: bool,
    show: &dyn Fn(&Check),
) -> Result<Vec<Check>> {
    let (meter, mut checks) = (EncoderMeter::new(rig, encoder, series), Checks::new(only, show));
    let references = meter.references()?;
    let judge = |holds: bool, detail: String| Ok((if holds { Status::Passed } else { Status::Failed }, detail));
    let equal = |found: &Results, wanted: &Results, what: &str| match found.rows == wanted.rows {
        true => judge(!found.rows.is_empty(), format!("all {} results equal {what}, bit for bit", found.rows.len())),
        false => {
            judge(false, format!("{} is {:.1e} against {what}", meter.job.measure(), meter.job.distance(found, wanted)))
        }
    };
    let mut any = checks.run("off", "GGML_LF_ALL=0", &|| match rig.has_real_stock() {
        true => {
            let all_off = Setup { side: rig.sides.all_off(), ..meter.stock.clone() };
            // Stock's bits depend on its batches, which only requests that come one by one fix.
            let [ours, stock] = [&all_off, &meter.stock].map(|setup| meter.run(setup, Requests::OneByOne));
            equal(&ours?.0, &stock?.0, "stock's")
        }
        false => Ok((Status::Unchecked, "a package has no stock build to compare with".to_owned())),
    });
    any |= !skip_fixes && checks.run_reproducers(rig, series) && only.is_some();
    let (together, traces) = meter.run(&meter.ours, Requests::Together)?;
    let has_run = traces.counts.values().any(|counts| counts.ran > 0);
    any |= checks.run("all", "All defaults", &|| {
        let accuracy = meter.accuracy(&together, &references, false);
        judge(accuracy.is_within_budget, meter.describe(accuracy))
    });
    any |= checks.run("same", "The same answer", &|| match rig.options.has_gpu {
        true => Ok((Status::Unchecked, "it is promised only on a CPU".to_owned())),
        false => {
            let other = Setup { threads: if meter.ours.threads == 1 { 2 } else { 1 }, ..meter.ours.clone() };
            equal(&meter.run(&other, Requests::OneByOne)?.0, &together, "those of other batches and threads")
        }
    });
    Ok(checks.finish(has_run && any))
}
