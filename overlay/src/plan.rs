//! Fits a series to a base without writing anything. Hooks are placed in the untouched base, so patches stay independent.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs, io};

use serde::Serialize;

use crate::hooks::{self, Language, Misfit, Source, Splice};
use crate::manifest::{Hook, NotOnBase};
use crate::series::{Files, Patch, RUNTIME, Series};
use crate::{Error, Result};

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub patch: String,
    pub file: String,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<String>,
}

impl Finding {
    fn new(patch: &Patch, file: &str, misfit: impl Into<Misfit>) -> Self {
        let Misfit { reason, nearest } = misfit.into();
        Self { patch: patch.id().to_owned(), file: file.to_owned(), reason, nearest }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.patch, self.file, self.reason)?;
        self.nearest.iter().flat_map(|diff| diff.lines()).try_for_each(|line| write!(f, "\n    {line}"))
    }
}

#[derive(Debug)]
pub struct Fitted<'a> {
    pub patch: &'a Patch,
    splices: Vec<(&'a str, Splice)>,
}

#[derive(Debug)]
pub struct Plan<'a> {
    series: &'a Series,
    /// The base files that the series names, or why they cannot be read.
    originals: BTreeMap<&'a str, std::result::Result<String, String>>,
    pub fitted: Vec<Fitted<'a>>,
    /// Hooks that do not fit.
    pub failures: Vec<Finding>,
    /// Fingerprints that changed.
    pub warnings: Vec<Finding>,
    /// Patches that declare that they do not belong on such a base, and those that depend on a patch that is left out.
    pub left_out: Vec<Finding>,
}

type Sources<'s> = BTreeMap<&'s str, std::result::Result<Source<'s>, String>>;

impl<'a> Plan<'a> {
    pub fn new(series: &'a Series, patches: &[&'a Patch], base: &Path) -> Self {
        let mut originals = BTreeMap::new();
        for file in patches.iter().flat_map(|patch| named_files(patch)) {
            originals.entry(file).or_insert_with(|| read(&base.join(file)));
        }
        let sources: Sources<'_> = (originals.iter())
            .map(|(file, text)| {
                (*file, text.as_ref().map(|text| Source::new(text, Language::of(file))).map_err(Clone::clone))
            })
            .collect();
        let (mut fitted, mut failures, mut warnings, mut left_out) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for &patch in patches {
            if let Some(case) = patch.manifest.not_on_base.iter().find(|case| applies(case, &sources)) {
                left_out.push(Finding::new(patch, &case.file, case.why.clone()));
                continue;
            }
            let (placed, misfits) = place_hooks(patch, &sources, &fitted);
            let taken = series.new_files(patch).into_keys().filter(|file| base.join(file).exists()).take(1);
            let taken = taken.map(|file| {
                Finding::new(patch, &file, "the base already has this file, so it is patched already".to_owned())
            });
            let misfits: Vec<_> = misfits.into_iter().chain(taken).collect();
            warnings.extend(changed_fingerprints(patch, &sources));
            let is_fitted = |id: &String| fitted.iter().any(|earlier: &Fitted<'_>| earlier.patch.id() == id);
            if !misfits.is_empty() {
                failures.extend(misfits);
            } else if let Some(missing) = patch.manifest.depends.iter().find(|id| !is_fitted(id)) {
                left_out.push(Finding::new(patch, "patch.toml", format!("it depends on {missing}, which is left out")));
            } else {
                fitted.push(placed);
            }
        }
        drop(sources);
        Self { series, originals, fitted, failures, warnings, left_out }
    }

    /// Fails if a hook does not fit, unless the user asked to go on without its patch.
    pub fn require_fit(&self, skip_unfit: bool) -> Result<()> {
        let runtime_unfit = self.failures.iter().any(|failure| failure.patch == RUNTIME);
        if self.failures.is_empty() || (skip_unfit && !runtime_unfit) {
            return Ok(());
        }
        let list: String = self.failures.iter().map(|failure| format!("\n  {failure}")).collect();
        Err(Error::failed(format!("these hooks do not fit the base:{list}")).then(if runtime_unfit {
            "use a base that is closer to the pinned one, or mend the hooks (docs/new-base.md)"
        } else {
            "build the patches that fit with --skip-unfit, or mend the hooks (docs/new-base.md)"
        }))
    }

    pub fn original(&self, file: &str) -> Option<&str> {
        self.originals.get(file)?.as_deref().ok()
    }

    /// Every file that differs from the base once the first `count` fitted patches are in.
    pub fn files(&self, count: usize) -> Files {
        let mut files = Files::new();
        let mut splices: BTreeMap<&str, Vec<&Splice>> = BTreeMap::new();
        for fitted in &self.fitted[..count] {
            files.extend(self.series.new_files(fitted.patch));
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

fn named_files(patch: &Patch) -> impl Iterator<Item = &str> {
    let manifest = &patch.manifest;
    (manifest.hooks.iter().flat_map(variants).map(|hook| hook.file.as_str()))
        .chain(manifest.fingerprints.iter().map(|fingerprint| fingerprint.file.as_str()))
        .chain(manifest.not_on_base.iter().map(|case| case.file.as_str()))
}

fn variants(hook: &Hook) -> impl Iterator<Item = &Hook> {
    [hook].into_iter().chain(&hook.or)
}

fn read(path: &Path) -> std::result::Result<String, String> {
    fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "the base has no such file".to_owned(),
        _ => format!("cannot read it: {error}"),
    })
}

fn applies<'s>(case: &'s NotOnBase, sources: &Sources<'s>) -> bool {
    let Ok(source) = &sources[case.file.as_str()] else { return false };
    let has = |text: &'s String| !source.find(text, source.whole()).is_empty();
    case.contains.as_ref().is_some_and(has) || case.lacks.as_ref().is_some_and(|text| !has(text))
}

fn place_hooks<'a: 's, 's>(
    patch: &'a Patch,
    sources: &Sources<'s>,
    earlier: &[Fitted<'a>],
) -> (Fitted<'a>, Vec<Finding>) {
    let mut placed = Fitted { patch, splices: Vec::new() };
    let mut misfits = Vec::new();
    for hook in &patch.manifest.hooks {
        let attempt = |hook: &'a Hook| -> std::result::Result<_, Misfit> {
            let source = sources[hook.file.as_str()].as_ref().map_err(Clone::clone)?;
            Ok((hook.file.as_str(), hooks::place(hook, source)?))
        };
        // The first form is the pinned base's, so its misfit is the one to report.
        match attempt(hook).or_else(|misfit| hook.or.iter().find_map(|other| attempt(other).ok()).ok_or(misfit)) {
            Err(misfit) => misfits.push(Finding::new(patch, &hook.file, misfit)),
            Ok((file, splices)) => {
                let clashes = |other: &&Fitted<'_>| {
                    other
                        .splices
                        .iter()
                        .any(|(at, theirs)| *at == file && splices.iter().any(|ours| hooks::clash(ours, theirs)))
                };
                let rival = earlier.iter().chain([&placed]).find(clashes).map(|other| other.patch.id());
                match rival {
                    Some(other) => misfits.push(Finding::new(patch, file, format!("it overlaps a hook of {other}"))),
                    None => placed.splices.extend(splices.into_iter().map(|splice| (file, splice))),
                }
            }
        }
    }
    (placed, misfits)
}

fn changed_fingerprints<'s>(patch: &'s Patch, sources: &Sources<'s>) -> Vec<Finding> {
    let changed = |recorded: &'s crate::manifest::Fingerprint| {
        let source = sources[recorded.file.as_str()].as_ref().map_err(Clone::clone);
        let reason = match source.and_then(|source| hooks::fingerprint(recorded, source)) {
            Ok(found) if recorded.known.contains(&found) => return None,
            Ok(found) => {
                format!("{}, which the patch stands in for, has changed (fingerprint {found})", recorded.function)
            }
            Err(reason) => reason,
        };
        Some(Finding::new(patch, &recorded.file, reason))
    };
    patch.manifest.fingerprints.iter().filter_map(changed).collect()
}
