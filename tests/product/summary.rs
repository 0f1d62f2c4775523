//! The plain verdict, and the headline against stock at its best.

use std::path::Path;

use lf_models::gguf::{self, Header, Tensor, TensorInfo};
use serde_json::{Value, json};

use crate::measuring::status_of;
use crate::support::*;

fn small(args: &[&str], model: &str, depth: &str) -> std::process::Command {
    stock();
    let mut command = tool(args);
    command.args(["-m", model, "-t", "1", "-d", depth, "-b", "32"]);
    command
}

/// A budget that leaves nothing out, however busy the machine is.
const WHOLE_SUMMARY: [&str; 4] = ["bench", "--summary", "--minutes", "60"];

#[test]
fn the_summary_gives_speeds_accuracy_our_share_and_one_change() {
    let summary = small(&WHOLE_SUMMARY, synthetic::hybrid(), "1024").arg("--json").json();
    for line in ["prompt", "generation", "prompt_at_depth", "generation_at_depth", "repeating"] {
        let speed = &summary[line];
        let [low, found, high] =
            [&speed["speedup_ci"][0], &speed["speedup"], &speed["speedup_ci"][1]].map(Value::as_f64);
        assert!(Some(0.0) < low && low < found && found < high && speed["stock_is_at_its_best"] == true, "{speed}");
    }
    let accuracy = &summary["accuracy"];
    assert!(accuracy["kld"].as_f64() > Some(0.0) && accuracy["over_budget"].is_null(), "{accuracy}");
    assert!(summary["cache"] == "f16" && summary["advice"]["change"].is_string(), "{summary}");
    assert!(summary["depth"] == 1024 && summary["left_out"] == json!([]), "{summary}");
    // The synthetic model never ends a reply, and each server reads the system prompt only once.
    for server in ["ours", "stock", "stock_at_its_best"].map(|server| &summary["agent_task"][server]) {
        assert!(server["tokens_generated"] == 4 * 128 && server["tokens_in_edits"] == 2 * 128, "{server}");
        assert!((6800..8192).contains(&server["tokens_read"].as_u64().unwrap()), "{server}");
    }
}

#[test]
fn a_run_that_outlasts_the_budget_is_stopped_and_the_summary_names_what_it_left_out() {
    // A head size that no quantized cache takes.
    let summary =
        |minutes| small(&["bench", "--summary", "--minutes", minutes], &synthetic::plain_with_head_size(48), "4096");
    let text = planted("stall", summary("0.3")).fails(0, &["an f16 cache"]).out;
    let labels: Vec<_> = text.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    assert_eq!(labels, ["Prompt", "Generation", "Our kernels", "Best change", "Left out"], "{text}");
    for words in ["from one run each", "stock with its defaults", "the speeds at depth", "stock's best", "`--minutes "]
    {
        assert!(text.contains(words), "{text}");
    }
    summary("0.00001").fails(1, &["the time was up", "--minutes"]);
    for bad in ["0", "nan", "inf", "soon"] {
        summary(bad).fails(2, &["--minutes", "above 0"]);
    }
    tool(&["bench", "--minutes", "5"]).fails(2, &["--summary"]);
}

/// The 135M's first four layers, with large key and query biases, as Qwen2.5 has them.
fn model_with_large_biases(folder: &Path) -> String {
    let source = model("smollm2-135m");
    let (mut header, bytes) = (Header::read(Path::new(&source)).unwrap(), std::fs::read(&source).unwrap());
    let copy = |tensor: &TensorInfo| Tensor {
        name: tensor.name.clone(),
        shape: tensor.shape.clone(),
        type_id: tensor.type_id,
        data: bytes[tensor.offset as usize..][..tensor.bytes() as usize].into(),
    };
    let is_kept = |tensor: &&TensorInfo| tensor.name.split('.').nth(1).and_then(|layer| layer.parse().ok()) < Some(4);
    let mut tensors: Vec<_> = header.tensors.iter().filter(is_kept).map(copy).collect();
    header.metadata.insert("llama.block_count".to_owned(), gguf::Value::U32(4));
    // With so short a context the summary leaves out its conversations.
    header.metadata.insert("llama.context_length".to_owned(), gguf::Value::U32(256));
    // In the channels that RoPE turns most slowly, a bias moves all of a query's scores alike.
    let bias = |channel: u64| if channel % 64 >= 62 { 30.0f32 } else { 0.0 };
    for (name, heads) in [("q", 9), ("k", 3)] {
        tensors.extend((0..4).map(|layer| Tensor {
            name: format!("blk.{layer}.attn_{name}.bias"),
            shape: vec![heads * 64],
            type_id: gguf::F32,
            data: (0..heads * 64).flat_map(|channel| bias(channel).to_le_bytes()).collect(),
        }));
    }
    let path = folder.join("biased.gguf");
    gguf::write(&path, &header.metadata.into_iter().collect::<Vec<_>>(), &tensors).unwrap();
    path.display().to_string()
}

#[test]
fn a_cache_that_costs_accuracy_is_over_budget_and_is_not_advised() {
    let folder = scratch();
    let biased = model_with_large_biases(folder.path());
    let summary = small(&WHOLE_SUMMARY, &biased, "64").arg("--json").json();
    assert!(summary["agent_task"].is_null() && summary["left_out"] == json!([]), "{summary}");
    assert!(summary["accuracy"]["over_budget"].is_null(), "{summary}");
    assert!(summary["accuracy_with_q8_0"]["over_budget"].is_string(), "{summary}");
    assert!(!summary["advice"]["change"].as_str().unwrap().contains("q8_0"), "{summary}");
    let report =
        small(&["bench", "--quick", "--json", "--patch", "all", "--cache-type", "q4_0"], synthetic::hybrid(), "64")
            .json();
    assert_eq!(report["defaults"]["verdict"], "over-budget", "{report}");
}

#[test]
fn granite_is_measured_with_the_cache_that_aborts_stock() {
    let ran = small(&["bench", "--quick", "--json", "--patch", "16,all", "--cache-type", "q8_0"], GRANITE, "160")
        .fails(0, &["0017 alone stands in"]);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let (experts, row) = (&report["patches"][0], &report["defaults"]);
    assert!(experts["ran"].as_u64() > Some(0) && experts["verdict"] != "over-budget", "{experts}");
    assert!(row["against"].as_str().unwrap().starts_with("stock at its best"), "{row}");
    assert!(row["work"].as_str().unwrap().ends_with("q8_0") && row["kld"].as_f64() > Some(0.0), "{row}");
    // This row includes the cache's own loss, which can pass the budget in stock too. The next test judges the kernels.
    let figure = |name: &str| row[name].as_f64().unwrap();
    let is_over = |kld: &str| figure(kld) > figure("kld_budget") * figure(&format!("{kld}_floor"));
    assert_eq!(row["verdict"] == "over-budget", is_over("kld") || is_over("kld_prompt"), "{row}");
}

#[test]
fn on_granite_the_defaults_keep_their_budget_against_stock_with_the_same_cache() {
    let ran = small(&["verify", "--json", "--check", "all"], GRANITE, "512").fails(0, &["0017 alone stands in"]);
    let checks = serde_json::from_str(&ran.out).unwrap();
    // The f16 cache comes first. For q8_0, "unchecked" says that it is within the budget of what that cache costs stock.
    assert!(matches!(status_of(&checks, "all")[..], ["passed", "passed" | "unchecked"]), "{checks}");
}
