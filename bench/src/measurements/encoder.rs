//! Measures an embedding model, a reranker or a projector, through the real server.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use lf_overlay::Result;
use lf_overlay::manifest::Class;
use lf_overlay::series::Series;
use serde::Serialize;

use crate::measurements::contest::Run;
use crate::measurements::encoder_jobs::{Requests, Results};
use crate::measurements::sample::Sample;
use crate::processes::child::Traces;
use crate::processes::options::{Attention, Encoder, EncoderJob};
use crate::processes::rig::Rig;
use crate::processes::server::Server;
use crate::processes::sides::{Env, Side, Sides};

/// Against stock with the user's own file.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Accuracy {
    pub distance: f64,
    /// What a harmless change of rounding gives in stock.
    pub floor: f64,
    pub budget: f64,
    pub is_within_budget: bool,
}

/// One way to start the server.
#[derive(Clone)]
pub struct Setup<'a> {
    pub side: Side<'a>,
    pub attention: Attention<'static>,
    pub file: PathBuf,
    pub threads: usize,
}

pub struct EncoderMeter<'r, 'a> {
    rig: &'r Rig<'a>,
    pub job: EncoderJob,
    pub stock: Setup<'a>,
    /// The defaults, less the patches that change results on purpose.
    pub ours: Setup<'a>,
}

impl<'r, 'a> EncoderMeter<'r, 'a> {
    pub fn new(rig: &'r Rig<'a>, encoder: &Encoder, series: &Series) -> Self {
        let on_purpose = (series.numbered().iter().map(|patch| &patch.manifest))
            .filter(|it| it.class == Class::Behavioural || (it.class == Class::Fix && it.changes_bits == Some(true)));
        let off: Env = on_purpose.flat_map(|it| rig.sides.switched_off(&it.on_values())).collect();
        let setup = |side| Setup {
            side,
            attention: Attention::STOCK,
            file: encoder.file.clone(),
            threads: rig.options.threads,
        };
        let ours = setup(rig.sides.defaults_with("the defaults", &off));
        Self { rig, job: encoder.job, stock: setup(Sides::stock(rig.stock)), ours }
    }

    pub fn run(&self, setup: &Setup<'_>, requests: Requests) -> Result<(Results, Traces)> {
        let options: &[&str] = match self.job {
            EncoderJob::Embeddings => &["--embeddings", "-m"],
            EncoderJob::Reranking => &["--reranking", "-m"],
            EncoderJob::Image => &["--mmproj"],
        };
        let mut args: Vec<OsString> = options.iter().map(Into::into).collect();
        args.extend([setup.file.clone().into(), "-t".into(), setup.threads.to_string().into()]);
        let server = Server::start(self.rig, &setup.side, setup.attention, &args)?;
        let results = server.ask(|client| self.job.run(client, &self.rig.text.body, requests))?;
        Ok((results, server.stop()?))
    }

    pub fn stock_without_flash_attention(&self) -> Setup<'a> {
        Setup { attention: Attention { flash: false, ..Attention::STOCK }, ..self.stock.clone() }
    }

    /// Stock's results, with flash attention and without.
    pub fn references(&self) -> Result<[Results; 2]> {
        let run = |setup: &Setup<'_>| self.run(setup, Requests::Together).map(|(results, _)| results);
        Ok([run(&self.stock)?, run(&self.stock_without_flash_attention())?])
    }

    pub fn accuracy(&self, found: &Results, [stock, other]: &[Results; 2], is_quantized: bool) -> Accuracy {
        let [distance, floor] = [found, other].map(|results| self.job.distance(results, stock));
        let budget = (self.rig.options.defaults_budget * floor).max(self.job.negligible()[usize::from(is_quantized)]);
        Accuracy { distance, floor, budget, is_within_budget: distance <= budget }
    }

    pub fn describe(&self, Accuracy { distance, floor, budget, .. }: Accuracy) -> String {
        format!("{} is {distance:.1e} against stock (floor {floor:.1e}, budget {budget:.1e})", self.job.measure())
    }

    /// Its speed is jobs per second.
    pub fn time(&self, setup: &Setup<'_>) -> Result<Run> {
        let (results, traces) = self.run(setup, Requests::Timed)?;
        Ok(Run { speeds: vec![results.seconds.recip()], sample: Sample { traces, ..Sample::default() } })
    }

    /// Our setup with a copy of the file in Q8_0.
    pub fn quantized(&self) -> Result<Setup<'a>> {
        let (bin, out) = (self.rig.build().bin(), self.rig.scratch.join("q8_0.gguf"));
        let mut quantize = Command::new(bin.join("llama-quantize"));
        quantize.arg(&self.ours.file).arg(&out).arg("Q8_0");
        let side = Side { label: "llama-quantize".to_owned(), ..self.ours.side.clone() };
        self.rig.start(&side, &bin, quantize)?.finish()?;
        Ok(Setup { file: out, ..self.ours.clone() })
    }
}

impl fmt::Display for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.attention.fmt(f)
    }
}
