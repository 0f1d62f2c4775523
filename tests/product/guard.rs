use serde_json::{Value, json};

use crate::support::server::{Env, Server, merged};
use crate::support::*;

const FIRED: &str = "emitting the end tag";

fn thinking_server(args: &[&str], env: Env) -> Server {
    let template = tree().join("models/templates/Qwen3.5-4B.jinja").display().to_string();
    Server::patched(&model("smollm2-360m"), &[&["--jinja", "--chat-template-file", &template], args].concat(), env)
}

fn question(fields: Value) -> Value {
    let body = json!({"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0, "max_tokens": 48,
        "cache_prompt": false, "chat_template_kwargs": {"enable_thinking": true}});
    merged(body, fields)
}

/// The reasoning and the answer.
fn ask(server: &Server, fields: Value) -> [String; 2] {
    let reply = server.post("/v1/chat/completions", &question(fields));
    ["reasoning_content", "content"]
        .map(|part| reply["choices"][0]["message"][part].as_str().unwrap_or_default().trim().to_owned())
}

#[test]
fn an_empty_answer_becomes_one_and_nothing_else_changes() {
    let unchanged = || {
        [
            json!({"chat_template_kwargs": {"enable_thinking": false}}),
            json!({"max_tokens": 3}),
            json!({"grammar": "root ::= \"Paris\""}),
            json!({"reasoning_budget_tokens": 2}),
        ]
    };
    let off = thinking_server(&[], &[("LLAMA_REASONING_GUARD", "0"), ("GGML_CUDA_MMVK", "4")]);
    let ([reasoning, empty], others) = (ask(&off, json!({})), unchanged().map(|fields| ask(&off, fields)));
    assert!(!reasoning.is_empty() && empty.is_empty());
    drop(off);

    let on = thinking_server(&[], &[("GGML_CUDA_MMVK", "4")]);
    assert_eq!(unchanged().map(|fields| ask(&on, fields)), others);
    assert!(!on.log().contains(FIRED));
    let guarded = ask(&on, json!({}));
    assert!(guarded[0] == reasoning && !guarded[1].is_empty(), "{guarded:?}");

    let events = on.send("/v1/chat/completions", &question(json!({"stream": true}))).1;
    let deltas = events.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let streamed: String =
        deltas.filter_map(|event| event["choices"][0]["delta"]["content"].as_str().map(str::to_owned)).collect();
    assert_eq!(streamed.trim(), guarded[1]);

    // The second budget runs out in the middle of the tag.
    let length = on.post("/tokenize", &json!({"content": reasoning}))["tokens"].as_array().unwrap().len();
    let variants = [
        json!({"reasoning_budget_tokens": 100}),
        json!({"reasoning_budget_tokens": length + 2}),
        json!({"backend_sampling": true}),
    ];
    for (fields, reply) in variants.iter().zip(on.together(&variants, |fields| ask(&on, fields.clone()))) {
        assert!(
            reply[0] == reasoning && !reply[1].is_empty() && !reply[1].starts_with(['>', 't']),
            "{fields}: {reply:?}"
        );
    }
    let ended = on.stop();
    assert_eq!((ended.log.matches(FIRED).count(), ended.ran("0004")), (5, 5));
}

#[test]
fn it_works_under_greedy_and_probabilistic_drafts() {
    let plain = ask(&thinking_server(&[], &[("GGML_CUDA_MMVK", "4")]), json!({}));
    let draft = model("smollm2-135m");
    let args = [
        "-md",
        &draft,
        "--spec-type",
        "draft-simple",
        "--spec-draft-n-max",
        "5",
        "--spec-draft-sampling",
        "probabilistic",
    ];
    let drafted = thinking_server(&args, &[("GGML_CUDA_MMVK", "4"), ("LLAMA_DFLASH_ADAPTIVE", "0")]);
    assert_eq!(ask(&drafted, json!({})), plain);
    for seed in 0..4 {
        let [reasoning, answer] = ask(&drafted, json!({"temperature": 0.3, "seed": seed}));
        assert!(!answer.is_empty() && !reasoning.contains("</"), "{reasoning:?} {answer:?}");
    }
    assert_eq!(drafted.stop().ran("0004"), 5);
}

#[test]
fn it_says_so_for_a_template_with_no_tag() {
    let server = Server::patched(&model("smollm2-135m"), &[], &[]);
    ask(&server, json!({"max_tokens": 1}));
    assert!(server.stop().log.contains("it is off, since the chat template has no reasoning tags"));
}
