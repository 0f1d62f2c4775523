//! The small C library through which the probe loads a build.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lf_overlay::build::Build;
use lf_overlay::process::{self, CC};
use lf_overlay::{Context, Result};

use crate::processes::os;

pub(crate) fn name_in_package() -> String {
    format!("bench-shim{DLL_SUFFIX}")
}

/// Whether `build` is a package's, and can be measured as it is.
pub fn is_packaged(build: &Build) -> bool {
    build.folder.join(name_in_package()).exists()
}

/// The library through which `build` is loaded. Unless a package has it, it is compiled in `scratch`.
pub(crate) fn library(build: &Build, scratch: &Path) -> Result<PathBuf> {
    if is_packaged(build) {
        return Ok(build.folder.join(name_in_package()));
    }
    let shim = scratch.join(format!("shim-{}{DLL_SUFFIX}", &build.record.digest[..12]));
    if !shim.exists() {
        let source = scratch.join("shim.c");
        fs::write(&source, ggml_sys::SHIM_SOURCE).at("write", &source)?;
        let mut cc = Command::new(process::Tool { variable: None, ..CC }.find()?);
        cc.arg("-w").arg(source).args(os::library_arguments(&shim, build));
        cc.arg("-I").arg(build.tree().join("include")).arg("-I").arg(build.tree().join("ggml/include"));
        process::run(&mut cc, "preparing to load the build")?;
    }
    Ok(shim)
}
