//! An idle server reads a chat's next turn. `tests/official_sdks.py` tries each API and tool calls.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::drafts::IMAGES;
use crate::support::server::*;
use crate::support::synthetic::{adapters, dense, hybrid, hybrid_with_head, projector, windowed};
use crate::support::{GRANITE, model, scratch, tree};

const CHAT: &str = "/v1/chat/completions";
const OFF: [(&str, &str); 1] = [("GGML_LF_READ_AHEAD", "0")];
/// The tokens of [`next_request`]'s question and of the reply's opening, with any of these tokenizers.
const MOST_NEW: u64 = 22;

/// Qwen3.5's template drops the reasoning of the turns before the last question.
fn with_qwens_template(model: &str, args: &[&str], env: Env) -> Server {
    let template = tree().join("models/templates/Qwen3.5-4B.jinja");
    Server::patched(model, &[&["--chat-template-file", template.to_str().unwrap()], args].concat(), env)
}

/// It makes any model reason for 30 tokens, give a long answer, and stop.
fn first_request(content: Value) -> Value {
    let answer = json!({"type": "json_schema", "json_schema": {"schema": {"const": "one two three ".repeat(20)}}});
    let fields = json!({"reasoning_budget_tokens": 30, "response_format": answer, "max_tokens": 400, "temperature": 0});
    merged(json!({"messages": [{"role": "user", "content": content}]}), fields)
}

fn next_request(request: &Value, reply: &Value) -> Value {
    let mut messages = request["messages"].as_array().unwrap().clone();
    messages.extend([reply["choices"][0]["message"].clone(), json!({"role": "user", "content": "Why?"})]);
    let fields = json!({"messages": messages, "response_format": null, "max_tokens": 6, "logprobs": true});
    merged(request.clone(), fields)
}

fn wait_for_guesses(server: &Server, count: usize) {
    let start = Instant::now();
    while server.log().matches("were read ahead").count() < count {
        assert!(start.elapsed().as_secs() < 120, "nothing is read ahead");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The reply to the second turn, which is sent once the server has read ahead `guesses` times in all.
fn second_reply(server: &Server, request: &Value, guesses: usize) -> Value {
    let reply = server.post(CHAT, request);
    wait_for_guesses(server, guesses);
    server.post(CHAT, &next_request(request, &reply))
}

#[track_caller]
fn assert_reads_only_what_is_new(reply: &Value, plain: &Value) {
    let (timings, saved) = (&reply["timings"], tokens_read(plain) - tokens_read(reply));
    assert!(tokens_read(reply) <= MOST_NEW && saved >= 30, "{timings} against {}", plain["timings"]);
    assert_eq!(timings["cache_read_ahead_n"], saved);
    assert_eq!(reply["choices"], plain["choices"]);
}

#[test]
fn after_a_pause_a_turn_without_its_reasoning_reads_only_what_is_new_and_gets_the_same_answer() {
    let request = first_request("Count.".into());
    for model in [dense(), windowed(), hybrid(), hybrid_with_head()] {
        let [server, plain] = [&[][..], &OFF].map(|env| with_qwens_template(model, &["--metrics"], env));
        let reply = second_reply(&server, &request, 1);
        assert_reads_only_what_is_new(&reply, &second_reply(&plain, &request, 0));
        let used =
            format!("ggml_lf_read_ahead_tokens_total{{stage=\"used\"}} {}\n", reply["timings"]["cache_read_ahead_n"]);
        let cached = format!("llamacpp:prompt_tokens_cached_total {}\n", reply["timings"]["cache_n"]);
        let metrics = server.get("/metrics");
        assert!(metrics.contains(&used) && metrics.contains(&cached), "{metrics}");
        assert_eq!([server, plain].map(|server| server.stop().ran("0082")), [1, 0]);
    }
}

#[test]
fn so_does_a_reply_of_granites_whose_text_splits_into_other_tokens() {
    // The reply must start with a word whose own token is banned.
    let grammar = r#"root ::= "Once upon" [^\x00]*"#;
    let spelled = json!({"grammar": grammar, "logit_bias": [["Once", false]], "max_tokens": 60, "temperature": 0});
    let request = merged(json!({"messages": [{"role": "user", "content": "Tell a story."}]}), spelled);
    let [server, plain] = [&[][..], &OFF].map(|env| Server::patched(&model(GRANITE), &["-c", "512"], env));
    assert_reads_only_what_is_new(&second_reply(&server, &request, 1), &second_reply(&plain, &request, 0));
}

#[test]
fn a_guess_has_its_requests_adapters_and_images() {
    let folder = scratch();
    let [adapter, _] = adapters(dense(), folder.path());
    let image = json!({"type": "image_url", "image_url": {"url": IMAGES[0]}});
    let with_image = first_request(json!([{"type": "text", "text": "See"}, image]));
    let with_adapter = merged(first_request("Count.".into()), json!({"lora": [{"id": 0, "scale": 0.5}]}));
    for (args, request) in [(["--mmproj", projector()], with_image), (["--lora", &adapter], with_adapter)] {
        let [server, plain] = [&[][..], &OFF].map(|env| with_qwens_template(dense(), &args, env));
        assert_reads_only_what_is_new(&second_reply(&server, &request, 1), &second_reply(&plain, &request, 0));
    }
}

#[test]
fn a_guess_is_made_only_for_a_request_that_wants_the_cache_and_serves_only_its_key_and_salt() {
    let server = with_qwens_template(dense(), &["-np", "8", "-kvu", "--no-cache-idle-slots"], &[]);
    let request = merged(first_request("Count.".into()), json!({"cache_salt": "pepper"}));
    let reply = server.post(CHAT, &request);
    wait_for_guesses(&server, 1);
    // The server looks at the newest conversation first, so a guess of either would be the next in the log.
    for fields in [json!({"cache_prompt": false}), json!({"n": 2})] {
        server.post(CHAT, &merged(merged(first_request("Other.".into()), fields), json!({"cache_salt": "other"})));
        std::thread::sleep(Duration::from_millis(500));
    }
    let next = next_request(&request, &reply);
    let with_key = agent().post(server.url(CHAT)).header("Authorization", "Bearer bob").send_json(&next);
    let others = [
        with_key.unwrap().body_mut().read_json().unwrap(),
        server.post(CHAT, &merged(next.clone(), json!({"cache_salt": "salt"}))),
    ];
    assert_eq!(others.map(|reply: Value| reply["timings"]["cache_n"].clone()), [0, 0]);
    assert!(tokens_read(&server.post(CHAT, &next)) <= MOST_NEW);
    assert_eq!(server.stop().ran("0082"), 1);
}

#[test]
fn whenever_a_request_or_a_slot_action_interrupts_a_guess_the_answer_is_the_same() {
    let mut request = first_request("Count.".into());
    // The next question drops the reasoning before this call, so its long result is read again.
    let call = json!({"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}});
    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "reasoning_content": "So.", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "a", "content": "one two three ".repeat(1000)}),
    ]);
    for model in [windowed(), hybrid()] {
        let folder = scratch();
        let args = ["-np", "1", "-c", "4096", "-ub", "64", "--slot-save-path", folder.path().to_str().unwrap()];
        let wanted = second_reply(&with_qwens_template(model, &args, &OFF), &request, 0);
        let server = with_qwens_template(model, &args, &[]);
        let (reply, task) = (server.post(CHAT, &request), || server.get("/slots?fail_on_no_slot=1"));
        let last_task = |slots: &str| serde_json::from_str::<Value>(slots).unwrap()[0]["id_task"].as_i64().unwrap();
        for interrupts_with_save in [true, false] {
            let before = last_task(&task());
            while last_task(&task()) == before && !server.log().contains("were read ahead") {}
            assert!(task().contains("\"is_processing\":false"));
            if interrupts_with_save {
                server.post("/slots/0?action=save", &json!({"filename": "slot"}));
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        assert_eq!(server.post(CHAT, &next_request(&request, &reply))["choices"], wanted["choices"], "{model}");
        assert!(!server.stop().log.contains(" E "));
    }
}

#[test]
fn where_bits_depend_on_the_batch_it_needs_its_switch() {
    let request = first_request("Count.".into());
    let server = with_qwens_template(dense(), &["-fa", "off"], &[("GGML_LF_READ_AHEAD", "1")]);
    assert!(tokens_read(&second_reply(&server, &request, 1)) <= MOST_NEW);
    assert!(with_qwens_template(dense(), &["-fa", "off"], &[]).log().contains("GGML_LF_READ_AHEAD=1 reads ahead"));
}
