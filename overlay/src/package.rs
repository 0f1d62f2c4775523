//! A build's `bin` folder as a tarball, with its licences and what it needs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::build::{Build, Record};
use crate::hardware::cpu_info;
use crate::process::{self, CARGO};
use crate::store::{Stored, write_atomic};
use crate::{Context, Error, Result};

/// cmake's arguments for a CPU backend for each generation of processors, of which ggml loads the best that runs.
pub const FOR_ANY_CPU: [&str; 3] = ["-DGGML_NATIVE=OFF", "-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON"];

#[derive(Serialize, Deserialize)]
struct Manifest {
    build: Record,
    architecture: String,
    /// Those that it needs, as /proc/cpuinfo names them.
    cpu_flags: Vec<String>,
    system_libraries: BTreeSet<String>,
}

impl Stored for Manifest {
    const FORMAT: u32 = 1;
    const WHAT: &'static str = "package manifest";
}

/// Writes the tarball into `folder` and returns its path. A `native` build needs all that this CPU has.
pub fn write(build: &Build, native: bool, own_licence: &str, folder: &Path) -> Result<PathBuf> {
    let record = &build.record;
    let name = format!("llama-overlay-{}-{}-{}", record.backend.name(), std::env::consts::ARCH, &record.digest[..8]);
    let path = folder.join(format!("{name}.tar.gz"));
    let needed = cpu_info("flags").or(cpu_info("Features")).filter(|_| native).unwrap_or_default();
    let cpu_flags = needed.split_whitespace().map(str::to_owned).collect();
    let architecture = std::env::consts::ARCH.to_owned();
    let manifest =
        Manifest { build: record.clone(), architecture, cpu_flags, system_libraries: system_libraries(build)? };
    let mut texts = vec![("manifest.json".to_owned(), manifest.to_json().into_bytes())];
    texts.push(("licenses/llama-overlay/LICENSE".to_owned(), own_licence.into()));
    for (owner, file) in licences(build)? {
        let target = format!("licenses/{owner}/{}", file.file_name().unwrap_or_default().display());
        texts.push((target, fs::read(&file).at("read", &file)?));
    }

    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
    tar.follow_symlinks(false);
    tar.mode(tar::HeaderMode::Deterministic);
    tar.append_dir_all(format!("{name}/bin"), build.bin()).at("pack", &build.bin())?;
    for (target, text) in texts {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, format!("{name}/{target}"), &text[..]).at("write", &path)?;
    }
    write_atomic(&path, &tar.into_inner().and_then(|gzip| gzip.finish()).at("write", &path)?).map(|()| path)
}

fn system_libraries(build: &Build) -> Result<BTreeSet<String>> {
    // The server opens the backends itself, so its own list would lack what they need.
    let files = WalkDir::new(build.bin()).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let listing =
        process::run(Command::new("ldd").args(files.map(walkdir::DirEntry::into_path)), "listing the libraries")?;
    let names = listing.lines().filter_map(|line| Some(line.split_once("=>")?.0.trim().to_owned()));
    Ok(names.filter(|name| !build.bin().join(name).exists()).collect())
}

/// The licence files of the base, of what it vendors, and of the crates in libggml-lf, each with its owner's name.
fn licences(build: &Build) -> Result<Vec<(String, PathBuf)>> {
    let tree = build.tree();
    let mut folders = vec![("llama.cpp".to_owned(), tree.clone()), ("llama.cpp".to_owned(), tree.join("licenses"))];
    let vendored = WalkDir::new(tree.join("vendor")).min_depth(1).sort_by_file_name().into_iter().flatten();
    folders.extend(
        vendored
            .filter(|entry| entry.file_type().is_dir())
            .map(|entry| (entry.file_name().display().to_string(), entry.into_path())),
    );
    if !build.record.stock {
        folders.extend(linked_crates(&tree.join("ggml-lf"))?);
    }
    let files_in = |(owner, folder): (String, PathBuf)| {
        let files = WalkDir::new(folder).max_depth(1).sort_by_file_name().into_iter().flatten();
        let is_licence = |entry: &walkdir::DirEntry| {
            entry.file_type().is_file() && entry.file_name().to_string_lossy().starts_with("LICENSE")
        };
        files.filter(is_licence).map(move |entry| (owner.clone(), entry.into_path()))
    };
    Ok(folders.into_iter().flat_map(files_in).collect())
}

fn linked_crates(workspace: &Path) -> Result<Vec<(String, PathBuf)>> {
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
    let linked = cargo(&["tree", "--package", "ggml-lf", "--edges", "normal", "--prefix", "none"])?;
    let metadata: Metadata = serde_json::from_str(&cargo(&["metadata", "--format-version", "1"])?)
        .map_err(|error| Error::failed(format!("cannot read cargo's metadata: {error}")))?;
    let is_linked = |package: &Package| linked.lines().any(|line| line.split(' ').next() == Some(&package.name));
    Ok(metadata
        .packages
        .into_iter()
        .filter(is_linked)
        .map(|package| (package.name, package.manifest_path.with_file_name("")))
        .collect())
}
