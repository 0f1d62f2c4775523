//! Each fix corrects its fault, and can travel alone.

use std::fs;

use serde_json::Value;

use crate::bases::{commit_all, git, small_base};
use crate::support::synthetic::dense;
use crate::support::*;

fn ids_of_fixes() -> Vec<String> {
    let list = tool(&["list", "--json"]).json();
    let fixes = list.as_array().unwrap().iter().filter(|patch| patch["class"] == "fix");
    fixes.map(|patch| patch["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_reproducer_fails_without_its_fix_and_passes_with_it() {
    stock();
    let ids = ids_of_fixes();
    let ran = tool(&["verify", "--json", "-t", "1", "-m", dense(), "--check", &ids.join(",")]).run();
    let checks = serde_json::from_str::<Value>(&ran.out).expect(&ran.err)["checks"].take();
    let others: Vec<_> = checks.as_array().unwrap().iter().filter(|check| check["status"] != "passed").collect();
    assert!(others.is_empty() && checks.as_array().unwrap().len() == ids.len(), "{others:#?}");
}

#[test]
fn upstream_diffs_hold_nothing_of_ours_and_apply_alone_and_together() {
    let folder = scratch();
    let base = small_base(folder.path(), |_, text| text);
    commit_all(&base);
    let mails = tool(&["export", "--upstream", "--out"]).arg(folder.path().join("all")).ok();
    assert_eq!(mails.lines().count(), ids_of_fixes().len());
    for mail in mails.lines() {
        let text = fs::read_to_string(mail).unwrap().to_lowercase();
        assert!(!text.contains("ggml_lf") && !text.contains("ggml-lf") && text.contains("to see the fault:"), "{mail}");
        git(&base, &["apply", "--check", mail]);
    }
    git(&base, &["am"].into_iter().chain(mails.lines()).collect::<Vec<_>>());
    let series = lf_overlay::series::Series::parse(lf_overlay::checkout::read(&checkout("")).unwrap()).unwrap();
    let fixes: Vec<_> = series.patches.iter().filter(|patch| patch.is_fix()).collect();
    let plan =
        lf_overlay::plan::TreePlan::for_upstream(&series, &fixes, &lf_overlay::base::Base::at(lf_oracle::base()));
    for (file, wanted) in plan.files(fixes.len()) {
        assert!(fs::read_to_string(base.join(&file)).unwrap() == wanted, "{file}");
    }
    let export = |id: &str| tool(&["export", "--upstream", "--only", id, "--out"]).arg(folder.path().join(id)).run();
    assert_eq!(export("31").out.lines().count(), 1);
    assert!(export("0002").status == Some(2) && !folder.path().join("0002").exists());
}

#[test]
fn after_the_runtime_each_exported_patch_applies_alone() {
    let folder = scratch();
    let base = small_base(folder.path(), |_, text| text);
    commit_all(&base);
    let mails = tool(&["export", "--out"]).arg(folder.path().join("all")).ok();
    git(&base, &["am", mails.lines().next().unwrap()]);
    let applies =
        |mail: &&str| command("git").args(["apply", "--check", mail]).current_dir(&base).run().status == Some(0);
    let others: Vec<_> = mails.lines().skip(1).filter(|mail| !applies(mail)).collect();
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
fn git_merges_a_diff_into_a_fork_that_has_changed_its_context() {
    let folder = scratch();
    let base = small_base(folder.path(), |_, text| text);
    commit_all(&base);
    let mail = tool(&["export", "--upstream", "--only", "0017", "--out"]).arg(folder.path().join("one")).path();
    let file = base.join("src/llama-context.cpp");
    let line = "res += lora->get_n_nodes();";
    write(&file, fs::read_to_string(&file).unwrap().replace(line, &format!("{line} // the fork's")));
    git(&base, &["commit", "-qam", "fork"]);
    assert_ne!(command("git").args(["apply", "--check"]).arg(&mail).current_dir(&base).run().status, Some(0));
    git(&base, &["am", "-3", mail.to_str().unwrap()]);
}

#[test]
fn an_export_takes_the_choices_of_a_build_and_a_fix_that_does_not_fit_stops_nothing() {
    let folder = scratch();
    let base = small_base(folder.path(), |file, text| match file {
        "ggml/src/ggml-alloc.c" => text.replace("ggml_op_can_inplace(node->op)", "ggml_op_can_inplace(node)"),
        _ => text.replace("llama_model_n_embd_out(model_tgt)", "n_outputs()"),
    });
    let export = |args: &[&str]| {
        let mut export = tool(&["export", "--only", "4,8,31", "--base"]);
        export.arg(&base).arg("--out").arg(folder.path().join("out")).args(args).run()
    };
    assert!(export(&[]).err.contains("--skip-unfit") && !folder.path().join("out").exists());
    assert!(export(&["--skip-unfit"]).err.contains("`verify --check 0031` shows whether it has the fault"));
    let written: Vec<_> = files_of(&folder.path().join("out")).into_keys().collect();
    assert_eq!(written, ["0000-runtime.patch", "0004-reasoning-guard.patch"]);
    let checked = tool(&["check", "--base"]).arg(&base).run().out;
    assert!(checked.lines().last().unwrap().contains("this base loses 2 (0008, 0031)"), "{checked}");
}
