use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

fn resolve(env: &[(&str, &str)], args: &[&str]) -> Value {
    tool(&["switches", "--json"]).args(args).envs(env.iter().copied()).json()
}

#[test]
fn the_json_gives_each_value_its_source_and_each_patch_its_devices() {
    let found = resolve(&[("GGML_LF_ALL", " Off\r"), ("GGML_LF_FA_FP8", "YES")], &["--assume-gpu", "GFX1201"]);
    assert_eq!(found["switches"]["GGML_LF_FA_FP8"], json!({"value": "1", "source": "env"}));
    assert_eq!(found["switches"]["GGML_CUDA_MMVK"], json!({"value": "0", "source": "all"}));
    assert_eq!(found["switches"]["GGML_LF_FA_FP8_MIN_T"], json!({"value": "32", "source": "default"}));
    assert_eq!(found["patches"]["0002"]["on"], json!(["cpu", "gpu"]));
    assert_eq!((&found["patches"]["0007"]["on"], &found["patches"]["0007"]["why"]), (&json!([]), &json!("opt-in")));
}

#[test]
fn the_patches_that_work_on_drafts_are_shown_as_the_default_server_runs_them() {
    let on = |env, gpu| resolve(env, &["--assume-gpu", gpu])["patches"]["0012"]["on"].clone();
    assert_eq!(
        [on(&[], "none"), on(&[], "gfx1201"), on(&[("GGML_LF_DRAFTS", "0")], "none")],
        [json!(["host"]), json!([]), json!([])]
    );
}

#[test]
fn each_of_the_specified_cases_holds() {
    cases::check(tool);
}

#[test]
fn every_bad_value_is_listed_before_anything_is_built() {
    for command in ["switches", "serve", "bench", "verify", "tune"] {
        let bad = [("GGML_LF_KQ_BLAS", "fp4"), ("LLAMA_SPEC_LENIENCE", "0,85")];
        tool(&[command]).envs(bad).fails(2, &["GGML_LF_KQ_BLAS", "fp8, f16, 0, auto", "LLAMA_SPEC_LENIENCE", "next:"]);
    }
    tool(&["switches", "--assume-gpu", "voodoo"]).fails(2, &["voodoo"]);
    tool(&["switches"]).env("GGML_LF_FA_FP_8", "0").fails(0, &["did you mean GGML_LF_FA_FP8?"]);
}

const PROFILES: &str = "[profiles.base]\nswitches = { GGML_LF_ALL = 0, GGML_LF_FA_FP8 = true, GGML_LF_PROMPT_STORE = \"my store\", GGML_LF_STATS = \"a b/it's $(x) `y`\" }\n\
    [profiles.fast]\nextends = \"base\"\nswitches = { GGML_CUDA_MMVK = 4 }\n";

#[test]
fn a_profile_lies_under_the_environment_and_shows_as_the_source() {
    let folder = scratch();
    let file = write(folder.path().join("p.toml"), PROFILES);
    let args = ["--profile", "fast", "--profiles", &file];
    let found = resolve(&[("GGML_GLU_INPLACE", "1")], &args);
    assert_eq!(
        found["switches"]["GGML_CUDA_MMVK"],
        json!({"value": "4", "source": "profile", "origin": "profile fast"})
    );
    assert_eq!(found["switches"]["LLAMA_RS_ANCHOR"], json!({"value": "0", "source": "all", "origin": "profile base"}));
    assert_eq!(found["switches"]["GGML_GLU_INPLACE"]["value"], "1");
    assert_eq!(found["switches"]["GGML_LF_PROMPT_STORE"]["value"], folder.path().join("my store").to_str().unwrap());
    assert_eq!(resolve(&[("GGML_LF_ALL", "0")], &args)["switches"]["GGML_CUDA_MMVK"]["value"], "0");
}

#[test]
fn the_lines_for_a_shell_give_the_same_values_as_the_profile() {
    let folder = scratch();
    let file = write(folder.path().join("p.toml"), PROFILES);
    let args = ["--profile", "fast", "--profiles", &file];
    let values = |found: Value| {
        found["switches"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, entry)| (name.clone(), entry["value"].clone()))
            .collect::<BTreeMap<_, _>>()
    };
    for env in [&[][..], &[("GGML_LF_ALL", "0")], &[("GGML_LF_ALL", "1")]] {
        let lines = tool(&["switches", "--env"]).args(args).envs(env.iter().copied()).ok();
        let through_bash = command("bash").args(["-c", &format!("{lines}\"$0\" switches --json"), TOOL]).json();
        assert_eq!(values(through_bash), values(resolve(env, &args)));
    }
    let powershell = tool(&["switches", "--env", "PowerShell"]).env("GGML_LF_STATS", "it's ‘$x’").ok();
    assert_eq!(powershell, "$env:GGML_LF_STATS = 'it''s ‘‘$x’’'\n");
}

#[test]
fn a_cpu_is_shown_its_own_thresholds() {
    let shown = |gpu: &str, set: &str| {
        let table = tool(&["switches", "--assume-gpu", gpu]).env("GGML_LF_KQ_BLAS_MIN_T", set).ok();
        let row = table.lines().find_map(|line| line.split_once("GGML_LF_KQ_BLAS_MIN_T ")).unwrap().1;
        row.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [shown("none", ""), shown("gfx1201", ""), shown("none", "9")],
        ["32 default", "384 (32 on the CPU) default", "9 env"]
    );
}
