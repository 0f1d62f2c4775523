//! Whatever the other clients do, each reply is the one that its request gets alone.
//!
//! The clients are seeded, but the order in which they arrive is not. `LF_SEEDS=N` runs more of them.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::server::*;
use crate::support::synthetic::{adapters, dense, hybrid, hybrid_with_head, windowed};
use crate::support::*;

/// Each gives a slot 1024 cells or more. The seeds take them in turn.
const LAYOUTS: [&[&str]; 9] = [
    &["-c", "1024", "-ub", "64"],
    &["-c", "4096"],
    &["-c", "4096", "-np", "4", "-ub", "64"],
    &["-c", "1024", "--cache-ram", "0"],
    &["-c", "1024", "-np", "2", "-kvu", "-b", "128", "-ub", "32", "--cache-ram", "1"],
    &["-c", "1280", "-np", "8", "-kvu", "-ub", "128", "--no-cache-idle-slots"],
    &["-c", "1024", "-ub", "64", "--swa-full"],
    &["-c", "1024", "-ub", "64", "--ctx-checkpoints", "1"],
    &[
        "-c",
        "2048",
        "-ub",
        "64",
        "--spec-type",
        "ngram-simple",
        "--spec-ngram-simple-size-n",
        "2",
        "--spec-ngram-simple-size-m",
        "12",
    ],
];
const LONGEST_PROMPT: usize = 700;

fn random_request(random: &mut Rng, prompt: &[u32], adapter: &Value) -> Value {
    let fields = match random.u8(..12) {
        0 | 1 => json!({"id_slot": random.u8(..2)}),
        2 => json!({"cache_prompt": false}),
        3 => json!({"n_cmpl": 2}),
        4 => json!({"temperature": 0.8, "seed": random.u32(..1000)}),
        _ => json!({}),
    };
    merged(merged(request(prompt, random.usize(1..40)), json!({"lora": adapter})), fields)
}

/// A conversation on one of two system prompts, with edits, repeats and hang-ups. Returns its requests with their replies.
fn converse(server: &Server, random: &mut Rng) -> Vec<(Value, Value)> {
    let mut replies = Vec::new();
    let mut prompt = tokens(random.u64(..2), [10, 40, 130, 280, 330][random.usize(..5)]);
    let adapter = match random.u8(..6) {
        0 => json!([{"id": 0, "scale": 1.0}]),
        1 => json!([{"id": 1, "scale": 0.5}]),
        _ => json!([]),
    };
    for _ in 0..4 {
        let most_added = [10, 70, 200][random.usize(..3)];
        match random.u8(..5) {
            0 => prompt.truncate(prompt.len() - random.usize(..prompt.len().min(40))),
            1 => {}
            _ => prompt.extend(tokens(random.u64(..3), random.usize(1..most_added))),
        }
        prompt.truncate(LONGEST_PROMPT);
        let body = random_request(random, &prompt, &adapter);
        if random.u8(..5) == 0 {
            let long = merged(body, json!({"n_predict": 200, "return_progress": true}));
            server.stream("/completion", &long).nth(random.usize(..6));
            continue;
        }
        let choices = match server.post("/completion", &body) {
            Value::Array(choices) => choices,
            reply => vec![reply],
        };
        if random.bool() {
            prompt = next_turn(&prompt, &choices[0], &[]);
        }
        replies.extend(choices.into_iter().map(|reply| (body.clone(), reply)));
    }
    replies
}

fn assert_lone_replies(model: &str) {
    let seeds = std::env::var("LF_SEEDS").map_or(LAYOUTS.len(), |count| count.parse().unwrap());
    let folder = scratch();
    let [first, second] = adapters(model, folder.path());
    let loaded = ["--lora", &format!("{first},{second}")];
    let plain = Server::patched(model, &[&loaded[..], &["-np", "1"]].concat(), &PLAIN_SERVING);
    let store = folder.path().join("store");
    let env = [&EAGER_DRAFTS[..], &[("GGML_LF_PROMPT_STORE", store.to_str().unwrap())]].concat();
    let mut ran = [0; 4];
    for seed in 0..seeds {
        let layout = LAYOUTS[seed % LAYOUTS.len()];
        let server = Server::patched(model, &[&loaded, layout].concat(), &env);
        // Every other restart has the same clients again, whose prompts the store then holds.
        let clients = [0, 1, 2, 3, 4].map(|client| 5 * (seed as u64 / 2) + client);
        let replies = server.together(&clients, |client| {
            let mut random = Rng::with_seed(*client);
            [(); 3].map(|()| converse(&server, &mut random)).concat()
        });
        let ended = server.stop();
        let fault = ended.log.lines().find(|line| line.contains("failed to") || line.contains("could not"));
        assert!(fault.is_none(), "seed {seed}, {layout:?}: {fault:?}\n{}", ended.log);
        for (body, reply) in replies.concat() {
            let (slot, read) = (&reply["id_slot"], tokens_read(&reply));
            assert!(
                answer(&reply) == alone(&plain, &body),
                "seed {seed}, {layout:?}: slot {slot} read {read} tokens of {body}\n{}",
                ended.log
            );
        }
        ran.iter_mut().zip(["0021", "0022", "0023", "0024"]).for_each(|(count, id)| *count += ended.ran(id));
    }
    assert!(!ran.contains(&0), "{ran:?}");
}

#[test]
fn on_a_dense_model() {
    assert_lone_replies(dense());
}

#[test]
fn on_a_sliding_window_model() {
    assert_lone_replies(windowed());
}

#[test]
fn on_a_hybrid_model() {
    assert_lone_replies(hybrid());
}

#[test]
fn on_a_hybrid_model_that_drafts_with_its_head() {
    assert_lone_replies(hybrid_with_head());
}
