//! Drafts with a synthetic hybrid model and its DFlash drafters.

use serde_json::{Value, json};

use crate::support::server::{EXACT_TEXT, Env, Server, agent, assert_all_outcomes, logged_mib, verifications};
use crate::support::synthetic::{drafters, hybrid, hybrid_with};
use crate::support::*;

const PROMPTS: [&str; 2] = ["The tide came in before noon and", "Seven old maps of the valley show"];

fn drafted(drafter: &str, args: &[&str], env: Env) -> Server {
    let args = [&["-md", drafter, "-fa", "on", "-np", "2", "--spec-draft-n-max", "7"], args].concat();
    Server::patched(
        hybrid(),
        &args,
        &[&EXACT_TEXT[..], &[("LLAMA_TRACE", "1"), ("LLAMA_DFLASH_ADAPTIVE_COST", "0.1")], env].concat(),
    )
}

/// Both prompts in one request, so that the two slots start together.
fn both(server: &Server) -> Vec<Value> {
    let replies = server.complete("", 200, json!({"prompt": PROMPTS}));
    replies.as_array().unwrap().iter().map(|reply| reply["tokens"].clone()).collect()
}

fn undrafted() -> Vec<Value> {
    both(&Server::patched(hybrid(), &["-fa", "on", "-np", "2"], &EXACT_TEXT))
}

#[test]
fn a_replay_gives_the_logits_that_snapshots_give() {
    let folder = scratch();
    let program = folder.path().join("rollback");
    compile("patches/0013-gdn-anchoring/tests/rollback.cpp", &["-std=c++17", "-w", "-lllama", "-lggml-base"], &program);
    let run = |anchor: &str, cases: &str| {
        command(&program)
            .args([hybrid(), cases])
            .envs(EXACT_TEXT)
            .envs([("LLAMA_RS_ANCHOR", anchor), ("GGML_LF_STATS", "1")])
            .fails(0, &[])
    };
    let (snapshots, anchored) = (run("0", "common"), run("1", "all"));
    assert_eq!([snapshots.out.trim(), anchored.out.trim()], ["46 steps are exact", "51 steps are exact"]);
    assert_eq!([snapshots, anchored].map(|run| run.err.contains("\"0013\":{\"ran\":0,")), [true, false]);
}

#[test]
fn a_27b_models_state_takes_at_most_a_quarter() {
    let model = hybrid_with("hybrid-27b-state", [128, 16, 48]);
    let size = |anchor: &str| {
        let args = ["-md", &drafters()[0], "--spec-draft-n-max", "15", "-np", "1", "-lv", "4"];
        logged_mib(&Server::patched(&model, &args, &[("LLAMA_RS_ANCHOR", anchor)]).stop().log, "RS buffer size =")[0]
    };
    let (snapshots, anchored) = (size("0"), size("1"));
    assert!(anchored <= snapshots / 4.0, "{anchored} MiB against {snapshots} MiB");
}

#[test]
fn no_mix_of_the_draft_patches_changes_greedy_text() {
    let plain = undrafted();
    let args = [
        "--spec-type",
        "ngram-mod,draft-dflash",
        "--spec-ngram-mod-n-max",
        "9",
        "--spec-ngram-mod-n-min",
        "2",
        "--spec-ngram-mod-n-match",
        "6",
    ];
    for mix in 0..16usize {
        let value = |bit: usize, on: &'static str| if mix >> bit & 1 == 1 { on } else { "0" };
        let env = [
            ("LLAMA_DFLASH_ADAPTIVE", value(0, "1")),
            ("LLAMA_SPEC_NGRAM_SHADOW", value(1, "3")),
            ("LLAMA_SPEC_ALIGN", value(2, "1")),
            ("LLAMA_SPEC_ALIGN_CUT", value(2, "1")),
            ("LLAMA_RS_ANCHOR", value(3, "1")),
        ];
        let server = drafted(&drafters()[mix.count_ones() as usize % 2], &args, &env);
        assert!(both(&server) == plain, "{env:?}");
        let ended = server.stop();
        assert_all_outcomes(&ended.log);
        for (bit, id) in ["0012", "0014", "0015", "0013"].into_iter().enumerate() {
            assert_eq!(ended.ran(id) > 0, value(bit, "1") == "1", "{id} with {env:?}");
        }
    }
}

#[test]
fn both_dflash_drafters_change_width_within_a_request() {
    for drafter in drafters() {
        let server = drafted(drafter, &[], &[("LLAMA_DFLASH_ADAPTIVE", "1")]);
        server.complete(PROMPTS[0], 300, json!({}));
        let log = server.stop().log;
        assert_all_outcomes(&log);
        let widths: std::collections::BTreeSet<_> =
            verifications(&log).into_iter().rev().skip(8).map(|(_, sent)| sent).collect();
        assert!(widths.len() >= 4 && widths.last() <= Some(&7), "{widths:?}");
    }
}

#[test]
fn aligned_drafts_verify_in_one_ubatch() {
    // 0013 runs once for each ubatch of the target.
    let extra_ubatches = |align: &str| {
        let env = [
            ("LLAMA_DFLASH_ADAPTIVE", "1"),
            ("LLAMA_RS_ANCHOR", "1"),
            ("LLAMA_SPEC_ALIGN", align),
            ("LLAMA_SPEC_ALIGN_CUT", align),
        ];
        let server = drafted(&drafters()[1], &["--metrics"], &env);
        let counts = || {
            let metrics = server.get("/metrics");
            let number = |name: &str| {
                metrics
                    .lines()
                    .find(|line| line.starts_with(name))
                    .unwrap()
                    .rsplit(' ')
                    .next()
                    .unwrap()
                    .parse::<f64>()
                    .unwrap()
            };
            (number("ggml_lf_patch_runs_total{patch=\"0013\""), number("llamacpp:n_decode_total"))
        };
        let before = counts();
        both(&server);
        let (ubatches, batches) = (counts().0 - before.0, counts().1 - before.1);
        println!("LLAMA_SPEC_ALIGN={align}: {ubatches} ubatches in {batches} batches");
        ubatches - batches
    };
    // The prompts differ in length, and a reply's last token has no draft.
    assert!(extra_ubatches("1") <= 3.0 && extra_ubatches("0") >= 20.0);
}

#[test]
fn slot_files_pass_between_stock_and_the_patched_server() {
    let folder = scratch();
    let args = ["-md", &drafters()[0], "-np", "1", "--slot-save-path", folder.path().to_str().unwrap()];
    let start = |bin| Server::of(bin, hybrid(), &args, &[("GGML_LF_ALL", "0"), ("LLAMA_RS_ANCHOR", "1")]);
    let slot = |server: &Server, action: &str, name: &str| {
        server.post(&format!("/slots/0?action={action}"), &json!({"filename": name}))
    };
    let go_on =
        |server: &Server, tokens: &Value| server.complete("", 20, json!({"prompt": tokens, "cache_prompt": true}));
    for (writer, reader) in [(stock(), patched()), (patched(), stock())] {
        let (writer, reader) = (start(writer), start(reader));
        let mut tokens = writer.post("/tokenize", &json!({"content": PROMPTS[0]}))["tokens"].clone();
        let reply = go_on(&writer, &tokens)["tokens"].clone();
        tokens.as_array_mut().unwrap().extend(reply.as_array().unwrap().clone());
        slot(&writer, "save", "slot");
        slot(&reader, "restore", "slot");
        let (kept, restored) = (go_on(&writer, &tokens), go_on(&reader, &tokens));
        assert!(restored["timings"]["prompt_n"] == 1 && kept["tokens"] == restored["tokens"], "{restored}");
    }
}

#[test]
#[ignore = "a soak test: cargo test --test product -- --ignored soak --nocapture"]
fn soak() {
    let env = [("GGML_CUDA_MMVK", "4"), ("LLAMA_SPEC_NGRAM_SHADOW", "4")];
    let args = [
        "-md",
        &drafters()[1],
        "-np",
        "4",
        "-c",
        "1024",
        "--cache-ram",
        "0",
        "-ctk",
        "q8_0",
        "-ctv",
        "q8_0",
        "--spec-draft-n-max",
        "6",
        "--spec-type",
        "ngram-mod,draft-dflash",
        "--spec-ngram-mod-n-max",
        "6",
        "--spec-ngram-mod-n-min",
        "2",
        "--spec-ngram-mod-n-match",
        "6",
    ];
    let server = Server::patched(hybrid(), &args, &env);
    let canary = || server.complete(PROMPTS[0], 60, json!({}))["tokens"].clone();
    let resident = || {
        std::fs::read_to_string(format!("/proc/{}/statm", server.id()))
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 256.0
    };
    let (first, mut sizes) = (canary(), Vec::new());
    for round in 0..5 {
        server.together(&[0, 1, 2, 3], |client| {
            let mut random = fastrand::Rng::with_seed(4 * round + client);
            for _ in 0..25 {
                let prompt = PROMPTS[random.usize(..2)].repeat(random.usize(1..12));
                let body = json!({"prompt": prompt, "n_predict": random.usize(1..300), "temperature": random.u8(..2), "stream": random.bool()});
                let mut response = agent().post(server.url("/completion")).send_json(&body).unwrap();
                assert_eq!(response.status(), 200);
                // A third of the clients hang up early.
                let wanted = if random.u8(..3) == 0 { 300 } else { u64::MAX };
                std::io::copy(&mut std::io::Read::take(response.body_mut().as_reader(), wanted), &mut std::io::sink()).unwrap();
            }
        });
        assert_eq!(canary(), first);
        sizes.push(resident());
    }
    println!("resident MiB after each 100 requests: {sizes:.1?}\n{}", server.stop().stats);
    assert!(sizes[4] < 1.05 * sizes[1]);
}
