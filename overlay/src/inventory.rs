//! What the tool has stored in its home. Anything that it cannot tell to be its own is not listed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;

use crate::store::{self, Lock};
use crate::{Result, build};

#[derive(Debug)]
pub struct Item {
    pub path: PathBuf,
    pub bytes: u64,
    pub unused_for: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Done,
    Busy,
    Edited,
}

pub fn list(home: &Path, is_our_model: fn(&str) -> bool) -> Vec<Item> {
    let ends_in_hash = |name: &str, prefixes: &[&str]| {
        let (prefix, hash) = name.trim_end_matches(".partial").rsplit_once('-').unwrap_or_default();
        prefixes.iter().any(|known| prefix.ends_with(known))
            && hash.len() >= 8
            && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let is_ours = |kind: &str, path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match kind {
            "builds" => ends_in_hash(&name, &["-stock", "-patched"]) && build::has_tree(path),
            "bases" => ends_in_hash(&name, &["pinned", "archive", "git", "mirror", "chat"]),
            _ => is_our_model(&name),
        }
    };
    let mut items = Vec::new();
    for kind in ["builds", "bases", "models"] {
        let entries = WalkDir::new(home.join(kind)).min_depth(1).max_depth(1).sort_by_file_name().into_iter().flatten();
        for path in entries
            .filter(|entry| !entry.path_is_symlink())
            .map(|entry| entry.into_path())
            .filter(|path| is_ours(kind, path))
        {
            let bytes = WalkDir::new(&path)
                .into_iter()
                .flatten()
                .filter_map(|entry| entry.metadata().ok())
                .map(|about| about.len())
                .sum();
            items.push(Item { bytes, unused_for: store::last_use(&path).elapsed().unwrap_or_default(), path });
        }
    }
    items
}

impl Item {
    pub fn remove(&self) -> Result<Removal> {
        // An unfinished file is guarded by the lock of the file that it will become.
        let name = self
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(".partial", "")
            .replace(".download", "-BF16.gguf");
        let Some(_lock) = Lock::try_acquire(&self.path.with_file_name(name))? else { return Ok(Removal::Busy) };
        if build::is_edited(&self.path) {
            return Ok(Removal::Edited);
        }
        if !self.path.is_dir() {
            return store::remove_file(&self.path).map(|()| Removal::Done);
        }
        // A kill half way must not leave a folder that looks whole.
        let doomed = store::partial(&self.path);
        store::remove_folder(&doomed)?;
        crate::Context::at(std::fs::rename(&self.path, &doomed), "remove", &self.path)?;
        store::remove_folder(&doomed).map(|()| Removal::Done)
    }
}
