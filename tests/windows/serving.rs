//! The scheduler, the prompt store and the expert cache, whose threads and files differ most between the systems.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::server::*;
use crate::support::synthetic::{dense, experts, hybrid};
use crate::wine::*;
use crate::zip::OURS;

fn start(model: &str, args: &[&str], env: Env) -> Server {
    let mut server = wine(OURS.join("bin/llama-server.exe"));
    server.args(["-m", &in_wine(model.as_ref()), "--host", "127.0.0.1", "--fit", "off"]);
    server.args(args).envs(env.iter().copied());
    Server::start(server)
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn clients_that_share_a_prefix_and_together_overfill_the_cache_get_their_lone_replies() {
    let requests = [2, 3, 4, 5].map(|seed| request(&[tokens(1, 300), tokens(seed, 250)].concat(), 40));
    for model in [dense(), hybrid()] {
        let plain = start(model, &["-c", "1024"], &PLAIN_SERVING);
        let wanted = requests.each_ref().map(|body| alone(&plain, body));
        let server = start(model, &["-c", "1024"], &[]);
        let replies = server.together(&requests, |body| server.post("/completion", body));
        assert!(replies.iter().map(answer).eq(wanted), "{model}");
        assert!(replies.iter().any(|reply| tokens_read(reply) < 550), "{model}");
    }
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn a_stored_prompt_outlives_a_kill_and_a_damaged_entry_is_read_again() {
    let folder = tempfile::tempdir_in(place()).unwrap();
    let (store, body) = (in_wine(folder.path()), request(&tokens(1, 600), 6));
    let restarted = || start(dense(), &[], &[("GGML_LF_PROMPT_STORE", &store)]);
    let entries = || -> Vec<_> {
        let files = fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|extension| extension == "lfps")).collect()
    };
    let (first, began) = (restarted(), Instant::now());
    let wanted = answer(&first.post("/completion", &body));
    while entries().len() < 600usize.div_ceil(128) {
        assert!(began.elapsed().as_secs() < 120, "the store has only {:?}", entries());
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(first);
    let second = restarted();
    let reply = second.post("/completion", &body);
    assert!(answer(&reply) == wanted && tokens_read(&reply) == 1, "it read {}", tokens_read(&reply));
    second.stop();

    for entry in entries() {
        let mut bytes = fs::read(&entry).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(entry, bytes).unwrap();
    }
    let reply = restarted().post("/completion", &body);
    assert!(answer(&reply) == wanted && tokens_read(&reply) == 600, "it read {}", tokens_read(&reply));
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn experts_that_are_read_from_the_disk_give_the_replies_of_those_in_memory() {
    let folder = tempfile::tempdir_in(place()).unwrap();
    let model = folder.path().join("expërts 模.gguf");
    fs::copy(experts(), &model).unwrap();
    let requests = [3, 40, 150].map(|length| request(&tokens(1, length), 20));
    let replies = |server: &Server| -> Vec<Value> { server.together(&requests, |body| alone(server, body)) };
    let wanted = replies(&start(experts(), &[], &[]));
    let server = start(model.to_str().unwrap(), &["--metrics", "-t", "2"], &[("GGML_LF_EXPERT_CACHE_MB", "0")]);
    assert!(replies(&server) == wanted);
    let metrics = server.get("/metrics");
    let misses = metrics.lines().find_map(|line| line.strip_prefix("ggml_lf_expert_cache_misses_total ")?.parse().ok());
    assert!(misses > Some(100u64), "{metrics}");
    server.stop();
}
