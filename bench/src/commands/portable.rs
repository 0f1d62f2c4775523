//! What the bench needs of a build's source tree and of a C compiler. A package carries it, so that it needs neither.

use std::path::{Path, PathBuf};

use lf_overlay::Result;
use lf_overlay::build::Build;
use lf_overlay::manifest::Work;
use lf_overlay::series::Series;

use crate::processes::{shim, text};

/// The files to add to a package of `build` for this system, by their names there.
pub fn files(build: &Build, series: &Series, scratch: &Path) -> Result<Vec<(String, PathBuf)>> {
    let scenarios = series.numbered().iter().filter_map(|patch| patch.manifest.scenario.as_ref());
    let arguments = scenarios.flat_map(|scenario| match &scenario.work {
        Work::Server(session) => &session.args[..],
        _ => &[],
    });
    let of_tree = arguments.filter_map(|arg| arg.strip_prefix("{tree}/")).chain(text::PROSE).chain(text::CODE);
    let of_tree =
        of_tree.map(|name| (format!("src/{name}"), build.tree().join(name))).filter(|(_, file)| file.exists());
    Ok(of_tree.chain([(shim::name_in_package(), shim::library(build, scratch)?)]).collect())
}
