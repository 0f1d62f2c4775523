//! A build: one folder for each choice of base, patches and backend, which holds its tree, its cmake output and its log.

mod chat_page;
mod cmake;
mod jobs;
mod ownership;
mod tools;

use std::path::{Path, PathBuf};
use std::process::Command;

use lf_switches::Gpu;
use serde::{Deserialize, Serialize};

pub(crate) use ownership::{is_built, others};
pub use tools::{PROGRAMS, Tools};

pub use crate::backend::Backend;
use crate::base::BaseSpec;
use crate::hardware::{backend_of, listed_gpus, visible_gpus};
use crate::plan::TreePlan;
use crate::series::{Files, RUNTIME, Series};
use crate::store::{self, Lock, Stored, sha256_hex};
use crate::tree::Tree;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct Options {
    pub backend: Backend,
    /// As in `gfx1201` or `sm_90`; empty leaves the choice to the base.
    pub gpu_targets: Vec<String>,
    pub base: BaseSpec,
    /// The user's own diffs, which go onto the base in this order and before the hooks.
    pub diffs: Vec<PathBuf>,
    /// Four-digit ids in order; `None` is the whole series.
    pub only: Option<Vec<String>>,
    pub stock: bool,
    pub skip_unfit: bool,
    pub overwrite_edits: bool,
    pub cmake_args: Vec<String>,
    pub jobs: Option<usize>,
    /// A package's build, which is used as it is.
    pub prebuilt: Option<Build>,
}

/// What a finished build holds. It is removed before anything in the build changes, so while it is there, every
/// program in the `bin` folder is whole and current.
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

pub(crate) const PACKAGE_MANIFEST: &str = "manifest.json";

impl Build {
    fn is_package(&self) -> bool {
        self.folder.join(PACKAGE_MANIFEST).exists()
    }

    pub fn bin(&self) -> PathBuf {
        if self.is_package() { self.folder.join("bin") } else { self.folder.join("build").join("bin") }
    }

    /// For `clean`, which knows only the home's builds.
    pub fn note_use(&self) {
        if !self.is_package() {
            store::note_use(&self.folder);
        }
    }

    /// One of its programs. Windows has no run paths, so there the GPU's DLLs must be on the `PATH`.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if cfg!(windows) {
            command.envs(crate::toolkits::search_path(self.record.backend).map(|path| ("PATH", path)));
        }
        command
    }

    /// What its server prints for an `option` that ends it at once.
    fn ask_server(&self, option: &str) -> Option<String> {
        let mut server = self.command(&self.tool(PROGRAMS[0])?);
        let ran = server.arg(option).env_remove(lf_switches::STATS.name).output().ok()?;
        ran.status.success().then(|| String::from_utf8_lossy(&ran.stdout).into_owned())
    }

    /// Whether its server is known not to take `option`, which the pinned base has.
    pub fn server_lacks(&self, option: &str) -> bool {
        self.record.base != BaseSpec::Pinned.label()
            && self.ask_server("--help").is_some_and(|help| !help.contains(option))
    }

    /// The GPUs that this build can give work.
    pub fn gpus(&self) -> Vec<Gpu> {
        match self.record.backend {
            Backend::Cpu => Vec::new(),
            backend if backend.spec().has_our_kernels => {
                Gpu::working(visible_gpus().into_iter().filter(|gpu| backend_of(gpu) == backend).collect())
            }
            _ => listed_gpus(&self.ask_server("--list-devices").unwrap_or_default()),
        }
    }

    /// Whether its libllama is known not to load models of this architecture, since it nowhere has that name.
    pub fn lacks_architecture(&self, name: &str) -> bool {
        let name = [name.as_bytes(), b"\0"].concat();
        let library = ["libllama.so", "llama.dll", "libllama.dll"]
            .iter()
            .find_map(|file| std::fs::read(self.bin().join(file)).ok());
        library.is_some_and(|bytes| !bytes.windows(name.len()).any(|found| found == name))
    }

    pub fn tree(&self) -> PathBuf {
        self.folder.join("src")
    }

    /// The program that the user calls `name`, if it has been built.
    pub fn tool(&self, name: &str) -> Option<PathBuf> {
        let programs = self.bin().read_dir().ok()?.flatten().map(|entry| entry.file_name()).collect::<Vec<_>>();
        tools::file_names(name).find(|file| programs.iter().any(|it| it == file.as_str())).map(|it| self.bin().join(it))
    }

    /// The finished build in `folder`, if there is one.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        Ok(Record::load_if_present(&record_path(folder))?.map(|record| Self { folder: folder.to_owned(), record }))
    }

    fn has(&self, tools: &Tools) -> bool {
        match tools {
            Tools::Named(names) => names.iter().all(|name| self.tool(name).is_some()),
            Tools::All => cmake::programs(&self.folder).is_ok_and(|all| all.iter().all(|it| self.tool(it).is_some())),
        }
    }
}

const TREE_RECORD: &str = "tree.json";
const BUILD_RECORD: &str = "build.json";
const LOG: &str = "build.log";

fn record_path(folder: &Path) -> PathBuf {
    folder.join(BUILD_RECORD)
}

impl Options {
    /// The same base and backend with no patch.
    pub fn as_stock(&self) -> Self {
        Self { stock: true, only: None, prebuilt: None, ..self.clone() }
    }

    /// Whether the user's cmake arguments turn the backend on. They may then also tell cmake where its toolkit is.
    fn backend_is_the_users(&self) -> bool {
        Backend::turned_on_by(&self.cmake_args) == Some(self.backend)
    }

    pub fn folder(&self, home: &Path) -> PathBuf {
        let only = self.only.as_ref().map_or("all".to_owned(), |ids| ids.join(","));
        let mut choice = [self.base.label(), only, self.gpu_targets.join(","), self.cmake_args.join("\0")].join("\n");
        choice.extend(self.diffs.iter().map(|diff| format!("\n{}", diff.display())));
        // A branch that moves gets a new folder, so that a failed update cannot spoil the build that works.
        choice.extend(self.base.fetched_commit(&home.join("bases")));
        let kind = if self.stock { "stock" } else { "patched" };
        home.join("builds").join(format!("{}-{kind}-{}", self.backend.name(), &sha256_hex(choice.as_bytes())[..8]))
    }

    pub fn find(&self, home: &Path) -> Result<Build> {
        let found = if self.prebuilt.is_some() { self.prebuilt.clone() } else { Build::open(&self.folder(home))? };
        found.filter(|build| build.tool(PROGRAMS[0]).is_some()).ok_or_else(|| {
            Error::failed("there is no finished build with these options")
                .then("run `llama-overlay build` with the same options")
        })
    }

    /// Brings the build up to date, with the four usual programs.
    pub fn build(&self, series: &Series, home: &Path) -> Result<Build> {
        self.build_tools(&Tools::named(&PROGRAMS), series, home)
    }

    /// Brings the build up to date, with `tools` and the programs that it has already.
    pub fn build_tools(&self, tools: &Tools, series: &Series, home: &Path) -> Result<Build> {
        if let Some(package) = &self.prebuilt {
            let lacks = || Error::failed("this package lacks that tool").then("make one with `package --tools LIST`");
            return package.has(tools).then(|| package.clone()).ok_or_else(lacks);
        }
        let patches = if self.stock { Vec::new() } else { series.select(self.only.as_deref())? };
        let base = self.base.with_diffs(&self.diffs, &home.join("bases"))?;
        let plan = TreePlan::for_backend(series, &patches, &base, Some(self.backend));
        plan.require_fit(self.skip_unfit)?;
        plan.report();

        let patched = plan.files(plan.fitted.len());
        let tree = Tree::new(&base, &patched, home)?;
        let arguments = cmake::arguments(self, self.base.commit(&base.root).as_deref());
        let digest = sha256_hex(format!("{}{arguments:?}{}", tree.digest(), cmake::PROJECT_SCRIPT).as_bytes());
        let build = Build { folder: self.folder(home), record: self.record(&plan, &patched, digest) };
        let (source, tree_record) = (build.tree(), build.folder.join(TREE_RECORD));
        let is_recorded = || Build::open(&build.folder).map(|done| done.is_some_and(|it| it.record == build.record));
        if chat_page::take_second_chance(&build.folder, home) {
            let _lock = Lock::acquire(&build.folder)?;
            store::remove_file(&record_path(&build.folder))?;
        }
        // A finished build needs no lock, which a read-only home could not give.
        if is_recorded()? && build.has(tools) && tree.compare(&source, &tree_record)?.is_empty() {
            return Ok(build);
        }

        let lock = Lock::acquire(&build.folder)?;
        let update = tree.compare(&source, &tree_record)?;
        let is_current = update.is_empty() && is_recorded()?;
        if is_current && build.has(tools) {
            return Ok(build);
        }
        let mut driver = cmake::Driver::new(self, &build.folder, &lock)?;
        if !self.overwrite_edits {
            update.require_no_edits()?;
        } else if let Some(saved) = update.save_edits(&home.join("edits"))? {
            eprintln!("the files that were edited by hand are kept in {}", saved.display());
        }
        ownership::claiming(&build.folder, |others| {
            // A mistyped tool must not cost a finished build its record.
            if !is_current {
                store::remove_file(&record_path(&build.folder))?;
                update.apply()?;
            }
            driver.configure(&arguments, others)?;
            let programs = cmake::programs(&build.folder)?;
            let mut wanted = tools.choose(&programs)?;
            wanted.extend(programs.into_iter().filter(|program| build.bin().join(program).exists()));
            store::remove_file(&record_path(&build.folder))?;
            if tools::file_names(PROGRAMS[0]).any(|server| wanted.contains(&server)) {
                chat_page::provide(&mut driver, &build.folder, &self.cmake_args, home, others)?;
            }
            driver.compile(&wanted)?;
            crate::toolkits::provide_runtime(self.backend, &build.bin())?;
            build.record.save(&record_path(&build.folder))
        })?;
        Ok(build)
    }

    fn record(&self, plan: &TreePlan<'_>, patched: &Files, digest: String) -> Record {
        let ids = plan.fitted.iter().map(|fitted| fitted.patch.id().to_owned());
        let diffs = self.diffs.iter().map(|diff| format!(" + {}", diff.file_name().unwrap_or_default().display()));
        Record {
            backend: self.backend,
            gpu_targets: self.gpu_targets.clone(),
            base: self.base.label() + &diffs.collect::<String>(),
            patches: ids.filter(|id| id != RUNTIME).collect(),
            stock: self.stock,
            series: digest_of(patched),
            digest,
        }
    }
}

fn digest_of(files: &Files) -> String {
    sha256_hex(format!("{files:?}").as_bytes())[..12].to_owned()
}
