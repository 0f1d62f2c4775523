use lf_switches::{Decision, Device, Gpu, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Cpu, Device::Gpu];
pub const PENDING: &[Device] = &[];
pub static SWITCHES: &[&Switch] =
    &[&KQ_BLAS, &FP8_KEEP, &DRAFT_UB, &MIN_T, &ALGOS, &CHUNK_MB, &LOG, &DIRECT, &CHECK, &SHARE];

pub static KQ_BLAS: Switch = Switch::main(
    "GGML_LF_KQ_BLAS",
    Kind::Names { names: &["fp8", "f16", "0", "auto"], on: Some("fp8") },
    "auto",
    "the type that a GPU multiplies in; on a CPU any on value selects int8",
);
pub static FP8_KEEP: Switch = Switch::main(
    "GGML_LF_KQ_BLAS_FP8_KEEP",
    Kind::Custom {
        accepts: "a count; rounded up to a multiple of 8, capped at 248",
        parse: keep,
        takes_on_words: true,
    },
    "64",
    "how many of a batch's strongest input channels get a residual fp8 term",
);
pub static DRAFT_UB: Switch =
    Switch::main("GGML_LF_DRAFT_UB", Kind::Count, "512", "the largest ubatch of a draft model; `0` is no cap");
pub static MIN_T: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_MIN_T",
    Kind::Count,
    "384",
    "least tokens (small weights on a GPU: at least 1024); unset, a CPU starts at 32",
);
pub static ALGOS: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_ALGOS",
    Kind::Custom { accepts: "def.gfx1201v1, tune, 0 or K1a2.<table>", parse: algos, takes_on_words: false },
    "def.gfx1201v1",
    "f16 GEMM algorithms: the default is the saved table, `tune` times the candidates and saves them, `0` takes the library's first, a table repeats a logged choice",
);
pub static CHUNK_MB: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_CHUNK_MB",
    Kind::Count,
    "",
    "a GPU converts weights in pieces of this many MiB, not 256: less memory, slower, and rounding may change",
);
pub static LOG: Switch = Switch::tuning("GGML_LF_KQ_BLAS_LOG", Kind::Flag, "0", "log each GEMM shape's algorithm");
pub static DIRECT: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_DIRECT",
    Kind::Flag,
    "1",
    "`0` converts weights through the base's dequantizer on a GPU: same bytes, slower",
);
pub static CHECK: Switch =
    Switch::tuning("GGML_LF_KQ_BLAS_CHECK", Kind::Flag, "0", "run both GPU conversions and log the bytes that differ");
pub static SHARE: Switch = Switch::tuning(
    "GGML_LF_KQ_BLAS_SHARE",
    Kind::Flag,
    "1",
    "`0` converts the input again for each matmul: same result",
);

pub const TABLE_PREFIX: &str = "K1a2.";

fn keep(text: &str) -> Option<String> {
    Some(text.parse::<u64>().ok()?.min(248).next_multiple_of(8).to_string())
}

fn algos(text: &str) -> Option<String> {
    let lower = text.to_ascii_lowercase();
    if ["def.gfx1201v1", "tune", "0"].contains(&lower.as_str()) {
        return Some(lower);
    }
    let (prefix, table) = text.split_at_checked(TABLE_PREFIX.len())?;
    (prefix.eq_ignore_ascii_case(TABLE_PREFIX) && !table.is_empty()).then(|| format!("{TABLE_PREFIX}{table}"))
}

pub fn rule(settings: &Settings, machine: &Machine, place: Place<'_>) -> Decision {
    settings.require_on(&KQ_BLAS)?;
    let auto_on_gpu = matches!(place, Place::Gpu(_)) && settings.value(&KQ_BLAS) == "auto";
    if auto_on_gpu && !machine.gpus.iter().all(Gpu::is_gfx1201) {
        return Err("auto needs every GPU to be a gfx1201; set GGML_LF_KQ_BLAS to fp8 or f16".to_owned());
    }
    Ok(())
}
