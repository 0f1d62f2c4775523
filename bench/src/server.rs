//! Runs a scenario's requests against the real llama-server, on loopback.

use std::net::TcpListener;
use std::process::Command;
use std::time::Instant;

use lf_overlay::manifest::Request;
use lf_overlay::{Error, Result};
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::sample::Sample;
use crate::sides::Side;

const CELLS: usize = 4096;

pub struct Session<'a> {
    pub args: &'a [String],
    pub requests: &'a [Request],
    pub together: bool,
    pub memory_line: Option<&'a str>,
    pub cache: &'a str,
}

impl Session<'_> {
    pub fn needs_draft_model(args: &[String]) -> bool {
        args.iter().any(|arg| arg == "{draft}")
    }

    /// With `logprobs`, each reply also holds the leading log-probabilities at each of its tokens.
    pub fn run(&self, rig: &Rig<'_>, side: &Side<'_>, logprobs: bool) -> Result<Sample> {
        let free_port = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
        let port = free_port.map_err(|error| Error::failed(format!("cannot find a free port: {error}")))?.port();
        let mut server = rig.start(side, &side.build.bin(), self.command(rig, side, port))?;
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(rig.options.timeout))
            .build()
            .into();
        let url = |path: &str| format!("http://127.0.0.1:{port}/{path}");
        while !agent.get(url("health")).call().is_ok_and(|response| response.status() == 200) {
            if let Some(status) = server.poll()? {
                return Err(server.failure(format!("the server ended with {status}")));
            }
        }
        let ask = |request: &Request| -> std::result::Result<Value, String> {
            let response = agent.post(url("v1/chat/completions")).send_json(body(rig, request, logprobs));
            let reply: Value =
                response.and_then(|mut response| response.body_mut().read_json()).map_err(|error| error.to_string())?;
            reply.get("error").map_or(Ok(()), |error| Err(error.to_string())).map(|()| reply)
        };
        let start = Instant::now();
        let replies: std::result::Result<Vec<_>, _> = if self.together {
            std::thread::scope(|scope| {
                let clients: Vec<_> = self.requests.iter().map(|request| scope.spawn(|| ask(request))).collect();
                clients.into_iter().map(|client| client.join().unwrap_or(Err("a client panicked".to_owned()))).collect()
            })
        } else {
            self.requests.iter().map(ask).collect()
        };
        let seconds = start.elapsed().as_secs_f64();
        let replies = replies.map_err(|error| server.failure(format!("a request failed: {error}")))?;
        let peak_bytes = server.peak_bytes();
        let (_, traces) = server.stop()?;
        let tokens: f64 = replies.iter().filter_map(|reply| reply["usage"]["completion_tokens"].as_f64()).sum();
        Ok(Sample {
            tokens_per_second: tokens / seconds,
            peak_bytes,
            logged_bytes: self.memory_line.map(|marker| logged_bytes(&traces.log, marker)),
            replies: replies
                .iter()
                .map(|reply| json!([reply["choices"][0]["message"], reply["choices"][0]["logprobs"]]))
                .collect(),
            traces,
        })
    }

    fn command(&self, rig: &Rig<'_>, side: &Side<'_>, port: u16) -> Command {
        let options = &rig.options;
        let mut command = Command::new(side.build.bin().join("llama-server"));
        command.arg("-m").arg(&options.model).args([
            "--host",
            "127.0.0.1",
            "--fit",
            "off",
            "-fa",
            "on",
            "-ctk",
            self.cache,
            "-ctv",
            self.cache,
        ]);
        let numbers = [
            ("--port", i64::from(port)),
            ("-c", CELLS as i64),
            ("-t", options.threads as i64),
            ("-ngl", options.gpu_layers.into()),
        ];
        command.args(numbers.iter().flat_map(|(option, value)| [option.to_string(), value.to_string()]));
        for arg in self.args {
            match (&options.draft_model, arg.strip_prefix("{tree}/")) {
                (Some(draft), _) if arg == "{draft}" => command.arg(draft),
                (_, Some(file)) => command.arg(side.build.tree().join(file)),
                _ => command.arg(arg),
            };
        }
        command
    }
}

fn body(rig: &Rig<'_>, request: &Request, logprobs: bool) -> Value {
    let parts = request.say.split("{prose}").map(|part| part.replace("{code}", &rig.text.code));
    let content = parts.collect::<Vec<_>>().join(&rig.text.prose);
    let mut body = json!({"messages": [{"role": "user", "content": content}], "temperature": 0, "seed": 1, "max_tokens": rig.options.sizes.reply_tokens});
    if logprobs {
        body["logprobs"] = true.into();
        body["top_logprobs"] = 8.into();
    }
    request.fields.iter().for_each(|(name, value)| body[name] = json!(value));
    body
}

/// The sum of the first size in MiB after `marker` on each line of the log.
fn logged_bytes(log: &str, marker: &str) -> u64 {
    let size =
        |line: &str| line.split_once(marker)?.1.split_once("MiB")?.0.split_whitespace().last()?.parse::<f64>().ok();
    (log.lines().filter_map(size).sum::<f64>() * f64::from(1 << 20)) as u64
}
