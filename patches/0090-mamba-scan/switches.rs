use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu];
pub static SWITCHES: &[&Switch] = &[&SSM_SCAN];

pub static SSM_SCAN: Switch = Switch::main("GGML_LF_SSM_SCAN", Kind::Flag, "1", "Mamba-2's selective scan on the CPU");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&SSM_SCAN)
}
