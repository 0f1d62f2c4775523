//! The process's switches, read once, and the start-up log.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use ggml_sys::ggml_type;
use lf_switches::{Device, Machine, Placement, Settings};
use once_cell::sync::Lazy;

use crate::series::{left_out, registry, states};
use crate::{State, cpu, gpu, report};

/// The options of the first llama context.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    pub flash_attention: bool,
    pub type_k: ggml_type,
    pub type_v: ggml_type,
    pub has_gpu: bool,
}

static SETTINGS: Lazy<Settings> = Lazy::new(|| Settings::from_env(registry(), &[]));
static MACHINE: Mutex<Machine> = Mutex::new(Machine { gpus: Vec::new(), drafts: false });

pub fn settings() -> &'static Settings {
    &SETTINGS
}

fn machine() -> MutexGuard<'static, Machine> {
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes to stderr, since llama-bench and the server's default verbosity would drop a line in llama's own log.
pub fn log(message: impl std::fmt::Display) {
    // A closed stderr is no reason to stop serving.
    let _ = std::io::stderr().write_all(format!("ggml-lf: {message}\n").as_bytes());
}

/// Reads the environment, the first time that it is called.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        settings().errors.iter().for_each(|error| log(format_args!("error: {error}; what it governs stays off")));
        settings().typos.iter().for_each(|typo| log(format_args!("warning: {typo}")));
        refresh();
        report::write_stats_at_exit();
    });
}

pub(crate) fn change_machine(change: impl FnOnce(&mut Machine)) {
    start();
    change(&mut machine());
    refresh();
}

pub(crate) fn refresh() {
    states().for_each(|state| state.turn_on(&placement(state).on));
    gpu::refresh(&machine());
}

/// Where the switches put a patch, less the places where this build cannot run it.
fn placement(state: &State) -> Placement {
    let off = |why: &str| Placement { on: Vec::new(), why: why.to_owned() };
    if state.code.is_none() {
        return off("it is not in this build");
    }
    let mut placement = state.patch.place(settings(), &machine());
    let obstacle = |device: Device| match device {
        Device::Cpu => cpu::host::obstacle(settings()),
        _ => None,
    };
    for device in std::mem::take(&mut placement.on) {
        match obstacle(device) {
            Some(why) => placement.why += &format!("; off on {}: {why}", device.name()),
            None => placement.on.push(device),
        }
    }
    placement
}

/// Logs one line for each patch, the first time that it is called.
pub(crate) fn announce(context: Option<&Context>) {
    static ANNOUNCED: Once = Once::new();
    start();
    ANNOUNCED.call_once(|| {
        left_out("0000").iter().for_each(|note| log(format_args!("0000 runtime: {note}")));
        for state in states() {
            let Placement { on, why } = placement(state);
            let (id, name) = (state.patch.id, state.patch.name);
            let lost = left_out(id).map_or(String::new(), |note| format!("; {note}"));
            if on.is_empty() {
                log(format_args!("{id} {name} off ({why}){lost}"));
                continue;
            }
            let devices: Vec<_> = on.iter().map(|device| device.name()).collect();
            let advice = state.code.zip(context).and_then(|(code, context)| (code.advise)(context));
            log(format_args!(
                "{id} {name} on ({}; {why}){}{lost}",
                devices.join(", "),
                advice.map_or(String::new(), |advice| format!("; {advice}"))
            ));
        }
    });
}
