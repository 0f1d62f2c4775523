//! How much of a patch a base takes.

use std::fmt;

use serde::Serialize;

use crate::manifest::Part;
use crate::series::Patch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    Whole,
    Partly,
    Lost,
}

#[derive(Debug, Clone, Serialize)]
pub struct Outcome<'a> {
    pub id: &'a str,
    #[serde(skip)]
    folder: &'a str,
    pub fit: Fit,
    pub lost_parts: Vec<&'a str>,
    /// What is missing, or why all of it is; `None` for a whole patch.
    pub note: Option<String>,
}

impl<'a> Outcome<'a> {
    pub(super) fn lost(patch: &'a Patch, why: &str) -> Self {
        Self {
            id: patch.id(),
            folder: &patch.folder,
            fit: Fit::Lost,
            lost_parts: Vec::new(),
            note: Some(why.to_owned()),
        }
    }

    pub(super) fn without(patch: &'a Patch, parts: &[&'a Part]) -> Self {
        let named: Vec<_> = parts.iter().map(|part| format!("{} (part {})", part.gives, part.name)).collect();
        Self {
            id: patch.id(),
            folder: &patch.folder,
            fit: if parts.is_empty() { Fit::Whole } else { Fit::Partly },
            lost_parts: parts.iter().map(|part| part.name.as_str()).collect(),
            note: (!parts.is_empty()).then(|| format!("without {}", named.join(" and "))),
        }
    }
}

impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fit = match self.fit {
            Fit::Whole => "whole",
            Fit::Partly => "partly",
            Fit::Lost => "lost",
        };
        write!(f, "{}: {fit}", self.folder.replacen('-', " ", 1))?;
        self.note.iter().try_for_each(|note| write!(f, ", {note}"))
    }
}
