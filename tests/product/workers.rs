//! `run`, and a server with two workers on loopback.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::server::{Env, Server, agent};
use crate::support::*;

const ALL_OFF: Env = &[("GGML_LF_ALL", "0")];

struct Worker {
    child: Child,
    address: String,
    folder: tempfile::TempDir,
}

impl Worker {
    fn start(build: &[&str], env: Env) -> Self {
        let (folder, port) = (scratch(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        let log = File::create(folder.path().join("log")).unwrap();
        let mut worker = tool(&["worker", "--port", &port.to_string()]);
        worker.args(build).args(["--", "-t", "1"]).envs(env.iter().copied());
        worker.env("GGML_LF_STATS", folder.path().join("stats")).stdout(log.try_clone().unwrap()).stderr(log);
        let mut worker = Self { child: worker.spawn().unwrap(), address: format!("127.0.0.1:{port}"), folder };
        while TcpStream::connect(&worker.address).is_err() {
            assert!(worker.child.try_wait().unwrap().is_none(), "{}", worker.read("log"));
            std::thread::sleep(Duration::from_millis(30));
        }
        worker
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// Ends it as a service manager does, and returns its counters.
    fn stop(&mut self) -> Value {
        command("sh").args(["-c", "kill $0", &self.child.id().to_string()]).ok();
        assert!(self.child.wait().unwrap().success(), "{}", self.read("log"));
        serde_json::from_str(&self.read("stats")).unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn cluster(build: &[&str], env: Env) -> ([Worker; 2], Server) {
    let workers = [(); 2].map(|()| Worker::start(build, env));
    let mut serve = tool(&["serve", "-m", "smollm2-135m"]);
    serve.args(build).envs(env.iter().copied());
    serve.args(["--", "-ngl", "99", "-fa", "on", "--fit", "off", "--rpc"]);
    serve.arg(format!("{},{}", workers[0].address, workers[1].address));
    (workers, Server::start(serve))
}

fn answer(server: &Server) -> Value {
    let prompt = "One, two, three, four, five, six, seven, eight. ".repeat(4);
    server.complete(&prompt, 4, json!({"n_probs": 8}))["completion_probabilities"].clone()
}

#[test]
fn our_kernels_run_in_each_worker() {
    patched();
    let (workers, server) = cluster(&[], &[]);
    assert_eq!(answer(&server).as_array().unwrap().len(), 4);
    server.stop();
    for mut worker in workers {
        let counters = worker.stop();
        assert!(["0001", "0009"].iter().all(|id| counters[id]["ran"].as_u64() > Some(0)), "{counters}");
        assert!(worker.read("log").contains("no authentication"));
    }
}

#[test]
fn with_all_off_workers_give_stocks_numbers_and_one_that_dies_gives_an_error() {
    stock();
    let ([_first, second], server) = cluster(&[], ALL_OFF);
    let (_stock_workers, stock_server) = cluster(&["--stock"], ALL_OFF);
    assert_eq!(answer(&server), answer(&stock_server));

    drop(second);
    let asked = Instant::now();
    let reply = agent().post(server.url("/completion")).send_json(json!({"prompt": "Hello", "n_predict": 4}));
    assert!(!reply.is_ok_and(|reply| reply.status() == 200));
    assert!(asked.elapsed() < Duration::from_secs(300), "the request ended only by the client's time limit");
}

#[test]
fn run_builds_a_tool_and_passes_its_arguments_and_status() {
    patched();
    let ran = tool(&["run", "gguf-split", "--help"]).run();
    assert!(ran.status == Some(0) && ran.out.contains("--split-max-size"), "{ran:?}");
    tool(&["run", "gguf-split", "--base"]).fails(1, &["--base"]);
    tool(&["run", "gguf-splat"]).fails(2, &["gguf-splat", "gguf-split", "imatrix"]);
    let commit = &lf_overlay::base::PINNED_COMMIT[..12];
    tool(&["run", "server", "--version"]).fails(0, &[commit, "llama-overlay 0.", "patches 0001 0002"]);
}
