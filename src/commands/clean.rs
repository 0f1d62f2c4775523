//! `clean`.

use std::time::Duration;

use indicatif::HumanBytes;
use lf_overlay::Result;
use lf_overlay::inventory::{self, Removal};

use super::print_table;
use crate::app::App;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub fn run(app: &App, remove: bool, days: u32) -> Result<()> {
    let mut rows = Vec::new();
    let mut old_bytes = 0;
    for item in inventory::list(&app.home, lf_models::is_ours) {
        let status = match (item.unused_for >= DAY * days, remove) {
            (false, _) => "recent",
            (true, false) => "old",
            (true, true) => match item.remove()? {
                Removal::Done => "removed",
                Removal::Busy => "kept: another llama-overlay is working on it",
                Removal::Edited => "kept: its tree was edited by hand",
            },
        };
        old_bytes += if matches!(status, "old" | "removed") { item.bytes } else { 0 };
        rows.push([
            item.path.display().to_string(),
            HumanBytes(item.bytes).to_string(),
            (item.unused_for.as_secs() / DAY.as_secs()).to_string(),
            status.to_owned(),
        ]);
    }
    print_table(["path", "size", "days unused", "status"], rows);
    if remove {
        eprintln!("removed {}", HumanBytes(old_bytes));
    } else {
        eprintln!(
            "nothing was removed; --remove would free {}, and --days 0 counts everything as old",
            HumanBytes(old_bytes)
        );
    }
    Ok(())
}
