//! The plan that turns matmuls into GEMMs, for 0001 and 0003.

use std::ffi::CStr;

use ggml_sys::ggml_tensor;
use lf_switches::Settings;
use once_cell::sync::Lazy;

use super::gemm_switches::{CHECK, CHUNK_MB, DIRECT, FP8_KEEP};
use super::{Offer, Path, Plan, Route, Tolerance};
use crate::graph::Tensor;
use crate::nodes::matmul::Product;
use crate::{Decline, settings};

/// Above every layer of a 70B model in fp8. An output matrix would otherwise take gigabytes.
const LARGEST_CHUNK_MB: usize = 256;
/// The libraries' tiles divide it, and it keeps each chunk's results aligned.
const CHUNK_STEP: usize = 256;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    keep: usize,
    chunk_mb: usize,
    is_direct: bool,
    compares_conversions: bool,
}

static OPTIONS: Lazy<Options> = Lazy::new(|| Options::of(settings()));

impl Options {
    pub fn of(settings: &Settings) -> Self {
        Self {
            keep: settings.number(&FP8_KEEP),
            chunk_mb: Some(settings.number(&CHUNK_MB)).filter(|size| *size > 0).unwrap_or(LARGEST_CHUNK_MB),
            is_direct: settings.flag(&DIRECT),
            compares_conversions: settings.flag(&CHECK),
        }
    }

    /// For weights of `columns`, a multiple of 32.
    pub fn plan(&self, is_fp8: bool, columns: usize) -> Plan {
        let keep = if is_fp8 { self.keep.min(columns) } else { 0 };
        let row_bytes = (columns + 2 * keep) * if is_fp8 { 1 } else { 2 };
        let steps = (self.chunk_mb << 20) / row_bytes / CHUNK_STEP;
        Plan {
            chunk_rows: (steps.clamp(1, 1 << 16) * CHUNK_STEP) as i32,
            keep: keep as i32,
            is_fp8,
            is_direct: self.is_direct,
            compares_conversions: self.compares_conversions,
        }
    }
}

/// What a patch has chosen for its GEMMs.
pub struct Gemm {
    pub kernel: &'static CStr,
    pub is_fp8: bool,
    pub shares_input: bool,
    pub is_wanted: bool,
}

impl Gemm {
    pub fn path(
        &self,
        offer: &Offer<'_>,
        takes: impl Fn(&Product<'_>) -> Result<(), Decline>,
    ) -> Result<Path, Decline> {
        const ROWS: Decline =
            Decline::because("rows", "the GEMM libraries take weights whose rows are a multiple of 16");
        let takes = |product: &Product<'_>| {
            takes(product).and(if product.rows.is_multiple_of(16) { Ok(()) } else { Err(ROWS) })
        };
        let group = offer.matmuls(takes, |_, _| self.shares_input)?;
        let is_fp8 = self.is_fp8 && !makes_logits(group[0].weights);
        let plan = OPTIONS.plan(is_fp8, group[0].columns);
        let variant = format!(
            "{}, tokens to {}, {}, keep {}, chunks of {}{}",
            offer.describe(&group),
            group[0].tokens.next_power_of_two(),
            if is_fp8 { "fp8" } else { "f16" },
            plan.keep,
            plan.chunk_rows,
            if plan.is_direct && !plan.compares_conversions { "" } else { ", dequantized" },
        );
        let tolerance = if is_fp8 { Tolerance::FP8 } else { Tolerance::FINE };
        Ok(Path {
            route: Route::Kernel(self.kernel),
            nodes: group.len(),
            plan,
            variant,
            tolerance,
            is_wanted: self.is_wanted,
        })
    }
}

/// No later layer averages the output matrix's rounding away, so it stays in f16. A copy's name has more parts around `#`.
fn makes_logits(weights: &ggml_tensor) -> bool {
    weights.name().split('#').any(|name| ["output.weight", "token_embd.weight"].contains(&name))
}
