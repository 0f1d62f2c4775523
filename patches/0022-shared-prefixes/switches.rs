use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&SHARE_PREFIX];

pub static SHARE_PREFIX: Switch = Switch::main(
    "GGML_LF_SHARE_PREFIX",
    Kind::Flag,
    "1",
    "requests share the KV cache of a common prefix, and take turns in a full context",
);

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&SHARE_PREFIX)
}
