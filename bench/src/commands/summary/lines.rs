//! The summary's lines, its progress, and its account of the time.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use serde::Serialize;

use crate::commands::report::format::printable;
use crate::commands::summary::schedule::{Line, Schedule, Step, Steps};
use crate::processes::rig::Rig;

/// Shows the summary's lines, each as soon as it is known.
#[derive(Clone, Copy)]
pub struct Lines<'a>(pub &'a dyn Fn(&str));

/// What a summary did with its time.
#[derive(Debug, Clone, Serialize)]
pub struct Account {
    pub seconds_spent: f64,
    pub left_out: Vec<&'static str>,
    /// About how long a budget must be to leave nothing out, if this one did.
    pub minutes_for_all: Option<u64>,
}

/// A step's name in JSON, and in words.
fn names(step: Step, has_searched: bool) -> (&'static str, &'static str) {
    match step {
        Step::Round(Line::Speeds) => ("speeds", "prompts in larger batches"),
        Step::Round(Line::Depth) => ("depth", "the speeds at depth"),
        Step::Round(Line::Accuracy) => ("accuracy", "accuracy"),
        Step::Round(Line::Advice) => ("advice", "trials of our other options"),
        Step::Round(Line::Repeating) => ("repeating", "the repeating edit"),
        Step::Round(Line::Agent) => ("agent_task", "the agent task"),
        Step::Search(_) if has_searched => ("stock_search", "part of the search for stock's best options"),
        Step::Search(_) => ("stock_search", "the search for stock's best options"),
    }
}

/// Does all of a line that gets time, and meanwhile says what it is `doing`.
pub fn measure(rig: &Rig<'_>, schedule: &mut Schedule, line: Line, doing: &str, steps: &mut impl Steps) -> Result<()> {
    match schedule.next_step(line, steps) {
        Some(_) => rig.activity.step(doing, || schedule.finish(line, steps)),
        None => schedule.finish(line, steps),
    }
}

impl Lines<'_> {
    pub(crate) fn heading(self, rig: &Rig<'_>, hardware: &Hardware) -> String {
        let model = rig.options.model.file_name().unwrap_or_default().display().to_string();
        (self.0)(&printable(&format!("{model} on {hardware}; {} threads", rig.options.threads)));
        eprintln!("measuring for at most {:.0} s; --minutes sets that", rig.budget_seconds());
        model
    }

    pub(crate) fn show(self, label: &str, text: impl fmt::Display) {
        let labels = [format!("{label}:")].into_iter().chain(std::iter::repeat(String::new()));
        text.to_string().lines().zip(labels).for_each(|(line, label)| (self.0)(&format!("{label:<14}{line}")));
    }

    pub(crate) fn account(self, rig: &Rig<'_>, schedule: &Schedule, steps: &impl Steps) -> Account {
        let seconds_spent = rig.seconds_spent();
        let missed = schedule.left_out(steps);
        let mut named: Vec<_> = missed.iter().map(|step| names(*step, schedule.has_searched())).collect();
        named.dedup();
        let (left_out, words): (Vec<_>, Vec<_>) = named.into_iter().unzip();
        let minutes_for =
            |step| (schedule.seconds_for(step, steps, seconds_spent).max(rig.budget_seconds()) / 60.0) as u64 + 1;
        let minutes_for_all = (!missed.is_empty()).then(|| minutes_for(None));
        if let Some(all) = minutes_for_all {
            let hint = match minutes_for(Some(missed[0])) {
                first if first < all && words.len() > 1 => {
                    format!("`--minutes {first}` should add the first of these, and `--minutes {all}` all of them")
                }
                _ => format!("`--minutes {all}` should hold everything"),
            };
            self.show("Left out", format_args!("{}\n({hint})", words.join("; ")));
        }
        (self.0)(&format!("This took {seconds_spent:.0} s. Ranges are 95% intervals."));
        Account { seconds_spent, left_out, minutes_for_all }
    }
}
