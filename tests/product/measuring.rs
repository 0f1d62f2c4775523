use std::fs;
use std::process::Command;

use lf_bench::tune::Tuned;
use lf_overlay::store::Stored;
use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::*;

/// A bench or verify of a few seconds on the small hybrid model.
fn small(args: &[&str]) -> Command {
    stock();
    let mut command = tool(args);
    command.args(["-t", "1", "-d", "64", "-b", "32"]);
    if !args.contains(&"-m") {
        command.args(["-m", synthetic::hybrid()]);
    }
    command
}

pub fn status_of<'a>(checks: &'a Value, id: &str) -> Vec<&'a str> {
    checks["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["id"] == id)
        .map(|check| check["status"].as_str().unwrap())
        .collect()
}

#[test]
fn verify_passes_on_a_real_model_and_leaves_what_never_ran_unchecked() {
    stock();
    // The user's own switches must reach neither side.
    let checks = tool(&["verify", "--skip-fixes", "--json", "-m", "smollm2-135m", "-t", "1"])
        .env("GGML_LF_FA_FP8", "0")
        .env("GGML_CUDA_MMVK", "4")
        .json();
    for id in ["0001", "0002", "0005", "0006", "0008", "0009", "0012", "0021", "0022", "0023", "0024", "0026", "0027"] {
        assert_eq!(status_of(&checks, id), ["passed"], "{id}: {checks:#}");
    }
    assert_eq!(["off", "same"].map(|id| status_of(&checks, id)), [["passed"; 2]; 2]);
    // The second has a q8_0 cache, whose own loss may hide the kernels' error.
    assert!(matches!(status_of(&checks, "all")[..], ["passed", "passed" | "unchecked"]), "{checks:#}");
    assert!(status_of(&checks, "recall") == ["passed"] && checks["verdict"] == "passed", "{checks:#}");
    assert_eq!(["0003", "0013", "0016", "0018"].map(|id| status_of(&checks, id)), [["unchecked"]; 4]);
}

#[test]
fn the_servers_scenarios_report_the_tokens_read_and_the_waits() {
    // The tiny hybrid has no checkpoint at the fork once its first prompt is read, so its count would follow the order of arrival.
    let report = small(&["bench", "--quick", "--json", "--patch", "0022,0023,0024", "-m", synthetic::dense()]).json();
    let rows = report["patches"].as_array().unwrap();
    for (row, saves_tokens) in rows.iter().zip([true, false, true]) {
        let [off, on] = [0, 1].map(|side| &row["waits"][side]);
        let [before, after] = [off, on].map(|waits| waits["tokens_read"].as_u64().unwrap());
        assert_eq!(2 * after < before, saves_tokens, "{row}");
        assert!(on["first_token_seconds"].as_f64() > Some(0.0) && on["longest_pause_seconds"].as_f64() > Some(0.0));
    }
    assert!(rows.len() == 3 && !lf_oracle::home().join("prompt-store").exists());
}

#[test]
fn a_planted_wrong_kernel_or_nan_fails_verify_by_name() {
    for (fault, cause) in [("wrong", "over its budget"), ("nan", "NaN")] {
        let ran =
            planted(fault, small(&["verify", "--skip-fixes", "--json"])).fails(1, &["checks failed: 0009", cause]);
        let checks = serde_json::from_str(&ran.out).unwrap();
        assert_eq!([status_of(&checks, "0002"), status_of(&checks, "0009")], [["passed"], ["failed"]]);
    }
}

#[test]
fn a_kernel_that_loses_distant_cells_keeps_its_kld_and_fails_the_recall_check() {
    stock();
    // The KLD then covers 800 tokens.
    let mut verify = tool(&["verify", "--json", "--check", "all,recall", "--cache-type", "f16", "-d", "400"]);
    verify.args(["-m", "smollm2-135m", "-t", "1"]);
    let checks = serde_json::from_str(&planted("distant", verify).fails(1, &["checks failed: recall"]).out).unwrap();
    assert_eq!(status_of(&checks, "all"), ["passed"]);
}

#[test]
fn verify_fails_when_no_patch_ran_or_the_cache_costs_more_than_rounding() {
    let ran = small(&["verify", "--skip-fixes", "--stock", "--cache-type", "f16"]).fails(1, &["checks failed: none"]);
    let unchecked = ran.out.lines().filter(|line| line.starts_with("unchecked")).count();
    assert!(
        ran.out.ends_with(&format!("verdict: failed (1 passed, 1 failed, {unchecked} unchecked)\n")),
        "{}",
        ran.out
    );
    small(&["verify", "--check", "all", "--cache-type", "q4_0"]).fails(1, &["checks failed: all"]);
}

#[test]
fn stock_against_stock_has_a_kld_of_exactly_0() {
    let row = &small(&["bench", "--quick", "--json", "--stock"]).json()["defaults"];
    assert!(
        row["kld"] == 0.0 && row["kld_prompt"] == 0.0 && row["top1"] == 1.0 && row["kld_floor"].as_f64() > Some(0.0),
        "{row}"
    );
}

#[test]
#[ignore = "it needs an idle machine: cargo test --test product -- --ignored --nocapture real_timings"]
fn real_timings_find_a_planted_tenth_and_no_difference_without_it() {
    let bench = |fault: &str, size: &[&str]| {
        let mut bench = tool(&["bench", "--json", "--stock", "-m", "smollm2-135m", "-d", "32", "-b", "32"]);
        bench.args(size).env("GGML_LF_KQ_BLAS_LOG", "1");
        let row = planted(fault, bench).json()["defaults"].take();
        eprintln!("{fault}: {} {} {}", row["verdict"], row["speedup"], row["speedup_ci"]);
        row["verdict"].clone()
    };
    assert!((0..10).filter(|_| bench("none", &["--quick"]) == "no-difference").count() >= 9);
    assert_eq!(bench("slow", &[]), "slower");
}

#[test]
fn a_patch_that_cannot_run_is_never_ran_with_its_own_reason() {
    let report = small(&["bench", "--quick", "--json", "--patch", "12,16"]).json();
    for (row, reason) in report["patches"].as_array().unwrap().iter().zip(["--draft-model", "granite-1b-a400m"]) {
        assert!(
            row["verdict"] == "never-ran"
                && row["ran"] == 0
                && row["speedup"].is_null()
                && row["reason"].as_str().unwrap().contains(reason),
            "{row}"
        );
    }
}

#[test]
fn the_delta_net_is_measured_on_a_hybrid() {
    let row = &small(&["bench", "--quick", "--json", "--patch", "18"]).json()["patches"][0];
    assert!(row["ran"].as_u64() > Some(0) && row["kld"].is_f64() && row["verdict"] != "over-budget", "{row}");
}

#[test]
fn a_users_diff_is_measured_against_the_build_without_it() {
    let (file, start) = ("ggml/src/ggml-cpu/vec.cpp", "void ggml_vec_swiglu_f32(");
    let source = fs::read_to_string(lf_oracle::base().join(file)).unwrap();
    let (number, line) = (1..).zip(source.lines()).find(|(_, line)| line.starts_with(start)).unwrap();
    let next = source.lines().nth(number).unwrap();
    let wrong_gate = format!("--- a/{file}\n+++ b/{file}\n@@ -{number},2 +{number},3 @@\n {line}\n+g = x;\n {next}\n");
    // The diff's path names the build, so a fixed one lets the next run use it again.
    let diff = write(lf_oracle::home().join("wrong-gate.diff"), wrong_gate);
    let report = small(&["bench", "--quick", "--json", "--stock", "--apply", &diff, "--patch", "diffs"]).json();
    let rows = report["patches"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| &row["id"]).collect::<Vec<_>>(), ["diffs", "diffs-decode"]);
    assert!(rows.iter().all(|row| row["verdict"] == "over-budget" && row["speedup"].is_f64()), "{report:#}");
    small(&["bench", "--patch", "diffs"]).fails(2, &["--apply"]);
}

#[test]
fn a_run_that_crashes_or_hangs_is_named_and_loses_no_other_row() {
    for (fault, cause) in [("crash", "SIGABRT"), ("hang", "did not end within")] {
        let ran =
            planted(fault, small(&["bench", "--quick", "--json", "--patch", "0001,0009,0012", "--timeout", "20"]))
                .fails(1, &["runs failed: 0009", cause]);
        let report: Value = serde_json::from_str(&ran.out).unwrap();
        assert_eq!(
            (&report["patches"][0]["id"], &report["patches"][1]["id"], &report["failures"][0]["patch"]),
            (&json!("0001"), &json!("0012"), &json!("0009"))
        );
    }
}

#[test]
fn a_text_may_have_more_tokens_than_bytes() {
    let model = synthetic::with_byte_tokens();
    let checks = small(&["verify", "--json", "--check", "off", "--cache-type", "f16", "-m", &model]).json();
    assert_eq!(status_of(&checks, "off"), ["passed"]);
}

#[test]
fn bad_input_is_named() {
    let folder = scratch();
    let text = |content: &str| write(folder.path().join("my text.txt"), content);
    small(&["bench", "--text", &text("\u{feff} \r\n")]).fails(2, &["my text.txt", "empty"]);
    small(&["bench", "--text", &text("Too short.")]).fails(2, &["my text.txt", "has 3 tokens"]);
    small(&["bench", "--patch", "0010"]).fails(2, &["0010"]);
    small(&["bench", "--peer", folder.path().to_str().unwrap()]).fails(2, &["no llama-bench"]);
}

#[test]
fn a_report_with_a_peer_keeps_a_models_name_as_text_and_reads_a_windows_text() {
    let folder = scratch();
    let model = folder.path().join("a|b <i>&[x](y).gguf");
    fs::copy(synthetic::hybrid(), &model).unwrap();
    let text = fs::read_to_string(checkout("LICENSE")).unwrap().repeat(3);
    let bench = |text: &str, args: &[&str]| {
        let text = write(folder.path().join("text"), text);
        small(
            &[&["bench", "--quick", "--json", "--patch", "0009", "-m", model.to_str().unwrap(), "--text", &text], args]
                .concat(),
        )
        .json()
    };
    let out = folder.path().join("out");
    write(out.join("report.json"), "an earlier run's");
    let report =
        bench(&text, &["--out", out.to_str().unwrap(), "--peer", stock().to_str().unwrap(), "--peer-args", "--poll 0"]);
    let row = &report["patches"][0];
    assert!(
        row["ran"].as_u64() > Some(0)
            && row["speedup_ci"][0].as_f64() < row["speedup_ci"][1].as_f64()
            && row["peer"]["speedup"].as_f64() > Some(0.0),
        "{row}"
    );
    assert!(row["against"] == "all off" && report["depths"] == json!([]), "{report}");
    let read = |name: &str| fs::read_to_string(out.join(name)).unwrap();
    assert_eq!(read("report.json.old"), "an earlier run's");
    assert!(read("report.md").contains(r"a\|b \<i\>\&\[x\](y).gguf") && read("report.md").contains("against peer"));
    assert!(
        ["speed-kld.svg", "speed-depth.svg"].iter().all(|name| read(name).contains("a|b &lt;i&gt;&amp;[x](y).gguf"))
    );
    assert!(["budget: 1.5 times", "against all off"].iter().all(|text| read("speed-kld.svg").contains(text)));
    assert_eq!(bench(&format!("\u{feff}{}", text.replace('\n', "\r\n")), &[])["patches"][0]["kld"], row["kld"]);
}

#[test]
fn compare_shows_changes_and_refuses_other_machines_and_formats() {
    let (folder, sample) = (scratch(), checkout("tests/samples/report-1.json"));
    let compare = |change: fn(&mut Value)| {
        let mut report: Value = serde_json::from_slice(&fs::read(&sample).unwrap()).unwrap();
        change(&mut report);
        tool(&[
            "bench",
            "--compare",
            sample.to_str().unwrap(),
            &write(folder.path().join("new.json"), report.to_string()),
        ])
    };
    let changes =
        compare(|report| (report["series"], report["patches"][0]["speedup_ci"]) = (json!("next"), json!([50.0, 60.0])))
            .ok();
    assert!(changes.contains("-> next") && changes.matches("gains more").count() == 1, "{changes}");
    assert!(
        !compare(|report| report["hardware"]["id"] = json!("other"))
            .fails(2, &["different machines"])
            .out
            .contains("x (")
    );
    compare(|report| report["format"] = json!(2)).fails(2, &["new.json", "format 2"]);
    compare(|report| report["patches"] = json!(3)).fails(2, &["new.json", "damaged"]);
}

#[test]
fn serve_uses_what_tune_saved_only_on_its_own_machine() {
    // A model of its own, so that no other test meets the result.
    let model = synthetic::hybrid_with("hybrid-to-tune", [16, 1, 2]);
    let path = small(&["tune", "-m", &model]).path();
    let mut tuned = Tuned::load(&path).unwrap();
    assert!(tuned.tried.len() >= 4 && tuned.tried.iter().all(|tried| !tried.kept || tried.ratio.speedup_ci[0] > 1.03));
    // Each of these would cost the same answer.
    for switch in ["LENIENCE", "MIN_KV", "BAND_SPLIT"] {
        assert!(!tuned.tried.iter().any(|tried| tried.change.contains(switch)), "{switch}");
    }
    let log = |env: &[(&str, &str)]| {
        let mut serve = tool(&["serve", "-m", &model, "--"]);
        serve.envs(env.iter().copied());
        Server::start(serve).stop().log
    };
    (tuned.choice.switches, tuned.choice.ubatch) = ([("GGML_CUDA_MMVK".to_owned(), "3".to_owned())].into(), Some(128));
    tuned.save(&path).unwrap();
    let used = log(&[]);
    assert!(
        used.contains("using the tuned values")
            && used.contains("-ub 128, as tuned")
            && used.contains("mmvk on (cpu; GGML_CUDA_MMVK=3)"),
        "{used}"
    );
    assert!(log(&[("GGML_LF_ALL", "0")]).contains("mmvk off"));
    tuned.key.machine = "another".to_owned();
    tuned.save(&path).unwrap();
    assert!(!log(&[]).contains("tuned"));

    fs::write(&path, "{").unwrap();
    assert!(log(&[]).contains("is damaged"));
    small(&["tune", "-m", &model]).fails(2, &["is damaged"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "{");
    fs::remove_file(path).unwrap();
}
