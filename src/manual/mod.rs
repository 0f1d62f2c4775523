//! The manual's generated pages. Each is a template here, filled from the manifests and the registry of switches.

use std::fmt::Write;

use ggml_lf::REGISTRY;
use lf_overlay::manifest::Manifest;
use lf_overlay::series::{Patch, Series};
use lf_switches::{Kind, Purpose, Switch};

use crate::cli::Page;

pub fn of_series(series: &Series, page: Page) -> String {
    let (introduction, entry): (_, fn(&Series, &Patch) -> Option<String>) = match page {
        Page::Patches => (include_str!("patches.md.in"), |_, patch| patch_section(patch)),
        Page::Fixes => (include_str!("fixes.md.in"), |_, patch| fix_line(patch)),
        Page::Faults => (include_str!("faults.md.in"), fault_section),
    };
    introduction.to_owned() + &series.numbered().iter().filter_map(|patch| entry(series, patch)).collect::<String>()
}

fn patch_section(patch: &Patch) -> Option<String> {
    let Manifest { id, name, class, reason, manual, .. } = &patch.manifest;
    let manual = manual.as_ref().map_or(String::new(), |text| format!("\n{}\n", text.trim()));
    (!patch.is_fix()).then(|| format!("\n## {id} {name}\n\n*Class: {}.* {}\n{manual}", class.name(), reason.trim()))
}

fn fix_line(patch: &Patch) -> Option<String> {
    let fix = patch.manifest.fix.as_ref()?;
    Some(format!("- {} `{}`: {}.\n", patch.id(), fix.switch, fix.effect))
}

fn fault_section(series: &Series, patch: &Patch) -> Option<String> {
    let Manifest { id, name, reason, fix, .. } = &patch.manifest;
    let report = fix.as_ref()?.upstream.as_ref().map_or(String::new(), |at| format!(" The fault is reported in {at}."));
    let steps = series.steps_to_reproduce(patch)?;
    Some(format!("\n## {id} {name}\n\n{}{report}\n\nTo see the fault: {steps}\n", reason.trim()))
}

pub fn of_switches() -> String {
    let is_of_fix = |switch: &Switch| owner(switch).is_some_and(|patch| patch.purpose == Purpose::Fixes);
    let (without_effect, switches): (Vec<_>, Vec<_>) =
        REGISTRY.switches().filter(|switch| !is_of_fix(switch)).partition(|switch| matches!(switch.kind, Kind::Text));
    let (main, tuning): (Vec<_>, Vec<_>) = switches.into_iter().partition(|switch| switch.off.is_some());
    let changing_bits = REGISTRY.patches.iter().filter(|patch| patch.changes_bits).map(|patch| patch.id);
    let without_effect = without_effect.iter().map(|switch| format!("`{}`", switch.name));
    let fields = [
        ("@main@\n", table(&main)),
        ("@tuning@\n", table(&tuning)),
        ("@needs@\n", needs()),
        ("@changes_bits@", changing_bits.collect::<Vec<_>>().join(", ")),
        ("@without_effect@", without_effect.collect::<Vec<_>>().join(", ")),
    ];
    fields.iter().fold(include_str!("switches.md.in").to_owned(), |page, (field, text)| page.replace(field, text))
}

fn owner(switch: &Switch) -> Option<&'static lf_switches::Patch> {
    REGISTRY.patches.iter().copied().find(|patch| patch.switches.iter().any(|own| own.name == switch.name))
}

fn table(switches: &[&Switch]) -> String {
    let mut table = String::from("| variable | patch | accepts | default | meaning |\n|---|---|---|---|---|\n");
    for switch in switches {
        let patch = owner(switch).map_or("all", |patch| patch.id);
        // An error message spells out the range, which the table does not need in every row.
        let accepts = match switch.kind {
            Kind::Count => "a count".to_owned(),
            Kind::Number => "a number".to_owned(),
            _ => switch.accepts().replace('<', "&lt;"),
        };
        let default = if switch.default.is_empty() { "unset".to_owned() } else { format!("`{}`", switch.default) };
        let _ = writeln!(table, "| `{}` | {patch} | {accepts} | {default} | {} |", switch.name, switch.help);
    }
    table
}

fn needs() -> String {
    let mut list = String::new();
    for (patch, need) in REGISTRY.patches.iter().flat_map(|patch| patch.needs.iter().map(move |need| (patch, need))) {
        let providers: Vec<_> = need.providers.iter().map(|provider| provider.id).collect();
        let models = need.only_for.map_or(String::new(), |kind| format!(" for {}", kind.describe()));
        let _ = writeln!(list, "- {} needs {}{models}.", patch.id, providers.join(" and "));
    }
    list
}
