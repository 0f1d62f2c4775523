//! A report for the terminal, and as Markdown.

use comfy_table::{Table, presets};
use lf_overlay::store::Stored;

use crate::commands::report::format::{Comparison, DepthPoint, Report, Row, printable};

const LEGEND: [&str; 6] = [
    "Speed-ups come with their 95% interval, and above 1 is faster. All off is GGML_LF_ALL=0, which is stock.",
    "Gain alone: with only this patch on. Gain with the rest: what turning it on adds when all others are on.",
    "Calls: how often the patch acted in one run. A reference with a q8_0 cache may be far slower than stock at its best.",
    "KLD: how far the predictions are from stock's with the same cache, or for `all` with f16; 0 is identical. Worst 1%: its 99th percentile.",
    "Floor: the KLD of a harmless change of rounding in stock itself. Budget: the most that the KLD may be.",
    "Same top token: how often the likeliest token is stock's. Prompt KLD is the same measure inside the prompt.",
];

/// A header and its rows.
type Cells = (Vec<String>, Vec<Vec<String>>);

pub(super) fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or("-".to_owned())
}

pub(super) fn small(number: f64) -> String {
    if number == 0.0 { "0".to_owned() } else { format!("{number:.1e}") }
}

pub(super) fn plain_table(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    table.trim_fmt()
}

/// `text` as Markdown that shows exactly that text.
fn escaped(text: &str) -> String {
    printable(text)
        .chars()
        .flat_map(|c| "\\`*_[]<>|&~$#!@".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

impl Report {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let sizes = self.sizes;
        vec![
            ("Hardware", self.hardware.to_string()),
            ("Build", format!("{} on {}, series {}", self.backend, self.base, self.series)),
            ("Model", format!("{} (sha256 {})", self.model.name, self.model.sha256)),
            (
                "Run",
                format!(
                    "{} threads, {} GPU layers, depth {}, batch {}, KLD at {} positions",
                    self.threads, self.gpu_layers, sizes.depth, sizes.batch, sizes.kld_positions
                ),
            ),
        ]
    }

    fn speeds(&self) -> Cells {
        let has_peer = self.rows().any(|row| row.peer.is_some());
        let ratio = |comparison: &Comparison| comparison.ratio().map(|ratio| ratio.to_string());
        let cells = |row: &Row| {
            let memory = row.alone.memory.as_ref().map(|memory| {
                let ([before, after], what) =
                    memory.buffer_bytes.map_or((memory.peak_bytes, ""), |bytes| (bytes, " buffers"));
                format!("{:.1} to {:.1}{what}", before as f64 / 1048576.0, after as f64 / 1048576.0)
            });
            let cells = [
                Some(format!("{} {}", row.id, row.name)),
                Some(row.verdict.name().to_owned()),
                Some(row.work.clone()),
                (row.ran > 0).then(|| row.ran.to_string()),
                ratio(&row.alone),
                row.alone.speedup.map(|_| row.reference()),
                row.without.as_ref().and_then(ratio),
                memory,
            ];
            let peer = has_peer.then(|| row.peer.as_ref().map(|peer| peer.ratio.to_string()));
            cells.into_iter().chain(peer).map(or_dash).collect()
        };
        let header = ["patch", "verdict", "work", "calls", "gain alone", "against", "gain with the rest", "peak MiB"];
        let header = header.into_iter().chain(has_peer.then_some("against peer"));
        (header.map(str::to_owned).collect(), self.rows().map(cells).collect())
    }

    fn accuracy(&self) -> Cells {
        let cells = |row: &Row| {
            let alone = &row.alone;
            let cells = [
                Some(format!("{} {}", row.id, row.name)),
                alone.kld.map(small),
                alone.kld_floor.map(small),
                row.kld_budget.zip(alone.kld_floor).map(|(budget, floor)| small(budget * floor)),
                alone.kld_p99.map(small),
                alone.top1.map(|share| format!("{:.1}%", 100.0 * share)),
                alone.kld_prompt.map(small),
                alone.kld_prompt_floor.map(small),
            ];
            cells.map(or_dash).into()
        };
        let header = ["patch", "KLD", "floor", "budget", "worst 1%", "same top token", "prompt KLD", "its floor"];
        (header.map(str::to_owned).into(), self.rows().filter(|row| row.alone.kld.is_some()).map(cells).collect())
    }

    fn waits(&self) -> Cells {
        let cells = |row: &Row| {
            let [off, on] = row.without.as_ref().unwrap_or(&row.alone).waits?;
            Some(vec![
                format!("{} {}", row.id, row.name),
                format!("{} to {}", off.tokens_read, on.tokens_read),
                format!("{:.2} to {:.2}", off.first_token_seconds, on.first_token_seconds),
                format!("{:.2} to {:.2}", off.longest_pause_seconds, on.longest_pause_seconds),
            ])
        };
        let header = ["server, patch off to on", "tokens read", "first token, s", "longest pause, s"];
        (header.map(str::to_owned).into(), self.rows().filter_map(cells).collect())
    }

    fn speeds_by_depth(&self) -> Cells {
        let point = |point: &DepthPoint| {
            let [stock, defaults] = point.tokens_per_second;
            vec![
                point.work.clone(),
                point.depth.to_string(),
                format!("{stock:.1}"),
                format!("{defaults:.1}"),
                format!("{:.2}x", defaults / stock),
                point.reference().to_owned(),
            ]
        };
        let header = ["work", "depth", "stock, tokens/s", "defaults", "gain", "against"];
        (header.map(str::to_owned).into(), self.depths.iter().map(point).collect())
    }

    /// Those of which anything was measured.
    fn tables(&self) -> impl Iterator<Item = Cells> {
        [self.speeds(), self.accuracy(), self.waits(), self.speeds_by_depth()]
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty())
    }

    fn notes(&self) -> Vec<String> {
        let reasons =
            self.rows().filter_map(|row| Some(format!("{} {}: {}", row.id, row.verdict.name(), row.reason.as_ref()?)));
        let peers = self
            .rows()
            .filter_map(|row| Some(format!("{} against the peer: llama-bench {}", row.id, row.peer.as_ref()?.test)));
        reasons
            .chain(peers)
            .chain(self.failures.iter().map(|failure| format!("{} failed: {}", failure.patch, failure.error)))
            .collect()
    }

    pub fn terminal(&self) -> String {
        let tables: String = self.tables().map(|(header, rows)| plain_table(header, rows) + "\n\n").collect();
        let facts: String = self.facts().iter().map(|(name, fact)| format!("{name}: {}\n", printable(fact))).collect();
        let notes: String = self.notes().iter().map(|note| printable(note) + "\n").collect();
        format!("{facts}\n{tables}{notes}{}", LEGEND.join("\n"))
    }

    pub fn markdown(&self) -> String {
        let line = |cells: &Vec<String>| {
            format!("| {} |\n", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
        };
        let facts: String = self.facts().iter().map(|(name, fact)| format!("- {name}: {}\n", escaped(fact))).collect();
        let table = |(header, rows): Cells| {
            format!(
                "{}{}|\n{}\n",
                line(&header),
                "|---".repeat(header.len()),
                rows.iter().map(line).collect::<String>()
            )
        };
        let tables: String = self.tables().map(table).collect();
        let notes: String = self.notes().iter().map(|note| format!("- {}\n", escaped(note))).collect();
        let switches: String =
            self.switches.iter().map(|(name, value)| format!("- {}\n", escaped(&format!("{name}={value}")))).collect();
        format!(
            "## llama-overlay bench\n\n{facts}- Report format: {}\n\n{tables}{}\n\n{notes}\n\
             <details><summary>Resolved switches</summary>\n\n{switches}\n</details>\n",
            Self::FORMAT,
            escaped(&LEGEND.join(" ")),
        )
    }
}
