//! The variables of the GEMM, which several patches use. A patch lists those that it answers for.

use lf_switches::{Kind, Switch};

use crate::gpu::algorithms::TABLE_PREFIX;

pub static FP8_KEEP: Switch = Switch::main(
    "GGML_LF_KQ_BLAS_FP8_KEEP",
    Kind::Custom {
        accepts: "a count; rounded up to a multiple of 8, capped at 248",
        parse: keep,
        takes_on_words: true,
    },
    "64",
    "how many of a batch's strongest input channels get a residual term in fp8 GEMMs",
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
    "a GPU converts weights in chunks of this many MiB, not 256: less memory, slower, and rounding may change",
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
pub static FP8_ALGOS: Switch = Switch::tuning(
    "GGML_LF_MXFP4_ALGOS",
    Kind::Names { names: &["heur", "timed"], on: None },
    "",
    "fp8 and int8 GEMM algorithms, for 0001 too: unset is the saved table, `heur` takes the library's first, `timed` times them on the first full batch",
);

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
