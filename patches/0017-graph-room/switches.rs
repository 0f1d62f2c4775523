use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&GRAPH_ROOM];

pub static GRAPH_ROOM: Switch =
    Switch::main("GGML_LF_GRAPH_ROOM", Kind::Flag, "1", "the graph has room for the nodes that a quantized cache adds");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&GRAPH_ROOM)
}
