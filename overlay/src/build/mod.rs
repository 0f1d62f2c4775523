//! A build: one folder for each choice of base, patches and backend, which holds its tree, its cmake output and its log.

mod cmake;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::BaseSpec;
use crate::plan::Plan;
use crate::series::{Files, RUNTIME, Series};
use crate::store::{self, Lock, Stored, sha256_hex};
use crate::tree::Tree;
use crate::{Error, Result};

pub const PROGRAMS: [&str; 4] = ["llama-server", "llama-bench", "llama-perplexity", "llama-quantize"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Cpu,
    Hip,
    Cuda,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Hip => "hip",
            Self::Cuda => "cuda",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Options {
    pub backend: Backend,
    /// As in `gfx1201` or `sm_90`; empty leaves the choice to the base.
    pub gpu_targets: Vec<String>,
    pub base: BaseSpec,
    /// Four-digit ids in order; `None` is the whole series.
    pub only: Option<Vec<String>>,
    pub stock: bool,
    pub skip_unfit: bool,
    pub overwrite_edits: bool,
    pub cmake_args: Vec<String>,
    pub jobs: Option<usize>,
}

/// What a finished build holds. It is removed before anything in the build changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub backend: Backend,
    pub gpu_targets: Vec<String>,
    pub base: String,
    /// The ids of the patches that are built in; empty for stock.
    pub patches: Vec<String>,
    pub stock: bool,
    /// A hash of the files that the series changed or added.
    pub series: String,
    /// A hash of the whole tree and of cmake's arguments.
    pub digest: String,
}

impl Stored for Record {
    const FORMAT: u32 = 1;
    const WHAT: &'static str = "record of a build";
}

#[derive(Debug, Clone)]
pub struct Build {
    pub folder: PathBuf,
    pub record: Record,
}

impl Build {
    pub fn bin(&self) -> PathBuf {
        self.folder.join("build/bin")
    }

    pub fn tree(&self) -> PathBuf {
        self.folder.join("src")
    }

    /// The finished build in `folder`, if there is one.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let build =
            Record::load_if_present(&record_path(folder))?.map(|record| Self { folder: folder.to_owned(), record });
        Ok(build.filter(|build| PROGRAMS.iter().all(|program| build.bin().join(program).is_file())))
    }
}

/// Whether the tool has written a tree in `folder`.
pub fn has_tree(folder: &Path) -> bool {
    folder.join(TREE_RECORD).is_file()
}

/// Whether that tree has since been edited by hand, or nobody can tell.
pub fn is_edited(folder: &Path) -> bool {
    crate::tree::has_edits(&folder.join("src"), &folder.join(TREE_RECORD)).unwrap_or(true)
}

const TREE_RECORD: &str = "tree.json";

fn record_path(folder: &Path) -> PathBuf {
    folder.join("build.json")
}

impl Options {
    /// The same base and backend with no patch.
    pub fn as_stock(&self) -> Self {
        Self { stock: true, only: None, ..self.clone() }
    }

    pub fn folder(&self, home: &Path) -> PathBuf {
        let only = self.only.as_ref().map_or("all".to_owned(), |ids| ids.join(","));
        let choice = [self.base.label(), only, self.gpu_targets.join(","), self.cmake_args.join("\0")].join("\n");
        let kind = if self.stock { "stock" } else { "patched" };
        home.join("builds").join(format!("{}-{kind}-{}", self.backend.name(), &sha256_hex(choice.as_bytes())[..8]))
    }

    pub fn find(&self, home: &Path) -> Result<Build> {
        Build::open(&self.folder(home))?.ok_or_else(|| {
            Error::failed("there is no finished build with these options")
                .then("run `llama-overlay build` with the same options")
        })
    }

    /// Brings the build up to date.
    pub fn build(&self, series: &Series, home: &Path) -> Result<Build> {
        let patches = if self.stock { Vec::new() } else { series.select(self.only.as_deref())? };
        let base = self.base.get(&home.join("bases"))?;
        let plan = Plan::new(series, &patches, &base);
        plan.require_fit(self.skip_unfit)?;
        plan.failures.iter().for_each(|failure| eprintln!("skipped as unfit: {failure}"));
        plan.left_out.iter().for_each(|case| eprintln!("left out: {}: {}", case.patch, case.reason));
        plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

        let folder = self.folder(home);
        let lock = Lock::acquire(&folder)?;
        let patched = plan.files(plan.fitted.len());
        let tree = Tree::new(&base, &patched, home)?;
        let arguments = cmake::arguments(self, self.base.commit(&base).as_deref());
        let ids = plan.fitted.iter().map(|fitted| fitted.patch.id().to_owned());
        let record = Record {
            backend: self.backend,
            gpu_targets: self.gpu_targets.clone(),
            base: self.base.label(),
            patches: ids.filter(|id| id != RUNTIME).collect(),
            stock: self.stock,
            series: digest_of(&patched),
            digest: sha256_hex(format!("{}{arguments:?}", tree.digest()).as_bytes()),
        };
        let build = Build { folder, record };
        let (source, tree_record) = (build.tree(), build.folder.join(TREE_RECORD));
        let update = tree.compare(&source, &tree_record)?;
        if update.is_empty() && Build::open(&build.folder)?.is_some_and(|done| done.record == build.record) {
            return Ok(build);
        }
        let driver = cmake::Driver::new(self, &build.folder, &lock)?;
        if !self.overwrite_edits {
            update.require_no_edits()?;
        } else if let Some(saved) = update.save_edits(&home.join("edits"))? {
            eprintln!("the files that were edited by hand are kept in {}", saved.display());
        }
        store::remove_file(&record_path(&build.folder))?;
        update.apply()?;
        driver.run(&arguments)?;
        build.record.save(&record_path(&build.folder))?;
        Ok(build)
    }
}

fn digest_of(files: &Files) -> String {
    sha256_hex(format!("{files:?}").as_bytes())[..12].to_owned()
}
