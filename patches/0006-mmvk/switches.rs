use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub static SWITCHES: &[&Switch] = &[&MMVK, &EXT];

pub static MMVK: Switch = Switch::main(
    "GGML_CUDA_MMVK",
    Kind::UpTo(4),
    "2",
    "`1` launches each matmul alone and `2` groups them, both only with drafts; `3` and `4` do the same always; a CPU's default is `4`",
);
pub static EXT: Switch = Switch::main(
    "GGML_CUDA_MMVK_EXT",
    Kind::UpTo(3),
    "1",
    "bit mask: `1` lets a group mix weight types, `2` lets a GPU take IQ4_XS, IQ4_NL and MXFP4",
);

pub fn rule(settings: &Settings, machine: &Machine, place: Place<'_>) -> Decision {
    settings.require_tuned_device(&MMVK, place)?;
    let is_cpu_default = matches!(place, Place::Cpu) && !settings.is_set(&MMVK);
    if settings.number::<u32>(&MMVK) <= 2 && !is_cpu_default { machine.require_drafts() } else { Ok(()) }
}
