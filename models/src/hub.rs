//! Files of a Hugging Face repository, from the user's own cache or else from the hub.

use std::path::{Path, PathBuf};

use lf_overlay::download::{Downloader, Expected};
use lf_overlay::store::{self, sha256_of_file};
use lf_overlay::{Context, Result};

/// One revision of a repository.
pub struct Snapshot<'a> {
    pub publisher: &'a str,
    pub repository: &'a str,
    pub revision: &'a str,
}

impl Snapshot<'_> {
    /// Puts `file` in `folder`, as a link if the user's cache has it. That cache is only read.
    pub fn fetch(&self, file: &str, expected: Expected, folder: &Path) -> Result<()> {
        let Self { publisher, repository, revision } = self;
        let target = folder.join(file);
        if target.exists() {
            return Ok(());
        }
        // A link whose file has left the cache.
        store::remove_file(&target)?;
        let cached = users_cache()
            .and_then(|cache| {
                cache.join(format!("models--{publisher}--{repository}/snapshots/{revision}/{file}")).canonicalize().ok()
            })
            .filter(|cached| sha256_of_file(cached).is_ok_and(|found| found == expected.sha256));
        if let Some(cached) = cached {
            return crate::os::link(cached, &target).at("create", &target);
        }
        let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
        let url = format!("{}/{publisher}/{repository}/resolve/{revision}/{file}", hub.trim_end_matches('/'));
        Downloader { token: variable("HF_TOKEN"), ..Downloader::default() }.fetch(&url, expected, &target)
    }
}

/// Where Hugging Face's own clients keep models.
fn users_cache() -> Option<PathBuf> {
    let places = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        (if cfg!(windows) { "USERPROFILE" } else { "HOME" }, ".cache/huggingface/hub"),
    ];
    places.into_iter().find_map(|(name, below)| Some(Path::new(&variable(name)?).join(below)))
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
