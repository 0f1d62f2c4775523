use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A copy of the base's files that the series names, each passed through `change`.
pub fn small_base(folder: &Path, change: impl Fn(&str, String) -> String) -> PathBuf {
    let manifests = files_of(&checkout("patches")).into_iter().filter(|(path, _)| path.ends_with("patch.toml"));
    let manifests: String = manifests.map(|(_, bytes)| String::from_utf8(bytes).unwrap()).collect();
    let named = manifests.lines().filter_map(|line| line.strip_prefix("file = \"")?.strip_suffix('"'));
    let base = folder.join("llamä fork");
    for file in named.chain(["common/arg.cpp", "include/llama.h", "ggml/include/ggml.h"]) {
        if let Ok(text) = fs::read_to_string(lf_oracle::base().join(file)) {
            write(base.join(file), change(file, text));
        }
    }
    base
}

pub fn check(base: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = tool(&["check", "--json", "--base"]);
    command.arg(base).env("LLAMA_OVERLAY_HOME", home.join("home"));
    command
}

pub fn git(folder: &Path, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"])
        .args(args)
        .current_dir(folder)
        .ok()
}

pub fn commit_all(base: &Path) {
    [&["init", "-q", "-b", "main"][..], &["add", "-A"], &["commit", "-qm", "base"]]
        .iter()
        .for_each(|args| drop(git(base, args)));
}

#[track_caller]
fn assert_all_fit(found: Value) {
    for kind in ["failures", "warnings", "left_out", "not_needed"] {
        assert_eq!(found[kind], json!([]), "{kind}");
    }
    assert!(found["patches"].as_array().unwrap().iter().all(|patch| patch["fit"] == "whole"));
}

#[test]
fn every_hook_and_fingerprint_fits_the_pinned_base() {
    assert_all_fit(tool(&["check", "--json"]).json());
}

#[test]
fn crlf_tabs_and_an_odd_path_change_nothing() {
    let folder = scratch();
    let base = small_base(folder.path(), |_, text| text.replace("\n    ", "\n\t").replace('\n', "\r\n"));
    let before = files_of(&base);
    assert_all_fit(check(&base, folder.path()).json());
    assert!(files_of(&base) == before);
}

#[test]
fn all_hooks_that_fail_are_listed_and_nothing_is_built() {
    let folder = scratch();
    let base = small_base(folder.path(), |file, text| match file {
        "ggml/src/ggml-alloc.c" => text.replace("ggml_op_can_inplace(node->op)", "ggml_op_can_inplace(node)"),
        "common/sampling.cpp" => {
            text.replace("gsmpl->prev.push_back(token);", "gsmpl->prev.push_back(token); gsmpl->prev.push_back(token);")
        }
        "ggml/src/ggml-cpu/ops.cpp" => text.replace("s = s*scale;", "s = s*scale*2;"),
        _ => text,
    });
    fs::remove_file(base.join("tools/server/server-task.h")).unwrap();
    let found: Value = serde_json::from_str(&check(&base, folder.path()).fails(1, &["--skip-unfit"]).out).unwrap();
    let listed = |kind: &str| {
        found[kind]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| format!("{} {}", entry["patch"], entry["file"]).replace('"', ""))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        listed("failures"),
        [
            "0000 tools/server/server-task.h",
            "0004 common/sampling.cpp",
            "0007 tools/server/server-task.h",
            "0008 ggml/src/ggml-alloc.c"
        ]
    );
    assert_eq!(listed("warnings"), ["0002 ggml/src/ggml-cpu/ops.cpp", "0009 ggml/src/ggml-cpu/ops.cpp"]);
    assert!(found["failures"][1]["reason"].as_str().unwrap().contains("matches 2 times"));
    assert!(found["failures"][3]["nearest"].as_str().unwrap().contains("+if (ggml_op_can_inplace(node)) {"));

    let home = folder.path().join("home");
    tool(&["build", "--base"]).arg(&base).env("LLAMA_OVERLAY_HOME", &home).fails(1, &["0004", "0007", "0008", "next:"]);
    assert!(!home.join("builds").exists());
}

#[test]
fn what_is_no_base_is_refused() {
    let folder = scratch();
    check(folder.path(), folder.path()).fails(2, &["is no llama.cpp", "next:"]);
    check("/no/such/place", folder.path()).fails(2, &["/no/such/place"]);
    check(write(folder.path().join("base.rar"), "x"), folder.path()).fails(2, &[".tar.gz"]);
}

#[test]
fn an_archive_works_whole_and_is_refused_cut_or_escaping() {
    let folder = scratch();
    let (base, archive) = (small_base(folder.path(), |_, text| text), folder.path().join("base.tar.gz"));
    Command::new("tar").arg("czf").arg(&archive).arg("-C").arg(folder.path()).arg(base.file_name().unwrap()).ok();
    assert_eq!(check(&archive, folder.path()).json()["failures"], json!([]));
    let bytes = fs::read(&archive).unwrap();
    for kept in [bytes.len() / 2, bytes.len() - 3] {
        check(write(folder.path().join("cut.tgz"), &bytes[..kept]), folder.path()).fails(2, &["cut short"]);
    }
    commit_all(&base);
    git(&base, &["archive", "--prefix=fork/", "-o", "../base.ZIP", "--format=zip", "HEAD"]);
    assert_eq!(check(folder.path().join("base.ZIP"), folder.path()).json()["failures"], json!([]));

    let hostile = folder.path().join("hostile.tar");
    Command::new("tar")
        .arg("cPf")
        .arg(&hostile)
        .args(["--transform", "s,^,../../../../escaped-,", "CMakeLists.txt"])
        .current_dir(&base)
        .ok();
    check(&hostile, folder.path()).fails(2, &["outside its folder"]);
    // A link to a folder outside, and then a file under that link's name.
    std::os::unix::fs::symlink(folder.path(), base.join("link")).unwrap();
    Command::new("tar")
        .arg("cf")
        .arg(&hostile)
        .args(["--transform", "s,^CMake,link/escaped-CMake,", "link", "CMakeLists.txt"])
        .current_dir(&base)
        .ok();
    check(&hostile, folder.path()).fails(2, &["is no llama.cpp"]);
    assert!(!folder.path().join("escaped-CMakeLists.txt").exists());
}

#[test]
fn a_git_revision_works_and_is_never_an_option() {
    let folder = scratch();
    let base = small_base(folder.path(), |_, text| text);
    commit_all(&base);
    let good = git(&base, &["rev-parse", "HEAD"]).trim().to_owned();
    git(&base, &["rm", "-q", "ggml/src/ggml-alloc.c"]);
    git(&base, &["commit", "-qm", "break it"]);
    let at = |revision: &str| check(format!("{}@{revision}", base.display()), folder.path());
    for revision in [&good, &good[..9], "main~1"] {
        assert_eq!(at(revision).json()["failures"], json!([]));
    }
    at("main").fails(1, &["do not fit"]);
    at("no-such-branch").fails(2, &["no-such-branch"]);
    at("--upload-pack=touch ran").fails(2, &["cannot start with a dash"]);
    tool(&["check", "--base=--upload-pack=touch ran@main"]).fails(2, &["cannot start with a dash"]);
}

#[test]
fn a_download_with_the_wrong_hash_leaves_nothing_behind() {
    let folder = scratch();
    let pip = write(
        folder.path().join("bin/pip"),
        "#!/bin/sh\nfor last; do :; done\necho cut > \"$last/llama_cpp_python-0.3.38.tar.gz\"\n",
    );
    fs::set_permissions(&pip, fs::Permissions::from_mode(0o755)).unwrap();
    let home = folder.path().join("home");
    tool(&["check"])
        .env("PATH", folder.path().join("bin"))
        .env("LLAMA_OVERLAY_HOME", &home)
        .fails(1, &["hash", "0570c973", "next:"]);
    assert!(files_of(&home).values().all(Vec::is_empty));
}

#[test]
fn the_export_repeats_and_gives_the_tree_that_build_makes() {
    let folder = scratch();
    let base = small_base(folder.path(), |_, text| text);
    commit_all(&base);
    let export = |name: &str| tool(&["export", "--out"]).arg(folder.path().join(name)).env("HOME", folder.path()).ok();
    let mails = export("first");
    export("second");
    assert!(files_of(&folder.path().join("first")) == files_of(&folder.path().join("second")));
    git(&base, &["am"].into_iter().chain(mails.lines()).collect::<Vec<_>>());
    let message = git(&base, &["log", "--grep=^0002", "--format=%B"]);
    assert!(message.contains("quantized KV cache") && message.contains("GGML_LF_FA_FP8=1 (off: 0)"), "{message}");

    let (applied, built) = (files_of(&base), files_of(&tree()));
    let differs_from_base =
        |(file, bytes): &(&String, &Vec<u8>)| fs::read(lf_oracle::base().join(file)).ok().as_ref() != Some(*bytes);
    let changed = |files| {
        Iterator::filter(std::collections::BTreeMap::iter(files), differs_from_base)
            .filter(|(file, _)| *file != "ggml-lf/Cargo.lock")
            .collect::<Vec<_>>()
    };
    assert!(changed(&applied).len() > 50 && changed(&applied) == changed(&built));
    check(&base, folder.path()).fails(1, &["do not fit"]);
}
