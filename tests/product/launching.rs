//! What `serve` adds to the user's options, and what it leaves alone.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::synthetic::plain_with_head_size;
use crate::support::*;

const CACHE: &str = "added -fa on -ctk q8_0 -ctv q8_0, for 0002";

/// What `serve` says before the server refuses an option that it does not have.
#[track_caller]
fn plan(serve: &mut Command) -> String {
    serve.args(["--port", "0", "--no-such-option"]).fails(1, &["--no-such-option"]).err
}

#[track_caller]
fn assert_has(text: &str, wanted: &[&str]) {
    wanted.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

fn chat(server: &Server, model: &str, question: &str, tokens: usize) -> Value {
    let messages = json!([{"role": "user", "content": question}]);
    server.post(
        "/v1/chat/completions",
        &json!({"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0}),
    )
}

#[test]
fn granite_answers_with_a_cache_that_aborts_without_graph_room() {
    let granite = model(GRANITE);
    let server = Server::start(tool(&["serve", "-m", GRANITE, "--"]));
    let reply = chat(&server, "", "What is the capital of France?", 10);
    assert_has(reply["choices"][0]["message"]["content"].as_str().unwrap(), &["Paris"]);
    let ended = server.stop();
    assert!(ended.log.contains(CACHE) && ["0002", "0016", "0017"].iter().all(|id| ended.ran(id) > 0), "{}", ended.log);

    let mut bench = command(patched().join("llama-bench"));
    bench.args([
        "-m", &granite, "-t", "1", "-p", "1", "-n", "0", "-r", "1", "-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0",
    ]);
    assert_eq!(bench.env("GGML_LF_GRAPH_ROOM", "0").env("GGML_NO_BACKTRACE", "1").run().status, None);
    let said = plan(tool(&["serve", "-m", GRANITE, "--"]).env("GGML_LF_GRAPH_ROOM", "0"));
    assert_has(&said, &["added -fa on, for 0002", "left out -ctk q8_0 -ctv q8_0", "while 0017 is off"]);
}

#[test]
fn a_choice_in_the_arguments_the_environment_or_config_ini_wins() {
    let (folder, serve) = (scratch(), || tool(&["serve", "-m", &model("smollm2-135m"), "--"]));
    write(folder.path().join("llama.cpp/config.ini"), "[*]\r\nhost = localhost\r\ncache-type-k = f16 ; mine\r\n");
    assert_has(&plan(&mut serve()), &[CACHE, "added --host"]);
    let from_file = plan(serve().env("XDG_CONFIG_HOME", folder.path()));
    assert!(!from_file.contains("added --host"), "{from_file}");
    for said in [plan(serve().args(["-ctk", "f16"])), plan(serve().env("LLAMA_ARG_CACHE_TYPE_K", "f16")), from_file] {
        assert_has(&said, &["added -fa on, for 0002", "left out -ctv q8_0, for 0002: you chose -ctk f16"]);
    }
}

#[test]
fn a_routers_presets_win_and_a_head_size_of_80_is_served() {
    let (folder, small) = (scratch(), model("smollm2-135m"));
    let presets = format!(
        "[wide]\nmodel = {}\n[exact]\nmodel = {small}\ncache-type-k = f16\nflash-attn = off\n",
        plain_with_head_size(80)
    );
    let mut serve = tool(&["serve", "--", "--models-preset", &write(folder.path().join("p.ini"), presets), "-lv", "4"]);
    serve.env("LLAMA_CACHE", folder.path());
    let router = Server::start(serve);
    for (name, logged) in [("wide", "V (f16)"), ("exact", "= disabled")] {
        let before = router.log().len();
        assert_eq!(chat(&router, name, "Hello", 1)["usage"]["completion_tokens"], 1);
        assert_has(&router.log()[before..], &[logged]);
    }
    assert_has(&router.stop().log, &["cannot be read beforehand"]);
    assert_has(&plan(&mut tool(&["serve", "--", "--offline", "-hf", "some/model"])), &["cannot be read beforehand"]);
}

#[test]
fn draft_sets_all_that_drafting_needs() {
    let server = Server::start(tool(&["serve", "-m", &model("smollm2-135m"), "--draft", "smollm2-135m", "--"]));
    assert!(server.complete("One, two, three,", 12, json!({}))["timings"]["draft_n_accepted"].as_u64() > Some(0));
    assert_has(&server.stop().log, &["added --spec-type draft-simple", "0012 adaptive-width on"]);
    tool(&["serve", "--draft", "absent.gguf"]).fails(2, &["absent.gguf"]);
    tool(&["serve", "--draft", "smollm2-135m", "--", "-md", "smollm2-135m"]).fails(2, &["given twice"]);
}

#[test]
fn a_draft_model_with_no_spec_type_is_named_and_the_log_is_true() {
    let server = Server::start(tool(&["serve", "-m", &model("smollm2-135m"), "--", "-md", "smollm2-135m"]));
    assert!(server.complete("One, two, three,", 4, json!({}))["timings"]["draft_n"].is_null());
    let wanted = ["will not draft without `--spec-type draft-simple`", "0012 adaptive-width off (no drafts"];
    assert_has(&server.stop().log, &wanted);
}

#[test]
fn the_readmes_address_is_the_servers() {
    let readme = fs::read_to_string(checkout("README.md")).unwrap();
    let port: String = readme.split_once("127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
    assert_has(
        &command(patched().join("llama-server")).arg("--help").ok(),
        &[&format!("port to listen (default: {port})")],
    );
    // If this fails, the port is taken already.
    let _taken = TcpListener::bind(format!("127.0.0.1:{port}"));
    tool(&["serve", "-m", &model("smollm2-135m")]).fails(1, &[&format!("port {port} on 127.0.0.1 is in use")]);
}

#[test]
fn threads_follow_the_affinity_mask_unless_the_user_chose() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let first: String = allowed.chars().take_while(char::is_ascii_digit).collect();
    let adds_one_thread = |options: &[&str]| {
        let mut serve = command("taskset");
        serve.args(["-c", &first, TOOL, "serve", "-m", &model("smollm2-135m"), "--"]).args(options);
        plan(&mut serve).contains("added -t 1, for the cores")
    };
    assert_eq!([adds_one_thread(&[]), adds_one_thread(&["-t", "2"])], [lf_overlay::cores::physical() > 1, false]);
}

#[test]
fn the_servers_options_ahead_of_the_dashes_get_the_whole_corrected_command() {
    let cases: [(&[&str], &str); 3] = [
        (&["-m", "my model.gguf", "-ngl", "99"], "serve -m 'my model.gguf' -- -ngl 99\n"),
        (&["-hf", "a/b", "--no-tuned", "--", "-c", "512"], "serve --no-tuned -- -hf a/b -c 512\n"),
        (&["-md", "x", "--port", "1", "--backend=cpu"], "serve '--backend=cpu' -- -md x --port 1\n"),
    ];
    for (args, corrected) in cases {
        tool(&["serve"]).args(args).fails(2, &[&format!("next: llama-overlay {corrected}")]);
    }
    tool(&["serve", "--profle", "x"]).fails(2, &["--profile"]);
    tool(&["serve", "-mabsent.gguf"]).fails(2, &["cannot read the model absent.gguf"]);
}
