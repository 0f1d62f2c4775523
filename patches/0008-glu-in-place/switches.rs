use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&GLU_INPLACE];

pub static GLU_INPLACE: Switch =
    Switch::main("GGML_GLU_INPLACE", Kind::Flag, "1", "a GLU overwrites a gate that has no other reader");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&GLU_INPLACE)
}
