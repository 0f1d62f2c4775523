//! The counters, as JSON at exit and as Prometheus text.

mod stats_file;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Once;

use lf_switches::{Device, STATS};
use serde::Serialize;

use self::stats_file::StatsFile;
use crate::process::{log, settings};
use crate::series::states;
use crate::{State, os};

pub(crate) fn write_stats_at_exit() {
    extern "C" fn write_stats() {
        match settings().value(&STATS) {
            "1" => log(format_args!("stats: {}", json())),
            path => {
                if let Err(error) = StatsFile::new(path).write(&json()) {
                    log(format_args!("error: cannot write {}={path}: {error}", STATS.name));
                }
            }
        }
    }
    static REGISTERED: Once = Once::new();
    if settings().flag(&STATS) {
        REGISTERED.call_once(|| {
            Some(settings().value(&STATS)).filter(|path| *path != "1").map(StatsFile::new).inspect(StatsFile::start);
            os::at_exit(write_stats);
        });
    }
}

#[derive(Serialize)]
struct Entry {
    ran: u64,
    declined: BTreeMap<&'static str, u64>,
    /// Only for a patch that has met matmuls or attention on the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    work: Option<Work>,
}

/// In multiply-adds.
#[derive(Serialize)]
struct Work {
    ran: u64,
    declined: u64,
}

fn json() -> String {
    let entry = |state: &State| {
        let [ran, declined] = state.work();
        let work = (ran + declined > 0).then_some(Work { ran, declined });
        (state.patch.id, Entry { ran: state.counters.ran(), declined: state.counters.declined(), work })
    };
    serde_json::to_string(&states().map(entry).collect::<BTreeMap<_, _>>()).expect("the keys are strings")
}

pub(crate) fn prometheus() -> String {
    let family = |name: &str, kind: &str, help: &str| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    let mut on = family("ggml_lf_patch_on", "gauge", "Whether the patch is on for the device");
    let mut runs = family("ggml_lf_patch_runs_total", "counter", "Times that the patch ran");
    let mut declines = family("ggml_lf_patch_declines_total", "counter", "Times that the patch left a call to stock");
    for state in states() {
        let labels = format!("patch=\"{}\",name=\"{}\"", state.patch.id, state.patch.name);
        for device in state.patch.devices.iter().copied() {
            let _ = writeln!(
                on,
                "ggml_lf_patch_on{{{labels},device=\"{}\"}} {}",
                Device::name(device),
                u8::from(state.is_on(device))
            );
        }
        let _ = writeln!(runs, "ggml_lf_patch_runs_total{{{labels}}} {}", state.counters.ran());
        for (reason, count) in state.counters.declined() {
            let _ = writeln!(declines, "ggml_lf_patch_declines_total{{{labels},reason=\"{reason}\"}} {count}");
        }
    }
    let totals = states().filter_map(|state| state.code).flat_map(|code| code.totals).chain(&crate::serving::TOTALS);
    on + &runs + &declines + &totals.map(ToString::to_string).collect::<String>()
}
