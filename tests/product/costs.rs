//! The log, `timings` and `/metrics` tell the same story of what a request cost.

use serde_json::{Value, json};

use crate::support::scratch;
use crate::support::server::*;
use crate::support::synthetic::{dense, hybrid};

const SOURCES: [&str; 4] = ["slot", "other_slot", "ram", "store"];

fn timings(server: &Server, prompt: &[u32], fields: Value) -> Value {
    server.post("/completion", &merged(request(prompt, 1), fields))["timings"].take()
}

fn count(timings: &Value, source: &str) -> u64 {
    timings[format!("cache_{source}_n")].as_u64().unwrap_or_else(|| panic!("{timings}"))
}

#[test]
fn each_source_has_the_same_count_in_all_three() {
    let folder = scratch();
    let env = [("GGML_LF_PROMPT_STORE", folder.path().to_str().unwrap())];
    let start = |model| Server::patched(model, &["-np", "2", "-kvu", "--no-cache-idle-slots", "--metrics"], &env);
    let server = start(dense());
    assert_eq!(timings(&server, &tokens(1, 300), json!({}))["store_miss"], "absent");
    server.stop();

    let server = start(dense());
    let asked = [(1, 310, 0), (1, 320, 0), (1, 330, 1), (2, 100, 0), (3, 100, 0), (2, 110, 0)];
    let all = asked.map(|(seed, length, slot)| timings(&server, &tokens(seed, length), json!({"id_slot": slot})));
    let counts = all.each_ref().map(|timings| SOURCES.map(|source| count(timings, source)));
    assert_eq!(counts, [[0, 0, 0, 300], [310, 0, 0, 0], [0, 320, 0, 0], [0; 4], [0; 4], [0, 0, 100, 0]]);
    let (metrics, log) = (server.get("/metrics"), server.stop().log);
    for (source, total) in SOURCES.into_iter().zip([310, 320, 100, 300]).chain([("read", 240)]) {
        assert!(
            metrics.contains(&format!("ggml_lf_prompt_tokens_total{{source=\"{source}\"}} {total}\n")),
            "{metrics}"
        );
    }
    for (timings, [slot, other, ram, store]) in all.iter().zip(counts) {
        assert_eq!(timings["cache_n"], slot + other + ram + store);
        let sources =
            format!("{slot} tokens from its slot, {other} from another, {ram} from RAM, {store} from the store");
        let line = format!("cost: {} tokens read, 0 of 0 drafted accepted; {sources}\n", timings["prompt_n"]);
        assert!(log.contains(&line), "{line}{log}");
    }

    let server = start(hybrid());
    assert_eq!(timings(&server, &tokens(1, 300), json!({}))["store_miss"], "other_server");
    assert!(server.get("/metrics").contains("ggml_lf_store_misses_total{reason=\"other_server\"} 1\n"));
    assert!(server.stop().log.contains("the store's entries are of another model"));
}

#[test]
fn every_api_has_the_timings_streamed_or_whole() {
    let server = Server::patched(dense(), &[], &[]);
    let chat = json!({"messages": [{"role": "user", "content": "Count."}], "max_tokens": 2});
    for (path, body) in [
        ("/v1/chat/completions", &chat),
        ("/v1/messages", &chat),
        ("/v1/responses", &json!({"input": "Count.", "max_output_tokens": 2})),
        ("/v1/completions", &json!({"prompt": "Count to three.", "max_tokens": 2})),
    ] {
        let whole = server.post(path, body)["timings"].take();
        let streamed: Vec<_> = server.stream(path, body).filter_map(|event| event.get("timings").cloned()).collect();
        assert!(streamed.len() == 1 && count(&streamed[0], "slot") > 0, "{path}: {streamed:?}");
        assert_eq!(whole["cache_n"], SOURCES.map(|source| count(&whole, source)).iter().sum::<u64>(), "{path}");
    }
}

#[test]
fn a_prompt_that_leaves_a_known_one_says_where_and_why_and_shows_its_text_only_if_asked() {
    for (env, shows_text) in [(&[][..], false), (&[("LLAMA_SERVER_SLOTS_DEBUG", "1")], true)] {
        let server = Server::patched(hybrid(), &["--metrics"], env);
        let ask = |word: &str| {
            let prompt = format!("{}{word}{}", " one".repeat(100), " two".repeat(100));
            server.complete(&prompt, 1, json!({"cache_prompt": true}))["timings"].take()
        };
        let [first, edited] = [" apple", " quince"].map(ask);
        assert!(first.get("cache_miss").is_none() && first.get("cache_diverged_at").is_none(), "{first}");
        assert!(edited["cache_diverged_at"] == 100 && edited["cache_miss"] == "no_checkpoint", "{edited}");
        assert!(server.get("/metrics").contains("ggml_lf_cache_misses_total{reason=\"no_checkpoint\"} 1\n"));
        let log = server.stop().log;
        assert!(
            log.contains("it leaves a known prompt after token 100; 100 tokens were known, but this model"),
            "{log}"
        );
        assert_eq!(log.contains("quince"), shows_text, "{log}");
    }
}
