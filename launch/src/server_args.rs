//! llama-server's options: what the user gave, and what the patches need on top.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::path::Path;

use lf_models::gguf::Header;
use lf_overlay::{Error, Result};

/// Each option's spellings, and the variable that also sets it.
const OPTIONS: [(&[&str], &str); 18] = [
    (&["-fa", "--flash-attn"], "LLAMA_ARG_FLASH_ATTN"),
    (&["-ctk", "--cache-type-k"], "LLAMA_ARG_CACHE_TYPE_K"),
    (&["-ctv", "--cache-type-v"], "LLAMA_ARG_CACHE_TYPE_V"),
    (&["-ub", "--ubatch-size"], "LLAMA_ARG_UBATCH"),
    (&["-b", "--batch-size"], "LLAMA_ARG_BATCH"),
    (&["-t", "--threads"], "LLAMA_ARG_THREADS"),
    (&["-tb", "--threads-batch"], ""),
    (&["-ngl", "--gpu-layers", "--n-gpu-layers"], "LLAMA_ARG_N_GPU_LAYERS"),
    (&["-dev", "--device"], "LLAMA_ARG_DEVICE"),
    (&["--host"], "LLAMA_ARG_HOST"),
    (&["--port"], "LLAMA_ARG_PORT"),
    (&["--reuse-port"], "LLAMA_ARG_REUSE_PORT"),
    (&["-m", "--model"], "LLAMA_ARG_MODEL"),
    (&["-mu", "--model-url"], "LLAMA_ARG_MODEL_URL"),
    (&["-hf", "-hfr", "--hf-repo"], "LLAMA_ARG_HF_REPO"),
    (&["-dr", "--docker-repo"], "LLAMA_ARG_DOCKER_REPO"),
    (&["--models-dir"], "LLAMA_ARG_MODELS_DIR"),
    (&["--models-preset"], "LLAMA_ARG_MODELS_PRESET"),
];

/// The block of a quantized cache, which must divide the head size.
const CACHE_BLOCK: u32 = 32;

#[derive(Debug, Clone, Default)]
pub struct ServerArgs(pub Vec<OsString>);

impl ServerArgs {
    /// The value that the server would take for an option; empty for one that has none.
    pub fn value(&self, option: &str) -> Option<OsString> {
        let own_spelling = [option];
        let (spellings, variable) =
            OPTIONS.into_iter().find(|(spellings, _)| spellings.contains(&option)).unwrap_or((&own_spelling, ""));
        // The server reads an underscore in a long option as a dash.
        let given =
            self.0.iter().rposition(|arg| spellings.contains(&arg.to_string_lossy().replace('_', "-").as_str()));
        given.map(|index| self.0.get(index + 1).cloned().unwrap_or_default()).or_else(|| std::env::var_os(variable))
    }

    fn text(&self, option: &str) -> Option<String> {
        self.value(option).map(|value| value.to_string_lossy().trim().to_ascii_lowercase())
    }

    pub fn choose_a_model(&self) -> bool {
        ["-m", "-mu", "-hf", "-dr", "--models-dir", "--models-preset"].iter().any(|option| self.value(option).is_some())
    }

    pub fn keep_off_the_gpu(&self) -> bool {
        self.text("-ngl").as_deref() == Some("0") || self.text("-dev").as_deref() == Some("none")
    }

    /// Adds an option that the user has not given. `Err` says why the model or the user's other options rule it out.
    pub fn add(&mut self, option: &str, value: &str, model: Option<&Header>) -> std::result::Result<bool, String> {
        if self.value(option).is_some() {
            return Ok(false);
        }
        let is_cache = matches!(option, "-ctk" | "-ctv");
        if (is_cache || option == "-fa") && model.is_some_and(|model| model.architecture() == "grok") {
            return Err("this model has no flash attention".to_owned());
        }
        if is_cache {
            if matches!(self.text("-fa").as_deref(), Some("off" | "0" | "false" | "disabled")) {
                return Err("flash attention is off".to_owned());
            }
            if let Some(size) = model.into_iter().flat_map(Header::head_sizes).find(|size| size % CACHE_BLOCK != 0) {
                return Err(format!("this model's head size, {size}, is no multiple of {CACHE_BLOCK}"));
            }
            let other = self.text(if option == "-ctk" { "-ctv" } else { "-ctk" });
            if other.is_some_and(|other| other != value)
                && model.is_some_and(|model| model.size("attention.kv_lora_rank").is_some())
            {
                return Err("this model needs one type for K and V".to_owned());
            }
        }
        self.0.extend([option, value].map(OsString::from));
        Ok(true)
    }

    /// Fails if something listens where the server would. `tree` is the server's source, which has its default port.
    pub fn require_free_port(&self, tree: Option<&Path>) -> Result<()> {
        let port = self.text("--port").or_else(|| default_port(tree?));
        let (Some(port), None) = (port.and_then(|port| port.parse::<u16>().ok()), self.value("--reuse-port")) else {
            return Ok(());
        };
        let hosts = self.text("--host").unwrap_or("127.0.0.1".to_owned());
        let is_taken =
            |host: &&str| TcpListener::bind((*host, port)).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
        match hosts.split(',').map(str::trim).filter(|host| !host.ends_with(".sock")).find(is_taken) {
            Some(host) => Err(Error::failed(format!("port {port} on {host} is in use"))
                .then("stop what listens there, or choose another port: llama-overlay serve -- --port N")),
            None => Ok(()),
        }
    }
}

fn default_port(tree: &Path) -> Option<String> {
    let header = std::fs::read_to_string(tree.join("common/common.h")).ok()?;
    header.lines().find_map(|line| match line.split(';').next()?.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "port", "=", port] => Some(port.to_owned()),
        _ => None,
    })
}
