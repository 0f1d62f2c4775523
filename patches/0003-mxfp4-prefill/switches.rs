use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub use crate::gemm::switches::FP8_ALGOS as ALGOS;

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub static SWITCHES: &[&Switch] = &[&DIRECT, &MIN_T, &ALGOS, &LOG, &SHARE, &AMAX, &CONV, &CFG, &SPLITK];

pub static DIRECT: Switch = Switch::main(
    "GGML_LF_MXFP4_DIRECT",
    Kind::Names { names: &["blaslt", "fp8", "f16", "0"], on: Some("blaslt") },
    "blaslt",
    "MXFP4 prefill through 0001's GEMM; `fp8` is the same as `blaslt`",
);
pub static MIN_T: Switch =
    Switch::tuning("GGML_LF_MXFP4_MIN_T", Kind::Count, "64", "the smallest batch that it takes; a CPU's default is 32")
        .on_cpu("32");
pub static LOG: Switch = Switch::tuning("GGML_LF_MXFP4_LOG", Kind::Flag, "0", "log one line per MXFP4 weight on a GPU");
pub static SHARE: Switch =
    Switch::tuning("GGML_LF_MXFP4_SHARE", Kind::Flag, "1", "`0` converts the input again for each matmul: same result");

const NO_EFFECT: &str = "accepted and without effect: there is one kernel to choose from";
pub static AMAX: Switch = Switch::tuning("GGML_LF_MXFP4_AMAX", Kind::Text, "", NO_EFFECT);
pub static CONV: Switch = Switch::tuning("GGML_LF_MXFP4_CONV", Kind::Text, "", NO_EFFECT);
pub static CFG: Switch = Switch::tuning("GGML_LF_MXFP4_CFG", Kind::Text, "", NO_EFFECT);
pub static SPLITK: Switch = Switch::tuning("GGML_LF_MXFP4_SPLITK", Kind::Text, "", NO_EFFECT);

pub fn rule(settings: &Settings, _: &Machine, place: Place<'_>) -> Decision {
    settings.require_fp8_device(&DIRECT, place)
}
