use lf_switches::{Decision, Device, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[];

pub fn rule(_: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    Ok(())
}
