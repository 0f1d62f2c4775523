use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&ALIGN, &CUT];

pub static ALIGN: Switch =
    Switch::main("LLAMA_SPEC_ALIGN", Kind::Flag, "1", "sequences that verify together send drafts of one length");
pub static CUT: Switch = Switch::main(
    "LLAMA_SPEC_ALIGN_CUT",
    Kind::Flag,
    "1",
    "alignment also rises to another drafter's finished draft, and cuts all drafts to the shortest",
);

pub fn rule(settings: &Settings, machine: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&ALIGN)?;
    machine.require_drafts()
}
