//! Node, with which the chat page is built where it cannot be downloaded.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, Result};

/// What the page's packages ask for. `scripts/setup` has the same number.
const LEAST_VERSION: [u32; 2] = [22, 17];

/// `PATH`, after the folder in which `scripts/setup` puts a Node if the system's is too old.
pub fn search_path(home: &Path) -> OsString {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths([home.join("chat-page-node/bin")].into_iter().chain(std::env::split_paths(&inherited)))
        .unwrap_or(inherited)
}

/// A Node that is new enough, and has npm.
pub fn find(home: &Path) -> Result<PathBuf> {
    let [major, minor] = LEAST_VERSION;
    let unfit = |cause: String| {
        Error::failed(cause).then(format!(
            "install Node {major}.{minor} or later with npm, as scripts/setup does; the next build adds the chat page"
        ))
    };
    let program = |name: &str| {
        which::which_in(name, Some(search_path(home)), home).map_err(|_| unfit(format!("{name} is missing")))
    };
    let node = program("node")?;
    let said = Command::new(&node).arg("--version").output().map(|output| output.stdout).unwrap_or_default();
    let version = String::from_utf8_lossy(&said);
    if !is_new_enough(&version) {
        return Err(unfit(format!("{} is too old ({})", node.display(), version.trim())));
    }
    program("npm").map(|_| node)
}

fn is_new_enough(version: &str) -> bool {
    let numbers = version.trim().trim_start_matches('v').split('.').map_while(|number| number.parse::<u32>().ok());
    numbers.ge(LEAST_VERSION)
}

#[test]
fn versions_are_compared_as_numbers() {
    let versions = ["v20.20.2\n", "v22.9.0\n", "v22.17.0\n", "v24.0.1\n", ""];
    assert_eq!(versions.map(is_new_enough), [false, false, true, true, false]);
}
