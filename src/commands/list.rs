//! `list`.

use std::path::Path;

use ggml_lf::REGISTRY;
use lf_launch::model::Model;
use lf_overlay::Result;
use lf_overlay::manifest::Manifest;
use lf_switches::{Machine, ModelKinds, Patch, Purpose};
use serde_json::{Value, json};

use super::print_json;
use crate::app::{App, ModelArg};

pub fn run(app: &App, model: Option<&Path>, json: bool) -> Result<()> {
    let machine = Machine { model: model.map(kinds_of).transpose()?, ..Machine::default() };
    let manifests = app.series.numbered().iter().map(|patch| &patch.manifest);
    let mut patches: Vec<_> =
        REGISTRY.patches.iter().copied().zip(manifests).filter(|(patch, _)| patch.can_act_on(&machine)).collect();
    if json {
        print_json(&patches.iter().map(|(patch, manifest)| entry(patch, manifest)).collect());
        return Ok(());
    }
    patches.sort_by_key(|(patch, _)| patch.purpose);
    for group in patches.chunk_by(|(first, _), (second, _)| first.purpose == second.purpose) {
        println!("{}\n", group[0].0.purpose.title());
        group.iter().for_each(|(patch, manifest)| print_patch(patch, manifest));
        if group[0].0.purpose == Purpose::Fixes {
            println!("\n`list --markdown faults` describes each fault, and how to see it.");
        }
    }
    Ok(())
}

fn kinds_of(model: &Path) -> Result<ModelKinds> {
    Ok(match ModelArg::parse(model)? {
        ModelArg::File(path) => Model::read(&path)?.kinds(),
        ModelArg::Named(recipe) => lf_launch::model::kinds_of_recipe(&recipe),
    })
}

fn switch_names(patch: &Patch) -> Vec<&'static str> {
    patch.main_switches().map(|switch| switch.name).collect()
}

fn devices(patch: &Patch) -> Vec<&'static str> {
    patch.devices.iter().map(|device| device.name()).collect()
}

fn entry(patch: &Patch, manifest: &Manifest) -> Value {
    json!({
        "id": manifest.id, "name": manifest.name, "class": manifest.class, "reason": manifest.reason.replace('\n', " "),
        "purpose": format!("{:?}", patch.purpose).to_lowercase(), "acts_on": manifest.acts_on, "depends": manifest.depends,
        "provides": manifest.provides, "needs": manifest.needs, "changes_bits": patch.changes_bits,
        "kld_budget": manifest.kld_budget, "gpu_kld_budget": manifest.gpu_kld_budget.or(manifest.kld_budget),
        "switches": switch_names(patch), "code": devices(patch), "no_code_yet": [],
    })
}

fn print_patch(patch: &Patch, manifest: &Manifest) {
    if let Some(fix) = &manifest.fix {
        return println!("{} {} (fix; {}): {}", manifest.id, manifest.name, fix.switch, fix.effect);
    }
    println!("{} {} ({}; {})", manifest.id, manifest.name, manifest.class.name(), devices(patch).join(", "));
    manifest.reason.lines().for_each(|line| println!("     {line}"));
    let switches = switch_names(patch).join(", ");
    println!("     Switches: {}\n", if switches.is_empty() { "none" } else { &switches });
}
