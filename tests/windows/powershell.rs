//! Both PowerShell scripts, in PowerShell 7.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::server::Server;
use crate::support::*;
use crate::wine::*;
use crate::zip::{MODEL, OURS, prompt};

#[test]
#[ignore = "scripts/check-windows runs it"]
fn the_zips_script_serves_the_model_that_is_filled_in() {
    let script = fs::read_to_string(OURS.join("run-server.ps1")).unwrap();
    assert!(script.starts_with('\u{feff}'), "Windows PowerShell would misread a path that is not ASCII");
    // Explorer's "Copy as path" adds the quotes.
    let filled_in = OURS.join("my server.ps1");
    fs::write(&filled_in, script.replace("'smollm2-360m'", &format!("'\"{}\"'", *MODEL))).unwrap();
    let server = Server::start(powershell(&filled_in));
    assert!(server.complete(&prompt(), 8, json!({}))["content"].as_str().unwrap().contains("Paris"));
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn the_one_command_installs_only_what_is_missing_and_passes_its_arguments_on() {
    let machine = StandIns::new(&["winget.exe", "cl.exe", "cmake.exe", "git.exe", "pip.exe", "cargo.exe"]);
    let long_paths = |action: &str| {
        let key = "HKLM\\SYSTEM\\CurrentControlSet\\Control\\FileSystem";
        wine("reg".into())
            .args([action, key, "/v", "LongPathsEnabled"])
            .args((action == "delete").then_some("/f"))
            .run()
            .out
    };
    long_paths("delete");
    let mut script = powershell(&checkout("scripts/serve.ps1"));
    script.args(["-m", "C:\\my modèls\\a.gguf", "--", "-c", "64"]).env("WINEPATH", machine.in_wine(""));
    let (mut script, start) = (script.stdout(Stdio::null()).spawn().unwrap(), Instant::now());
    // What is typed before a question is lost.
    while script.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 120 {
        _ = script.stdin.as_ref().unwrap().write_all(b"y\r");
        std::thread::sleep(Duration::from_secs(1));
    }
    _ = script.kill();
    assert!(script.wait().unwrap().success());
    assert!(long_paths("query").contains("0x1"));
    let installed = machine.calls("winget");
    assert_given(&installed, &["Ninja-build.Ninja"]);
    assert_eq!(installed.matches("\n--id\n").count(), 1);
    assert_given(&machine.calls("cargo"), &["--\nserve\n-m\nC:\\my modèls\\a.gguf\n--\n-c\n64"]);
}
