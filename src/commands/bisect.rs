//! `bisect`.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use ggml_lf::REGISTRY;
use lf_launch::bisect::{Outcome, search};
use lf_overlay::{Error, Result};
use lf_switches::{ALL, Patch};

use crate::app::App;

pub fn run(app: &App, command: &[OsString]) -> Result<()> {
    let settings = app.settings(&[])?;
    if !settings.flag(&ALL) {
        eprintln!("note: GGML_LF_ALL=0 is set, so only the patches whose own switches are set count as on");
    }
    let off_values =
        |patch: &'static Patch| patch.switches.iter().filter_map(|switch| Some((switch.name, switch.off?)));
    let suspects: Vec<_> =
        REGISTRY.patches.iter().copied().filter(|patch| off_values(patch).next().is_some()).collect();
    let ids = |on: &[usize]| on.iter().map(|index| suspects[*index].id).collect::<Vec<_>>();
    let fails = |on: &[usize]| {
        let mut trial = Command::new(&command[0]);
        // A patch that is on keeps the user's own values.
        trial.args(&command[1..]).envs(
            (0..suspects.len()).filter(|index| !on.contains(index)).flat_map(|index| off_values(suspects[index])),
        );
        let status = trial.stdin(Stdio::null()).stdout(std::io::stderr()).status();
        let status = status.map_err(|error| Error::input(format!("cannot run {}: {error}", command[0].display())))?;
        if crate::os::was_interrupted(status) {
            return Err(Error::failed("the command was interrupted"));
        }
        eprintln!(
            "bisect: {} with {} on",
            if status.success() { "passes" } else { "fails" },
            if on.is_empty() { "none".to_owned() } else { ids(on).join(",") }
        );
        Ok(!status.success())
    };
    match search(suspects.len(), fails)? {
        Outcome::PassesWithAllOn => Err(Error::failed("the command passes with all patches on")
            .then("give a command that exits with a status other than 0 on the fault")),
        Outcome::FailsWithAllOff => {
            Err(Error::failed("the command fails with all patches off, so no switch is to blame")
                .then("try it on `build --stock`: the runtime and the patches with no switch stay on here"))
        }
        Outcome::Guilty(guilty) => {
            ids(&guilty).iter().for_each(|id| println!("{id}"));
            Ok(())
        }
    }
}
