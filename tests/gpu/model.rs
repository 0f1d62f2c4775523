//! A real model through the GPU patches: the shim is preloaded into the CPU build's own programs.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::host::Target;
use crate::support::server::{Env, Server};
use crate::support::{Run, checkout, command, model, patched, scratch, tree};

fn on_the_shim(program: &str, model: &str, home: &Path, switches: Env) -> Command {
    let mut command = command(patched().join(program));
    // The loader splits LD_PRELOAD at spaces, which the checkout's path may hold.
    let library = Target::Gfx1201.library();
    command.env("LD_LIBRARY_PATH", library.parent().unwrap()).env("LD_PRELOAD", library.file_name().unwrap());
    command.args(["-m", model, "-t", "1", "--no-repack", "--no-warmup"]).env("LLAMA_OVERLAY_HOME", home);
    command.envs(switches.iter().copied());
    command
}

/// Mean KLD over the second half of one batch of 1024 tokens, against stock's kernels with flash attention on.
struct Divergences {
    folder: tempfile::TempDir,
    model: String,
}

impl Divergences {
    fn of(name: &str) -> Self {
        let divergences = Self { folder: scratch(), model: model(name) };
        let mut reference = command(patched().join("llama-perplexity"));
        reference.args(["-m", &divergences.model, "-t", "1"]).env("GGML_LF_ALL", "0");
        divergences.over_the_text(&mut reference).ok();
        divergences
    }

    fn over_the_text<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.args(["-c", "1024", "-b", "1024", "-ub", "1024", "--chunks", "1", "-fa", "on", "-f"]);
        command.arg(tree().join("CONTRIBUTING.md")).arg("--kl-divergence-base").arg(self.folder.path().join("logits"))
    }

    /// With only `switches` on, and with each of the patches `ids` running and passing its first-use checks.
    fn with(&self, switches: Env, ids: &[&str], args: &[&str]) -> f64 {
        let stats = self.folder.path().join("stats");
        let mut run = on_the_shim("llama-perplexity", &self.model, self.folder.path(), &[("GGML_LF_ALL", "0")]);
        run.envs(switches.iter().copied()).env("GGML_LF_STATS", &stats);
        let said = self.over_the_text(&mut run).arg("--kl-divergence").args(args).ok();
        let stats: Value = serde_json::from_slice(&std::fs::read(stats).unwrap()).unwrap();
        assert!(ids.iter().all(|id| stats[id]["ran"] != 0 && stats[id]["declined"]["wrong"].is_null()), "{stats}");
        let mean = said.lines().find_map(|line| line.strip_prefix("Mean    KLD:")).unwrap();
        let mean = mean.split_whitespace().next().unwrap().parse().unwrap();
        eprintln!("KLD {mean:.2e} with {switches:?} {args:?}");
        mean
    }

    fn k1(&self, mode: &str, keep: &str) -> f64 {
        self.with(&[("GGML_LF_KQ_BLAS", mode), ("GGML_LF_KQ_BLAS_FP8_KEEP", keep)], &["0001"], &[])
    }
}

const Q8_CACHE: [&str; 4] = ["-ctk", "q8_0", "-ctv", "q8_0"];
const M4: Env = &[("GGML_LF_MXFP4_DIRECT", "blaslt"), ("GGML_LF_KQ_BLAS_FP8_KEEP", "64")];

/// Fails if `kld` is more times the floor than the manifest in `folder` allows.
#[track_caller]
fn assert_within_budget(folder: &str, kld: f64, floor: f64) {
    let manifest = std::fs::read_to_string(checkout(&format!("patches/{folder}/patch.toml"))).unwrap();
    let budget = manifest.lines().find_map(|line| line.strip_prefix("gpu_kld_budget = ")).unwrap();
    let budget: f64 = budget.trim().parse().unwrap();
    assert!(floor > 0.0 && kld <= budget * floor, "{folder}: {kld:.2e} is over {budget} times {floor:.2e}");
}

#[test]
fn the_defaults_keep_their_budgets_and_keep_removes_two_fifths_of_what_fp8_adds() {
    let kld = Divergences::of("smollm2-135m");
    let floor = kld.with(&[], &[], &["-fa", "off"]);
    let (f16, fp8, kept) = (kld.k1("f16", "0"), kld.k1("fp8", "0"), kld.k1("fp8", "64"));
    assert!(f16 < kept && kept - f16 <= 0.6 * (fp8 - f16), "f16 {f16}, fp8 {fp8}, with KEEP {kept}");
    assert!(f16 <= 1.5 * floor, "f16 {f16} is above the floor, {floor}");
    let defaults = kld.with(&[("GGML_LF_ALL", "1")], &["0001", "0002"], &Q8_CACHE);
    assert_within_budget("0001-prefill-gemm", defaults, floor);
    assert_within_budget("0002-prefill-attention", defaults, floor);
}

#[test]
fn m4_keeps_its_budget() {
    let kld = Divergences::of("smollm2-135m:MXFP4");
    assert_within_budget("0003-mxfp4-prefill", kld.with(M4, &["0003"], &[]), kld.with(&[], &[], &["-fa", "off"]));
}

#[test]
#[ignore = "prints the figures of docs/contributing/gpu-kernels.md: cargo test --test gpu -- --ignored --nocapture figures"]
fn figures() {
    let kld = Divergences::of(&std::env::var("MODEL").unwrap_or("smollm2-135m".into()));
    let floors = [kld.with(&[], &[], &["-fa", "off"]), kld.with(&[], &[], &Q8_CACHE)];
    assert!(floors.iter().all(|floor| *floor > 0.0));
    if kld.model.contains("MXFP4") {
        kld.with(M4, &["0003"], &[]);
    } else {
        _ = (kld.k1("int8", "0"), kld.k1("f16", "0"), kld.k1("fp8", "0"), kld.k1("fp8", "64"));
        kld.with(&[("GGML_LF_FA_FP8", "1")], &["0002"], &Q8_CACHE);
        kld.with(&[("GGML_LF_ALL", "1")], &["0001", "0002"], &Q8_CACHE);
    }
}

#[test]
fn the_server_answers_through_the_gpu_patches_as_it_does_through_stock() {
    let (model, home) = (model("smollm2-135m:Q4_K_M"), scratch());
    let prompt = "one two three four five six seven eight nine ten. ".repeat(3) + "one two three";
    let answer = |switches: Env| {
        let mut server = on_the_shim("llama-server", &model, home.path(), switches);
        server.args(["--host", "127.0.0.1", "--fit", "off", "-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"]);
        let server = Server::start(server);
        (server.complete(&prompt, 6, json!({}))["content"].clone(), server.stop())
    };
    let (text, ended) = answer(&[("GGML_CUDA_MMVK", "4"), ("GGML_LF_FA_FP8_MIN_KV", "0")]);
    assert_eq!(text, answer(&[("GGML_LF_ALL", "0")]).0);
    assert!(
        ["0002", "0006", "0009"].iter().all(|id| ended.ran(id) > 0) && !ended.log.contains("error:"),
        "{}",
        ended.log
    );
}
