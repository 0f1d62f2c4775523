use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&SHADOW, &EXACT];

pub static SHADOW: Switch = Switch::main(
    "LLAMA_SPEC_NGRAM_SHADOW",
    Kind::Count,
    "24",
    "how many n-gram guesses in a row must be right before they take over",
);
pub static EXACT: Switch = Switch::tuning(
    "LLAMA_SPEC_NGRAM_SHADOW_EXACT",
    Kind::Flag,
    "0",
    "cut n-gram drafts to 7 tokens, a batch size at which verify agrees with decode on a GPU",
);

pub fn rule(settings: &Settings, machine: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&SHADOW)?;
    machine.require_drafts()
}
