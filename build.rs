//! Checks the series and embeds its sources, so that an installed binary needs no checkout.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use lf_overlay::series::{Files, SOURCE_PATHS, Series};
use walkdir::{DirEntry, WalkDir};

/// Leaves out what editors and cargo put beside the sources.
fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name != "target" && !name.ends_with('~') && (!name.starts_with('.') || name == ".gitignore")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut files = Files::new();
    for top in SOURCE_PATHS {
        println!("cargo::rerun-if-changed={top}");
        for entry in WalkDir::new(top).into_iter().filter_entry(is_source) {
            let path = entry?.into_path();
            if path.is_file() {
                let text = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
                files.insert(path.display().to_string(), text.replace("\r\n", "\n"));
            }
        }
    }
    let mut table = String::from("&[\n");
    for (path, text) in &files {
        writeln!(table, "({path:?}, {text:?}),")?;
    }
    if let Err(error) = Series::parse(files) {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("sources.rs"), table + "]")?)
}
