//! Starts a new patch in a checkout.

use std::fs;
use std::path::{Path, PathBuf};

use crate::store::{make_folder_once, remove_folder, write_atomic};
use crate::{Context, Error, Result};

const TEMPLATES: [(&str, &str); 4] = [
    ("patch.toml", include_str!("patch.toml.in")),
    ("switches.rs", include_str!("switches.rs.in")),
    ("code.rs", include_str!("code.rs.in")),
    ("tree/ggml/include/ggml-lf/@name@.h", include_str!("header.h.in")),
];

/// Writes the folder of the next patch, adds it to the series, and returns its path.
///
/// `is_taken` says whether a variable of that name exists already.
pub fn new_patch(inside_checkout: &Path, name: &str, is_taken: impl Fn(&str) -> bool) -> Result<PathBuf> {
    let name = name.trim().to_ascii_lowercase().replace([' ', '_'], "-");
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if name.len() > 40 || !name.split('-').all(is_word) {
        return Err(Error::input(format!("{name:?} cannot name a patch"))
            .then("use up to 40 letters, digits and dashes, as in fast-rope"));
    }
    let patches =
        inside_checkout.ancestors().map(|folder| folder.join("patches")).find(|folder| folder.join("series").is_file());
    let patches = patches
        .ok_or_else(|| Error::input("this folder is in no checkout of llama-overlay").then("run `new` in one"))?;
    let series_path = patches.join("series");
    let series = fs::read_to_string(&series_path).at("read", &series_path)?;
    let entries: Vec<(u32, &str)> = series
        .lines()
        .filter_map(|line| line.trim().split_once('-'))
        .filter_map(|(id, name)| Some((id.parse().ok()?, name)))
        .collect();
    let snake = name.replace('-', "_");
    let variable = format!("GGML_LF_{}", snake.to_ascii_uppercase());
    if entries.iter().any(|(_, taken)| *taken == name) || is_taken(&variable) {
        return Err(Error::input(format!("the series already has {name} or {variable}")).then("choose another name"));
    }
    let id = format!("{:04}", entries.iter().map(|(id, _)| id + 1).max().unwrap_or(1));
    let fill = |text: &str| {
        text.replace("@id@", &id).replace("@name@", &name).replace("@snake@", &snake).replace("@variable@", &variable)
    };
    let folder = patches.join(format!("{id}-{name}"));
    make_folder_once(&folder, |scratch, _| {
        TEMPLATES.iter().try_for_each(|(file, text)| write_atomic(&scratch.join(fill(file)), fill(text).as_bytes()))?;
        Ok(scratch.to_owned())
    })?;
    remove_folder(&patches.join(".locks"))?;
    write_atomic(&series_path, format!("{}\n{id}-{name}\n", series.trim_end()).as_bytes()).map(|()| folder)
}
