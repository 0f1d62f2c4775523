//! `tune`: tries values one at a time, and keeps those that are clearly faster and inside the KLD budget.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use lf_kernels::Isa;
use lf_overlay::build::Build;
use lf_overlay::hardware::Hardware;
use lf_overlay::manifest::{Class, Processor, Trial, Work};
use lf_overlay::process::Progress;
use lf_overlay::series::Series;
use lf_overlay::store::{Stored, sha256_hex};
use lf_overlay::{Context, Result};
use lf_switches::CPU_ISA;
use serde::{Deserialize, Serialize};

use crate::measurements::meter::Meter;
use crate::processes::options::Options;
use crate::processes::probe::job::{Job, Task};
use crate::processes::rig::Rig;
use crate::stats::{Ratio, abba};

/// The whole confidence interval of a change must lie above this.
const LEAST_GAIN: f64 = 1.03;

/// llama-server's own ubatch.
const DEFAULT_UBATCH: usize = 512;

/// From a batch of this many tokens on, llama.cpp copies the weights that lie in RAM to the GPU and computes there.
pub const OFFLOAD_VARIABLE: &str = "GGML_OP_OFFLOAD_MIN_BATCH";
const DEFAULT_OFFLOAD: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub switches: BTreeMap<String, String>,
    /// For decode.
    pub threads: Option<usize>,
    /// For prefill.
    pub batch_threads: Option<usize>,
    pub ubatch: Option<usize>,
    /// For [`OFFLOAD_VARIABLE`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offload_from: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tried {
    pub change: String,
    #[serde(flatten)]
    pub ratio: Ratio,
    pub kept: bool,
    /// Why a faster change was not kept.
    pub refused: Option<String>,
}

/// What a result is valid for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub machine: String,
    pub build: String,
    pub model: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    #[serde(flatten)]
    pub key: Key,
    #[serde(flatten)]
    pub choice: Choice,
    pub tried: Vec<Tried>,
}

impl Stored for Tuned {
    const FORMAT: u32 = 1;
    const WHAT: &'static str = "tuning result";
}

impl Key {
    pub fn new(hardware: &Hardware, build: &Build, model: &Path) -> Result<Self> {
        // The size and both ends tell models apart, without reading tens of gigabytes at each start.
        let ends = || -> std::io::Result<Vec<u8>> {
            let mut file = File::open(model)?;
            let length = file.metadata()?.len();
            let mut ends = length.to_le_bytes().to_vec();
            for start in [0, length.saturating_sub(1 << 20)] {
                file.seek(SeekFrom::Start(start))?;
                (&file).take(1 << 20).read_to_end(&mut ends)?;
            }
            Ok(ends)
        };
        Ok(Self {
            machine: hardware.kind(),
            build: build.record.digest[..12].to_owned(),
            model: sha256_hex(&ends().at("read", model)?)[..12].to_owned(),
        })
    }

    pub fn path(&self, home: &Path) -> PathBuf {
        home.join("tuned").join(format!("{}-{}-{}.json", self.machine, self.build, self.model))
    }

    pub fn load(&self, home: &Path) -> Result<Option<Tuned>> {
        Ok(Tuned::load_if_present(&self.path(home))?.filter(|tuned| tuned.key == *self))
    }
}

enum Change {
    Switches(BTreeMap<String, String>),
    Threads(usize),
    BatchThreads(usize),
    Ubatch(usize),
    /// Batches of about this many tokens, and smaller ones, stay on the CPU.
    KeepOnCpu(usize),
}

impl Change {
    fn describe(&self) -> String {
        match self {
            Self::Switches(set) => {
                set.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
            }
            Self::Threads(count) => format!("-t {count}"),
            Self::BatchThreads(count) => format!("-tb {count}"),
            Self::Ubatch(size) => format!("-ub {size}"),
            Self::KeepOnCpu(tokens) => format!("{OFFLOAD_VARIABLE}={}", offload_above(*tokens)),
        }
    }

    fn applied_to(&self, choice: &Choice) -> Choice {
        let mut choice = choice.clone();
        match self {
            Self::Switches(set) => choice.switches.extend(set.clone()),
            Self::Threads(count) => choice.threads = Some(*count),
            Self::BatchThreads(count) => choice.batch_threads = Some(*count),
            Self::Ubatch(size) => choice.ubatch = Some(*size),
            Self::KeepOnCpu(tokens) => choice.offload_from = Some(offload_above(*tokens)),
        }
        choice
    }

    /// Whether an earlier result has decided it: once the GPU keeps a batch size, it keeps all larger ones.
    fn is_ruled_out_by(&self, choice: &Choice) -> bool {
        matches!(self, Self::KeepOnCpu(tokens) if *tokens > DEFAULT_OFFLOAD && choice.offload_from < Some(offload_above(tokens / 2)))
    }

    /// The tokens that it is timed on, if they are not those of its work.
    fn prompt(&self, rig: &Rig<'_>, choice: &Choice) -> Option<usize> {
        match self {
            Self::Ubatch(_) => Some(longest_prompt(rig)),
            Self::KeepOnCpu(tokens) => Some(*tokens),
            // Beside a GPU, the CPU gets only the batches under the threshold.
            Self::BatchThreads(_) if rig.options.has_gpu => {
                Some(choice.offload_from.unwrap_or(DEFAULT_OFFLOAD) * 2 / 3)
            }
            _ => None,
        }
    }
}

/// Half way to the next size that is tried.
fn offload_above(tokens: usize) -> usize {
    tokens + tokens / 2
}

pub fn tune(rig: &Rig<'_>, series: &Series, hardware: &Hardware, key: Key) -> Result<Tuned> {
    let meter = Meter::new(rig);
    let mut tuned = Tuned { key, choice: Choice::default(), tried: Vec::new() };
    let trials = trials(rig, series, hardware);
    let mut progress = Progress::new("tuning", "{pos}/{len}");
    for (done, (change, work)) in trials.iter().enumerate() {
        progress.set(done as u64, trials.len() as u64);
        if change.is_ruled_out_by(&tuned.choice) {
            continue;
        }
        let choices = [tuned.choice.clone(), change.applied_to(&tuned.choice)];
        let [least, most] = rig.options.sizes.blocks;
        let speeds = abba(2, least..=most, LEAST_GAIN, |side| {
            speed(&meter, &choices[side], work, change.prompt(rig, &choices[0]))
        });
        let ratio = match speeds {
            Ok(speeds) => Ratio::of(&speeds[1], &speeds[0]),
            // A larger ubatch may not fit the memory, which is no reason to lose the other results.
            Err(error) if speed(&meter, &choices[0], work, None).is_ok() => {
                progress.note(&format!("{}: not kept, since {}", change.describe(), error.cause));
                continue;
            }
            Err(error) => return Err(error),
        };
        let is_faster = ratio.speedup_ci[0] > LEAST_GAIN;
        let refused =
            if is_faster && matches!(change, Change::Switches(_)) { excess(&meter, &choices[1])? } else { None };
        let tried = Tried { change: change.describe(), ratio, kept: is_faster && refused.is_none(), refused };
        progress.note(&format!(
            "{}: {ratio}, {}",
            tried.change,
            tried.refused.as_deref().unwrap_or(if tried.kept { "kept" } else { "not kept" })
        ));
        if tried.kept {
            [_, tuned.choice] = choices;
        }
        tuned.tried.push(tried);
    }
    // Last, since they time the shapes that the chosen switches and ubatch give.
    for trial in declared(rig, series).filter(|trial| trial.saves_itself) {
        let change = Change::Switches(trial.set.clone());
        let outcome = speed(&meter, &change.applied_to(&tuned.choice), &trial.work, Some(longest_prompt(rig)));
        let said = outcome.map_or_else(|error| format!("failed, since {}", error.cause), |_| "done".to_owned());
        progress.note(&format!("timing the choices of {}: {said}", change.describe()));
    }
    Ok(tuned)
}

/// The manifests' trials for this build and device.
fn declared<'s>(rig: &'s Rig<'_>, series: &'s Series) -> impl Iterator<Item = &'s Trial> {
    let has_gpu_kernels = rig.options.on_gpu() && rig.build().record.backend.spec().has_our_kernels;
    let is_used = move |device| if device == Processor::Gpu { has_gpu_kernels } else { rig.options.has_weights_in_ram };
    let manifests = series.numbered().iter().map(|patch| &patch.manifest);
    manifests
        .filter(|manifest| manifest.class != Class::Behavioural && rig.build().record.patches.contains(&manifest.id))
        .flat_map(|manifest| &manifest.trials)
        .filter(move |trial| trial.device.is_none_or(is_used))
}

fn trials(rig: &Rig<'_>, series: &Series, hardware: &Hardware) -> Vec<(Change, Work)> {
    let (prefill, decode) = (Work::Prefill { at_depth: false }, Work::Verify { rows: 1 });
    let Options { has_gpu, has_weights_in_ram, resumes_from_checkpoints, .. } = rig.options;
    let mut trials = Vec::new();
    for trial in declared(rig, series).filter(|trial| !trial.saves_itself) {
        trials.push((Change::Switches(trial.set.clone()), trial.work.clone()));
    }
    // All instruction sets give the same bits, and the default is the newest.
    let older_sets = Isa::present().filter(|isa| has_weights_in_ram && Some(*isa) != Isa::choose(CPU_ISA.default));
    for isa in older_sets {
        trials.push((Change::Switches([(CPU_ISA.name.to_owned(), isa.name().to_owned())].into()), prefill.clone()));
    }
    let usual = rig.options.threads;
    let mut counts = vec![hardware.cores, lf_overlay::cores::allowed(), usual - 1, usual * 3 / 4, usual / 2];
    counts.dedup();
    counts.retain(|count| has_weights_in_ram && *count > 0 && *count != usual);
    trials.extend(counts.iter().map(|count| (Change::Threads(*count), decode.clone())));
    let longest = longest_prompt(rig);
    if has_gpu && has_weights_in_ram {
        let sizes = (0..).map(|doublings| DEFAULT_OFFLOAD << doublings).take_while(|size| *size < longest);
        trials.extend(sizes.map(|size| (Change::KeepOnCpu(size), prefill.clone())));
    }
    trials.extend(counts.iter().map(|count| (Change::BatchThreads(*count), prefill.clone())));
    let ubatches: &[usize] = match (has_gpu, has_weights_in_ram) {
        (false, _) => &[128, 256],
        // Each ubatch copies the weights to the GPU once.
        (true, true) => &[512, 1024, 2048, 4096],
        (true, false) if resumes_from_checkpoints => &[],
        (true, false) => &[512, 1024, 2048],
    };
    let others = ubatches.iter().filter(|size| **size != served_ubatch(rig) && **size <= longest);
    trials.extend(others.map(|size| (Change::Ubatch(*size), prefill.clone())));
    trials
}

fn served_ubatch(rig: &Rig<'_>) -> usize {
    rig.options.served_ubatch.unwrap_or(DEFAULT_UBATCH)
}

/// The prompt on which ubatches are compared.
fn longest_prompt(rig: &Rig<'_>) -> usize {
    let sizes = rig.options.sizes;
    if rig.options.has_gpu { (sizes.depth + sizes.batch).min(4096) } else { DEFAULT_UBATCH }
}

/// With a `prompt`, the time is that of reading so many tokens: the longest in the choice's ubatches, and others at once.
fn speed(meter: &Meter<'_, '_>, choice: &Choice, work: &Work, prompt: Option<usize>) -> Result<f64> {
    let rig = meter.rig;
    let mut side = rig.sides.defaults_with("a tuning trial", &choice.switches);
    side.env.insert(OFFLOAD_VARIABLE.to_owned(), choice.offload_from.unwrap_or(DEFAULT_OFFLOAD).to_string());
    let mut job: Job = meter.timed_job(&side, work, rig.served_cache(), rig.options.sizes.depth)?;
    job.threads = if matches!(work, Work::Verify { rows: 1 }) { choice.threads } else { choice.batch_threads }
        .unwrap_or(job.threads);
    let ubatch = (prompt == Some(longest_prompt(rig))).then(|| choice.ubatch.unwrap_or(served_ubatch(rig)));
    if let (Some(tokens), Task::Time { rows, .. }) = (prompt, &mut job.task) {
        (*rows, job.batch) = (tokens, ubatch.unwrap_or(tokens));
    }
    Ok(meter.time(&side, &job)?.tokens_per_second)
}

fn excess(meter: &Meter<'_, '_>, choice: &Choice) -> Result<Option<String>> {
    let side = meter.rig.sides.defaults_with("a tuning trial", &choice.switches);
    meter.excess_over_stock(&side, meter.rig.served_cache())
}

#[test]
fn the_search_for_the_offload_threshold_ends_at_the_first_size_that_the_gpu_keeps() {
    let search = |cpu_wins_at: &[usize]| {
        let tried = [32, 64, 128, 256].map(|tokens| (tokens, Change::KeepOnCpu(tokens)));
        let step = |choice: Choice, (tokens, change): &(usize, Change)| {
            if !change.is_ruled_out_by(&choice) && cpu_wins_at.contains(tokens) {
                change.applied_to(&choice)
            } else {
                choice
            }
        };
        tried.iter().fold(Choice::default(), step).offload_from
    };
    assert_eq!([search(&[32, 64, 256]), search(&[64]), search(&[32, 64, 128, 256])], [Some(96), None, Some(384)]);
}
