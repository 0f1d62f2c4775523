//! `bench`, `verify` and `tune`.

use std::path::Path;
use std::time::Duration;

use ggml_lf::REGISTRY;
use lf_bench::report::{self, Report};
use lf_bench::summary::{Lines, Request};
use lf_bench::tune::{Choice, Key};
use lf_bench::verify::{Check, Status};
use lf_bench::{Encoder, EncoderJob, Options, Override, Peer, Rig, Selection, Sizes};
use lf_launch::model::Model;
use lf_launch::server_args::ServerArgs;
use lf_models::gguf::{Header, TensorInfo};
use lf_overlay::build::{self, Backend};
use lf_overlay::hardware::Hardware;
use lf_overlay::store::Stored;
use lf_overlay::{Context, Error, Result};
use lf_switches::Settings;
use serde_json::json;

use super::print_json;
use crate::additions::{Launch, free_memory};
use crate::app::{App, DEFAULT_MODEL, ModelArg, own_package, split_words};
use crate::cli::{BenchArgs, MeasureArgs};

const STAND_IN: &str = "Stock here is this package's own build with GGML_LF_ALL=0, since a package has no other.";

/// Whether the build beside a package's tool may be measured, in place of compiling one and stock.
#[derive(PartialEq)]
enum InPackage {
    Use,
    Compile,
}

/// Checks the arguments, makes the builds and the models, and lends a rig to `measure`.
fn with_rig(
    app: &App,
    args: &MeasureArgs,
    sizes: fn(Backend) -> Sizes,
    budget: Option<Duration>,
    in_package: InPackage,
    measure: impl FnOnce(&Rig<'_>, Hardware) -> Result<()>,
) -> Result<()> {
    let settings = app.settings(&[])?;
    let model = ModelArg::parse(args.model.as_deref().unwrap_or(Path::new(DEFAULT_MODEL)))?;
    let draft_model = match (&args.draft_model, &model) {
        (Some(given), _) => Some(ModelArg::parse(given)?),
        (None, ModelArg::Named(recipe)) => recipe.drafter().map(ModelArg::Named),
        (None, ModelArg::File(_)) => None,
    };
    args.text.iter().try_for_each(|text| lf_bench::check_text(text))?;
    let projector = args.mmproj.as_deref().map(Model::read).transpose()?;
    let ignored = settings.iter().filter(|(switch, _)| {
        settings.is_set(switch) && (switch.off.is_some() || switch.name == lf_switches::ALL.name)
    });
    ignored.for_each(|(switch, _)| {
        eprintln!("note: {} is ignored here, since each run sets its own main switches", switch.name)
    });

    let is_ready = in_package == InPackage::Use && own_package()?.is_some_and(|build| lf_bench::is_packaged(&build));
    let build_options = if is_ready { app.options_to_run(&args.build)? } else { app.build_options(&args.build)? };
    let build = app.build(&build_options)?;
    let stock = if build_options.prebuilt.is_some() { build.clone() } else { app.build(&build_options.as_stock())? };
    [&build, &stock].iter().for_each(|build| build.note_use());
    let gpus = build.gpus();
    let hardware = Hardware::with(&gpus);
    // HIP and CUDA may find a GPU that the tool cannot list.
    let has_gpu = !gpus.is_empty() || build.record.backend.spec().has_our_kernels;
    let sizes = sizes(if has_gpu { build.record.backend } else { Backend::Cpu });
    // In the summary, `--depth` is for the timings. Reading so many tokens for the KLD would not fit a budget.
    let depth = args.depth.filter(|depth| budget.is_none() || *depth < sizes.depth).unwrap_or(sizes.depth);
    let gpu_layers = if has_gpu { args.gpu_layers.unwrap_or(999) } else { 0 };
    if !has_gpu && (args.gpu_layers > Some(0) || !overrides(args).is_empty()) {
        eprintln!("note: this build has no GPU here, so all weights are in RAM");
    }
    let overrides = if has_gpu { overrides(args) } else { Vec::new() };
    let model = Model::read(&app.model(&model, &build_options)?)?;
    super::note_unknown_architecture(&build, &model);
    let encoder = encoder_of(&model, projector.as_ref());
    let only_f16 = lf_launch::cache::obstacle(&model.header).filter(|_| args.cache_type.is_none() && encoder.is_none());
    only_f16.iter().for_each(|why| eprintln!("note: every run gets an f16 cache: {why}"));
    let given = ServerArgs(vec!["-ngl".into(), gpu_layers.to_string().into()]);
    let defaults = Settings::resolve(&REGISTRY, Default::default(), &[]);
    let series = &app.series;
    let served = Launch {
        series,
        build: &build,
        gpus,
        free_memory: free_memory(),
        settings: &defaults,
        tuned: &Choice::default(),
        model: Some(&model),
    }
    .additions(&given);
    let options = Options {
        model: model.path.clone(),
        served_cache: served.value("-ctk").unwrap_or("f16").to_owned(),
        served_ubatch: served.value("-ub").and_then(|size| size.parse().ok()),
        draft_model: draft_model.map(|model| app.model(&model, &build_options)).transpose()?,
        encoder,
        text: args.text.clone(),
        sizes: Sizes { depth, batch: args.batch.unwrap_or(sizes.batch), ..sizes },
        threads: args.threads.unwrap_or(hardware.default_threads()),
        gpu_layers,
        has_gpu,
        has_weights_in_ram: gpu_layers as u32 <= model.header.size("block_count").unwrap_or(0)
            || overrides.iter().any(|it| it.buffer == "CPU"),
        overrides,
        resumes_from_checkpoints: model.resumes_from_checkpoints(),
        context_length: model.header.size("context_length").map(|tokens| tokens as usize),
        defaults_budget: app.series.budget(gpu_layers != 0),
        cache: args.cache_type.as_deref().map(str::to_ascii_lowercase).or(only_f16.map(|_| "f16".to_owned())),
        timeout: Duration::from_secs(args.timeout as u64),
        budget,
        probe_command: vec![std::env::current_exe().at("find", Path::new("llama-overlay"))?.into(), "probe".into()],
    };
    warn_if_busy(options.threads);
    let rig = Rig::new(options, &build, &stock, &REGISTRY, &settings, &app.home)?;
    // The summary never depends on stock with a quantized cache.
    measure(&if budget.is_some() { rig } else { rig.find_stand_in(&app.series) }, hardware)
}

fn encoder_of(model: &Model, projector: Option<&Model>) -> Option<Encoder> {
    let (job, measured) = match projector {
        Some(projector) => (EncoderJob::Image, projector),
        None if !model.is_encoder() => return None,
        None => (if model.is_reranker() { EncoderJob::Reranking } else { EncoderJob::Embeddings }, model),
    };
    let has_float_weights = !measured.header.tensors.iter().any(TensorInfo::is_quantized);
    Some(Encoder { job, file: measured.path.clone(), has_float_weights })
}

fn require_text(rig: &Rig<'_>) -> Result<()> {
    match rig.options.encoder {
        Some(_) => Err(Error::input("this command measures only the generation of text")
            .then("for an embedding model, a reranker or a projector, run `bench --summary` or `verify`")),
        None => Ok(()),
    }
}

/// ggml's threads wait for the slowest, so one that shares its core slows them all.
fn warn_if_busy(threads: usize) {
    let idle = lf_overlay::cores::idle();
    if idle < threads as f64 - 0.5 {
        eprintln!(
            "warning: other programs leave {idle:.1} CPUs for {threads} threads, so this run will be slow and its speeds unreliable"
        );
    }
}

/// The first that matches a tensor decides, so the user's own patterns go first.
fn overrides(args: &MeasureArgs) -> Vec<Override> {
    let layers = (0..args.n_cpu_moe.unwrap_or(0)).map(Some).chain(args.cpu_moe.then_some(None));
    args.override_tensor.iter().cloned().chain(layers.map(Override::experts_in_ram)).collect()
}

pub fn bench(app: &App, args: &BenchArgs) -> Result<()> {
    if let Some([old, new]) = args.compare.as_deref() {
        let (changes, verdict) = report::compare(&Report::load(old)?, &Report::load(new)?);
        println!("{changes}");
        return verdict;
    }
    if args.summary {
        return summary(app, args);
    }
    let (mut named, mut defaults) = (Vec::new(), args.patch.is_none());
    let mut depths = args.out.is_some() && args.patch.is_none();
    let has_diffs = !args.measure.build.base.apply.is_empty();
    let mut diffs = has_diffs && args.patch.is_none();
    for id in args.patch.iter().flatten() {
        match id.trim().to_ascii_lowercase().as_str() {
            "all" => defaults = true,
            "depths" => depths = true,
            "diffs" if has_diffs => diffs = true,
            "diffs" => return Err(Error::input("there are no diffs to measure").then("give one with --apply FILE")),
            _ => named.push(app.series.find(id)?.id()),
        }
    }
    let is_wanted = |patch: &&lf_overlay::series::Patch| match args.patch {
        Some(_) => named.contains(&patch.id()),
        None => !args.measure.build.stock && !patch.is_fix(),
    };
    let peer_args = split_words(args.peer_args.as_deref(), "--peer-args")?;
    let mut selection = Selection {
        patches: app.series.numbered().iter().filter(is_wanted).collect(),
        defaults,
        depths,
        without_diffs: None,
        peer: args.peer.as_deref().map(|bin| Peer::new(bin, peer_args)).transpose()?,
    };
    args.out.iter().try_for_each(|out| std::fs::create_dir_all(out).at("create", out).map_err(Error::into_input))?;
    with_rig(
        app,
        &args.measure,
        if args.quick { Sizes::quick } else { Sizes::full },
        None,
        InPackage::Compile,
        |rig, hardware| {
            require_text(rig)?;
            if diffs {
                let options = build::Options { diffs: Vec::new(), ..app.build_options(&args.measure.build)? };
                selection.without_diffs = Some(app.build(&options)?);
            }
            let mut report = Report::new(rig, hardware)?;
            args.out.iter().try_for_each(|out| Report::set_aside(out))?;
            let measured = lf_bench::bench(rig, &selection, &mut report, &|report| {
                args.out.iter().try_for_each(|out| report.write_all(out))
            });
            println!("{}", if args.json { report.to_json() } else { report.terminal() }.trim_end());
            measured?;
            fail_naming("these runs failed", report.failures.iter().map(|failure| failure.patch.as_str()))
        },
    )
}

fn summary(app: &App, args: &BenchArgs) -> Result<()> {
    let budget = Duration::from_secs_f64(60.0 * args.minutes);
    with_rig(app, &args.measure, Sizes::for_summary, Some(budget), InPackage::Use, |rig, hardware| {
        let show = |line: &str| if args.json { eprintln!("{line}") } else { println!("{line}") };
        let bits_per_weight = Header::skim(&rig.options.model)?.bits_per_weight();
        let request = Request { depth: args.measure.depth, batch: args.measure.batch, bits_per_weight };
        let mut summary = match &rig.options.encoder {
            Some(encoder) => {
                json!(lf_bench::summary::summarize_encoder(rig, encoder, &app.series, hardware, Lines(&show))?)
            }
            None => json!(lf_bench::summary::summarize(rig, hardware, request, Lines(&show))?),
        };
        if args.json {
            summary["stock_is_stand_in"] = (!rig.has_real_stock()).into();
            print_json(&summary)
        } else if !rig.has_real_stock() {
            println!("{STAND_IN}");
        }
        Ok(())
    })
}

pub fn verify(app: &App, args: &MeasureArgs, only: Option<&[String]>, skip_fixes: bool, json: bool) -> Result<()> {
    let id_of = |given: &String| match lf_bench::verify::NAMED_CHECKS
        .iter()
        .find(|name| given.trim().eq_ignore_ascii_case(name))
    {
        Some(name) => Ok(*name),
        None => app.series.find(given).map(|patch| patch.id()),
    };
    let only = only.map(|ids| ids.iter().map(id_of).collect::<Result<Vec<_>>>()).transpose()?;
    with_rig(app, args, Sizes::for_verify, None, InPackage::Use, |rig, _| {
        let show = |check: &Check| {
            let line = format!(
                "{:<9} {:<6} {}: {}",
                format!("{:?}", check.status).to_lowercase(),
                check.id,
                check.name,
                check.detail
            );
            if json { eprintln!("{line}") } else { println!("{line}") }
        };
        let checks = match &rig.options.encoder {
            Some(encoder) => {
                lf_bench::verify::verify_encoder(rig, encoder, &app.series, only.as_deref(), skip_fixes, &show)?
            }
            None => lf_bench::verify::verify(rig, &app.series, only.as_deref(), skip_fixes, &show),
        };
        let verdict = lf_bench::verify::overall(&checks);
        let [passed, failed, unchecked] = [Status::Passed, Status::Failed, Status::Unchecked]
            .map(|status| checks.iter().filter(|check| check.status == status).count());
        if json {
            let counts = json!({"passed": passed, "failed": failed, "unchecked": unchecked});
            print_json(
                &json!({"checks": checks, "verdict": verdict, "counts": counts, "stock_is_stand_in": !rig.has_real_stock()}),
            );
        } else {
            if !rig.has_real_stock() {
                println!("{STAND_IN}");
            }
            let verdict = format!("{verdict:?}").to_lowercase();
            println!("verdict: {verdict} ({passed} passed, {failed} failed, {unchecked} unchecked)");
        }
        fail_naming(
            "these checks failed",
            checks.iter().filter(|check| check.status == Status::Failed).map(|check| check.id.as_str()),
        )
    })
}

pub fn tune(app: &App, args: &MeasureArgs) -> Result<()> {
    with_rig(app, args, Sizes::for_tune, None, InPackage::Use, |rig, hardware| {
        require_text(rig)?;
        let key = Key::new(&hardware, rig.build(), &rig.options.model)?;
        let path = key.path(&app.home);
        // A damaged or newer result is never overwritten.
        key.load(&app.home)?;
        let tuned = lf_bench::tune::tune(rig, &app.series, &hardware, key)?;
        tuned.save(&path)?;
        tuned
            .tried
            .iter()
            .filter(|tried| tried.kept)
            .for_each(|tried| println!("kept {}: {}", tried.change, tried.ratio));
        if !tuned.tried.iter().any(|tried| tried.kept) {
            println!("nothing was clearly faster than the defaults");
        }
        println!("{}", path.display());
        Ok(())
    })
}

fn fail_naming<'a>(what: &str, ids: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut ids: Vec<_> = ids.collect();
    ids.dedup();
    if ids.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!("{what}: {}", ids.join(", ")))
        .then("the lines above say why; `llama-overlay list` names each patch's switch"))
}
