use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu];
pub static SWITCHES: &[&Switch] = &[&GDN];

pub static GDN: Switch =
    Switch::main("GGML_LF_GDN", Kind::Flag, "1", "the Gated DeltaNet step and its convolution on the CPU");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&GDN)
}
