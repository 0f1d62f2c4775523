//! The real llama-server on loopback, for as long as one sample takes.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Command;

use lf_overlay::{Error, Result};
use serde_json::Value;

use crate::processes::child::{Limits, Running, Traces};
use crate::processes::options::Attention;
use crate::processes::rig::Rig;
use crate::processes::sides::Side;

/// The cells that a server has beside those for the longest passage of a request.
const SPARE_CELLS: usize = 4096;

/// What went wrong with one request.
pub type Answer<T> = std::result::Result<T, String>;

pub struct Server {
    process: Running,
    client: Client,
    is_stock: bool,
}

/// Several threads may use it at once.
pub struct Client {
    agent: ureq::Agent,
    port: u16,
    limits: Limits,
}

impl Server {
    /// Returns when the server is ready. `args` come last, so they win over the rig's own.
    pub fn start(rig: &Rig<'_>, side: &Side<'_>, attention: Attention<'_>, args: &[OsString]) -> Result<Self> {
        let free_port = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
        let port = free_port.map_err(|error| Error::failed(format!("cannot find a free port: {error}")))?.port();
        let options = &rig.options;
        let mut command = Command::new(side.build.bin().join("llama-server"));
        command.arg("-m").arg(&options.model).args(["--host", "127.0.0.1", "--fit", "off"]);
        command.args(["-fa", if attention.flash { "on" } else { "off" }]);
        command.args(["-ctk", attention.cache, "-ctv", attention.cache, "-ngl", &options.gpu_layers.to_string()]);
        let cells = SPARE_CELLS + rig.long_passage_tokens();
        for (option, value) in [("--port", port.into()), ("-c", cells), ("-t", options.threads)] {
            command.arg(option).arg(value.to_string());
        }
        command.args(args);
        let mut process = rig.start(side, &side.build.bin(), command)?;
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let client = Client { agent: config.build().into(), port, limits: rig.limits };
        while !client
            .timed(client.agent.get(client.url("health")))
            .call()
            .is_ok_and(|response| response.status() == 200)
        {
            if let Some(status) = process.poll()? {
                return Err(process.failure(format!("the server ended with {status}")));
            }
        }
        Ok(Self { process, client, is_stock: side.build.record.stock })
    }

    /// Makes requests, and puts the end of the server's log into any error.
    pub fn ask<T>(&self, requests: impl FnOnce(&Client) -> Answer<T>) -> Result<T> {
        requests(&self.client).or_else(|error| {
            self.client.limits.check_deadline()?;
            Err(self.process.failure(format!("a request failed: {error}")))
        })
    }

    pub fn peak_bytes(&self) -> u64 {
        self.process.peak_bytes()
    }

    pub fn stop(self) -> Result<Traces> {
        // Stock has no counters to write, and may hang in its signal handler.
        if self.is_stock { Ok(self.process.kill()) } else { Ok(self.process.stop()?.1) }
    }
}

impl Client {
    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    fn timed<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        request.config().timeout_global(Some(self.limits.longest_wait())).build()
    }

    fn send(&self, path: &str, body: &Value) -> Answer<ureq::Body> {
        let response =
            self.timed(self.agent.post(self.url(path))).send_json(body).map_err(|error| error.to_string())?;
        match (response.status().is_success(), response.into_body()) {
            (true, body) => Ok(body),
            (false, mut body) => Err(body.read_to_string().unwrap_or_else(|error| error.to_string())),
        }
    }

    pub fn get(&self, path: &str) -> Answer<Value> {
        let response = self.timed(self.agent.get(self.url(path))).call();
        response.and_then(|mut response| response.body_mut().read_json()).map_err(|error| error.to_string())
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer<Value> {
        serde_json::from_reader(BufReader::new(self.send(path, body)?.into_reader())).map_err(|error| error.to_string())
    }

    /// Passes each event of a streamed reply to `receive` as it arrives.
    pub fn stream(&self, path: &str, body: &Value, mut receive: impl FnMut(Value)) -> Answer<()> {
        for line in BufReader::new(self.send(path, body)?.into_reader()).lines() {
            let line = line.map_err(|error| error.to_string())?;
            match line.strip_prefix("data: ").and_then(|event| serde_json::from_str::<Value>(event).ok()) {
                Some(event) if event.get("error").is_some() => return Err(event["error"].to_string()),
                Some(event) => receive(event),
                None => {}
            }
        }
        Ok(())
    }
}
