//! `export`.

use ggml_lf::REGISTRY;
use lf_overlay::export::{self, Message};
use lf_overlay::plan::{Fit, TreePlan};
use lf_overlay::series::{Patch, Series};
use lf_overlay::{Error, Result, store};

use crate::app::App;
use crate::cli::ExportArgs;

pub fn run(app: &App, args: &ExportArgs) -> Result<()> {
    let (series, mut patches) = (&app.series, app.series.select(args.only.as_deref())?);
    if args.upstream {
        if let Some(other) = patches[1..].iter().find(|patch| !patch.is_fix() && args.only.is_some()) {
            return Err(Error::input(format!("{} is no fix, so it needs the runtime", other.id()))
                .then("leave out --upstream, or choose among the fixes that `llama-overlay list` shows"));
        }
        patches.retain(|patch| patch.is_fix());
    }
    let base = app.base(&args.base)?;
    let plan = match args.upstream {
        true => TreePlan::for_upstream(series, &patches, &base),
        false => TreePlan::for_backend(series, &patches, &base, None),
    };
    plan.require_fit(args.skip_unfit)?;
    plan.report();
    if plan.outcomes.iter().all(|outcome| outcome.fit == Fit::Lost) {
        return Err(Error::failed("none of those patches fits the base").then("`llama-overlay check` says why"));
    }
    let describe = |patch: &Patch| if args.upstream { for_upstream(series, patch) } else { for_a_fork(patch) };
    for (name, mail) in export::mails(&plan, describe) {
        store::write_beside_old(&args.out.join(&name), mail.as_bytes())?;
        println!("{}", args.out.join(name).display());
    }
    Ok(())
}

fn for_a_fork(patch: &Patch) -> Message {
    let manifest = &patch.manifest;
    let switches: String = (REGISTRY.patch(patch.id()).into_iter().flat_map(|patch| patch.main_switches()))
        .map(|switch| format!("Switch: {}={} (off: {})\n", switch.name, switch.default, switch.off.unwrap_or_default()))
        .collect();
    let (reason, until, class) = (manifest.reason.trim(), &manifest.until, manifest.class.name());
    Message {
        subject: format!("{}: {}", manifest.id, manifest.name),
        body: format!("{reason}\n\nIt can go when {until}.\n\nClass: {class}\n{switches}"),
    }
}

fn for_upstream(series: &Series, patch: &Patch) -> Message {
    let (manifest, fix) = (&patch.manifest, patch.manifest.fix.as_ref());
    // llama.cpp starts a subject with the part of the tree that a commit changes.
    let part = match manifest.hooks.first().map_or("", |hook| &hook.file) {
        file if file.starts_with("tools/server/") => "server",
        file if file.starts_with("common/") => "common",
        _ => "llama",
    };
    let steps = series.steps_to_reproduce(patch).unwrap_or_default();
    let report = fix.and_then(|fix| fix.upstream.as_ref()).map_or(String::new(), |report| format!("See {report}."));
    Message {
        subject: format!("{part} : {}", fix.map_or(&manifest.name, |fix| &fix.effect)),
        body: format!("{}\n\nTo see the fault:\n{steps}\n\n{report}", manifest.reason.trim()),
    }
}
