//! Sends a scenario's chat requests to the real server, and times what its clients see.

use std::ffi::OsString;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use lf_overlay::manifest::{Request, Session, Start};
use lf_overlay::{Result, store};
use serde_json::{Value, json};

use crate::measurements::sample::{Sample, Waits};
use crate::processes::options::Attention;
use crate::processes::rig::Rig;
use crate::processes::server::{Answer, Client, Server};
use crate::processes::sides::Side;

pub fn needs_draft_model(session: &Session) -> bool {
    session.args.iter().any(|arg| arg == "{draft}")
}

/// With `logprobs`, each reply also holds the leading log-probabilities at each of its tokens.
pub fn run(
    rig: &Rig<'_>,
    side: &Side<'_>,
    session: &Session,
    attention: Attention<'_>,
    logprobs: bool,
) -> Result<Sample> {
    let (side, args) = (with_empty_folder(rig, side, session)?, arguments(rig, side, session));
    let chat = Chat { rig, logprobs };
    let mut sample = Sample::default();
    // The requests before a restart only prepare for those after it, so the last server's sample is the result.
    for requests in session.requests.chunk_by(|_, next| next.start != Start::AfterRestart) {
        let server = Server::start(rig, &side, attention, &args)?;
        let start = Instant::now();
        let replies = server.ask(|client| chat.send_all(client, requests, session.together))?;
        let paused: u64 = requests.iter().map(|request| request.pause_seconds).sum();
        let (seconds, peak_bytes) = (start.elapsed().as_secs_f64() - paused as f64, server.peak_bytes());
        let traces = server.stop()?;
        let sum = |timing: &str| replies.iter().filter_map(|reply| reply.timings[timing].as_f64()).sum::<f64>();
        let longest = |wait: fn(&Reply) -> f64| replies.iter().map(wait).fold(0.0, f64::max);
        let waits = Waits {
            seconds,
            tokens_read: sum("prompt_n") as u64,
            tokens_generated: sum("predicted_n") as u64,
            generation_seconds: sum("predicted_ms") / 1e3,
            first_token_seconds: longest(|reply| reply.first_token_seconds),
            longest_pause_seconds: longest(|reply| reply.longest_pause_seconds),
        };
        sample = Sample {
            tokens_per_second: sum("predicted_n") / seconds,
            peak_bytes,
            logged_bytes: session.memory_line.as_deref().map(|marker| logged_bytes(&traces.log, marker)),
            replies: replies.iter().map(|reply| json!([reply.content, reply.reasoning, reply.logprobs])).collect(),
            reply_lengths: replies.iter().map(|reply| reply.timings["predicted_n"].as_u64().unwrap_or(0)).collect(),
            timed_seconds: seconds,
            waits: Some(waits),
            traces,
        };
    }
    Ok(sample)
}

/// Keeps a patch that writes files away from the user's own, and from those of the last sample.
fn with_empty_folder<'a>(rig: &Rig<'_>, side: &Side<'a>, session: &Session) -> Result<Side<'a>> {
    let (mut side, folder) = (side.clone(), rig.scratch.join("folder"));
    store::remove_folder(&folder)?;
    if let Some(value) = session.folder_switch.as_ref().and_then(|name| side.env.get_mut(name)).filter(|it| *it != "0")
    {
        *value = folder.display().to_string();
    }
    Ok(side)
}

fn arguments(rig: &Rig<'_>, side: &Side<'_>, session: &Session) -> Vec<OsString> {
    let filled = |arg: &String| match (&rig.options.draft_model, arg.strip_prefix("{tree}/")) {
        (Some(draft), _) if arg == "{draft}" => draft.into(),
        (_, Some(file)) => side.build.tree().join(file).into(),
        _ => arg.into(),
    };
    session.args.iter().map(filled).collect()
}

#[derive(Default)]
struct Reply {
    content: String,
    reasoning: String,
    logprobs: Vec<Value>,
    timings: Value,
    first_token_seconds: f64,
    /// Between two of its tokens.
    longest_pause_seconds: f64,
}

struct Chat<'a> {
    rig: &'a Rig<'a>,
    logprobs: bool,
}

impl Chat<'_> {
    fn send_all(&self, client: &Client, requests: &[Request], together: bool) -> Answer<Vec<Reply>> {
        let conversations = requests.chunk_by(|_, next| next.start == Start::NextTurn);
        std::thread::scope(|scope| {
            let (mut clients, mut last) = (Vec::new(), None::<mpsc::Receiver<()>>);
            for turns in conversations {
                // A client signals each token, and hangs up when it is done.
                match (last.take(), turns[0].start) {
                    (Some(tokens), Start::AtFirstToken) => drop(tokens.recv()),
                    (Some(tokens), _) if !together => tokens.iter().for_each(drop),
                    _ => {}
                }
                let (signal, tokens) = mpsc::channel();
                last = Some(tokens);
                clients.push(scope.spawn(move || self.converse(client, turns, &signal)));
            }
            let replies = clients.into_iter().map(|client| client.join().unwrap_or(Err("a client panicked".into())));
            Ok(replies.collect::<Answer<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }

    fn converse(&self, client: &Client, turns: &[Request], signal: &mpsc::Sender<()>) -> Answer<Vec<Reply>> {
        let message = |role: &str, text: &str| json!({"role": role, "content": self.rig.fill(text)});
        let (mut messages, mut replies) = (Vec::new(), Vec::new());
        for turn in turns {
            std::thread::sleep(Duration::from_secs(turn.pause_seconds));
            messages.extend(turn.system.iter().map(|text| message("system", text)));
            messages.push(message("user", &turn.say));
            let reply = receive(client, &self.body(&messages, turn), signal)?;
            messages.push(json!({"role": "assistant", "content": reply.content}));
            replies.push(reply);
        }
        Ok(replies)
    }

    fn body(&self, messages: &[Value], request: &Request) -> Value {
        let most = self.rig.options.sizes.reply_tokens;
        let mut body = json!({"messages": messages, "stream": true, "temperature": 0, "seed": 1, "max_tokens": most});
        if self.logprobs {
            body["logprobs"] = true.into();
            body["top_logprobs"] = 8.into();
        }
        request.fields.iter().for_each(|(name, value)| body[name] = json!(value));
        body
    }
}

fn receive(client: &Client, body: &Value, signal: &mpsc::Sender<()>) -> Answer<Reply> {
    let (mut reply, sent, mut last_token) = (Reply::default(), Instant::now(), None::<Instant>);
    client.stream("v1/chat/completions", body, |mut event| {
        match last_token.replace(Instant::now()) {
            Some(last) => reply.longest_pause_seconds = reply.longest_pause_seconds.max(last.elapsed().as_secs_f64()),
            None => reply.first_token_seconds = sent.elapsed().as_secs_f64(),
        }
        // Nobody may be listening.
        let _ = signal.send(());
        let choice = &event["choices"][0];
        reply.content += choice["delta"]["content"].as_str().unwrap_or_default();
        reply.reasoning += choice["delta"]["reasoning_content"].as_str().unwrap_or_default();
        reply.logprobs.extend(choice["logprobs"]["content"].as_array().into_iter().flatten().cloned());
        if let Some(timings) = event.get_mut("timings") {
            reply.timings = timings.take();
        }
    })?;
    Ok(reply)
}

/// The sum of the first size in MiB after `marker` on each line of the log.
fn logged_bytes(log: &str, marker: &str) -> u64 {
    let size =
        |line: &str| line.split_once(marker)?.1.split_once("MiB")?.0.split_whitespace().last()?.parse::<f64>().ok();
    (log.lines().filter_map(size).sum::<f64>() * f64::from(1 << 20)) as u64
}
