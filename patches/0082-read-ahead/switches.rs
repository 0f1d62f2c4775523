use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub static SWITCHES: &[&Switch] = &[&READ_AHEAD];

pub static READ_AHEAD: Switch = Switch::main(
    "GGML_LF_READ_AHEAD",
    Kind::Flag,
    "1",
    "an idle server reads a chat as its next request will render it; on a GPU, only if set",
);

pub fn rule(settings: &Settings, _: &Machine, place: Place<'_>) -> Decision {
    settings.require_on(&READ_AHEAD)?;
    if matches!(place, Place::Gpu(_)) && !settings.is_set(&READ_AHEAD) {
        return Err(format!("on a GPU replies could vary with a pause, so it needs {}=1", READ_AHEAD.name));
    }
    Ok(())
}
