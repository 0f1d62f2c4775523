//! `serve`.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ggml_lf::REGISTRY;
use lf_bench::tune::{Choice, Key};
use lf_launch::server_args::ServerArgs;
use lf_models::gguf::Header;
use lf_overlay::build::{Backend, Build};
use lf_overlay::hardware::{self, Hardware};
use lf_overlay::{Context, Error, Result, store};
use lf_switches::{Device, Layer, Machine, Settings};

use super::switches::exported;
use crate::app::{App, DEFAULT_MODEL, ModelArg};
use crate::cli::ServeArgs;

/// A server option that should be there.
struct Wanted {
    /// Ends the line that reports it, as in "for 0002".
    cause: String,
    option: String,
    value: String,
}

impl Wanted {
    fn new(cause: impl ToString, option: impl ToString, value: impl ToString) -> Self {
        Self { cause: cause.to_string(), option: option.to_string(), value: value.to_string() }
    }
}

pub fn run(app: &App, args: ServeArgs) -> Result<()> {
    let mut profile = app.profile(&args.profile)?;
    app.settings(&profile.layers)?;
    let options = app.build_options(&args.build)?;
    let mut server_args = ServerArgs(profile.server_args.iter().map(Into::into).chain(args.server_args).collect());
    if args.model.is_some() && server_args.0.iter().any(|arg| arg == "-m" || arg == "--model") {
        return Err(
            Error::input("the model is given twice: to serve, and in the server's options").then("give it once")
        );
    }
    let chosen = args
        .model
        .or_else(|| (!server_args.choose_a_model()).then(|| profile.model.take().unwrap_or(DEFAULT_MODEL.into())));
    let chosen = chosen.as_deref().map(ModelArg::parse).transpose()?;
    let own_file = server_args
        .value("-m")
        .filter(|_| chosen.is_none() && server_args.value("-hf").or(server_args.value("-mu")).is_none());
    own_file.iter().try_for_each(|file| Header::read(Path::new(file)).map(drop))?;
    server_args.require_free_port(None)?;

    let build = app.build(&options)?;
    store::note_use(&build.folder);
    let model = chosen.map(|model| app.model(&model, &options)).transpose()?;
    server_args.0.splice(0..0, model.iter().flat_map(|model| ["-m".into(), model.into()]));
    let model = model.or(own_file.map(PathBuf::from));

    let tuned = model.as_deref().filter(|_| !args.no_tuned).map(|model| tuned(app, &build, model)).unwrap_or_default();
    profile.layers.push(Layer { origin: "tune".to_owned(), values: tuned.switches.clone() });
    let settings = Settings::from_env(&REGISTRY, &profile.layers);
    let header = model.as_deref().map(Header::read).transpose()?;
    let wanted = wanted_options(app, &build, &settings, &server_args, &tuned);
    add_options(&mut server_args, wanted, header.as_ref());
    server_args.require_free_port(Some(&build.tree()))?;

    let server = build.bin().join("llama-server");
    let mut command = Command::new(&server);
    command.args(&server_args.0).envs(
        exported(&settings)
            .filter(|(name, _)| REGISTRY.switch(name).is_some_and(|switch| settings.get(switch).origin.is_some())),
    );
    if build.record.backend == Backend::Hip && std::env::var_os("HSA_USERPTR_FOR_PAGED_MEM").is_none() {
        command.env("HSA_USERPTR_FOR_PAGED_MEM", "0");
    }
    // The server takes this process's place, so signals reach it and its exit status is ours.
    Err(command.exec()).at("run", &server)
}

/// Adds those that the user has not given and that the model can take, and says which.
fn add_options(server_args: &mut ServerArgs, wanted: Vec<Wanted>, model: Option<&Header>) {
    let mut added = Vec::new();
    for Wanted { cause, option, value } in wanted {
        match server_args.add(&option, &value, model) {
            Ok(true) => added.push((cause, format!("{option} {value}"))),
            Ok(false) => {}
            Err(why) => eprintln!("left out {option} {value}, {cause}: {why}"),
        }
    }
    for group in added.chunk_by(|a, b| a.0 == b.0) {
        eprintln!(
            "added {}, {}",
            group.iter().map(|(_, option)| option.as_str()).collect::<Vec<_>>().join(" "),
            group[0].0
        );
    }
}

/// What `tune` saved for this machine, build and model. A file that cannot be read is no reason not to serve.
fn tuned(app: &App, build: &Build, model: &Path) -> Choice {
    match Key::new(&Hardware::detect(), build, model).and_then(|key| key.load(&app.home)) {
        Ok(Some(tuned)) => {
            let kept: Vec<_> =
                tuned.tried.iter().filter(|tried| tried.kept).map(|tried| tried.change.as_str()).collect();
            let kept = if kept.is_empty() { "the defaults".to_owned() } else { kept.join(", ") };
            eprintln!("using the tuned values of {}: {kept}", tuned.key.path(&app.home).display());
            tuned.choice
        }
        Ok(None) => Choice::default(),
        Err(error) => {
            eprintln!("warning: no tuned values are used: {error}");
            Choice::default()
        }
    }
}

/// Earlier ones win.
fn wanted_options(app: &App, build: &Build, settings: &Settings, given: &ServerArgs, tuned: &Choice) -> Vec<Wanted> {
    let mut wanted = vec![Wanted::new("to stay on loopback", "--host", "127.0.0.1")];
    // Without -tb, the server would use a tuned -t for prefill too.
    let batch_threads = tuned
        .batch_threads
        .or(tuned.threads.map(|_| Hardware::detect().default_threads()))
        .filter(|_| given.value("-t").is_none());
    for (option, value) in [("-t", tuned.threads), ("-tb", batch_threads), ("-ub", tuned.ubatch)] {
        wanted.extend(value.map(|value| Wanted::new("as tuned", option, value)));
    }
    let mut gpus = if build.record.backend == Backend::Cpu || given.keep_off_the_gpu() {
        Vec::new()
    } else {
        hardware::visible_gpus()
    };
    gpus.retain(|gpu| hardware::backend_of(gpu) == build.record.backend);
    let device = if gpus.is_empty() { Device::Cpu } else { Device::Gpu };
    let machine = Machine { gpus, drafts: false };
    for patch in app.series.numbered().iter().filter(|patch| build.record.patches.contains(&patch.manifest.id)) {
        let runs = |declared: &lf_switches::Patch| {
            let has_kernel = device == Device::Gpu
                || ggml_lf::STATES.iter().any(|state| state.patch.id == declared.id && state.has_cpu_kernel(settings));
            declared.place(settings, &machine).on.contains(&device) && has_kernel
        };
        let options = patch.manifest.server_options.iter().filter(|options| device == Device::Gpu || !options.gpu_only);
        let options =
            options.filter(|_| REGISTRY.patch(patch.id()).is_some_and(runs)).flat_map(|options| options.add.clone());
        wanted.extend(options.map(|(option, value)| Wanted::new(format!("for {}", patch.id()), option, value)));
    }
    wanted
}
