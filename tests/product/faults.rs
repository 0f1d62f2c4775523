//! Downloads, disks and files that go wrong.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lf_models::gguf::Header;
use lf_overlay::download::{Downloader, Expected};

use crate::support::*;

const HELLO_WORLD: Expected =
    Expected { bytes: 11, sha256: "b94d27b9934d3e08a52e52d7da7dabfac484efe37a5380ee9088f7ace2efcde9" };

/// A server that gives each reply once and keeps its connection open. It ends with the requests, in lower case.
fn mock(replies: &'static [&'static str]) -> (String, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = move |reply: &&str| {
        let mut stream = listener.accept().unwrap().0;
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: String = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 {}", reply.replacen('\n', "\nConnection: close\n", 1).replace('\n', "\r\n")).unwrap();
        (request.to_lowercase(), stream)
    };
    let requests =
        move || replies.iter().map(answer).collect::<Vec<_>>().into_iter().map(|(request, _)| request).collect();
    (url, std::thread::spawn(requests))
}

#[test]
fn a_download_that_stops_sending_is_an_error_and_the_next_goes_on() {
    let (url, server) = mock(&["200 OK\nContent-Length: 11\n\nhell", "206 Partial\nContent-Length: 7\n\no world"]);
    let (folder, downloader) = (scratch(), Downloader { patience: Duration::from_secs(2), token: None });
    let fetch = || downloader.fetch(&url, HELLO_WORLD, &folder.path().join("file"));
    let cause = fetch().unwrap_err().cause;
    assert!(cause.contains("nothing came for 2 s"), "{cause}");
    fetch().unwrap();
    assert!(server.join().unwrap()[1].contains("range: bytes=4-"));
}

#[test]
fn a_busy_server_is_asked_again_when_it_says() {
    let (url, _) = mock(&[
        "429 Slow down\nRetry-After: 1\n\n",
        "503 Busy\nRetry-After: Wed, 21 Oct 2015 07:28:00 GMT\n\n",
        "200 OK\nContent-Length: 11\n\nhello world",
    ]);
    let start = Instant::now();
    Downloader::default().fetch(&url, HELLO_WORLD, &scratch().path().join("file")).unwrap();
    assert!(start.elapsed().as_secs() >= 1);
}

#[test]
fn the_hubs_refusal_is_named_and_the_users_token_and_cache_are_used() {
    let (url, server) = mock(&["404 None\n\n", "429 Slow down\nRetry-After: 3600\n\n", "401 Who\n\n", "404 None\n\n"]);
    let home = scratch();
    let mut make = tool(&["model", "granite-1b-a400m", "--quant", "BF16"]);
    make.env("LLAMA_OVERLAY_HOME", home.path()).env("HF_HUB_CACHE", home.path().join("hub"));
    make.envs([("HF_ENDPOINT", url.as_str()), ("HF_TOKEN", " secret\r"), ("NO_PROXY", "127.0.0.1")]);
    make.fails(1, &["config.json answers HTTP 404 Not Found", "HF_ENDPOINT"]);
    make.fails(1, &["HTTP 429 Too Many Requests", "wait 3600 s"]);
    make.fails(1, &["HTTP 401", "HF_TOKEN"]);
    // A file in the cache counts only with the right hash.
    let snapshot =
        "hub/models--ibm-granite--granite-3.1-1b-a400m-instruct/snapshots/0da7a48b0276d500ce5922fd2b33944091fc6c09";
    write(home.path().join(snapshot).join("config.json"), "{}");
    make.fails(1, &["config.json answers HTTP 404"]);
    assert!(server.join().unwrap().iter().all(|request| request.contains("authorization: bearer secret")));
}

#[test]
fn a_full_disk_while_quantizing_is_named_with_the_space_needed() {
    let folder = scratch();
    symlink(model("smollm2-135m:BF16"), folder.path().join("smollm2-135m-BF16.gguf")).unwrap();
    symlink("/dev/full", folder.path().join("smollm2-135m-Q8_0.gguf.partial")).unwrap();
    let recipe = lf_models::Recipe::new("smollm2-135m", "Q8_0").unwrap();
    let error = recipe.make(folder.path(), &|| Ok(patched().to_owned())).unwrap_err().to_string();
    assert!(error.contains("is full, and the model needs 136 MiB") && error.contains("free some space"), "{error}");
}

/// A sparse file whose keys are `arrays` byte arrays of 4 MiB.
fn write_byte_arrays(path: &Path, arrays: u64) {
    let mut file = File::create(path).unwrap();
    file.write_all(&[&b"GGUF\x03\0\0\0"[..], &[0; 8], &arrays.to_le_bytes()].concat()).unwrap();
    for index in 0..arrays {
        let key = [
            &2u64.to_le_bytes()[..],
            format!("{index:02}").as_bytes(),
            b"\x09\0\0\0\0\0\0\0",
            &(4u64 << 20).to_le_bytes(),
        ]
        .concat();
        file.write_all(&key).unwrap();
        let end = file.seek(SeekFrom::Current(4 << 20)).unwrap();
        file.set_len(end).unwrap();
    }
}

#[test]
fn a_headers_long_arrays_are_skipped_up_to_a_limit() {
    let folder = scratch();
    let path = folder.path().join("arrays.gguf");
    write_byte_arrays(&path, 60);
    assert!(Header::skim(&path).unwrap().metadata.is_empty());
    assert!(Header::read(&path).unwrap_err().cause.contains("over 4194304 entries"));
    write_byte_arrays(&path, 65);
    tool(&["serve", "-m"]).arg(&path).fails(2, &["larger than 256 MiB"]);
    let real = Path::new(&model("smollm2-135m")).to_owned();
    assert_eq!(Header::skim(&real).unwrap().tensors, Header::read(&real).unwrap().tensors);
}

#[test]
fn a_big_endian_model_and_an_overlong_switch_are_named_in_short() {
    let folder = scratch();
    tool(&["serve", "-m", &write(folder.path().join("m.gguf"), b"GGUF\0\0\0\x03")]).fails(2, &["big-endian", "next:"]);
    let name = format!("GGML_LF_{}", "X".repeat(900_000));
    let profiles = folder.path().join("p.toml");
    fs::write(&profiles, format!("[profiles.p.switches]\n{name} = 1\n")).unwrap();
    let from_file = tool(&["switches", "--profile", "p", "--profiles"]).arg(profiles).fails(2, &["(900008 bytes)"]);
    let mut switches = tool(&["switches"]);
    switches.env(&name[..100_000], "1").env("GGML_LF_FA_FP8", &name[..100_000]);
    assert!(from_file.err.len() + switches.fails(2, &["is no switch", "(100000 bytes)"]).err.len() < 1000);
}
