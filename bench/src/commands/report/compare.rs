//! What changed between two reports.

use std::collections::BTreeSet;

use lf_overlay::{Error, Result};

use crate::commands::report::format::{Report, Row, printable};
use crate::commands::report::tables::{or_dash, plain_table, small};

/// The changes from `old` to `new`, and an error to go with them if their speeds cannot be compared.
pub fn compare(old: &Report, new: &Report) -> (String, Result<()>) {
    let same_machine = old.hardware == new.hardware;
    let facts = |report: &Report| {
        let fixed = [
            ("backend", report.backend.clone()),
            ("base", report.base.clone()),
            ("series", report.series.clone()),
            ("model", format!("{} {:.12}", report.model.name, report.model.sha256)),
            ("text", format!("{:.12}", report.text_sha256)),
            ("depth", report.sizes.depth.to_string()),
            ("batch", report.sizes.batch.to_string()),
            ("threads", report.threads.to_string()),
            ("GPU layers", report.gpu_layers.to_string()),
        ];
        let mut facts = report.switches.clone();
        facts.extend(fixed.map(|(name, fact)| (name.to_owned(), fact)));
        facts
    };
    let (before, after) = (facts(old), facts(new));
    let mut text = String::new();
    for name in before
        .keys()
        .chain(after.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|name| before.get(*name) != after.get(*name))
    {
        text += &printable(&format!(
            "{name}: {} -> {}",
            or_dash(before.get(name).cloned()),
            or_dash(after.get(name).cloned())
        ));
        text.push('\n');
    }
    let cells = |id: &String| {
        let rows = [old, new].map(|report| report.rows().find(|row| row.id == *id));
        let change = |cell: &dyn Fn(&Row) -> Option<String>| rows.map(|row| or_dash(row.and_then(cell))).join(" -> ");
        // Stock's best may be found with other options, and is still its best.
        let [was, is] = rows.map(|row| row.map(|row| row.reference().split(" (").next().map(str::to_owned)));
        let speed = match rows.map(|row| row.and_then(|row| row.alone.speedup_ci)) {
            [Some(_), Some(_)] if was != is => "against another reference",
            [Some([_, old_high]), Some([new_low, _])] if new_low > old_high => "gains more",
            [Some([old_low, _]), Some([_, new_high])] if new_high < old_low => "gains less",
            [Some(_), Some(_)] => "within the noise",
            _ => "-",
        };
        let speeds = [
            change(&|row| Some(row.verdict.name().to_owned())),
            change(&|row| row.alone.ratio().map(|ratio| ratio.to_string())),
            speed.to_owned(),
        ];
        [id.clone(), change(&|row| row.alone.kld.map(small))]
            .into_iter()
            .chain(speeds.into_iter().filter(|_| same_machine))
            .collect()
    };
    let ids: BTreeSet<_> = old.rows().chain(new.rows()).map(|row| &row.id).collect();
    let header = ["patch", "KLD", "verdict", "alone", "speed"].into_iter().take(if same_machine { 5 } else { 2 });
    text += &plain_table(header.map(str::to_owned).collect(), ids.into_iter().map(cells));
    let refusal = || {
        let [first, second] =
            [old, new].map(|report| printable(&format!("{} ({})", report.hardware.id, report.hardware)));
        Error::input(format!("speeds are not compared: the reports come from different machines, {first} and {second}"))
            .then("run both benches on one machine")
    };
    (text, same_machine.then_some(()).ok_or_else(refusal))
}
