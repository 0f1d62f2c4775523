//! `bench`: a row for each patch, and one for all the defaults against stock.

use lf_overlay::Result;
use lf_overlay::build::Build;
use lf_overlay::manifest::{Class, Judge, Manifest, Scenario, Work};
use lf_overlay::series::Patch;

use crate::commands::report::format::{Comparison, DepthPoint, Failure, Memory, PeerColumn, Report, Row, Verdict};
use crate::measurements::meter::{Meter, OwnError};
use crate::measurements::peer::{Peer, llama_bench};
use crate::measurements::sample::Sample;
use crate::processes::options::Sizes;
use crate::processes::probe::job::Divergence;
use crate::processes::rig::Rig;
use crate::processes::sides::Side;
use crate::stats::{Ratio, abba, median};

/// A memory patch must save this share to count.
const LEAST_SAVING: f64 = 0.01;

/// The rows that the user's own diffs get.
const DIFF_WORK: [(&str, Work); 2] =
    [("diffs", Work::Prefill { at_depth: true }), ("diffs-decode", Work::Verify { rows: 1 })];

pub struct Selection<'a> {
    pub patches: Vec<&'a Patch>,
    /// Whether to measure all the defaults against stock.
    pub defaults: bool,
    /// Whether to measure them at several depths too.
    pub depths: bool,
    /// The same build without the user's diffs, if they are to be measured.
    pub without_diffs: Option<Build>,
    pub peer: Option<Peer>,
}

/// Fills `report`. A row that fails goes into its `failures`, and `save` is called after each row.
pub fn bench(
    rig: &Rig<'_>,
    selection: &Selection<'_>,
    report: &mut Report,
    save: &dyn Fn(&Report) -> Result<()>,
) -> Result<()> {
    let run = Run { meter: Meter::new(rig), peer: selection.peer.as_ref() };
    let diff_rows: Vec<_> =
        selection.without_diffs.iter().flat_map(|build| DIFF_WORK.map(|row| (build, row))).collect();
    let steps =
        selection.patches.len() + diff_rows.len() + usize::from(selection.defaults) + usize::from(selection.depths);
    let mut done = 0;
    let mut step = |id: &str, report: &mut Report, measure: &dyn Fn(&mut Report) -> Result<String>| {
        done += 1;
        match rig.activity.step(&format!("measuring {id} ({done} of {steps})"), || measure(report)) {
            Ok(summary) => eprintln!("{id}: {summary}"),
            Err(error) => {
                eprintln!("{id}: {error}");
                report.failures.push(Failure { patch: id.to_owned(), error: error.to_string() });
            }
        }
        save(report)
    };
    for patch in &selection.patches {
        step(patch.id(), report, &|report| {
            let row = run.patch(&patch.manifest)?;
            let summary = row.summary();
            report.patches.push(row);
            Ok(summary)
        })?;
    }
    for (without, (id, work)) in &diff_rows {
        step(id, report, &|report| {
            let row = run.diffs(id, work, without)?;
            let summary = row.summary();
            report.patches.push(row);
            Ok(summary)
        })?;
    }
    if selection.defaults {
        step("all", report, &|report| Ok(report.defaults.insert(run.defaults()?).summary()))?;
    }
    if selection.depths {
        step("depths", report, &|report| {
            report.depths = run.depths()?;
            Ok("done".to_owned())
        })?;
    }
    Ok(())
}

struct Run<'r, 'a> {
    meter: Meter<'r, 'a>,
    peer: Option<&'r Peer>,
}

impl<'r> Run<'r, '_> {
    fn patch(&self, manifest: &'r Manifest) -> Result<Row> {
        let (rig, id) = (self.meter.rig, manifest.id.as_str());
        let Some(scenario) = &manifest.scenario else {
            let reason = Some("a fix has no speed to measure; `verify` runs its reproducer".to_owned());
            return Ok(Row { reason, ..Row::never_ran(id, &manifest.name, "none".to_owned()) });
        };
        let cache = self.meter.cache_of(scenario);
        let mut row = Row::never_ran(id, &manifest.name, self.describe(&scenario.work, cache));
        if scenario.judge == Judge::Pause {
            row.work += ", longest pause";
        }
        if let Some(reason) = self.meter.obstacle(manifest, scenario) {
            return Ok(Row { reason: Some(reason.to_owned()), ..row });
        }
        let alone = rig.sides.alone(id, scenario, rig.stock);
        let first = self.meter.sample(&alone[1], &scenario.work, cache, false)?;
        row.ran = first.traces.ran(id);
        if row.ran == 0 {
            return Ok(Row { reason: Some(first.traces.why_not(id, scenario)), ..row });
        }
        let reference = if alone[0].build.record.stock { "stock" } else { "all off" };
        row.against = Some(if cache == "f16" { reference.to_owned() } else { format!("{reference}, {cache} cache") });
        let without = rig.sides.without(id, scenario);
        let has_logits = !matches!(scenario.work, Work::Server { .. });
        let replies_differ;
        (row.alone, replies_differ) = self.compare(&alone, scenario, cache)?;
        if has_logits {
            row.kld_budget = (manifest.class != Class::Behavioural).then(|| manifest.budget(rig.options.on_gpu()));
            let found = self.add_kld(&mut row.alone, &alone[1], cache, cache)?;
            row.reason = row.kld_budget.map_or(Ok(None), |budget| self.own_excess(id, &found, cache, budget))?;
        } else if replies_differ && matches!(manifest.class, Class::Exact | Class::ExactText) {
            row.reason = Some("the replies differ with the patch on".to_owned());
        }
        if let Some(sides) = &without {
            let mut comparison = self.compare(sides, scenario, cache)?.0;
            if has_logits {
                self.add_kld(&mut comparison, &sides[0], cache, cache)?;
            }
            row.without = Some(comparison);
            row.peer = self.against_peer(&sides[1], &scenario.work, cache)?;
        }
        row.verdict = verdict(&row, scenario.judge);
        Ok(row)
    }

    fn diffs(&self, id: &str, work: &Work, without: &Build) -> Result<Row> {
        let rig = self.meter.rig;
        let (cache, budget, with) = (rig.served_cache(), rig.options.defaults_budget, rig.sides.defaults());
        let sides = [Side { label: "the build without the diffs".to_owned(), build: without, ..with.clone() }, with];
        let mut row = Row {
            alone: self.compare(&sides, &Scenario::of(work.clone()), cache)?.0,
            against: Some(sides[0].label.clone()),
            kld_budget: Some(budget),
            ..Row::never_ran(id, "Your diffs", self.describe(work, cache))
        };
        let found = self.meter.divergence_from(&sides[0], &sides[1], cache)?;
        row.alone.set_kld(&found, &self.meter.floor()?);
        row.reason = self.own_excess(id, &found, cache, budget)?;
        row.verdict = verdict(&row, Judge::Speed);
        Ok(row)
    }

    fn defaults(&self) -> Result<Row> {
        let rig = self.meter.rig;
        let (work, cache, defaults) = (Work::Prefill { at_depth: true }, rig.served_cache(), rig.sides.defaults());
        let Sizes { depth, blocks: [least, most], .. } = rig.options.sizes;
        let headline = self.meter.headline(&work, depth, least..=most)?;
        let mut row = Row {
            alone: Comparison::of(headline.ratio, headline.tokens_per_second, &headline.samples),
            against: Some(headline.against()),
            kld_budget: Some(rig.options.defaults_budget),
            peer: self.against_peer(&defaults, &work, cache)?,
            ..Row::never_ran("all", "All defaults against stock", self.describe(&work, cache))
        };
        self.add_kld(&mut row.alone, &defaults, cache, "f16")?;
        row.reason = self.meter.excess_over_stock(&defaults, cache)?;
        row.ran = self.meter.divergence(&defaults, cache, "f16")?.1.counts.values().map(|counts| counts.ran).sum();
        row.verdict = verdict(&row, Judge::Speed);
        Ok(row)
    }

    /// Times the second side against the first, and says whether their replies differ where they must not.
    fn compare(&self, sides: &[Side<'_>; 2], scenario: &Scenario, cache: &str) -> Result<(Comparison, bool)> {
        let rig = self.meter.rig;
        let mut last: [Sample; 2] = Default::default();
        let [least, most] = rig.options.sizes.blocks;
        let blocks = match (scenario.judge, &scenario.work) {
            // Memory repeats exactly, so a memory patch needs speed only as a rough check.
            (Judge::Memory, _) => least - 1..=least - 1,
            // A sample of the server takes several times as long as any other.
            (_, Work::Server(_)) => least..=most / 2,
            _ => least..=most,
        };
        let mut speeds: [Vec<f64>; 2] = Default::default();
        let merits = abba(2, blocks, 1.0, |index| {
            last[index] = self.meter.sample(&sides[index], &scenario.work, cache, false)?;
            let Sample { tokens_per_second, waits, .. } = last[index];
            speeds[index].push(tokens_per_second);
            let pause = waits.filter(|_| scenario.judge == Judge::Pause).map(|waits| waits.longest_pause_seconds);
            Ok(pause.map_or(tokens_per_second, f64::recip))
        })?;
        let comparison = Comparison::of(Ratio::of(&merits[1], &merits[0]), speeds.map(|side| median(&side)), &last);
        Ok((comparison, self.meter.promises_same_replies(scenario) && last[0].replies != last[1].replies))
    }

    /// Our `llama-bench` against the peer's, if there is a peer and it has a test like `work`.
    fn against_peer(&self, ours: &Side<'_>, work: &Work, cache: &str) -> Result<Option<PeerColumn>> {
        let rig = self.meter.rig;
        let Some((peer, test)) = self.peer.and_then(|peer| Some((peer, peer.test(rig, work, cache)?))) else {
            return Ok(None);
        };
        let [least, most] = rig.options.sizes.blocks;
        let speeds = abba(2, least..=most, 1.0, |index| match index {
            0 => peer.speed(rig, &test),
            _ => llama_bench(rig, ours, &ours.build.bin(), &test),
        })?;
        Ok(Some(PeerColumn {
            ratio: Ratio::of(&speeds[1], &speeds[0]),
            tokens_per_second: [median(&speeds[0]), median(&speeds[1])],
            test: test.join(" "),
        }))
    }

    /// Adds and returns the KLD of `side` with `cache` against stock with `stocks_cache`.
    fn add_kld(
        &self,
        comparison: &mut Comparison,
        side: &Side<'_>,
        cache: &str,
        stocks_cache: &str,
    ) -> Result<Divergence> {
        let found = self.meter.divergence(side, cache, stocks_cache)?.0;
        comparison.set_kld(&found, &self.meter.floor()?);
        Ok(found)
    }

    /// How the own error of the row `id` passes `budget`, if it clearly does.
    fn own_excess(&self, id: &str, found: &Divergence, cache: &str, budget: f64) -> Result<Option<String>> {
        match self.meter.own_error(found, cache, budget)? {
            OwnError::Within => {}
            OwnError::Hidden(why) => eprintln!("note: the accuracy of {id} is unchecked: {why}"),
            OwnError::Over(excess) => return Ok(Some(excess)),
        }
        Ok(None)
    }

    fn depths(&self) -> Result<Vec<DepthPoint>> {
        let deepest = self.meter.rig.options.sizes.depth;
        let mut points = Vec::new();
        for (name, work) in [
            ("prefill", Work::Prefill { at_depth: true }),
            ("8 rows", Work::Verify { rows: 8 }),
            ("decode", Work::Verify { rows: 1 }),
        ] {
            for depth in [0, deepest / 16, deepest / 2, deepest] {
                let headline = self.meter.headline(&work, depth, 1..=1)?;
                points.push(DepthPoint {
                    work: name.to_owned(),
                    depth,
                    tokens_per_second: headline.tokens_per_second,
                    against: Some(headline.against()),
                });
            }
        }
        Ok(points)
    }

    fn describe(&self, work: &Work, cache: &str) -> String {
        let sizes = self.meter.rig.options.sizes;
        match work {
            Work::Prefill { at_depth: false } => format!("prefill {}", sizes.batch),
            Work::Prefill { at_depth: true } => format!("prefill {} at {}, {cache}", sizes.batch, sizes.depth),
            Work::Verify { rows } => format!("{rows} rows at {}, {cache}", sizes.depth),
            Work::Server { .. } => "server".to_owned(),
        }
    }
}

impl Comparison {
    fn of(ratio: Ratio, tokens_per_second: [f64; 2], [reference, patched]: &[Sample; 2]) -> Self {
        Self {
            speedup: Some(ratio.speedup),
            speedup_ci: Some(ratio.speedup_ci),
            tokens_per_second: Some(tokens_per_second),
            memory: Some(Memory {
                peak_bytes: [reference.peak_bytes, patched.peak_bytes],
                buffer_bytes: reference.logged_bytes.zip(patched.logged_bytes).map(Into::into),
            }),
            waits: reference.waits.zip(patched.waits).map(Into::into),
            ..Self::default()
        }
    }

    fn set_kld(&mut self, found: &Divergence, floor: &Divergence) {
        self.kld = Some(found.decode.mean);
        self.kld_p99 = Some(found.decode.p99);
        self.top1 = Some(found.decode.top1);
        self.kld_floor = Some(floor.decode.mean);
        self.kld_prompt = Some(found.prompt.mean);
        self.kld_prompt_floor = Some(floor.prompt.mean);
    }
}

fn verdict(row: &Row, judge: Judge) -> Verdict {
    let saves = |memory: &Memory| {
        let [before, after] = memory.buffer_bytes.unwrap_or(memory.peak_bytes);
        (after as f64) < before as f64 * (1.0 - LEAST_SAVING)
    };
    match row.alone.ratio() {
        _ if row.reason.is_some() => Verdict::OverBudget,
        _ if judge == Judge::Memory => {
            if row.alone.memory.as_ref().is_some_and(saves) {
                Verdict::Smaller
            } else {
                Verdict::NoDifference
            }
        }
        Some(ratio) if ratio.is_faster() => Verdict::Faster,
        Some(ratio) if ratio.is_slower() => Verdict::Slower,
        _ => Verdict::NoDifference,
    }
}
