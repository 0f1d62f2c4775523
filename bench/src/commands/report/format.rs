//! A report, as it is stored.

use std::collections::BTreeMap;

use lf_overlay::Result;
use lf_overlay::hardware::Hardware;
use lf_overlay::store::{Stored, sha256_hex, sha256_of_file};
use lf_switches::Settings;
use serde::{Deserialize, Serialize};

use crate::measurements::sample::Waits;
use crate::processes::options::Sizes;
use crate::processes::rig::Rig;
use crate::stats::Ratio;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub hardware: Hardware,
    pub backend: String,
    pub base: String,
    /// A hash of the series as it was built.
    pub series: String,
    pub model: ModelId,
    pub text_sha256: String,
    pub sizes: Sizes,
    pub threads: usize,
    pub gpu_layers: i32,
    /// What "the defaults" resolved to.
    pub switches: BTreeMap<String, String>,
    pub patches: Vec<Row>,
    /// All the defaults against stock.
    pub defaults: Option<Row>,
    pub depths: Vec<DepthPoint>,
    pub failures: Vec<Failure>,
}

impl Stored for Report {
    const FORMAT: u32 = 1;
    const WHAT: &'static str = "bench report";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelId {
    pub name: String,
    pub sha256: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Faster,
    Smaller,
    Slower,
    NoDifference,
    OverBudget,
    NeverRan,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Smaller => "smaller",
            Self::Slower => "slower",
            Self::NoDifference => "no-difference",
            Self::OverBudget => "over-budget",
            Self::NeverRan => "never-ran",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub name: String,
    pub work: String,
    pub verdict: Verdict,
    /// Why it never ran, or how it passed its budget.
    pub reason: Option<String>,
    /// In one run of its scenario.
    pub ran: u64,
    /// What `alone` is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    /// As a multiple of the floor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kld_budget: Option<f64>,
    /// The patch alone against everything off.
    #[serde(flatten)]
    pub alone: Comparison,
    /// The speed of the defaults with the patch against without it, and the KLD of the defaults without it.
    pub without: Option<Comparison>,
    pub peer: Option<PeerColumn>,
}

/// Pairs hold the reference's figure first. What was not measured is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub speedup: Option<f64>,
    pub speedup_ci: Option<[f64; 2]>,
    pub tokens_per_second: Option<[f64; 2]>,
    pub kld: Option<f64>,
    pub kld_p99: Option<f64>,
    pub kld_floor: Option<f64>,
    pub top1: Option<f64>,
    pub kld_prompt: Option<f64>,
    pub kld_prompt_floor: Option<f64>,
    pub memory: Option<Memory>,
    /// From the last run of each server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<[Waits; 2]>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The process's peak in main memory.
    pub peak_bytes: [u64; 2],
    /// The buffers that a memory patch is judged on.
    pub buffer_bytes: Option<[u64; 2]>,
}

/// The defaults, with the row's patch on, against the peer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PeerColumn {
    #[serde(flatten)]
    pub ratio: Ratio,
    pub tokens_per_second: [f64; 2],
    /// The options that both `llama-bench` programs got.
    pub test: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DepthPoint {
    pub work: String,
    pub depth: usize,
    /// Stock's, and the defaults'.
    pub tokens_per_second: [f64; 2],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub patch: String,
    pub error: String,
}

impl Comparison {
    pub fn ratio(&self) -> Option<Ratio> {
        Some(Ratio { speedup: self.speedup?, speedup_ci: self.speedup_ci? })
    }
}

impl DepthPoint {
    /// Reports that do not say gave both sides one cache type.
    pub(crate) fn reference(&self) -> &str {
        self.against.as_deref().unwrap_or("stock with the same cache")
    }
}

impl Row {
    /// Reports that do not say gave both sides the cache that `work` names.
    pub(crate) fn reference(&self) -> String {
        self.against.clone().unwrap_or_else(|| {
            let side = if self.id == "all" { "stock" } else { "all off" };
            let cache = self.work.split_once(", ").map(|(_, cache)| cache).filter(|cache| *cache != "f16");
            cache.map_or(side.to_owned(), |cache| format!("{side}, {cache} cache"))
        })
    }

    pub(crate) fn never_ran(id: &str, name: &str, work: String) -> Self {
        let (id, name) = (id.to_owned(), name.to_owned());
        Self {
            id,
            name,
            work,
            verdict: Verdict::NeverRan,
            reason: None,
            ran: 0,
            against: None,
            kld_budget: None,
            alone: Comparison::default(),
            without: None,
            peer: None,
        }
    }

    pub(crate) fn summary(&self) -> String {
        let parts = [
            Some(self.verdict.name().to_owned()),
            self.alone.ratio().map(|ratio| format!("{ratio} against {}", self.reference())),
            self.reason.clone(),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Report {
    /// A report with no rows yet.
    pub fn new(rig: &Rig<'_>, hardware: Hardware) -> Result<Self> {
        let (options, record) = (&rig.options, &rig.build().record);
        let defaults = Settings::resolve(rig.sides.registry, rig.sides.defaults().env, &[]);
        Ok(Self {
            hardware,
            backend: record.backend.name().to_owned(),
            base: record.base.clone(),
            series: if record.stock { "none".to_owned() } else { record.series.clone() },
            model: ModelId {
                name: options.model.file_name().unwrap_or_default().display().to_string(),
                sha256: sha256_of_file(&options.model)?,
            },
            text_sha256: sha256_hex(rig.text.body.as_bytes()),
            sizes: options.sizes,
            threads: options.threads,
            gpu_layers: options.gpu_layers,
            switches: defaults
                .iter()
                .map(|(switch, setting)| (switch.name.to_owned(), setting.value.clone()))
                .collect(),
            patches: Vec::new(),
            defaults: None,
            depths: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.patches.iter().chain(&self.defaults)
    }
}

/// `text` on one line, with nothing that a terminal or an XML parser would act on.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
