use std::fs;
use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::server::{Env, Server, logged_mib};
use crate::support::*;

fn long_prompt(topic: &str) -> String {
    format!("Here is a note about {topic}. ").repeat(12) + "The capital of France is"
}

fn serve(args: &[&str], env: Env) -> Server {
    model("smollm2-135m");
    let mut command = tool(&["serve"]);
    command.args(args).envs(env.iter().copied());
    Server::start(command)
}

fn probabilities(server: &Server) -> Value {
    server.complete(&long_prompt("rivers"), 12, json!({"n_probs": 20}))["completion_probabilities"].clone()
}

#[test]
fn the_default_server_answers_several_clients_with_both_attention_patches() {
    let server = serve(&["-m", "SmolLM2-135M", "--", "--metrics"], &[]);
    for reply in
        server.together(&["rivers", "hills", "roads"], |topic| server.complete(&long_prompt(topic), 8, json!({})))
    {
        assert!(reply["content"].as_str().unwrap().contains("Paris"), "{reply}");
    }
    let metrics = server.get("/metrics");
    let ended = server.stop();
    assert!(ended.log.contains("added -fa on, for 0002") && ended.log.contains("0006 mmvk on (cpu"), "{}", ended.log);
    assert!(["0001", "0002", "0006", "0009"].iter().all(|id| ended.ran(id) > 0), "{}", ended.stats);
    for id in ["0002", "0009"] {
        assert!(
            ended.stats[id]["declined"].as_object().unwrap().keys().all(|reason| reason == "batch_size"),
            "{}",
            ended.stats
        );
    }
    assert!(metrics.contains(&format!(
        "ggml_lf_patch_runs_total{{patch=\"0002\",name=\"prefill-attention\"}} {}\n",
        ended.ran("0002")
    )));
    assert!(
        metrics.contains("ggml_lf_patch_on{patch=\"0006\",name=\"mmvk\",device=\"cpu\"} 1\n")
            && metrics.contains(",reason=\"batch_size\"} ")
    );
}

#[test]
fn the_users_options_and_profile_win() {
    let folder = scratch();
    let profile =
        "[profiles.p]\nmodel = 'smollm2-135m'\nserver = ['--flash_attn', 'on']\nswitches.GGML_CUDA_MMVK = 3\n";
    let server = serve(&["--profile", "p", "--profiles", &write(folder.path().join("p.toml"), profile), "--"], &[]);
    server.complete(&long_prompt("rivers"), 2, json!({}));
    let ended = server.stop();
    assert!(
        ended.log.contains("GGML_CUDA_MMVK=3") && !ended.log.contains("added -fa") && ended.ran("0002") > 0,
        "{}",
        ended.log
    );
}

#[test]
fn with_everything_off_the_probabilities_are_stocks() {
    let (model, args) = (model("smollm2-135m"), ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"]);
    let wanted = probabilities(&Server::of(stock(), &model, &args, &[]));
    assert!(probabilities(&Server::patched(&model, &args, &[("GGML_LF_ALL", "0")])) == wanted);
    assert!(probabilities(&Server::patched(&model, &args, &[])) != wanted);
}

#[test]
fn a_binary_that_is_started_directly_logs_a_bad_value_and_runs_without_that_patch() {
    let folder = scratch();
    command("cp").arg("-a").arg(patched()).arg(folder.path().join("moved")).ok();
    let mut bench = command(folder.path().join("moved/llama-bench"));
    bench.args([
        "-m",
        &model("smollm2-135m"),
        "-t",
        "1",
        "-p",
        "32",
        "-n",
        "0",
        "-r",
        "1",
        "-fa",
        "on",
        "-ctk",
        "q8_0",
        "-ctv",
        "q8_0",
    ]);
    bench.envs([("GGML_LF_FA_FP8_MIN_T", "lots"), ("GGML_CUDA_MMVQ", "4"), ("GGML_LF_STATS", "1")]);
    let logged = [
        "error: GGML_LF_FA_FP8_MIN_T=\"lots\"",
        "0002 prefill-attention off (GGML_LF_FA_FP8_MIN_T has a bad",
        "did you mean GGML_CUDA_MMVK",
        "\"0002\":{\"ran\":0",
    ];
    bench.fails(0, &logged);
    bench.env("GGML_LF_ALL", "maybe").fails(0, &["0001 prefill-gemm off (GGML_LF_ALL=0)"]);
    let libraries = command("ldd").arg(folder.path().join("moved/llama-server")).ok();
    assert!(
        libraries.contains("moved/libggml-lf.so") && !libraries.contains(patched().to_str().unwrap()),
        "{libraries}"
    );
}

#[test]
fn a_port_in_use_is_named_and_the_servers_status_is_passed_on() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    tool(&["serve", "-m", "smollm2-135m", "--", "--port", &port]).fails(1, &[&port, "in use", "--port"]);
    tool(&["serve", "-m", &model("smollm2-135m"), "--", "--port", "0", "--no-such-option"])
        .fails(1, &["--no-such-option"]);
}

#[test]
fn a_second_build_rewrites_nothing() {
    let folder = patched().parent().unwrap().parent().unwrap();
    let times = |folder: &Path| {
        walkdir::WalkDir::new(folder)
            .sort_by_file_name()
            .into_iter()
            .map(|entry| entry.unwrap().metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    let before = times(folder);
    assert_eq!([tool(&["build"]).path(), tool(&["path"]).path()], [patched(); 2]);
    assert!(times(folder) == before);
}

#[test]
fn a_subset_builds_and_says_what_it_lacks() {
    stock();
    let bin = tool(&["build", "--only", "9, 0002"]).path();
    let server = Server::of(&bin, &model("smollm2-135m"), &["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"], &[]);
    server.complete(&long_prompt("rivers"), 2, json!({}));
    let ended = server.stop();
    assert!(ended.log.contains("0001 prefill-gemm off (it is not in this build)"));
    assert!(ended.ran("0001") == 0 && ended.ran("0002") > 0 && ended.ran("0009") > 0);
}

#[test]
fn a_package_holds_its_licences_and_serves_from_anywhere() {
    let folder = scratch();
    let tarball = tool(&["package", "--native", "--out"]).arg(folder.path()).path();
    command("tar")
        .args(["xf".as_ref(), tarball.as_os_str(), "--strip-components=1".as_ref()])
        .current_dir(folder.path())
        .ok();
    let manifest: Value = serde_json::from_slice(&fs::read(folder.path().join("manifest.json")).unwrap()).unwrap();
    assert!(
        manifest["format"] == 1
            && manifest["build"]["patches"][1] == "0002"
            && manifest["system_libraries"].to_string().contains("libc.so")
    );
    assert!(
        ["llama.cpp/LICENSE", "llama-overlay/LICENSE", "strsim/LICENSE"].iter().all(|file| folder
            .path()
            .join("licenses")
            .join(file)
            .is_file())
    );
    let with_no_compiler = |args: &[&str]| {
        let mut tool = command(folder.path().join("llama-overlay"));
        tool.args(args).env("PATH", "").env("LLAMA_OVERLAY_HOME", folder.path().join("home")).current_dir("/");
        tool
    };
    assert!(with_no_compiler(&["doctor"]).ok().contains("the package's server"));
    let small = ["-m", synthetic::hybrid(), "-t", "1", "-d", "64", "-b", "32"];
    let checks =
        with_no_compiler(&["verify", "--json", "--check", "off,0002,0005", "--cache-type", "f16"]).args(small).json();
    assert_eq!([0, 1, 2].map(|index| checks["checks"][index]["status"].clone()), ["unchecked", "passed", "unchecked"]);
    assert!(
        with_no_compiler(&["bench", "--summary", "--minutes", "0.3"])
            .args(small)
            .ok()
            .contains("own build with GGML_LF_ALL=0")
    );
    let server = Server::start(with_no_compiler(&["serve", "-m", &model("smollm2-135m"), "--"]));
    assert!(server.complete("The capital of France is", 4, json!({}))["content"].as_str().unwrap().contains("Paris"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86 builds have the check")]
fn a_build_for_this_cpu_says_why_it_does_not_run_on_an_older_one() {
    let mut emulator = command("qemu-x86_64");
    emulator.args(["-cpu", "Nehalem"]).arg(patched().join("llama-server")).arg("--version");
    emulator.fails(1, &["needs a CPU with avx", "llama-overlay package"]);
}

#[test]
fn like_requests_reserve_once_and_a_larger_one_again() {
    let reserves = |bin: &Path| {
        let server = Server::of(bin, &model("smollm2-135m"), &["-lv", "4"], &[("GGML_LF_ALL", "0")]);
        let count = || server.log().matches("reserving ...").count();
        let ask = |seed: u64, samplers: Value| {
            server.complete(
                "Once upon a time",
                4,
                json!({"temperature": 1.5, "seed": seed, "backend_sampling": true, "samplers": samplers}),
            )["tokens"]
                .clone()
        };
        let at_start = count();
        let mut replies: Vec<_> = (0..20).map(|seed| ask(seed, json!(["top_k", "temperature"]))).collect();
        let after_like = count();
        replies.push(ask(1, json!(["top_k", "top_p", "min_p", "temperature"])));
        replies.push(ask(2, json!(["top_k"])));
        (after_like - at_start, count() - after_like, replies)
    };
    let ((like, larger, replies), (stock_like, _, stock_replies)) = (reserves(patched()), reserves(stock()));
    assert_eq!((like, larger), (1, 1));
    assert!(stock_like >= 20);
    assert_eq!(replies, stock_replies);
}

#[test]
fn a_glu_in_place_is_exact_and_saves_one_activation() {
    let run = |on: &str| {
        let server = Server::patched(
            &model("smollm2-135m"),
            &["-lv", "4", "-c", "512", "-np", "1"],
            &[("GGML_LF_ALL", "0"), ("GGML_GLU_INPLACE", on)],
        );
        (probabilities(&server), logged_mib(&server.log(), "compute buffer size =")[0])
    };
    let ((off, before), (on, after)) = (run("0"), run("1"));
    assert!(on == off);
    // 512 tokens of 1536 floats.
    assert!((before - after - 3.0).abs() < 0.02, "{before} MiB to {after} MiB");
}
