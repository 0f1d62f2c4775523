use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub static SWITCHES: &[&Switch] = &[&BAND_SPLIT, &MIN_KV];

pub static BAND_SPLIT: Switch =
    Switch::main("GGML_CUDA_FA_BAND_SPLIT", Kind::Flag, "1", "decode and verify batches share one attention kernel");
pub static MIN_KV: Switch = Switch::tuning(
    "GGML_CUDA_FA_BAND_SPLIT_MIN_KV",
    Kind::Count,
    "8192",
    "the shortest KV cache that it takes, which on a GPU applies only to 9 to 16 tokens; a CPU's default is 0",
)
.on_cpu("0");

pub fn rule(settings: &Settings, _: &Machine, place: Place<'_>) -> Decision {
    settings.require_tuned_device(&BAND_SPLIT, place)
}
