use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Host];
pub static SWITCHES: &[&Switch] = &[&LENIENCE];

pub static LENIENCE: Switch = Switch::main(
    "LLAMA_SPEC_LENIENCE",
    Kind::Custom {
        accepts: "a number above 0 and at most 1, with a decimal point; 0 means off",
        parse: |text| canonical(text.parse().ok()?).map(|lenience| lenience.to_string()),
        takes_on_words: false,
    },
    "1",
    "divides the acceptance ratio of probabilistic drafts; lossy, and near 0.85 is useful",
)
.off_at("1");

/// The lenience that `value` stands for, if it is one.
pub fn canonical(value: f64) -> Option<f64> {
    (0.0..=1.0).contains(&value).then_some(if value == 0.0 { 1.0 } else { value })
}

pub fn rule(settings: &Settings, machine: &Machine, _: Place<'_>) -> Decision {
    if !settings.is_set(&LENIENCE) {
        return Err("opt-in".to_owned());
    }
    settings.require_on(&LENIENCE)?;
    machine.require_drafts()
}
