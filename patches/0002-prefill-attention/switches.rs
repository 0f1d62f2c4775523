use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub static SWITCHES: &[&Switch] = &[&FA_FP8, &MIN_T, &MIN_KV, &INT16];

pub static FA_FP8: Switch = Switch::main(
    "GGML_LF_FA_FP8",
    Kind::Flag,
    "1",
    "prefill attention straight from the cache: any type on a CPU, q8_0 on a GPU",
);
pub static MIN_T: Switch =
    Switch::tuning("GGML_LF_FA_FP8_MIN_T", Kind::Count, "32", "the smallest batch that it takes");
pub static MIN_KV: Switch = Switch::tuning(
    "GGML_LF_FA_FP8_MIN_KV",
    Kind::Count,
    "512",
    "the shortest KV cache that it takes; a CPU's default is 0",
)
.on_cpu("0");

pub static INT16: Switch = Switch::tuning(
    "GGML_LF_FA_INT16",
    Kind::Flag,
    "1",
    "a CPU multiplies an f16, bf16 or fp8 cache in 16-bit integers; 0 takes f32, at about half the speed",
);

pub fn rule(settings: &Settings, _: &Machine, place: Place<'_>) -> Decision {
    settings.require_fp8_device(&FA_FP8, place)
}
