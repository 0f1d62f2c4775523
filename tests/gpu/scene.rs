//! A process of its own for each scene, since switches and verdicts are read once.

use std::path::Path;

use fastrand::Rng;
use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_Q8_0};
use lf_kernels::matmul::WeightType;
use lf_oracle::Graph;
use lf_oracle::attention::{Case, Shape, relative_error};
use lf_oracle::matmul::random_values;
use serde_json::{Value, json};

use crate::gemm::quantized;
use crate::host::{Shim, Target, bin, bits, ggml};
use crate::mmvk::{error_of, nodes};
use crate::support::{Run, command, scratch};
use crate::trust::delta_net;

/// Above fp8's rounding, and far under what a planted fault gives.
const TOLERANCE: f64 = 5e-3;

/// One pretend machine, whose home outlasts its processes.
pub struct Machine {
    home: tempfile::TempDir,
    target: Target,
    gpus: &'static str,
}

pub struct Played {
    pub log: String,
    stats: Value,
}

impl Machine {
    /// `gpus` as `SHIM_GPUS` takes them.
    pub fn with(gpus: &'static str) -> Self {
        Self { home: scratch(), target: if gpus.starts_with("0x") { Target::Gfx1201 } else { Target::Sm90 }, gpus }
    }

    pub fn rdna4() -> Self {
        Self::with("0x1201")
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Plays the steps that [`play`] lists, which fails if any result is wrong.
    #[track_caller]
    pub fn play(&self, switches: &[(&str, &str)], steps: &str) -> Played {
        let stats = self.home().join("stats");
        let mut child = command(std::env::current_exe().unwrap());
        child.args(["--ignored", "--exact", "--nocapture", "scene::play"]).envs(switches.iter().copied());
        child.env("SHIM_LIBRARY", self.target.library()).env("SHIM_BIN", bin()).env("SHIM_GPUS", self.gpus);
        let ran = child.env("LLAMA_OVERLAY_HOME", self.home()).env("GGML_LF_STATS", &stats).env("SCENE", steps).run();
        assert_eq!(ran.status, Some(0), "{steps}\n{}\n{}", ran.out, ran.err);
        Played { log: ran.err, stats: serde_json::from_slice(&std::fs::read(stats).unwrap()).unwrap() }
    }
}

impl Played {
    #[track_caller]
    pub fn ran(&self, id: &str, times: u64) -> &Self {
        assert_eq!(self.stats[id]["ran"], json!(times), "{id}: {}\n{}", self.stats[id], self.log);
        self
    }

    #[track_caller]
    pub fn declined(&self, id: &str, reason: &str, times: u64) -> &Self {
        assert_eq!(self.stats[id]["declined"][reason], json!(times), "{id}: {}\n{}", self.stats[id], self.log);
        self
    }

    #[track_caller]
    pub fn says_once(&self, text: &str) -> &Self {
        assert_eq!(self.log.matches(text).count(), 1, "{text:?} in:\n{}", self.log);
        self
    }
}

/// The steps, with commas between them:
/// - `NAME = N` sets a value of the shim, and `NAME is N` checks one;
/// - `drafts`, `release`, and `variable NAME VALUE`, which checks one of the environment;
/// - `matmul TOKENS TYPE…`, where `zero` or `infinite` in place of `matmul` spoils the input, `logits` makes
///   the weights the output matrix, and `precise` asks for an f16 input;
/// - `attention TOKENS CELLS q8_0|f16`, and `delta_net TOKENS`.
#[test]
#[ignore = "the child process of other tests"]
fn play() {
    let (shim, mut random) = (Target::Gfx1201.shim(), Rng::with_seed(1));
    for step in std::env::var("SCENE").unwrap_or_default().split_terminator(',').map(str::trim) {
        let words: Vec<&str> = step.split(' ').collect();
        let number = |word: &str| word.parse::<usize>().unwrap();
        match words[..] {
            [ref name @ .., "=", value] => shim.set(&name.join(" "), number(value) as i64),
            [ref name @ .., "is", value] => assert_eq!(shim.get(&name.join(" ")), number(value) as i64, "{step}"),
            ["drafts"] => unsafe { shim.function::<extern "C" fn(bool)>("ggml_lf_note_drafts")(true) },
            ["release"] => unsafe { shim.function::<extern "C" fn()>("shim_release")() },
            ["variable", name, value] => assert_eq!(std::env::var(name).unwrap_or("unset".into()), value),
            ["attention", tokens, cells, cache] => {
                let cache = if cache == "f16" { GGML_TYPE_F16 } else { GGML_TYPE_Q8_0 };
                let case =
                    Case::new(ggml(), &mut random, Shape::causal(64, cache, [1, 2], number(tokens), number(cells)));
                let mut graph = Graph::new(ggml());
                let node = case.node(&mut graph);
                shim.compute(&[node]);
                assert!(relative_error(&graph.read(node), &case.reference(ggml())) < TOLERANCE, "{step}");
            }
            ["delta_net", tokens] => {
                let mut graph = Graph::new(ggml());
                let node = delta_net(&mut graph, &mut random, 32, number(tokens), 2);
                unsafe { shim.function::<extern "C" fn(*mut ggml_sys::ggml_tensor)>("shim_stock")(node) };
                let stock = bits(&graph.read(node));
                shim.compute(&[node]);
                assert!(bits(&graph.read(node)) == stock, "{step}");
            }
            [input, tokens, ref types @ ..] => matmuls(&shim, &mut random, input, number(tokens), types),
            _ => panic!("{step}"),
        }
    }
}

fn matmuls(shim: &Shim, random: &mut Rng, input_kind: &str, tokens: usize, types: &[&str]) {
    let kind = |name: &&str| WeightType::ALL.into_iter().find(|kind| format!("{kind:?}") == *name).unwrap();
    let group: Vec<_> = types.iter().map(|name| quantized(random, kind(name), 32, 256)).collect();
    let mut input = random_values(random, tokens * 256);
    match input_kind {
        "zero" => input.fill(0.0),
        "infinite" => input[0] = f32::INFINITY,
        other => assert!(["matmul", "logits", "precise"].contains(&other)),
    }
    let mut graph = Graph::new(ggml());
    let nodes = nodes(&mut graph, &group, &input);
    if input_kind == "logits" {
        let weights = unsafe { (*nodes[0]).src[0] };
        let name = unsafe { &mut (*weights).name };
        name.iter_mut().zip(b"ROCm0#output.weight#0\0").for_each(|(to, byte)| *to = *byte as _);
    }
    if input_kind == "precise" {
        nodes.iter().for_each(|node| unsafe { (**node).op_params[3] = 20 });
    }
    shim.compute(&nodes);
    let spoiled = usize::from(input_kind == "infinite");
    for (node, weights) in nodes.iter().zip(&group) {
        assert!(error_of(&graph.read(*node)[32 * spoiled..], weights, &input[256 * spoiled..]) < TOLERANCE);
    }
}
