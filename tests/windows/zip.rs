//! The zip, unpacked and used.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::server::{Env, Server, agent};
use crate::support::*;
use crate::wine::*;

const Q8_CACHE: [&str; 6] = ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"];

fn unpack(name: &str, args: &[&str]) -> PathBuf {
    let folder = place().join(name);
    _ = std::fs::remove_dir_all(&folder);
    let zip = tool(&["package", "--target", "windows", "--out"]).arg(&folder).args(args).path();
    command("unzip").arg("-q").arg(&zip).current_dir(&folder).ok();
    zip.with_extension("")
}

pub static OURS: LazyLock<PathBuf> = LazyLock::new(|| unpack("ours", &[]));
pub static STOCK: LazyLock<PathBuf> = LazyLock::new(|| {
    // After the patched build, ccache has most of the objects.
    LazyLock::force(&OURS);
    unpack("stock", &["--stock"])
});

/// The Linux build's model, through a path with spaces and letters of no code page.
pub static MODEL: LazyLock<String> = LazyLock::new(|| {
    let path = OURS.join("the modèl 模.gguf");
    std::fs::hard_link(model("smollm2-135m"), &path).unwrap();
    in_wine(&path)
});

fn windows_tool(args: &[&str]) -> Command {
    let mut tool = wine(OURS.join("llama-overlay.exe"));
    tool.args(args);
    tool
}

fn server_of(package: &Path, args: &[&str], env: Env) -> Server {
    let mut server = wine(package.join("bin/llama-server.exe"));
    server.args(["-m", &MODEL, "--host", "127.0.0.1"]).args(Q8_CACHE).args(args).envs(env.iter().copied());
    Server::start(server)
}

pub fn prompt() -> String {
    "Here is a note about rivers. ".repeat(12) + "The capital of France is"
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn serve_answers_with_our_kernels_and_its_server_ends_with_it() {
    let server = Server::start(windows_tool(&["serve", "-m", &MODEL, "--", "--metrics"]));
    assert!(server.complete(&prompt(), 8, json!({}))["content"].as_str().unwrap().contains("Paris"));
    let (metrics, health) = (server.get("/metrics"), server.url("/health"));
    for id in ["0001", "0002", "0006", "0009"] {
        let counter = format!("ggml_lf_patch_runs_total{{patch=\"{id}\"");
        assert!(metrics.lines().any(|line| line.starts_with(&counter) && !line.ends_with(" 0")), "{metrics}");
    }
    drop(server);
    let start = Instant::now();
    while agent().get(&health).call().is_ok() {
        assert!(start.elapsed().as_secs() < 60, "the server outlives the tool");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn all_off_equals_a_stock_windows_build_and_ctrl_c_leaves_the_counters() {
    let answer =
        |server: &Server| server.complete(&prompt(), 12, json!({"n_probs": 20}))["completion_probabilities"].clone();
    let stock = answer(&server_of(&STOCK, &[], &[]));
    assert_eq!(answer(&server_of(&OURS, &[], &[("ggml_lf_all", "0")])), stock);
    let ours = server_of(&OURS, &[], &[]);
    assert_ne!(answer(&ours), stock);
    assert!(ours.stop().ran("0001") > 0);
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn drafts_go_through_the_servers_patches_and_change_no_logit() {
    let answer = |server: &Server| {
        let copying = "Here is a note about rivers. ".repeat(12);
        [prompt(), copying]
            .map(|it| server.complete(&it, 64, json!({"n_probs": 3}))["completion_probabilities"].clone())
    };
    let args = ["-md", &MODEL, "--spec-type", "ngram-mod,draft-simple", "--spec-ngram-mod-n-min", "8"];
    let drafted = server_of(&OURS, &args, &[]);
    assert!(answer(&drafted) == answer(&server_of(&OURS, &[], &[])));
    let ended = drafted.stop();
    assert!(ended.ran("0012") > 0 && ended.ran("0014") > 0, "{}", ended.stats);
}

/// mingw's faults show only in the code for some processors.
#[test]
#[ignore = "scripts/check-windows runs it"]
fn the_backends_for_older_processors_answer() {
    for backend in ["x64", "sse42", "sandybridge", "haswell"].map(|name| format!("ggml-cpu-{name}.dll")) {
        let package = tempfile::tempdir_in(place()).unwrap();
        std::fs::create_dir(package.path().join("bin")).unwrap();
        for name in OURS.join("bin").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()) {
            if name == backend || !name.starts_with("ggml-cpu-") {
                std::fs::hard_link(OURS.join("bin").join(&name), package.path().join("bin").join(&name)).unwrap();
            }
        }
        for all in ["0", "1"] {
            let reply = server_of(package.path(), &[], &[("GGML_LF_ALL", all)]).complete(&prompt(), 8, json!({}));
            assert!(reply["content"].as_str().unwrap().contains("Paris"), "{backend} {all}: {reply}");
        }
    }
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn the_switch_cases_hold_and_names_ignore_letter_case() {
    cases::check(windows_tool);
    let found = windows_tool(&["switches", "--json"]).env("Ggml_Cuda_Mmvk", "3").json();
    assert_eq!(found["switches"]["GGML_CUDA_MMVK"], json!({"value": "3", "source": "env"}));
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn what_was_stored_on_linux_opens() {
    let [profiles, report] =
        ["profiles-1.toml", "report-1.json"].map(|it| in_wine(&checkout("tests/samples").join(it)));
    let found = windows_tool(&["switches", "--json", "--profile", "long", "--profiles", &profiles]).json();
    assert_eq!(found["switches"]["LLAMA_SPEC_LENIENCE"]["value"], "0.85");
    assert!(windows_tool(&["bench", "--compare", &report, &report]).ok().contains("0002"));
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn doctor_and_model_need_no_compiler() {
    assert!(windows_tool(&["doctor"]).ok().contains("llama-server.exe"));
    let models = place().join("hôme/models");
    _ = std::fs::remove_dir_all(&models);
    std::fs::create_dir_all(&models).unwrap();
    std::fs::hard_link(model("smollm2-135m:BF16"), models.join("smollm2-135m-BF16.gguf")).unwrap();
    let made = windows_tool(&["model", "smollm2-135m"]).ok();
    assert!(made.trim().ends_with("smollm2-135m-Q8_0.gguf"), "{made}");
    let bytes = |path: &Path| std::fs::read(path).unwrap();
    assert!(bytes(&models.join("smollm2-135m-Q8_0.gguf")) == bytes(model("smollm2-135m").as_ref()));
}
