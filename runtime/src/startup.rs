//! The start-up log.

use std::sync::Once;

use lf_switches::Placement;

use crate::process::log;
use crate::series::{left_out, states};
use crate::state::Context;

/// Logs one line for each patch, the first time that it is called.
pub(crate) fn announce(context: Option<&Context>) {
    static ANNOUNCED: Once = Once::new();
    ANNOUNCED.call_once(|| {
        left_out("0000").iter().for_each(|note| log(format_args!("0000 runtime: {note}")));
        for state in states() {
            let Placement { on, why } = state.placement();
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
