//! Which of the base's programs a build holds.

use std::collections::BTreeSet;

use crate::{Error, Result};

/// What `build` makes unless it is told otherwise.
pub const PROGRAMS: [&str; 4] = ["llama-server", "llama-bench", "llama-perplexity", "llama-quantize"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tools {
    /// As the user typed them: `cli` and `llama-cli` are the same.
    Named(Vec<String>),
    All,
}

impl Tools {
    pub fn named(names: &[&str]) -> Self {
        Self::Named(names.iter().map(|name| (*name).to_owned()).collect())
    }

    /// The four usual programs and those of `more`, where `all` is every program that the base has.
    pub fn usual_and(more: &[String]) -> Self {
        let more = more.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        match more.clone().any(|name| name.eq_ignore_ascii_case("all")) {
            true => Self::All,
            false => Self::named(&PROGRAMS.into_iter().chain(more).collect::<Vec<_>>()),
        }
    }

    /// Their file names among the base's `programs`.
    pub(super) fn choose(&self, programs: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let Self::Named(names) = self else { return Ok(programs.clone()) };
        let unknown = |name: &str| {
            let known: Vec<_> = programs.iter().map(|program| program.trim_start_matches("llama-")).collect();
            Error::input(format!("the base has no tool {name:?}")).then(format!("choose from {}", known.join(", ")))
        };
        let find = |name: &String| file_names(name).find(|file| programs.contains(file)).ok_or_else(|| unknown(name));
        names.iter().map(find).collect()
    }
}

/// The files that the tool `name` may be, as in `llama-cli`, `ggml-rpc-server` and `llama-cli.exe`.
pub(super) fn file_names(name: &str) -> impl Iterator<Item = String> {
    let name = name.trim().to_ascii_lowercase();
    ["llama-", "ggml-", ""]
        .into_iter()
        .flat_map(move |prefix| ["", ".exe"].map(|suffix| format!("{prefix}{name}{suffix}")))
}
