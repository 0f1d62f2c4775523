//! Finds the llama.cpp tree in a folder or an unpacked archive.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{Context, Error, Result};

/// Deep enough for `release/python/vendor/llama.cpp`.
const MAX_DEPTH: usize = 4;
const MARKS: [&str; 3] = ["CMakeLists.txt", "include/llama.h", "ggml/include/ggml.h"];

/// The only llama.cpp in `folder`. `label` names the folder in messages.
pub fn find_in(folder: &Path, label: &str) -> Result<PathBuf> {
    folder.read_dir().at("read", folder).map_err(Error::into_input)?;
    let mut roots = Vec::new();
    let mut walk = WalkDir::new(folder).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let Some(entry) = entry.ok().filter(|entry| entry.path().is_dir()) else { continue };
        let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_root = !is_hidden && MARKS.iter().all(|mark| entry.path().join(mark).is_file());
        if (is_root || is_hidden) && entry.file_type().is_dir() {
            walk.skip_current_dir();
        }
        roots.extend(is_root.then(|| entry.into_path()));
    }
    match &roots[..] {
        [root] => Ok(root.clone()),
        [] => Err(Error::input(format!(
            "{label} is no llama.cpp: no folder within {MAX_DEPTH} levels has all of {}",
            MARKS.join(", ")
        ))
        .then("give --base the top folder of a llama.cpp tree")),
        _ => {
            let inner = roots.iter().filter_map(|root| root.strip_prefix(folder).ok());
            let list: String = inner.map(|root| format!("\n  {}", root.display())).collect();
            Err(Error::input(format!("{label} holds {} llama.cpp trees:{list}", roots.len()))
                .then("give --base the folder of one of them, after unpacking or cloning if need be"))
        }
    }
}
