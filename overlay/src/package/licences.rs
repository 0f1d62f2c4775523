//! The licences that travel with a package.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use walkdir::WalkDir;

use crate::build::Build;
use crate::process::{self, CARGO};
use crate::{Error, Result};

/// The licence files of the base, of what it vendors, and of the crates in libggml-lf and in the tool, by their names in a package.
pub fn collect(build: &Build, checkout: Option<&Path>, triple: &str) -> Result<BTreeMap<String, PathBuf>> {
    let tree = build.tree();
    let mut folders = vec![("llama.cpp".to_owned(), tree.clone()), ("llama.cpp".to_owned(), tree.join("licenses"))];
    let vendored = WalkDir::new(tree.join("vendor")).min_depth(1).sort_by_file_name().into_iter().flatten();
    folders.extend(
        vendored
            .filter(|entry| entry.file_type().is_dir())
            .map(|entry| (entry.file_name().display().to_string(), entry.into_path())),
    );
    if !build.record.stock {
        folders.extend(linked_crates(&tree.join("ggml-lf"), "ggml-lf", triple)?);
    }
    if let Some(checkout) = checkout {
        folders.extend(linked_crates(checkout, "llama-overlay", triple)?);
    }
    let files_in = |(owner, folder): (String, PathBuf)| {
        let files = WalkDir::new(folder).max_depth(1).sort_by_file_name().into_iter().flatten();
        let is_licence = |entry: &walkdir::DirEntry| {
            entry.file_type().is_file() && entry.file_name().to_string_lossy().starts_with("LICENSE")
        };
        files
            .filter(is_licence)
            .map(move |entry| (format!("licenses/{owner}/{}", entry.file_name().display()), entry.into_path()))
    };
    Ok(folders.into_iter().flat_map(files_in).collect())
}

fn linked_crates(workspace: &Path, package: &str, triple: &str) -> Result<Vec<(String, PathBuf)>> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        name: String,
        manifest_path: PathBuf,
    }
    let cargo = |args: &[&str]| {
        process::run(Command::new(CARGO.find()?).args(args).current_dir(workspace), "listing the crates")
    };
    let linked = cargo(&["tree", "--package", package, "--target", triple, "--edges", "normal", "--prefix", "none"])?;
    let metadata: Metadata =
        serde_json::from_str(&cargo(&["metadata", "--format-version", "1", "--filter-platform", triple])?)
            .map_err(|error| Error::failed(format!("cannot read cargo's metadata: {error}")))?;
    let is_linked = |package: &Package| linked.lines().any(|line| line.split(' ').next() == Some(&package.name));
    Ok(metadata
        .packages
        .into_iter()
        .filter(is_linked)
        .map(|package| (package.name, package.manifest_path.with_file_name("")))
        .collect())
}
