//! One function or module for each command.

mod bisect;
mod check;
mod clean;
mod doctor;
mod export;
mod list;
mod measure;
mod package;
mod run;
mod serve;
mod switches;

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use comfy_table::{Table, presets};
use ggml_lf::REGISTRY;
use lf_launch::model::Model;
use lf_models::Recipe;
use lf_overlay::build::{Build, Options, PROGRAMS, Tools};
use lf_overlay::{Context, Result, scaffold};

use crate::app::{App, ModelArg};
use crate::cli::{BuildArgs, Cli, Command};
use crate::manual;

pub fn run(command: Command) -> Result<()> {
    if let Command::Probe { job } = &command {
        return lf_bench::probe(job).map(|outcome| println!("{outcome}"));
    }
    let app = App::new()?;
    if !matches!(command, Command::Check { .. } | Command::New { .. } | Command::Completions { .. }) {
        // A checkout that cannot be read is no reason to stop a command that does not use it.
        if let Ok(Some((root, _))) = app.changed_checkout() {
            let root = root.display();
            eprintln!(
                "note: this tool uses its own series, and not that of the checkout {root}; `cargo run --` uses that"
            );
        }
    }
    let print_path = |path: &Path| println!("{}", path.display());
    match command {
        Command::Build { update_base, tools, build } => {
            let (options, tools) = (app.build_options(&build)?, Tools::usual_and(&tools.tools));
            let build_on = |base| app.build_tools(&Options { base, ..options.clone() }, &tools);
            let bases = app.home.join("bases");
            let built =
                if update_base { options.base.update(&bases, build_on) } else { build_on(options.base.clone()) };
            print_path(&built?.bin())
        }
        Command::Path(args) => print_path(&finished_bin(&app, &args)?),
        Command::Run { build, command } => run::run(&app, &build, &command[0].to_string_lossy(), &command[1..])?,
        Command::Worker(args) => run::worker(&app, args)?,
        Command::Model { name, quant, build } => {
            let recipe =
                Recipe::parse(&name).filter(|_| name.contains(':')).unwrap_or_else(|| Recipe::new(&name, &quant))?;
            print_path(&app.model(&ModelArg::Named(recipe), &app.options_to_run(&build)?)?);
        }
        Command::Serve(args) => serve::run(&app, args)?,
        Command::List { markdown: Some(page), .. } => print!("{}", manual::of_series(&app.series, page)),
        Command::List { model, json, .. } => list::run(&app, model.as_deref(), json)?,
        Command::Switches(args) => switches::run(&app, &args)?,
        Command::Check { base, backend, json } => check::run(&app, &base, backend, json)?,
        Command::Export(args) => export::run(&app, &args)?,
        Command::Bench(args) => measure::bench(&app, &args)?,
        Command::Verify { measure, check, skip_fixes, json } => {
            measure::verify(&app, &measure, check.as_deref(), skip_fixes, json)?
        }
        Command::Tune(args) => measure::tune(&app, &args)?,
        Command::Bisect { command } => bisect::run(&app, &command)?,
        Command::Doctor => doctor::run(&app)?,
        Command::New { name } => {
            let here = std::env::current_dir().at("find", Path::new("."))?;
            print_path(&scaffold::new_patch(&here, &name, |variable| REGISTRY.switch(variable).is_some())?);
            eprintln!("next: `cargo run -- build`; docs/contributing/writing-a-patch.md goes on from there");
        }
        Command::Clean { remove, days } => clean::run(&app, remove, days)?,
        Command::Package(args) => print_path(&package::run(&app, args)?),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "llama-overlay", &mut std::io::stdout())
        }
        Command::Man { out: None } => {
            clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout()).at("write", Path::new("stdout"))?
        }
        Command::Man { out: Some(out) } => std::fs::create_dir_all(&out)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &out))
            .at("write in", &out)?,
        Command::Probe { .. } => unreachable!("handled above"),
    }
    Ok(())
}

fn finished_bin(app: &App, args: &BuildArgs) -> Result<PathBuf> {
    let build = app.options_to_run(args)?.find(&app.home)?;
    // `serve` and `run` build only what they need.
    let missing: Vec<_> = PROGRAMS.into_iter().filter(|program| build.tool(program).is_none()).collect();
    if !missing.is_empty() {
        eprintln!("note: it has no {} yet; `llama-overlay build` adds the rest", missing.join(", "));
    }
    Ok(build.bin())
}

/// Only a warning, since the server itself has the last word.
fn note_unknown_architecture(build: &Build, model: &Model) {
    let architecture = model.header.architecture();
    if build.lacks_architecture(architecture) {
        eprintln!(
            "warning: {} does not know the architecture {:?}. A newer llama.cpp may: add --base \
             https://github.com/ggml-org/llama.cpp@TAG, with a tag from its releases",
            build.record.base,
            lf_switches::shortened(architecture)
        );
    }
}

fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    println!("{}", Table::new().load_preset(presets::NOTHING).set_header(header).add_rows(rows).trim_fmt());
}

fn print_json(value: &serde_json::Value) {
    println!("{value:#}");
}
