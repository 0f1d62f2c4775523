//! Several clients on one server: shared prefixes, a full context and fair prefill.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::drafts::IMAGES;
use crate::support::server::*;
use crate::support::synthetic::{adapters, dense, hybrid, projector, windowed};
use crate::support::{Run, checkout, command, model, patched, scratch};

fn models() -> [&'static str; 3] {
    [dense(), windowed(), hybrid()]
}

/// Sends the prompts in one request, so that they start together.
fn at_once(server: &Server, prompts: &[Vec<u32>], count: usize) -> Vec<Value> {
    let replies = server.post("/completion", &merged(request(&[], count), json!({"prompt": prompts})));
    replies.as_array().unwrap().clone()
}

#[test]
fn agents_that_start_together_read_their_system_prompt_once_and_a_later_one_not_at_all() {
    let prompts = [1, 2, 3, 4].map(|agent| [tokens(0, 700), tokens(agent, 10)].concat());
    for (model, args) in
        models().map(|model| (model, &[][..])).into_iter().chain([(hybrid(), &["-np", "4", "-c", "8192"][..])])
    {
        let server = Server::patched(model, args, &[]);
        let mut read: Vec<_> = at_once(&server, &prompts[..3], 8).iter().map(tokens_read).collect();
        let mut busy = server.stream("/completion", &request(&prompts[0], 1000));
        busy.next();
        read.push(tokens_read(&server.post("/completion", &request(&prompts[3], 8))));
        assert!(
            read[0] == 710 && read[1..].iter().all(|count| (10..=11).contains(count)),
            "{model} {args:?}: {read:?}"
        );
        let uncached = merged(request(&prompts[3], 8), json!({"cache_prompt": false}));
        assert_eq!(tokens_read(&server.post("/completion", &uncached)), 710);
    }
}

#[test]
fn thirty_two_clients_fit_a_cache_that_holds_their_prefix_only_once() {
    let prompts: Vec<_> = (1..=32).map(|client| [tokens(0, 2000), tokens(client, 10)].concat()).collect();
    let server = Server::patched(dense(), &["-np", "32", "-kvu", "-c", "3584", "--metrics"], &[]);
    assert_eq!(at_once(&server, &prompts, 8).iter().map(tokens_read).sum::<u64>(), 2000 + 32 * 10);
    assert!(!server.stop().log.contains("the context is full"));
}

#[test]
fn chats_that_take_turns_read_only_their_new_tokens() {
    for (model, args) in [(dense(), &[][..]), (dense(), &["-np", "1"]), (windowed(), &[]), (hybrid(), &["-np", "2"])] {
        let server = Server::patched(model, &[args, &["-c", "4096"]].concat(), &[]);
        let mut chats = [1, 2].map(|chat| [tokens(0, 600), tokens(chat, 400)].concat());
        for turn in 0..3 {
            for chat in &mut chats {
                let reply = server.post("/completion", &request(chat, 5));
                // The reply's last token has not been read yet.
                assert!(turn == 0 || tokens_read(&reply) == 11, "{model} {args:?}: {}", tokens_read(&reply));
                *chat = next_turn(chat, &reply, &tokens(9, 10));
            }
        }
    }
}

#[test]
fn a_slot_that_was_asked_for_by_number_gets_its_prompt_back() {
    let server = Server::patched(dense(), &[], &[]);
    let read = |slot: u8, prompt: &[u32]| {
        tokens_read(&server.post("/completion", &merged(request(prompt, 1), json!({"id_slot": slot}))))
    };
    assert_eq!([read(0, &tokens(1, 300)), read(1, &tokens(2, 300)), read(0, &tokens(1, 301))], [300, 300, 1]);
}

#[test]
fn a_request_that_wants_no_cache_takes_no_conversation_out_of_it() {
    let server = Server::patched(dense(), &["-np", "1"], &[]);
    let read = |prompt: &[u32], may_reuse: bool| {
        tokens_read(&server.post("/completion", &merged(request(prompt, 1), json!({"cache_prompt": may_reuse}))))
    };
    let uncached = [tokens(1, 150), tokens(3, 150)].concat();
    let reads =
        [read(&tokens(1, 300), true), read(&tokens(2, 300), true), read(&uncached, false), read(&tokens(1, 301), true)];
    assert_eq!(reads, [300, 300, 300, 1]);
}

#[test]
fn with_swa_full_an_edit_of_a_conversation_that_was_put_aside_gets_the_lone_reply() {
    let [server, plain] =
        [&[][..], &PLAIN_SERVING].map(|env| Server::patched(windowed(), &["-np", "1", "--swa-full"], env));
    server.post("/completion", &request(&tokens(1, 300), 10));
    server.post("/completion", &request(&tokens(2, 300), 10));
    let edited = request(&[tokens(1, 298), tokens(3, 10)].concat(), 10);
    let reply = server.post("/completion", &edited);
    assert!(answer(&reply) == alone(&plain, &edited) && tokens_read(&reply) < 20, "{}", tokens_read(&reply));
}

#[test]
fn requests_that_do_not_fit_together_take_turns() {
    let prompts = [1, 2, 3].map(|client| tokens(client, 100));
    for model in models() {
        let [server, plain] =
            [&EAGER_DRAFTS[..], &PLAIN_SERVING].map(|env| Server::patched(model, &["-c", "512"], env));
        for (prompt, reply) in prompts.iter().zip(at_once(&server, &prompts, 300)) {
            assert!(answer(&reply) == alone(&plain, &request(prompt, 300)), "{model}");
        }
        assert!(server.stop().log.contains("is swapped out"));
    }
}

#[test]
fn a_prompt_that_waits_for_a_prefix_gives_up_the_cells_that_the_reader_needs() {
    let server = Server::patched(dense(), &["-c", "1024", "-np", "2", "-kvu", "--cache-ram", "0"], &[]);
    server.post("/completion", &merged(request(&tokens(1, 600), 1), json!({"id_slot": 1})));
    let prompts = [2, 3].map(|agent| [tokens(0, 700), tokens(agent, 10)].concat());
    assert_eq!(at_once(&server, &prompts, 4).iter().map(tokens_read).collect::<Vec<_>>(), [710, 10]);
}

#[test]
fn several_choices_for_a_prompt_that_fills_the_windows_cache_are_each_the_lone_reply() {
    let [server, plain] = [&[][..], &PLAIN_SERVING].map(|env| Server::patched(windowed(), &[], env));
    let body = merged(request(&tokens(1, 1500), 40), json!({"n_cmpl": 3}));
    let choices: Vec<_> = server.post("/completion", &body).as_array().unwrap().iter().map(answer).collect();
    assert!(choices == [(); 3].map(|()| alone(&plain, &body)));
}

#[test]
fn a_state_that_is_loaded_right_after_several_choices_is_not_overwritten_by_their_prompt() {
    let server = Server::patched(dense(), &["-c", "3072", "-np", "3"], &[]);
    let ask = |slot: &Value| server.post("/completion", &merged(request(&tokens(1, 110), 5), json!({"id_slot": slot})));
    let first = ask(&json!(2));
    // With one token each, no batch follows the copy of the prompt to the second choice's slot.
    let choices = server.post("/completion", &merged(request(&tokens(2, 200), 1), json!({"n_cmpl": 2})));
    let again = ask(&choices[1]["id_slot"]);
    assert!(tokens_read(&again) == 1 && answer(&again) == answer(&first));
}

#[test]
fn a_request_with_another_adapter_does_not_wait_for_a_stream_to_end() {
    let folder = scratch();
    let [adapter, _] = adapters(dense(), folder.path());
    let server = Server::patched(dense(), &["-c", "8192", "--lora", &adapter, "--spec-type", "none"], &[]);
    let mut stream = server.stream("/completion", &merged(request(&tokens(1, 10), 8000), json!({"id_slot": 0})));
    stream.next();
    server.post("/completion", &merged(request(&tokens(2, 10), 4), json!({"lora": []})));
    assert_eq!(serde_json::from_str::<Value>(&server.get("/slots")).unwrap()[0]["is_processing"], true);
}

#[test]
fn an_image_is_shared_only_with_a_prompt_that_has_the_same_one() {
    let [server, plain] =
        [&[][..], &PLAIN_SERVING].map(|env| Server::patched(dense(), &["--mmproj", projector()], env));
    let ask = |server: &Server, slot: usize, image: usize, end: &str| {
        let marker = serde_json::from_str::<Value>(&server.get("/props")).unwrap()["media_marker"].clone();
        let text = format!("{0}{1}{0}{end}", "one two three ".repeat(10), marker.as_str().unwrap());
        let prompt = json!({"prompt_string": text, "multimodal_data": [IMAGES[image]]});
        server.post("/completion", &merged(request(&[], 8), json!({"prompt": prompt, "id_slot": slot})))
    };
    let asked = [(0, 0, "red"), (1, 0, "blue"), (2, 1, "blue")];
    let replies = asked.map(|(slot, image, end)| ask(&server, slot, image, end));
    assert!(replies.each_ref().map(answer) == asked.map(|(slot, image, end)| answer(&ask(&plain, slot, image, end))));
    let [all, same, other] = replies.each_ref().map(tokens_read);
    assert!(
        same == 1 && (16 + 30..all - 30).contains(&other) && answer(&replies[1]) != answer(&replies[2]),
        "{all} {same} {other}"
    );
}

#[test]
fn a_short_question_is_answered_while_a_long_prompt_is_read_and_neither_reply_changes() {
    for model in models() {
        let args = ["-c", "8192", "-b", "8192", "-ub", "4096"];
        let [server, plain] = [&[][..], &PLAIN_SERVING].map(|env| Server::patched(model, &args, env));
        let (long, short) = (request(&tokens(1, 3500), 8), request(&tokens(2, 10), 4));
        // A start that is too short to be timed, so that the batch is interrupted and goes back to a state with tokens.
        server.post("/completion", &request(&tokens(1, 12), 1));
        let mut events =
            server.stream("/completion", &merged(long.clone(), json!({"return_progress": true, "id_slot": 3})));
        events.next();
        let reply = server.post("/completion", &short);
        let streamed: Vec<_> =
            events.filter_map(|event| event.get("completion_probabilities")?.get(0).cloned()).collect();
        assert!(answer(&reply) == alone(&plain, &short), "{model}");
        assert!(json!(streamed[streamed.len() - 8..]) == alone(&plain, &long)[2], "{model}");
        let log = server.stop().log;
        let ended: Vec<_> = log.lines().filter_map(|line| line.split_once("stop processing: n_tokens = ")).collect();
        assert!(log.contains("made way for another request") && ended[1].1.starts_with("13,"), "{log}");
    }
}

#[test]
fn a_streams_drafts_leave_the_steps_to_a_long_prompt() {
    let server = Server::patched(&model("smollm2-135m"), &["-c", "8192"], &EAGER_DRAFTS);
    let repeating =
        json!({"prompt": "one two three ".repeat(40), "n_predict": 6000, "temperature": 0, "ignore_eos": true});
    let mut stream = server.stream("/completion", &repeating);
    stream.nth(200);
    server.post("/completion", &request(&tokens(1, 2048), 1));
    let log = server.log();
    let (before, after) = log.rsplit_once("processing task").unwrap();
    let widths = |log| verifications(log).into_iter().map(|(_, drafted)| drafted);
    let widest = widths(before).max().unwrap();
    let beside_prompt: usize = widths(after.split("stop processing").next().unwrap()).sum();
    // However long the steps are, one row in 64 is a draft's, and the prompt's last step has space for a whole draft.
    assert!(widest >= 16 && beside_prompt <= 2048 / 63 + 31, "{widest} and {beside_prompt}\n{log}");
}

#[test]
fn a_windowed_model_goes_back_as_far_as_its_window_is_still_there() {
    for ram in ["0", "8192"] {
        let [server, plain] =
            [&[][..], &PLAIN_SERVING].map(|env| Server::patched(windowed(), &["-c", "8192", "--cache-ram", ram], env));
        // The base's checkpoints are 4 and 516 tokens before the end, and the windows' cache has 768 cells.
        server.post("/completion", &request(&[tokens(0, 1000), tokens(1, 600)].concat(), 4));
        let edited = request(&[tokens(0, 1000), tokens(2, 600)].concat(), 4);
        let reply = server.post("/completion", &edited);
        assert!(tokens_read(&reply) == 600 && answer(&reply) == alone(&plain, &edited), "{}", tokens_read(&reply));
    }
}

#[test]
fn one_off_questions_hold_their_system_prompt_once() {
    // A token's cells take 268 bytes, so this holds the system prompt twice.
    let server = Server::patched(dense(), &["-c", "4096", "-np", "1", "--cache-ram", "1"], &[]);
    let ask = |question| server.post("/completion", &request(&[tokens(0, 1664), tokens(question, 200)].concat(), 1));
    let read: Vec<_> = (1..=6).chain(1..=6).map(|question| tokens_read(&ask(question))).collect();
    assert_eq!(read, [1864, 200, 200, 200, 200, 200, 1, 1, 1, 1, 1, 1]);
}

#[test]
fn a_request_for_four_choices_gets_its_turn_beside_steady_clients() {
    let (server, is_served) = (Server::patched(dense(), &[], &[]), AtomicBool::new(false));
    let turns = server.together(&[0, 1, 2, 3], |&client| {
        if client == 0 {
            while server.log().matches("processing task").count() < 3 {
                std::thread::yield_now();
            }
            server.post("/completion", &merged(request(&tokens(9, 10), 4), json!({"n_cmpl": 4})));
            is_served.store(true, Ordering::Relaxed);
        }
        let asks = (0..60).take_while(|_| !is_served.load(Ordering::Relaxed));
        let body = request(&tokens(client, 10), 60 + 17 * client as usize);
        asks.inspect(|_| drop(server.post("/completion", &body))).count()
    });
    assert!(turns.iter().all(|count| *count < 30), "{turns:?}");
}

#[test]
fn a_request_behind_a_slots_save_is_served_and_a_cancelled_one_is_not() {
    let folder = scratch();
    let args =
        ["-np", "1", "-c", "256", "--context-shift", "--metrics", "--slot-save-path", folder.path().to_str().unwrap()];
    let server = Server::patched(dense(), &args, &[]);
    let wait_for = |count: usize| {
        while !server.get("/metrics").contains(&format!("requests_deferred {count}")) {
            std::thread::yield_now();
        }
    };
    let endless =
        server.stream("/completion", &merged(request(&tokens(1, 10), 1), json!({"n_predict": -1, "n_probs": 0})));
    std::thread::scope(|scope| {
        scope.spawn(|| server.post("/slots/0?action=save", &json!({"filename": "slot"})));
        wait_for(1);
        scope.spawn(|| server.post("/completion", &request(&tokens(2, 10), 4)));
        // Its headers come while it waits.
        let cancelled = server.stream("/completion", &request(&tokens(3, 10), 4));
        wait_for(3);
        drop(cancelled);
        wait_for(2);
        drop(endless);
    });
    assert_eq!(server.stop().log.matches("processing task").count(), 2);
}

#[test]
fn the_log_and_the_metrics_say_where_a_prompt_came_from() {
    let server = Server::patched(dense(), &["-np", "1", "--metrics"], &[]);
    for prompt in [tokens(1, 300), tokens(2, 100), [tokens(1, 200), tokens(3, 50)].concat()] {
        server.post("/completion", &request(&prompt, 1));
    }
    let metrics = server.get("/metrics");
    assert!(metrics.contains("{source=\"ram\"} 200\n") && metrics.contains("{source=\"read\"} 450\n"), "{metrics}");
    let line = "50 tokens read, 0 of 0 drafted accepted; 0 tokens from its slot, 0 from another, 200 from RAM, 0 from the \
                store; it leaves a known prompt after token 200";
    assert!(server.log().contains(line), "{}", server.log());
}

/// `verify` runs a reproducer with only its own fix on, and these are the faults that the scheduler's own code could have.
#[test]
fn the_fixes_of_slots_and_of_the_cache_in_ram_hold_with_the_scheduler_on() {
    let fixes =
        ["0041-choice-windows", "0042-full-window-resume", "0043-shifted-checkpoints", "0049-prompt-cache-bound"];
    let mut run = command("python3");
    run.arg(checkout("patches/reproducers/run.py")).arg(patched());
    run.args(fixes.map(|fix| checkout("patches").join(fix))).ok();
}
