//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use lf_overlay::build::Backend;

const ENVIRONMENT: &str = "\
Environment:
  LLAMA_OVERLAY_HOME        where bases, builds and models are kept [default: the user's cache folder]
  LLAMA_OVERLAY_JOBS        parallel compile jobs [default: one per core, as far as the memory allows]
  LLAMA_OVERLAY_CMAKE_ARGS  more arguments for cmake
  LLAMA_OVERLAY_PROFILES    the profiles file
`llama-overlay switches` lists the patches' own variables.

Exit status: 0 for success, 1 for a failed check or build, 2 for bad usage or input.";

/// Builds llama.cpp with a series of speed patches that can be switched off and measured one by one.
#[derive(Parser)]
#[command(name = "llama-overlay", version, after_long_help = ENVIRONMENT)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build the patched llama.cpp, and print its bin folder
    Build {
        /// Fetch the branch of --base GIT-URL@BRANCH again, and move to it if it builds
        #[arg(long)]
        update_base: bool,
        #[command(flatten)]
        tools: ToolsArg,
        #[command(flatten)]
        build: BuildArgs,
    },
    /// Print the bin folder of a finished build
    Path(BuildArgs),
    /// Build if need be, and run llama-server on loopback
    Serve(ServeArgs),
    /// Build one of llama.cpp's tools if need be, and run it
    Run {
        #[command(flatten)]
        build: BuildArgs,
        /// As in cli, imatrix or gguf-split, and then the tool's own arguments
        #[arg(value_name = "TOOL", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Lend this machine to a server that runs with `--rpc HOST:PORT`
    Worker(WorkerArgs),
    /// Download and convert a model, and print its path
    Model {
        /// smollm2-135m, smollm2-360m, smollm2-1.7b or granite-1b-a400m (a mixture of experts)
        name: String,
        /// Q8_0, Q4_K_M, Q5_K_M, Q6_K, Q4_0, IQ4_XS, MXFP4, F16, ...
        #[arg(long, default_value = lf_models::DEFAULT_QUANT)]
        quant: String,
        #[command(flatten)]
        build: BuildArgs,
    },
    /// List the patches by what they are for
    List {
        /// Only those that can act on this model, a GGUF file or a name such as smollm2-135m
        #[arg(short, long)]
        model: Option<PathBuf>,
        #[arg(long)]
        json: bool,
        /// Print a page of the manual
        #[arg(long, exclusive = true, value_name = "PAGE", num_args = 0..=1, default_missing_value = "fixes")]
        markdown: Option<Page>,
    },
    /// Show what this environment resolves to, with no build needed
    Switches(SwitchesArgs),
    /// Place every hook without building, and list those that do not fit
    Check {
        #[command(flatten)]
        base: BaseArg,
        /// Judge only the hooks that this build needs [default: every backend's]
        #[arg(long, ignore_case = true)]
        backend: Option<BackendArg>,
        #[arg(long)]
        json: bool,
    },
    /// Write the series as NNNN-name.patch files for `git am`
    Export(ExportArgs),
    /// Measure each patch's speed and KLD
    Bench(BenchArgs),
    /// Check that all off equals stock, exact patches are exact, numeric ones keep their budgets, and fixes work
    Verify {
        #[command(flatten)]
        measure: MeasureArgs,
        /// Only these checks: patches' ids, `off`, `all`, `recall` or `same`
        #[arg(long, value_name = "IDS", value_delimiter = ',')]
        check: Option<Vec<String>>,
        /// Leave out the fixes' reproducers, which depend on the build and not on the model
        #[arg(long, conflicts_with = "check")]
        skip_fixes: bool,
        #[arg(long)]
        json: bool,
    },
    /// Find the smallest set of patches under which a command fails
    Bisect {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Find and save this machine's best switch values, thread counts, ubatch and offload threshold for a model
    Tune(MeasureArgs),
    /// Report the tools, GPUs and libraries that are found or missing
    Doctor,
    /// Start a new patch in this checkout
    New { name: String },
    /// List what is stored, and remove what is old
    Clean {
        /// Remove what has not been used for DAYS; without this, nothing is removed
        #[arg(long)]
        remove: bool,
        /// What counts as old; 0 is everything
        #[arg(long, default_value_t = 30)]
        days: u32,
    },
    /// Write an archive of a build and this tool, which runs on another machine
    Package(PackageArgs),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command
    Man {
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// One measurement of `bench`, in a process of its own
    #[command(hide = true)]
    Probe { job: PathBuf },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Page {
    /// What each patch does, and its limits
    Patches,
    /// A line for each fix; the default
    Fixes,
    /// The fault behind each fix, and how to reproduce it
    Faults,
}

#[derive(Args)]
pub struct BaseArg {
    /// A llama.cpp directory, an archive or GIT-URL@REV [default: the pinned base]
    #[arg(long, value_name = "BASE")]
    pub base: Option<PathBuf>,
    /// Your own diff, to go onto the base before the hooks; repeat it for more
    #[arg(long, value_name = "FILE")]
    pub apply: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ExportArgs {
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub base: BaseArg,
    /// Only these patches, as in 0002,0009
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub only: Option<Vec<String>>,
    /// Leave out the patches whose hooks do not fit, and those that depend on them
    #[arg(long)]
    pub skip_unfit: bool,
    /// Write only fixes, each as a diff for the untouched base, with no switch and nothing of the runtime
    #[arg(long)]
    pub upstream: bool,
}

#[derive(Args)]
pub struct ToolsArg {
    /// More of llama.cpp's tools, as in cli,imatrix, or `all`
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub tools: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Target {
    /// A tarball
    Linux,
    /// A zip of the CPU backend, built with mingw-w64
    Windows,
}

#[derive(Args)]
pub struct PackageArgs {
    #[arg(long, default_value = "linux", ignore_case = true)]
    pub target: Target,
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub out: PathBuf,
    /// Keep the build for this CPU, in place of one that chooses its kernels on each machine
    #[arg(long)]
    pub native: bool,
    #[command(flatten)]
    pub tools: ToolsArg,
    #[command(flatten)]
    pub build: BuildArgs,
}

#[derive(Args)]
pub struct WorkerArgs {
    /// The IPv4 address to listen on. The protocol has no authentication, so leave loopback only on a network that you trust
    #[arg(long, default_value = "127.0.0.1")]
    pub host: std::net::Ipv4Addr,
    #[arg(long, default_value_t = 50052, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,
    /// Passed to the RPC server, as in -t 8
    #[arg(last = true)]
    pub server_args: Vec<OsString>,
    #[command(flatten)]
    pub build: BuildArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackendArg {
    Cpu,
    Hip,
    Cuda,
    Vulkan,
}

#[derive(Args)]
#[command(next_help_heading = "Which build")]
pub struct BuildArgs {
    /// [default: that of the GPU that is found, else cpu]
    #[arg(long, ignore_case = true)]
    pub backend: Option<BackendArg>,
    /// As in gfx1201 or sm_90 [default: the visible GPUs]
    #[arg(long, value_name = "LIST")]
    pub gpu_targets: Option<String>,
    #[command(flatten)]
    pub base: BaseArg,
    /// Only these patches, as in 0002,0009
    #[arg(long, value_name = "IDS", value_delimiter = ',', conflicts_with = "stock")]
    pub only: Option<Vec<String>>,
    /// No patch at all
    #[arg(long)]
    pub stock: bool,
    /// Leave out the patches whose hooks do not fit, and those that depend on them
    #[arg(long)]
    pub skip_unfit: bool,
    /// Overwrite edits made by hand in the patched tree, after saving a copy of them
    #[arg(long)]
    pub overwrite_edits: bool,
}

impl BuildArgs {
    /// Whether they ask for anything but the usual build of `backend`.
    pub fn differ_from_usual(&self, backend: Backend) -> bool {
        self.backend.is_some_and(|chosen| Backend::from(chosen) != backend)
            || self.gpu_targets.is_some()
            || self.base.base.is_some()
            || !self.base.apply.is_empty()
            || self.only.is_some()
            || self.stock
    }
}

#[derive(Args)]
pub struct ProfileArgs {
    /// Use a named profile
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// The file that holds the profiles [default: profiles.toml in LLAMA_OVERLAY_HOME if that is set, else in
    /// ~/.config/llama-overlay]
    #[arg(long, value_name = "FILE", requires = "profile")]
    pub profiles: Option<PathBuf>,
}

#[derive(Args)]
pub struct ServeArgs {
    /// A GGUF file, or a name such as smollm2-135m or smollm2-1.7b:Q4_K_M [default: smollm2-360m]
    #[arg(short, long)]
    pub model: Option<PathBuf>,
    /// A small model, as a file or a name, that drafts tokens for the model to check; this sets all that drafting needs
    #[arg(long, value_name = "MODEL")]
    pub draft: Option<PathBuf>,
    #[command(flatten)]
    pub profile: ProfileArgs,
    /// Ignore what `tune` has saved
    #[arg(long)]
    pub no_tuned: bool,
    /// Passed to llama-server
    #[arg(last = true)]
    pub server_args: Vec<OsString>,
    #[command(flatten)]
    pub build: BuildArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Powershell,
}

#[derive(Args)]
pub struct SwitchesArgs {
    #[arg(long, group = "form")]
    pub json: bool,
    /// Print the values that are set, as lines for a shell
    #[arg(long, group = "form", value_name = "SHELL", num_args = 0..=1, default_missing_value = "bash", ignore_case = true)]
    pub env: Option<Shell>,
    /// Print the reference of all switches, as Markdown
    #[arg(long, group = "form")]
    pub markdown: bool,
    /// none, vulkan, or a list such as gfx1201,gfx1100 or sm_90 [default: the visible GPUs]
    #[arg(long, value_name = "GPUS")]
    pub assume_gpu: Option<String>,
    /// As in a server that was given a drafter
    #[arg(long)]
    pub assume_drafts: bool,
    #[command(flatten)]
    pub profile: ProfileArgs,
}

fn from_one_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn minutes(text: &str) -> Result<f64, &'static str> {
    let minutes = text.trim().parse().ok().filter(|minutes| *minutes > 0.0 && *minutes <= 1440.0);
    minutes.ok_or("give a number above 0 and at most 1440, such as 10 or 0.5")
}

#[derive(Args)]
pub struct MeasureArgs {
    /// A GGUF file, or a name such as smollm2-135m or smollm2-1.7b:Q4_K_M [default: smollm2-360m]
    #[arg(short, long)]
    pub model: Option<PathBuf>,
    /// The drafter for the speculative patches [default: smollm2-135m for a SmolLM2 that is given by name]
    #[arg(long, value_name = "MODEL")]
    pub draft_model: Option<PathBuf>,
    /// The model's projector, to measure the reading of an image in `bench --summary` and `verify`
    #[arg(long, value_name = "FILE")]
    pub mmproj: Option<PathBuf>,
    /// Your own text, in place of the base's documents and source
    #[arg(long, value_name = "FILE")]
    pub text: Option<PathBuf>,
    /// Tokens in the cache before a measurement; in `bench --summary`, before those at depth
    #[arg(short, long, value_parser = from_one_to(1 << 20))]
    pub depth: Option<usize>,
    /// Tokens in a prefill batch
    #[arg(short, long, value_parser = from_one_to(1 << 14))]
    pub batch: Option<usize>,
    /// [default: as in serve, one per physical core but Intel's E cores]
    #[arg(short, long, value_parser = from_one_to(512))]
    pub threads: Option<usize>,
    /// The layers on the GPU, as llama-server's -ngl [default: all, on a GPU build]
    #[arg(long, alias = "n-gpu-layers", value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    pub gpu_layers: Option<i32>,
    /// Keep all experts in RAM, as llama-server's -cmoe
    #[arg(long)]
    pub cpu_moe: bool,
    /// Keep the experts of the first N layers in RAM, as llama-server's -ncmoe
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1024))]
    pub n_cpu_moe: Option<u16>,
    /// Put the tensors that match in a type of buffer, as llama-server's -ot
    #[arg(long, value_name = "PATTERN=BUFFER", value_delimiter = ',', value_parser = lf_bench::Override::parse)]
    pub override_tensor: Vec<lf_bench::Override>,
    /// A KV cache type in place of each scenario's own
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = lf_bench::CACHE_TYPES.map(|(name, _)| name))]
    pub cache_type: Option<String>,
    /// Seconds after which one run counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = from_one_to(1 << 24))]
    pub timeout: usize,
    #[command(flatten)]
    pub build: BuildArgs,
}

#[derive(Args)]
pub struct BenchArgs {
    /// Say in a few lines whether the overlay is worth it for this model
    #[arg(long, conflicts_with_all = ["patch", "quick", "out", "peer"])]
    pub summary: bool,
    /// The summary's time, after any build. It measures the most telling things first, and names what it left out
    #[arg(long, value_name = "N", default_value_t = 3.0, requires = "summary", value_parser = minutes)]
    pub minutes: f64,
    /// Only these patches, as in 0002,0009; `all` is all defaults against stock, `depths` the same at four depths, and
    /// `diffs` the build with --apply against the one without
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub patch: Option<Vec<String>>,
    /// Smaller sizes and fewer runs, for wider intervals
    #[arg(long)]
    pub quick: bool,
    #[arg(long)]
    pub json: bool,
    /// Also write JSON, Markdown and plots there
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Another llama.cpp build, whose llama-bench joins the run
    #[arg(long, value_name = "BIN-DIR")]
    pub peer: Option<PathBuf>,
    /// The peer's own best flags, as in "-rtr 1"
    #[arg(long, value_name = "ARGS", requires = "peer", allow_hyphen_values = true)]
    pub peer_args: Option<String>,
    /// Show what changed between two reports, and measure nothing
    #[arg(long, num_args = 2, value_names = ["A.json", "B.json"], exclusive = true)]
    pub compare: Option<Vec<PathBuf>>,
    #[command(flatten)]
    pub measure: MeasureArgs,
}
