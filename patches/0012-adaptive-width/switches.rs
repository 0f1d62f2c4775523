use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&ADAPTIVE, &COST, &JUMP];

pub static ADAPTIVE: Switch = Switch::main(
    "LLAMA_DFLASH_ADAPTIVE",
    Kind::UpTo(2),
    "1",
    "each sequence chooses its own draft width; `2` also logs the widths",
);
pub static COST: Switch = Switch::tuning(
    "LLAMA_DFLASH_ADAPTIVE_COST",
    Kind::Number,
    "0.035",
    "what one more verified row costs, as a share of a step",
);
pub static JUMP: Switch = Switch::tuning(
    "LLAMA_DFLASH_ADAPTIVE_JUMP",
    Kind::Number,
    "0.08",
    "the extra cost of 5 rows or more at position 110000",
);

pub fn rule(settings: &Settings, machine: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&ADAPTIVE)?;
    machine.require_drafts()
}
