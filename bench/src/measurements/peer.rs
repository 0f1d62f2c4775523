//! Another llama.cpp build to compare with. Only its `llama-bench` is used, so ours is timed through `llama-bench` too.

use std::path::{Path, PathBuf};
use std::process::Command;

use lf_overlay::manifest::Work;
use lf_overlay::{Error, Result};

use crate::processes::placement::Override;
use crate::processes::rig::Rig;
use crate::processes::sides::{Env, Side};

#[derive(Debug, Clone)]
pub struct Peer {
    pub bin: PathBuf,
    pub args: Vec<String>,
    /// Forks from before llama-bench had `-d` are compared on an empty cache.
    has_depth: bool,
}

impl Peer {
    pub fn new(bin: &Path, args: Vec<String>) -> Result<Self> {
        let help = Command::new(bin.join("llama-bench")).arg("--help").output().map_err(|error| {
            Error::input(format!("the peer folder {} has no llama-bench that runs: {error}", bin.display()))
                .then("give --peer the bin folder of a llama.cpp build")
        })?;
        Ok(Self { bin: bin.to_owned(), args, has_depth: String::from_utf8_lossy(&help.stdout).contains("--n-depth") })
    }

    /// `llama-bench`'s options for the nearest that it has to `work`.
    pub(crate) fn test(&self, rig: &Rig<'_>, work: &Work, cache: &str) -> Option<Vec<String>> {
        let sizes = rig.options.sizes;
        let test = match *work {
            Work::Prefill { at_depth } => {
                format!("-p {} -r 1", if at_depth { sizes.depth + sizes.batch } else { sizes.batch })
            }
            Work::Verify { rows } if self.has_depth => format!("-p {rows} -d {} -r 8", sizes.depth),
            Work::Verify { rows } => format!("-p {rows} -r 8"),
            Work::Server { .. } => return None,
        };
        let (threads, layers) = (rig.options.threads, rig.options.gpu_layers);
        let all = format!(
            "{test} -n 0 -b {0} -ub {0} -t {threads} -ngl {layers} -fa 1 -ctk {cache} -ctv {cache}",
            sizes.batch.max(32)
        );
        let overrides = Override::joined(&rig.options.overrides, ";").map(|list| ["-ot".to_owned(), list]);
        Some(all.split(' ').map(str::to_owned).chain(overrides.into_iter().flatten()).collect())
    }

    pub(crate) fn speed(&self, rig: &Rig<'_>, test: &[String]) -> Result<f64> {
        let side = Side { label: format!("the peer {}", self.bin.display()), build: rig.stock, env: Env::new() };
        llama_bench(rig, &side, &self.bin, &[test, &self.args].concat())
    }
}

pub(crate) fn llama_bench(rig: &Rig<'_>, side: &Side<'_>, bin: &Path, args: &[String]) -> Result<f64> {
    let mut command = Command::new(bin.join("llama-bench"));
    command.arg("-m").arg(&rig.options.model).args(args).args(["-o", "json"]);
    let (output, _) = rig.start(side, bin, command)?.finish()?;
    // An option that is given twice makes several tests, and the peer gets the best of them.
    let speeds = output
        .split("\"avg_ts\":")
        .skip(1)
        .filter_map(|rest| rest.split([',', '}']).next()?.trim().parse::<f64>().ok());
    speeds
        .filter(|speed| *speed > 0.0)
        .reduce(f64::max)
        .ok_or_else(|| Error::failed(format!("llama-bench of {} printed no speed", side.label)))
}
