use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&GUARD];

pub static GUARD: Switch = Switch::main(
    "LLAMA_REASONING_GUARD",
    Kind::Flag,
    "1",
    "close a reasoning block that the model tries to end its turn in",
);

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&GUARD)
}
