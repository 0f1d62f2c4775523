use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&HUGE_PAGES];

pub static HUGE_PAGES: Switch =
    Switch::main("GGML_LF_HUGE_PAGES", Kind::Flag, "1", "large buffers in main memory get transparent huge pages");

pub fn rule(settings: &Settings, _: &Machine, _: Place<'_>) -> Decision {
    settings.require_on(&HUGE_PAGES)?;
    if cfg!(target_os = "linux") { Ok(()) } else { Err("only Linux has transparent huge pages".to_owned()) }
}
