//! Fits a series to a base without writing anything. Hooks are placed in the untouched base, so patches stay independent.

mod fit;
mod outcome;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use fit::{Finding, Fitted};
pub use outcome::{Fit, Outcome};

use crate::backend::Backend;
use crate::base::Base;
use crate::hooks::{self, Language, Source, Splice, Switch};
use crate::series::{Files, Patch, RUNTIME, Series};
use crate::{Error, Result};

/// Where libggml-lf's build script finds the notes for the start-up log.
const LEFT_OUT_FILE: &str = "ggml-lf/patches/left-out.txt";

#[derive(Debug)]
pub struct TreePlan<'a> {
    series: &'a Series,
    /// Whether the fixes go in as upstream would take them: with no switch, and with nothing of the runtime.
    is_for_upstream: bool,
    /// The base files that the series names, or why they cannot be read.
    originals: BTreeMap<&'a str, std::result::Result<String, String>>,
    /// The patches that go in, whole or in part.
    pub fitted: Vec<Fitted<'a>>,
    /// One for each patch that was asked for.
    pub outcomes: Vec<Outcome<'a>>,
    /// Hooks that do not fit.
    pub failures: Vec<Finding>,
    /// Fingerprints that changed.
    pub warnings: Vec<Finding>,
    /// Patches that declare that they do not belong on such a base, and those that depend on a patch that is left out.
    pub left_out: Vec<Finding>,
    /// Hooks into code that this base does not have.
    pub not_needed: Vec<Finding>,
}

impl<'a> TreePlan<'a> {
    /// For every backend, on the base in a folder.
    pub fn new(series: &'a Series, patches: &[&'a Patch], base: &Path) -> Self {
        Self::for_backend(series, patches, &Base::at(base), None)
    }

    /// Judges only the hooks that `backend` needs.
    pub fn for_backend(series: &'a Series, patches: &[&'a Patch], base: &Base, backend: Option<Backend>) -> Self {
        Self::make(series, patches, base, backend, false)
    }

    /// `fixes` without their switches.
    pub fn for_upstream(series: &'a Series, fixes: &[&'a Patch], base: &Base) -> Self {
        Self::make(series, fixes, base, None, true)
    }

    fn make(
        series: &'a Series,
        patches: &[&'a Patch],
        base: &Base,
        backend: Option<Backend>,
        is_for_upstream: bool,
    ) -> Self {
        let mut originals = BTreeMap::new();
        for file in patches.iter().flat_map(|patch| patch.manifest.base_files()) {
            originals.entry(file).or_insert_with(|| read(base, file));
        }
        let sources: fit::Sources<'_> = (originals.iter())
            .map(|(file, text)| {
                (*file, text.as_ref().map(|text| Source::new(text, Language::of(file))).map_err(Clone::clone))
            })
            .collect();
        let mut plan = Self {
            series,
            is_for_upstream,
            originals: BTreeMap::new(),
            fitted: Vec::new(),
            outcomes: Vec::new(),
            failures: Vec::new(),
            warnings: Vec::new(),
            left_out: Vec::new(),
            not_needed: Vec::new(),
        };
        for &patch in patches {
            match plan.try_patch(patch, &sources, base, backend) {
                Ok(fitted) => {
                    plan.outcomes.push(Outcome::without(patch, &fitted.lost_parts));
                    plan.fitted.push(fitted);
                }
                Err(why) => plan.outcomes.push(Outcome::lost(patch, &why)),
            }
        }
        drop(sources);
        Self { originals, ..plan }
    }

    /// Notes the patch's findings, and says why it is lost if it is.
    fn try_patch<'s>(
        &mut self,
        patch: &'a Patch,
        sources: &fit::Sources<'s>,
        base: &Base,
        backend: Option<Backend>,
    ) -> std::result::Result<Fitted<'a>, String>
    where
        'a: 's,
    {
        if let Some(case) = patch.manifest.not_on_base.iter().find(|case| fit::applies(case, sources)) {
            self.left_out.push(Finding::new(patch, &case.file, case.why.clone()));
            return Err(case.why.clone());
        }
        let switch = (patch.is_fix() && !self.is_for_upstream).then_some(Switch(patch.id()));
        let mut attempt = fit::attempt(patch, sources, &self.fitted, backend, switch);
        let taken = self.new_files(patch).into_keys().find(|file| base.read(file).is_ok());
        attempt.failures.extend(taken.map(|file| {
            Finding::new(patch, &file, "the base already has this file, so it is patched already".to_owned())
        }));
        let fatal = attempt.failures.iter().filter(|failure| failure.part.is_none()).count();
        if let Some(misfit) = attempt.failures.iter().find(|it| it.part.is_none()).filter(|_| patch.is_fix()) {
            // A base with other code there may not have the fault, so this stops no build.
            self.left_out.push(misfit.clone());
            return Err(format!(
                "the base has other code in {}; `verify --check {}` shows whether it has the fault",
                misfit.file,
                patch.id()
            ));
        }
        self.failures.extend(attempt.failures);
        self.warnings.extend(attempt.warnings);
        self.not_needed.extend(attempt.not_needed);
        let is_lost = |id: &str| self.outcomes.iter().any(|earlier| earlier.id == id && earlier.fit == Fit::Lost);
        if fatal > 0 {
            Err(format!("the base does not take {fatal} of the hooks that it needs"))
        } else if is_lost(RUNTIME) {
            Err(format!("every patch needs {RUNTIME}"))
        } else if let Some(missing) = patch.manifest.depends.iter().find(|id| is_lost(id)) {
            let why = format!("it depends on {missing}, which is left out");
            self.left_out.push(Finding::new(patch, "patch.toml", why.clone()));
            Err(why)
        } else {
            Ok(attempt.fitted)
        }
    }

    /// The failures that cost a whole patch.
    fn fatal(&self) -> impl Iterator<Item = &Finding> + Clone {
        self.failures.iter().filter(|failure| failure.part.is_none())
    }

    /// Fails if a patch is lost to a hook that does not fit, unless the user asked to go on without it.
    pub fn require_fit(&self, skip_unfit: bool) -> Result<()> {
        if self.fatal().all(|failure| skip_unfit && failure.patch != RUNTIME) {
            return Ok(());
        }
        let list: String = self.fatal().map(|failure| format!("\n  {failure}")).collect();
        Err(Error::failed(format!("these hooks do not fit the base:{list}")).then(self.advice()))
    }

    /// What the user can do about the failures.
    pub fn advice(&self) -> String {
        let mut of_runtime = self.fatal().filter(|failure| failure.patch == RUNTIME).peekable();
        let way_on = if self.fatal().next().is_none() {
            "`build` goes on without those parts"
        } else if of_runtime.peek().is_none() {
            "build the patches that fit with --skip-unfit"
        } else if of_runtime.all(|failure| failure.gpu_only) {
            "no GPU build is possible, so try --backend cpu"
        } else {
            "nothing builds without 0000, so use a base that is closer to the pinned one"
        };
        format!("{way_on}; or correct the hooks (docs/contributing/writing-a-patch.md)")
    }

    /// Says on stderr what a build of this plan lacks.
    pub fn report(&self) {
        self.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        self.not_needed.iter().for_each(|hook| eprintln!("not needed: {hook}"));
        self.outcomes.iter().filter(|it| it.fit != Fit::Whole).for_each(|it| eprintln!("on this base, {it}"));
    }

    pub fn original(&self, file: &str) -> Option<&str> {
        self.originals.get(file)?.as_deref().ok()
    }

    /// The files that `patch` adds to the tree.
    pub fn new_files(&self, patch: &Patch) -> Files {
        if self.is_for_upstream {
            return self.series.files_in(&format!("patches/{}/tree/", patch.folder));
        }
        let mut files = self.series.new_files(patch);
        let note = |outcome: &Outcome<'_>| Some(format!("{} {}\n", outcome.id, outcome.note.as_ref()?));
        let notes: String = self.outcomes.iter().filter_map(note).collect();
        if patch.id() == RUNTIME && !notes.is_empty() {
            files.insert(LEFT_OUT_FILE.to_owned(), notes);
        }
        files
    }

    /// Every file that differs from the base once the first `count` fitted patches are in.
    pub fn files(&self, count: usize) -> Files {
        let mut files = Files::new();
        let mut splices: BTreeMap<&str, Vec<&Splice>> = BTreeMap::new();
        for fitted in &self.fitted[..count] {
            files.extend(self.new_files(fitted.patch));
            for (file, splice) in &fitted.splices {
                splices.entry(file).or_default().push(splice);
            }
        }
        for (file, splices) in splices {
            files.insert(file.to_owned(), hooks::apply(self.original(file).unwrap_or_default(), &splices));
        }
        files
    }
}

fn read(base: &Base, file: &str) -> std::result::Result<String, String> {
    let text = base.read(file).and_then(|bytes| String::from_utf8(bytes).map_err(io::Error::other));
    text.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "the base has no such file".to_owned(),
        _ => format!("cannot read it: {error}"),
    })
}
