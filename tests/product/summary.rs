//! The plain verdict, and the headline against stock at its best.

use serde_json::Value;

use crate::support::*;

fn small(args: &[&str], model: &str, depth: &str) -> std::process::Command {
    stock();
    let mut command = tool(args);
    command.args(["-m", model, "-t", "1", "-d", depth, "-b", "32"]);
    command
}

#[test]
fn the_summary_gives_speeds_accuracy_our_share_and_one_change() {
    let summary = small(&["bench", "--summary", "--json"], synthetic::hybrid(), "32").json();
    for speed in [&summary["prompt"], &summary["generation"]] {
        let [low, found, high] =
            [&speed["speedup_ci"][0], &speed["speedup"], &speed["speedup_ci"][1]].map(Value::as_f64);
        assert!(Some(0.0) < low && low < found && found < high && speed["stock_options"].is_string(), "{speed}");
    }
    let accuracy = &summary["accuracy"];
    assert!(accuracy["kld"].as_f64() > Some(0.0) && accuracy["over_budget"].is_null(), "{accuracy}");
    assert!(summary["cache"] == "q8_0" && summary["advice"]["change"].is_string(), "{summary}");

    // A head size that no quantized cache takes.
    let text =
        small(&["bench", "--summary"], &synthetic::plain_with_head_size(48), "32").fails(0, &["an f16 cache"]).out;
    let starts = ["Prompt:", "Generation:", "Accuracy:", "Our kernels:", "Best change:"];
    assert!(starts.iter().all(|start| text.lines().any(|line| line.starts_with(start))), "{text}");
}

#[test]
fn granite_is_measured_with_the_cache_that_aborts_stock() {
    let ran =
        small(&["bench", "--quick", "--json", "--patch", "16,all"], GRANITE, "160").fails(0, &["0017 alone stands in"]);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let (experts, row) = (&report["patches"][0], &report["defaults"]);
    assert!(experts["ran"].as_u64() > Some(0) && experts["verdict"] != "over-budget", "{experts}");
    assert!(row["against"].as_str().unwrap().starts_with("stock at its best"), "{row}");
    assert!(
        row["work"].as_str().unwrap().ends_with("q8_0")
            && row["verdict"] != "over-budget"
            && row["kld"].as_f64() > Some(0.0),
        "{row}"
    );
}
