//! The folder that `--out` names.

use std::path::Path;

use lf_overlay::Result;
use lf_overlay::store::{Stored, set_aside, write_atomic};

use crate::commands::report::format::Report;
use crate::commands::report::plots;

impl Report {
    /// Writes the JSON, the Markdown and the plots into `folder`.
    pub fn write_all(&self, folder: &Path) -> Result<()> {
        let texts =
            [self.to_json(), self.markdown(), plots::speed_against_kld(self)?, plots::speed_against_depth(self)?];
        FILES.iter().zip(texts).try_for_each(|(name, text)| write_atomic(&folder.join(name), text.as_bytes()))
    }

    /// Keeps the files of an earlier run in `folder`, under other names.
    pub fn set_aside(folder: &Path) -> Result<()> {
        FILES.iter().try_for_each(|name| set_aside(&folder.join(name)))
    }
}

const FILES: [&str; 4] = ["report.json", "report.md", "speed-kld.svg", "speed-depth.svg"];
