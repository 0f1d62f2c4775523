//! `switches`.

use ggml_lf::REGISTRY;
use lf_overlay::build::Backend;
use lf_overlay::{Result, hardware};
use lf_switches::{Device, Gpu, Machine, Purpose, Settings};
use serde_json::{Map, json};

use super::{print_json, print_table};
use crate::app::App;
use crate::backends::{self, parse_gpus};
use crate::cli::{Shell, SwitchesArgs};
use crate::manual;

pub fn run(app: &App, args: &SwitchesArgs) -> Result<()> {
    if args.markdown {
        print!("{}", manual::of_switches());
        return Ok(());
    }
    let settings = app.settings(&app.profile(&args.profile)?.layers)?;
    if let Some(shell) = args.env {
        exported(&settings).for_each(|(name, value)| println!("{}", assignment(shell, name, value)));
        return Ok(());
    }
    let gpus = args.assume_gpu.as_deref().map_or_else(|| Ok(gpus_here()), parse_gpus)?;
    let machine = Machine { gpus: Gpu::working(gpus), drafts: args.assume_drafts, ..Machine::default() };
    // A server that was given no drafter may draft by itself, and the patches that work on drafts then act.
    let device = if machine.gpus.is_empty() { Device::Cpu } else { Device::Gpu };
    let mut drafters = REGISTRY.patches.iter().filter(|patch| patch.provides.contains(&"drafts"));
    let drafts_itself = drafters.any(|patch| patch.place(&settings, &machine).on.contains(&device));
    let as_served = Machine { drafts: machine.drafts || drafts_itself, ..machine.clone() };
    let placed = REGISTRY.patches.iter().map(|patch| {
        let placement = patch.place(&settings, if patch.purpose == Purpose::Drafts { &as_served } else { &machine });
        (patch, placement.on.iter().map(|device| device.name()).collect::<Vec<_>>(), placement.why)
    });
    if args.json {
        let switches: Map<_, _> = (settings.iter())
            .map(|(switch, setting)| {
                let mut entry = json!({"value": setting.value, "source": setting.source.name()});
                switch.cpu_default.iter().for_each(|_| entry["cpu_value"] = settings.cpu_value(switch).into());
                setting.origin.iter().for_each(|origin| entry["origin"] = origin.as_str().into());
                (switch.name.to_owned(), entry)
            })
            .collect();
        let patches: Map<_, _> = placed
            .map(|(patch, on, why)| (patch.id.to_owned(), json!({"on": on, "why": why, "no_code_yet": []})))
            .collect();
        print_json(&json!({"switches": switches, "patches": patches}));
        return Ok(());
    }
    let values = settings.iter().map(|(switch, setting)| {
        let source = match (&setting.origin, setting.source.name()) {
            (Some(origin), "profile") => origin.clone(),
            (Some(origin), source) => format!("{source}, from {origin}"),
            (None, source) => source.to_owned(),
        };
        let value = match settings.cpu_value(switch) {
            on_cpu if machine.gpus.is_empty() || on_cpu == setting.value => on_cpu.escape_debug().to_string(),
            on_cpu => format!("{} ({on_cpu} on the CPU)", setting.value),
        };
        [switch.name.to_owned(), value, source]
    });
    print_table(["variable", "value", "source"], values);
    println!();
    let patches = placed.map(|(patch, on, why)| {
        [format!("{} {}", patch.id, patch.name), if on.is_empty() { "off".to_owned() } else { on.join(", ") }, why]
    });
    print_table(["patch", "on", "why"], patches);
    Ok(())
}

/// The GPUs as the backend that `serve` would choose sees them.
fn gpus_here() -> Vec<Gpu> {
    match backends::for_this_machine().0 {
        Backend::Vulkan => hardware::vulkan_gpus(),
        Backend::Cpu if hardware::Candidate::all().all(|it| !it.is_worth_using) => Vec::new(),
        _ => hardware::visible_gpus(),
    }
}

/// The variables that make a process with no profile resolve to `settings`.
///
/// Defaults stay unset, since a set value turns some patches on where the default does not.
pub fn exported(settings: &Settings) -> impl Iterator<Item = (&'static str, &str)> {
    settings
        .iter()
        .filter(|(switch, _)| settings.is_set(switch))
        .map(|(switch, setting)| (switch.name, setting.value.as_str()))
}

fn assignment(shell: Shell, name: &str, value: &str) -> String {
    match shell {
        Shell::Bash => format!("export {name}='{}'", value.replace('\'', r"'\''")),
        Shell::Powershell => {
            // PowerShell also ends a string at a typographic single quote.
            let doubled = value.chars().flat_map(|c| std::iter::repeat_n(c, if "'‘’‚‛".contains(c) { 2 } else { 1 }));
            format!("$env:{name} = '{}'", doubled.collect::<String>())
        }
    }
}
