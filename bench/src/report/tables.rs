//! A report for the terminal, and as Markdown.

use comfy_table::{Table, presets};
use lf_overlay::store::Stored;

use super::{Comparison, DepthPoint, Report, Row, printable};

const LEGEND: &str = "Speeds are ratios with their 95% interval. Alone: against GGML_LF_ALL=0. Without: the defaults with the \
    patch against the defaults without it. KLD is against stock, after the prefix and in the prompt, beside its floor.";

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

    fn cells(&self) -> (Vec<String>, Vec<Vec<String>>) {
        let has_peer = self.rows().any(|row| row.peer.is_some());
        let ratio = |comparison: &Comparison| comparison.ratio().map(|ratio| ratio.to_string());
        let beside = |kld: Option<f64>, floor: Option<f64>| Some(format!("{} / {}", small(kld?), small(floor?)));
        let cells = |row: &Row| {
            let alone = &row.alone;
            let memory = alone.memory.as_ref().map(|memory| {
                let ([before, after], what) =
                    memory.buffer_bytes.map_or((memory.peak_bytes, ""), |bytes| (bytes, " buffers"));
                format!("{:.1} to {:.1}{what}", before as f64 / 1048576.0, after as f64 / 1048576.0)
            });
            let cells = [
                Some(format!("{} {}", row.id, row.name)),
                Some(row.verdict.name().to_owned()),
                Some(row.work.clone()),
                Some(row.ran.to_string()),
                ratio(alone),
                row.without.as_ref().and_then(ratio),
                beside(alone.kld, alone.kld_floor),
                alone.kld_p99.map(small),
                alone.top1.map(|share| format!("{:.1}%", 100.0 * share)),
                beside(alone.kld_prompt, alone.kld_prompt_floor),
                memory,
            ];
            cells
                .into_iter()
                .chain(has_peer.then(|| row.peer.as_ref().map(|peer| peer.ratio.to_string())))
                .map(or_dash)
                .collect()
        };
        let header = [
            "patch",
            "verdict",
            "work",
            "ran",
            "alone",
            "without",
            "KLD / floor",
            "p99",
            "top-1",
            "prompt KLD / floor",
            "peak MiB",
        ];
        (
            header.into_iter().chain(has_peer.then_some("against peer")).map(str::to_owned).collect(),
            self.rows().map(cells).collect(),
        )
    }

    /// The rows, then the speeds by depth, for as many of the two as were measured.
    fn tables(&self) -> impl Iterator<Item = (Vec<String>, Vec<Vec<String>>)> {
        let point = |point: &DepthPoint| {
            let [stock, defaults] = point.tokens_per_second;
            vec![
                point.work.clone(),
                point.depth.to_string(),
                format!("{stock:.1}"),
                format!("{defaults:.1}"),
                format!("{:.2}x", defaults / stock),
            ]
        };
        let header = ["work", "depth", "stock, tokens/s", "defaults", "ratio"].map(str::to_owned).into();
        [self.cells(), (header, self.depths.iter().map(point).collect())]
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
        format!("{facts}\n{tables}{notes}{LEGEND}")
    }

    pub fn markdown(&self) -> String {
        let line = |cells: &Vec<String>| {
            format!("| {} |\n", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
        };
        let facts: String = self.facts().iter().map(|(name, fact)| format!("- {name}: {}\n", escaped(fact))).collect();
        let table = |(header, rows): (Vec<String>, Vec<Vec<String>>)| {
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
            escaped(LEGEND),
        )
    }
}
