use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu];
pub static SWITCHES: &[&Switch] = &[&MOE];

pub static MOE: Switch =
    Switch::main("GGML_LF_MOE", Kind::Flag, "1", "a mixture's experts on the CPU, at every batch size");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&MOE)
}
