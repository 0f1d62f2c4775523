use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&WHOLE_WINDOWS];

pub static WHOLE_WINDOWS: Switch =
    Switch::main("GGML_LF_WHOLE_WINDOWS", Kind::Flag, "1", "a batch drops no cell that a sliding window still needs");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&WHOLE_WINDOWS)
}
