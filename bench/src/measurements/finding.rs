//! What a check shows.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    /// Nothing was shown either way.
    Unchecked,
}

/// A status, and its reason in words.
pub type Finding = (Status, String);
