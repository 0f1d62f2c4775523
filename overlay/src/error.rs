//! An error has a kind, which decides the exit status, a cause, and the next step.

use std::path::Path;
use std::{fmt, io};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// A check, a build or a run failed.
    Failed,
    /// Bad usage or input.
    Input,
}

#[derive(Debug, Clone)]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: String,
    pub next_step: Option<String>,
}

impl Error {
    pub fn failed(cause: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Failed, cause: cause.into(), next_step: None }
    }

    pub fn input(cause: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Input, cause: cause.into(), next_step: None }
    }

    pub fn then(self, next_step: impl Into<String>) -> Self {
        Self { next_step: Some(next_step.into()), ..self }
    }

    pub fn into_input(self) -> Self {
        Self { kind: ErrorKind::Input, ..self }
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::Failed => 1,
            ErrorKind::Input => 2,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.next_step.iter().try_for_each(|step| write!(f, "\nnext: {step}"))
    }
}

impl std::error::Error for Error {}

pub(crate) const FREE_SPACE: &str =
    "free some space (`llama-overlay clean` lists ours), or point LLAMA_OVERLAY_HOME at another disk";

pub trait Context<T> {
    /// Names the action and the path of a failed file operation.
    fn at(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn at(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let cause: io::Error = cause.into();
            let error = Error::failed(format!("cannot {action} {}: {cause}", path.display()));
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error.then(FREE_SPACE),
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    error.then("check that path's permissions")
                }
                io::ErrorKind::NotFound => error.then("check the path"),
                _ => error,
            }
        })
    }
}
