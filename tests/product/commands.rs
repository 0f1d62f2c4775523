use std::fs;

use lf_overlay::ledger::Ledger;

use crate::support::*;

#[test]
fn list_has_the_whole_series() {
    let list = tool(&["list", "--json"]).json();
    let ids: Vec<_> = list.as_array().unwrap().iter().map(|patch| patch["id"].as_str().unwrap()).collect();
    assert!(ids.starts_with(&[
        "0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008", "0009", "0012", "0013", "0014", "0015"
    ]));
    assert_eq!((&list[1]["class"], &list[9]["class"]), (&"numeric".into(), &"exact-text".into()));
    assert!(tool(&["list"]).ok().contains("A GLU can overwrite its gate"));
}

#[test]
fn the_list_for_a_model_has_the_patches_that_can_act_on_it() {
    let listed = |model: &str| {
        let list = tool(&["list", "-m", model]).ok();
        assert!(list.starts_with("Faster kernels") && list.contains("\nFixes of"));
        ["0016", "0018", "0020", "0026", "0028", "0030"]
            .into_iter()
            .filter(|id| list.contains(&format!("\n{id} ")))
            .collect::<Vec<_>>()
    };
    assert_eq!(listed("granite-1b-a400m:Q4_K_M"), ["0016", "0026"]);
    assert_eq!(listed("smollm2-135m:F16"), [""; 0]);
    tool(&["list", "-m", "no-such.gguf"]).fails(2, &["no-such.gguf"]);
}

#[test]
fn bad_usage_is_refused_with_its_cause() {
    tool(&["build", "--only", "0002,0011"]).fails(2, &["0011", "next:"]);
    tool(&["build", "--backend", "hip", "--gpu-targets", "sm_90"]).fails(2, &["hip", "sm_90"]);
    tool(&["model", "llama-405b"]).fails(2, &["smollm2-135m"]);
    tool(&["model", "smollm2-135m", "--quant", "Q9"]).fails(2, &["Q9", "Q4_K_M"]);
    tool(&["list"]).env("LLAMA_OVERLAY_JOBS", "many").fails(2, &["many"]);
    tool(&["path", "--only", "4,5,7"]).fails(1, &["llama-overlay build"]);
}

#[test]
fn a_missing_compiler_is_named_by_build_and_by_doctor() {
    lf_oracle::base();
    tool(&["build", "--only", "0008,0009"]).env("CXX", "no-such-c++").fails(1, &["CXX", "no-such-c++", "next:"]);
    assert!(tool(&["doctor"]).env("CXX", "no-such-c++").fails(1, &["C++ compiler"]).out.contains("MISSING"));
    assert!(tool(&["doctor"]).ok().contains("cmake"));
}

#[test]
fn bisect_prints_only_the_guilty_patches() {
    let bisect = |script: &str| tool(&["bisect", "--", "sh", "-c", &format!("echo noise; {script}")]);
    assert_eq!(bisect(r#"[ "$GGML_GLU_INPLACE" = 0 ]"#).ok(), "0008\n");
    assert_eq!(bisect(r#"[ "$GGML_LF_FA_FP8" = 0 ] || [ "$LLAMA_SPEC_NGRAM_SHADOW" = 0 ]"#).ok(), "0002\n0014\n");
    // The fault is 0021's, so it shows only while the patches that 0021 needs are on too.
    let ran = bisect(&format!("'{TOOL}' switches --assume-gpu none | grep -q '0021 default-drafts  *off'"))
        .fails(0, &["more ("]);
    assert!(ran.out == "0021\n" && ran.err.matches("bisect: run").count() <= 15, "{}", ran.err);
    assert_eq!(bisect("true").fails(1, &["passes with all patches on"]).out, "");
    assert_eq!(bisect("false").fails(1, &["fails with all patches off"]).out, "");
    tool(&["bisect", "--", "no-such-program"]).fails(2, &["no-such-program"]);
}

#[test]
fn clean_removes_only_what_is_ours_and_old_and_only_when_asked() {
    let home = scratch();
    let ours = [
        "models/smollm2-135m-Q8_0.gguf",
        "models/smollm2-135m-Q6_K.gguf.partial",
        "bases/pinned-f5e6915c28f1/LICENSE",
        "prompt-store/1.lfps",
        "prompt-store/2.lfps-part",
    ];
    let theirs = [
        "models/smollm2-135m-Q4_0.gguf",
        "models/smollm2-360m-Q8_0.gguf",
        "models/mine.gguf",
        "models/smollm2-135m-finetuned.gguf",
        "builds/cpu-patched-12345678/notes",
        "bases/fork/x",
        "profiles.toml",
        "prompt-store/notes.txt",
        "prompt-store/saved/1.lfps",
    ];
    ours.iter().chain(&theirs).for_each(|file| drop(write(home.path().join(file), "x")));
    for item in [ours[0], "bases/pinned-f5e6915c28f1", theirs[0]].map(|item| home.path().join(item)) {
        Ledger::record(&item, &item).unwrap();
    }
    let edited = write(home.path().join(theirs[0]), "edited");
    let clean = |args: &[&str]| tool(&["clean"]).args(args).env("LLAMA_OVERLAY_HOME", home.path()).ok();
    let left = |files: &[&str]| files.iter().filter(|file| home.path().join(file).exists()).count();
    let listed = clean(&["--days", "0"]);
    let row = |name: &str| listed.lines().find(|line| line.contains(name)).unwrap();
    assert!(row("135m-Q8_0").ends_with("old") && row("360m-Q8_0").contains("no record"), "{listed}");
    assert!(row("prompt-store").contains(" 2 B ") && row("prompt-store").contains("users' prompts"), "{listed}");
    clean(&["--remove"]);
    assert_eq!(left(&ours), ours.len());
    assert!(clean(&["--remove", "--days", "0"]).ends_with(&format!("wrote there:\n  {edited}\n")));
    assert_eq!((left(&ours), left(&theirs)), (0, theirs.len()));
}

#[test]
fn an_export_keeps_a_patch_that_was_edited() {
    let folder = scratch();
    let export = || tool(&["export", "--out"]).arg(folder.path()).path();
    let edited = write(export(), "mine");
    export();
    let kept: Vec<_> = files_of(folder.path()).into_iter().filter(|(name, _)| name.ends_with(".old")).collect();
    assert!(kept.len() == 1 && kept[0].1 == b"mine" && fs::read_to_string(edited).unwrap().starts_with("From "));
}

#[test]
fn the_scripts_refuse_macos_before_any_work() {
    let folder = scratch();
    command("chmod").args(["+x", &write(folder.path().join("uname"), "#!/bin/sh\necho Darwin\n")]).ok();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    command(checkout("scripts/setup")).env("PATH", path).fails(1, &["Linux and Windows only", "Darwin"]);
}

#[test]
fn completions_and_the_man_page_name_the_commands() {
    let completions = tool(&["completions", "bash"]).ok();
    let offered =
        command("bash").args(["-c", "source /dev/stdin <<<\"$0\"; complete -p llama-overlay", &completions]).ok();
    assert!(offered.contains("llama-overlay") && completions.contains("--skip-unfit"));
    assert!(tool(&["man"]).ok().contains("bisect"));
}

#[test]
fn a_new_patch_takes_the_next_number_and_fits_the_base() {
    use lf_overlay::series::{Files, Series};
    let folder = scratch();
    write(folder.path().join("patches/series"), "0000-runtime\r\n");
    let made = tool(&["new", "Fast RoPE"]).current_dir(folder.path().join("patches")).path();
    assert!(made.ends_with("patches/0001-fast-rope"));
    tool(&["new", "fast-rope"]).current_dir(folder.path()).fails(2, &["already"]);
    tool(&["new", "../x"]).current_dir(folder.path()).fails(2, &["cannot name"]);

    fs::create_dir(folder.path().join("patches/0000-runtime")).unwrap();
    fs::copy(checkout("patches/0000-runtime/patch.toml"), folder.path().join("patches/0000-runtime/patch.toml"))
        .unwrap();
    let files: Files =
        files_of(folder.path()).into_iter().map(|(path, bytes)| (path, String::from_utf8(bytes).unwrap())).collect();
    let series = Series::parse(files).unwrap();
    let plan = lf_overlay::plan::TreePlan::new(&series, &series.select(None).unwrap(), lf_oracle::base());
    assert!(plan.files(2)["ggml/src/ggml-cpu/ggml-cpu.cpp"].contains("ggml_lf_fast_rope(cgraph->n_nodes);"));
}
