//! `patch.toml`: what a patch is, how it joins the base, and how it is measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::backend::Backend;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub id: String,
    pub name: String,
    pub class: Class,
    /// Why the patch exists.
    pub reason: String,
    /// When it can go.
    pub until: String,
    /// What a user needs to know beyond `reason`, as Markdown. It goes into docs/patches.md.
    pub manual: Option<String>,
    /// A numeric patch's largest mean KLD, as a multiple of the floor.
    pub kld_budget: Option<f64>,
    /// The same on a GPU, where it differs.
    pub gpu_kld_budget: Option<f64>,
    #[serde(default)]
    pub depends: Vec<String>,
    pub fix: Option<Fix>,
    // `patches/build.rs` reads the next five for the runtime. docs/contributing/writing-a-patch.md has their values.
    pub purpose: Option<String>,
    #[serde(default)]
    pub acts_on: Vec<String>,
    #[serde(default)]
    pub provides: Vec<String>,
    /// Each property, and the kind of model that it is needed for.
    #[serde(default)]
    pub needs: BTreeMap<String, String>,
    pub changes_bits: Option<bool>,
    #[serde(default)]
    pub server_options: Vec<ServerOptions>,
    pub safeguard: Option<Safeguard>,
    pub scenario: Option<Scenario>,
    /// What `tune` tries.
    #[serde(default, rename = "trial")]
    pub trials: Vec<Trial>,
    #[serde(default, rename = "part")]
    pub parts: Vec<Part>,
    #[serde(default, rename = "hook")]
    pub hooks: Vec<Hook>,
    #[serde(default, rename = "fingerprint")]
    pub fingerprints: Vec<Fingerprint>,
    #[serde(default)]
    pub not_on_base: Vec<NotOnBase>,
}

impl Manifest {
    /// 0 for a patch that must keep stock's bits.
    pub fn budget(&self, on_gpu: bool) -> f64 {
        self.gpu_kld_budget.filter(|_| on_gpu).or(self.kld_budget).unwrap_or(0.0)
    }

    /// The patch's switches at their on values.
    pub fn on_values(&self) -> BTreeMap<String, String> {
        let of_fix = self.fix.iter().map(|fix| (fix.switch.clone(), "1".to_owned()));
        of_fix.chain(self.scenario.iter().flat_map(|scenario| scenario.on.clone())).collect()
    }

    /// The base's files that it names.
    pub fn base_files(&self) -> impl Iterator<Item = &str> {
        (self.hooks.iter().flat_map(Hook::forms).map(|hook| &hook.file))
            .chain(self.hooks.iter().filter_map(|hook| Some(&hook.only_if.as_ref()?.file)))
            .chain(self.fingerprints.iter().map(|fingerprint| &fingerprint.file))
            .chain(self.not_on_base.iter().map(|case| &case.file))
            .map(String::as_str)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Exact,
    ExactText,
    Numeric,
    Behavioural,
    Fix,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::ExactText => "exact-text",
            Self::Numeric => "numeric",
            Self::Behavioural => "behavioural",
            Self::Fix => "fix",
        }
    }
}

/// What a patch of the class `fix` has in place of `switches.rs`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fix {
    pub switch: String,
    /// What holds while it is on, for docs/fixes.md.
    pub effect: String,
    /// A report of the fault, as in `ggml-org/llama.cpp#22629`.
    pub upstream: Option<String>,
}

/// Options that `serve` adds, all or none, while the patch is on for the device that does the work.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerOptions {
    pub device: Processor,
    /// The patch takes only K and V heads of one of these sizes there; empty for any.
    #[serde(default)]
    pub head_sizes: Vec<u32>,
    /// The patch takes only quantized weights of dense layers there.
    #[serde(default)]
    pub needs_quantized_weights: bool,
    /// The options are only for a mixture that is larger than the free memory.
    #[serde(default)]
    pub needs_experts_on_disk: bool,
    /// Pairs of a short option and its value.
    pub add: Vec<(String, String)>,
}

impl ServerOptions {
    pub fn sets(&self, option: &str) -> bool {
        self.add.iter().any(|(added, _)| added == option)
    }
}

/// An option that aborts some models without the patch. While the patch is off, `serve` does not add it for them.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Safeguard {
    pub option: String,
    /// Those models are any mixture of experts, if this is set, and any with fewer tensors a layer than that.
    pub with_experts: bool,
    pub under_tensors_a_layer: usize,
}

/// Hooks that go in or stay out together, and without which the rest of the patch still gives right results.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub name: String,
    /// What it gives the user, in words that can follow "without".
    pub gives: String,
}

/// The builds that need a hook. Every build has the CPU backend, so its hooks name none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HookBackend {
    Gpu,
    Hip,
    Cuda,
}

/// A feature of the base, known by a text in one of its files.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feature {
    pub file: String,
    pub contains: String,
}

/// An edit to one file of the base. It holds exactly one of `before`, `after`, `replace`, `prepend` and `append`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub file: String,
    /// The part that it belongs to. Without one, the whole patch needs it.
    pub part: Option<String>,
    pub backend: Option<HookBackend>,
    /// The struct or class that defines `function`, or that the anchor is in.
    pub class: Option<String>,
    pub function: Option<String>,
    /// The hook is not needed on a base whose file never names `function`.
    #[serde(default)]
    pub if_present: bool,
    /// As `if_present`, but a base with this feature needs the hook even if it has renamed `function`.
    pub only_if: Option<Feature>,
    /// This form of the hook fits only a file that also has this text: what its code relies on, away from the anchor.
    pub requires: Option<String>,
    pub anchor: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
    pub replace: Option<String>,
    /// Goes at the top of the function's body.
    pub prepend: Option<String>,
    /// Goes at the end of the class, or else of the file.
    pub append: Option<String>,
    /// A header that the new code needs. A system header is written in angle brackets.
    pub include: Option<String>,
    /// In a fix: the code only declares things, so it needs no switch.
    #[serde(default)]
    pub declares: bool,
    /// In a fix: the code to use where the switch cannot go around it. `@on@` stands for the switch.
    pub switched: Option<String>,
    /// The same edit for other bases, tried in order when this one does not fit.
    #[serde(default)]
    pub or: Vec<Hook>,
}

#[derive(Debug, Clone, Copy)]
pub enum Edit<'a> {
    Before { anchor: &'a str, code: &'a str },
    After { anchor: &'a str, code: &'a str },
    Replace { anchor: &'a str, code: &'a str },
    Prepend(&'a str),
    Append(&'a str),
}

impl Hook {
    /// The hook itself and its forms for other bases.
    pub fn forms(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.or)
    }

    pub fn is_needed_by(&self, backend: Backend) -> bool {
        match self.backend {
            None => true,
            Some(HookBackend::Gpu) => backend.spec().has_our_kernels,
            Some(HookBackend::Hip) => backend == Backend::Hip,
            Some(HookBackend::Cuda) => backend == Backend::Cuda,
        }
    }

    pub fn edit(&self) -> Result<Edit<'_>, &'static str> {
        let anchor = self.anchor.as_deref().filter(|anchor| !anchor.trim().is_empty());
        match (anchor, &self.before, &self.after, &self.replace, &self.prepend, &self.append) {
            (Some(anchor), Some(code), None, None, None, None) => Ok(Edit::Before { anchor, code }),
            (Some(anchor), None, Some(code), None, None, None) => Ok(Edit::After { anchor, code }),
            (Some(anchor), None, None, Some(code), None, None) => Ok(Edit::Replace { anchor, code }),
            (None, None, None, None, Some(code), None) if self.function.is_some() => Ok(Edit::Prepend(code)),
            (None, None, None, None, None, Some(code)) if self.function.is_none() => Ok(Edit::Append(code)),
            _ => {
                Err("a hook takes an anchor with one of before, after and replace; a function with prepend; or append")
            }
        }
    }
}

/// Base code that the patch replaces or relies on, and the hashes of the versions that it was checked against.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fingerprint {
    pub file: String,
    /// The part that is left out if the code has changed. Without one, a change is only a warning.
    pub part: Option<String>,
    pub class: Option<String>,
    /// A function, or else a struct.
    pub function: String,
    /// More of them, which go into the same hash.
    #[serde(default)]
    pub also: Vec<String>,
    pub known: Vec<String>,
}

impl Fingerprint {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&self.function].into_iter().chain(&self.also).map(String::as_str)
    }
}

/// A kind of base that the patch stays out of: one whose `file` `contains` the patch, or `lacks` what it changes.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotOnBase {
    pub why: String,
    pub file: String,
    pub contains: Option<String>,
    pub lacks: Option<String>,
}

/// Where `bench` and `verify` make the patch act.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The patch's switches at their on values.
    #[serde(default)]
    pub on: BTreeMap<String, String>,
    /// Switches that both sides of a comparison share, such as those that make verify agree with decode.
    #[serde(default)]
    pub with: BTreeMap<String, String>,
    /// The kind of model that it acts on, in words that can follow "measure it on"; unset for any.
    pub needs: Option<String>,
    /// The KV cache's type on a GPU. A CPU has f16, as in `serve`.
    pub gpu_cache: Option<String>,
    /// The patch changes the server's batches, so its replies stay the same only where the bits do not depend on them.
    #[serde(default)]
    pub changes_batches: bool,
    #[serde(default)]
    pub judge: Judge,
    pub work: Work,
}

/// Switch values that may be faster on some machines, and the work that shows it.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    pub set: BTreeMap<String, String>,
    pub work: Work,
    /// The one device that it is worth trying on.
    pub device: Option<Processor>,
    /// Under these switches the patch times its own choices and saves the best, so the work runs once and is not compared.
    #[serde(default)]
    pub saves_itself: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Processor {
    Cpu,
    Gpu,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Judge {
    #[default]
    Speed,
    Memory,
    /// By the longest time between two tokens of a reply.
    Pause,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Work {
    /// One large batch, on an empty cache or `at_depth`.
    Prefill {
        #[serde(default)]
        at_depth: bool,
    },
    /// Batches of `rows` tokens at depth.
    Verify {
        rows: usize,
    },
    Server(Session),
}

/// Requests to the real server.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Session {
    /// `{draft}` stands for the draft model and `{tree}` for the build's source tree.
    #[serde(default)]
    pub args: Vec<String>,
    pub requests: Vec<Request>,
    /// Whether the requests are sent at once.
    #[serde(default)]
    pub together: bool,
    /// The server's log lines that hold this text give the memory in MiB that a memory patch is judged on.
    pub memory_line: Option<String>,
    /// A switch that names a folder. Where it is on, each run gives it an empty one.
    pub folder_switch: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// The user's message. `{prose}`, `{code}` and `{long}` stand for passages of the bench's text.
    pub say: String,
    /// A system message before it.
    pub system: Option<String>,
    #[serde(default)]
    pub start: Start,
    /// More fields for the request's body.
    #[serde(default)]
    pub fields: toml::Table,
}

/// When a request is sent, in relation to the one before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    /// When that one has ended, or at once if the requests go together.
    #[default]
    InOrder,
    /// When that one has ended, and as a further turn of its conversation.
    NextTurn,
    AtFirstToken,
    /// To a new server. Only the last server's requests are measured.
    AfterRestart,
}

impl Scenario {
    /// `work` with no switch of its own.
    pub fn of(work: Work) -> Self {
        let (on, with) = Default::default();
        Self { on, with, needs: None, gpu_cache: None, changes_batches: false, judge: Judge::Speed, work }
    }
}
