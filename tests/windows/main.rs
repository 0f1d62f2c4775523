//! The zip for Windows, unpacked and used under Wine. `scripts/check-windows` builds it and runs these.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

#[path = "../product/support/mod.rs"]
#[allow(dead_code)]
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::server::{Env, Server, agent};
use support::*;

const Q8_CACHE: [&str; 6] = ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"];

fn place() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("Wine tëst 模型")
}

fn unpack(name: &str, args: &[&str]) -> PathBuf {
    let folder = place().join(name);
    _ = std::fs::remove_dir_all(&folder);
    let zip = tool(&["package", "--target", "windows", "--out"]).arg(&folder).args(args).path();
    command("unzip").arg("-q").arg(&zip).current_dir(&folder).ok();
    zip.with_extension("")
}

static OURS: LazyLock<PathBuf> = LazyLock::new(|| unpack("ours", &[]));
static STOCK: LazyLock<PathBuf> = LazyLock::new(|| {
    // After the patched build, ccache has most of the objects.
    LazyLock::force(&OURS);
    unpack("stock", &["--stock"])
});

/// The Linux build's model, through a path with spaces and letters of no code page.
static MODEL: LazyLock<String> = LazyLock::new(|| {
    let path = OURS.join("the modèl 模.gguf");
    std::fs::hard_link(model("smollm2-135m"), &path).unwrap();
    in_wine(&path)
});

fn in_wine(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

fn wine(program: PathBuf) -> Command {
    let mut wine = command("wine");
    wine.arg(program).env("LC_ALL", "C.UTF-8").env("LLAMA_OVERLAY_HOME", in_wine(&place().join("hôme")));
    wine.current_dir(place());
    wine
}

fn windows_tool(args: &[&str]) -> Command {
    let mut tool = wine(OURS.join("llama-overlay.exe"));
    tool.args(args);
    tool
}

fn server_of(package: &Path, env: Env) -> Server {
    let mut server = wine(package.join("bin/llama-server.exe"));
    server.args(["-m", &MODEL, "--host", "127.0.0.1"]).args(Q8_CACHE).envs(env.iter().copied());
    Server::start(server)
}

fn prompt() -> String {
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
    let stock = answer(&server_of(&STOCK, &[]));
    assert_eq!(answer(&server_of(&OURS, &[("ggml_lf_all", "0")])), stock);
    let ours = server_of(&OURS, &[]);
    assert_ne!(answer(&ours), stock);
    assert!(ours.stop().ran("0001") > 0);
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

#[test]
#[ignore = "prints the figures of docs/windows.md; scripts/check-windows runs it"]
fn figures() {
    let model = model("smollm2-135m");
    let sides: [&dyn Fn() -> Command; 4] = [
        &|| command(stock().join("llama-bench")),
        &|| command(patched().join("llama-bench")),
        &|| wine(OURS.join("bin/llama-bench.exe")),
        &|| wine(STOCK.join("bin/llama-bench.exe")),
    ];
    let mut speeds: [[Vec<f64>; 2]; 4] = Default::default();
    for side in [0, 1, 2, 3, 3, 2, 1, 0].repeat(2) {
        let tests =
            sides[side]().args(["-m", &model, "-fa", "on", "-p", "512", "-n", "64", "-r", "3", "-o", "json"]).json();
        for (test, speeds) in speeds[side].iter_mut().enumerate() {
            speeds.extend(tests[test]["samples_ts"].as_array().unwrap().iter().filter_map(Value::as_f64));
        }
    }
    for (test, work) in ["prefill 512", "decode"].into_iter().enumerate() {
        let [stock, ours, ours_in_wine, stock_in_wine] = [0, 1, 2, 3].map(|side| {
            speeds[side][test].sort_by(f64::total_cmp);
            speeds[side][test][speeds[side][test].len() / 2]
        });
        println!("{work}: Linux {ours:.0} tokens/s, {:.2}x stock", ours / stock);
        println!("{work}: Wine {ours_in_wine:.0} tokens/s, {:.2}x stock", ours_in_wine / stock_in_wine);
    }
}
