//! Runs a fix's reproducer, which must fail with the fix off and pass with it on.

use std::path::Path;
use std::process::Command;

use lf_overlay::base::BaseSpec;
use lf_overlay::build::Build;
use lf_overlay::series::{Patch, REPRODUCER, Series};
use lf_overlay::{Context, Error, Result, store};
use lf_switches::{ALL, Registry, Settings};

use crate::measurements::finding::{Finding, Status};
use crate::processes::sides::Sides;

/// The statuses of `patches/reproducers/run.py`.
const FAULT: i32 = 3;
const CANNOT_RUN: i32 = 77;

const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

enum Outcome {
    NoFault,
    Fault(String),
    CannotRun(String),
}

pub fn check(series: &Series, fix: &Patch, build: &Build, registry: &Registry) -> Result<Finding> {
    let scratch = tempfile::tempdir().at("create a folder in", &std::env::temp_dir())?;
    let own = series.files_in(&format!("patches/{}/", fix.folder)).into_iter().filter(|(name, _)| name == REPRODUCER);
    for (name, text) in series.files_in("patches/reproducers/").into_iter().chain(own) {
        store::write_atomic(&scratch.path().join(name), text.as_bytes())?;
    }
    let sides = Sides::new(registry, build, &Settings::resolve(registry, Default::default(), &[]));
    let run = |is_on: bool| {
        let mut env = if is_on { fix.manifest.on_values() } else { Default::default() };
        env.insert(ALL.name.to_owned(), "0".to_owned());
        let mut python = build.command(Path::new(PYTHON));
        sides.apply(&env, &build.bin(), python.arg(scratch.path().join("run.py")).arg(build.bin()).arg(scratch.path()));
        outcome(&mut python)
    };
    let is_pinned = build.record.base == BaseSpec::Pinned.label();
    let is_built = build.record.patches.iter().any(|id| id == fix.id());
    Ok(match run(false)? {
        Outcome::CannotRun(why) => (Status::Unchecked, format!("its reproducer cannot run: {why}")),
        Outcome::NoFault if is_pinned => (Status::Failed, "its reproducer shows no fault with the fix off".to_owned()),
        Outcome::NoFault => (Status::Passed, "this base does not have the fault, so the patch can go".to_owned()),
        Outcome::Fault(fault) if !is_built => {
            (Status::Unchecked, format!("the fix is not in this build, and the base has the fault: {fault}"))
        }
        Outcome::Fault(fault) => match run(true)? {
            Outcome::NoFault => (Status::Passed, format!("its reproducer passes, and without the fix {fault}")),
            Outcome::Fault(left) | Outcome::CannotRun(left) => (Status::Failed, format!("with the fix on, {left}")),
        },
    })
}

fn outcome(python: &mut Command) -> Result<Outcome> {
    let Ok(ran) = python.output() else { return Ok(Outcome::CannotRun(format!("it needs {PYTHON}, 3.10 or later"))) };
    let said = String::from_utf8_lossy(&ran.stdout).split_once(": ").unwrap_or_default().1.trim().to_owned();
    match ran.status.code() {
        Some(0) => Ok(Outcome::NoFault),
        Some(FAULT) => Ok(Outcome::Fault(said)),
        Some(CANNOT_RUN) => Ok(Outcome::CannotRun(said)),
        _ => {
            let errors = String::from_utf8_lossy(&ran.stderr);
            Err(Error::failed(format!("its reproducer broke: {}", errors.trim().lines().last().unwrap_or_default())))
        }
    }
}
