//! Checks the series and embeds its sources, so that an installed binary needs no checkout.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use lf_overlay::checkout;
use lf_overlay::series::{SOURCE_PATHS, Series};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    SOURCE_PATHS.iter().for_each(|top| println!("cargo::rerun-if-changed={top}"));
    let files = checkout::read(&PathBuf::from(env::var("CARGO_MANIFEST_DIR")?))?;
    let mut table = String::from("&[\n");
    for (path, text) in &files {
        writeln!(table, "({path:?}, {text:?}),")?;
    }
    if let Err(error) = Series::parse(files) {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("sources.rs"), table + "]")?)
}
