//! The list of a run's checks.

use lf_overlay::Result;
use lf_overlay::series::{Patch, Series};
use serde::Serialize;

use crate::measurements::finding::{Finding, Status};
use crate::measurements::reproducers;
use crate::processes::rig::Rig;

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// A patch's id, one of [`NAMED_CHECKS`], or `none` for the failure that no patch was checked.
    pub id: String,
    pub name: String,
    pub status: Status,
    pub detail: String,
}

/// The checks that are no single patch's.
pub const NAMED_CHECKS: [&str; 4] = ["off", "all", "recall", "same"];

/// The checks of one run, each shown as it ends.
pub(crate) struct Checks<'a> {
    only: Option<&'a [&'a str]>,
    show: &'a dyn Fn(&Check),
    done: Vec<Check>,
}

impl<'a> Checks<'a> {
    pub fn new(only: Option<&'a [&'a str]>, show: &'a dyn Fn(&Check)) -> Self {
        Self { only, show, done: Vec::new() }
    }

    /// Returns whether the check was wanted and showed anything. A run that crashes or hangs fails it.
    pub fn run(&mut self, id: &str, name: &str, check: &dyn Fn() -> Result<Finding>) -> bool {
        if self.only.is_some_and(|only| !only.contains(&id)) {
            return false;
        }
        let (status, detail) = check().unwrap_or_else(|error| (Status::Failed, error.to_string()));
        self.done.push(Check { id: id.to_owned(), name: name.to_owned(), status, detail });
        self.done.last().into_iter().for_each(self.show);
        status != Status::Unchecked
    }

    /// They bring their own models, so they say nothing about the user's. Returns whether any showed anything.
    pub fn run_reproducers(&mut self, rig: &Rig<'_>, series: &Series) -> bool {
        let fixes = series.numbered().iter().filter(|patch| patch.is_fix());
        let check = |fix: &Patch| reproducers::check(series, fix, rig.build(), rig.sides.registry);
        fixes.filter(|fix| self.run(fix.id(), &fix.manifest.name, &|| check(fix))).count() > 0
    }

    pub fn finish(mut self, has_shown_something: bool) -> Vec<Check> {
        if !has_shown_something {
            let why = "no patch ran in a way that can be checked, so this run shows nothing about the patches";
            self.only = None;
            self.run("none", "The patches", &|| Ok((Status::Failed, why.to_owned())));
        }
        self.done
    }
}

/// Failed if any check did.
pub fn overall(checks: &[Check]) -> Status {
    if checks.iter().any(|check| check.status == Status::Failed) { Status::Failed } else { Status::Passed }
}
