use lf_switches::{Decision, Device, GPU_IF_FASTER, Gpu, Kind, Machine, Place, Settings, Switch};

pub use crate::gemm::switches::{ALGOS, CHECK, CHUNK_MB, DIRECT, FP8_KEEP, LOG};

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub static SWITCHES: &[&Switch] =
    &[&KQ_BLAS, &FP8_KEEP, &DRAFT_UB, &MIN_T, &ALGOS, &CHUNK_MB, &LOG, &DIRECT, &CHECK, &SHARE];

pub static KQ_BLAS: Switch = Switch::main(
    "GGML_LF_KQ_BLAS",
    Kind::Names { names: &["fp8", "f16", "0", "auto", "int8"], on: Some("fp8") },
    "auto",
    "the type that a GPU multiplies in; on a CPU any on value selects int8",
);
pub static DRAFT_UB: Switch =
    Switch::main("GGML_LF_DRAFT_UB", Kind::Count, "512", "the largest ubatch of a draft model; `0` is no cap");
pub static MIN_T: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_MIN_T",
    Kind::Count,
    "384",
    "the smallest batch that it takes; a GPU needs 1024 tokens for small matrices, and a CPU's default is 32",
)
.on_cpu("32");
pub static SHARE: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_SHARE",
    Kind::Flag,
    "1",
    "`0` converts the input again for each matmul: same result",
);

pub fn rule(settings: &Settings, machine: &Machine, place: Place<'_>) -> Decision {
    settings.require_on(&KQ_BLAS)?;
    place.require_our_kernels()?;
    let auto_on_gpu = matches!(place, Place::Gpu(_)) && settings.value(&KQ_BLAS) == "auto";
    if auto_on_gpu && !settings.flag(&GPU_IF_FASTER) && !machine.gpus.iter().all(Gpu::is_gfx1201) {
        return Err("auto needs every GPU to be a gfx1201; set GGML_LF_KQ_BLAS to int8, fp8 or f16".to_owned());
    }
    Ok(())
}
