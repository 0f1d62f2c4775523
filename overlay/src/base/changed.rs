//! A base's files, with the user's own changes over them in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Debug, Clone)]
pub struct Base {
    pub root: PathBuf,
    /// `None` for a file that is removed.
    pub changes: BTreeMap<String, Option<ChangedFile>>,
}

#[derive(Debug, Clone)]
pub struct ChangedFile {
    pub bytes: Vec<u8>,
    pub mode: u32,
}

impl Base {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), changes: BTreeMap::new() }
    }

    pub fn read(&self, file: &str) -> io::Result<Vec<u8>> {
        match self.changes.get(file) {
            Some(changed) => changed.as_ref().map(|it| it.bytes.clone()).ok_or(io::ErrorKind::NotFound.into()),
            None => fs::read(self.root.join(file)),
        }
    }
}
