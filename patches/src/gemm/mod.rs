//! The plan that turns matmuls into GEMMs, for 0001 and 0003.

pub mod switches;

use std::ffi::CStr;
use std::sync::OnceLock;

use ggml_sys::ggml_tensor;
use lf_switches::{Settings, Switch};
use once_cell::sync::Lazy;

use self::switches::{ALGOS, CHECK, CHUNK_MB, DIRECT, FP8_ALGOS, FP8_KEEP, LOG};
use crate::gpu::abi::{GemmPlan, Operands};
use crate::gpu::algorithms::{Policy, Source, TABLE_PREFIX};
use crate::gpu::{Launch, Request, Route, Tokens, Tolerance};
use crate::graph::Tensor;
use crate::nodes::matmul::Product;
use crate::{Decline, settings};

/// Above every layer of a 70B model in 8 bits. An output matrix would otherwise take gigabytes.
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
    pub fn plan(&self, operands: Operands, columns: usize) -> GemmPlan {
        let keep = if operands == Operands::Fp8 { self.keep.min(columns) } else { 0 };
        let row_bytes = (columns + 2 * keep) * if operands == Operands::F16 { 2 } else { 1 };
        let steps = (self.chunk_mb << 20) / row_bytes / CHUNK_STEP;
        GemmPlan {
            chunk_rows: (steps.clamp(1, 1 << 16) * CHUNK_STEP) as i32,
            keep: keep as i32,
            operands,
            is_direct: self.is_direct,
            compares_conversions: self.compares_conversions,
        }
    }
}

pub(crate) fn algorithm_policy(operands: Operands) -> Policy {
    let of = |switch: &Switch| {
        let source = match settings().value(switch) {
            "0" | "heur" => Source::LibrarysFirst,
            "tune" | "timed" => Source::Timed,
            text if text.starts_with(TABLE_PREFIX) => Source::Given(text),
            _ => Source::Saved,
        };
        Policy { source, logs: settings().flag(&LOG) }
    };
    static POLICIES: OnceLock<[Policy; 2]> = OnceLock::new();
    POLICIES.get_or_init(|| [&ALGOS, &FP8_ALGOS].map(of))[usize::from(operands != Operands::F16)]
}

/// What a patch has chosen for its GEMMs.
pub struct Gemm {
    pub kernel: &'static CStr,
    pub operands: Operands,
    pub shares_input: bool,
    pub is_wanted: bool,
}

impl Gemm {
    pub fn launch(
        &self,
        request: &Request<'_>,
        takes: impl Fn(&Product<'_>) -> Result<(), Decline>,
    ) -> Result<Launch, Decline> {
        const ROWS: Decline =
            Decline::because("rows", "the GEMM libraries take weights whose rows are a multiple of 16");
        let takes = |product: &Product<'_>| match takes(product) {
            Ok(()) if self.operands != Operands::F16 && is_recurrent_gate(product.weights) => {
                Err(Decline::routine("gate"))
            }
            Ok(()) if !product.rows.is_multiple_of(16) => Err(ROWS),
            outcome => outcome,
        };
        let group = request.matmuls(takes, |_, _| self.shares_input)?;
        let operands =
            if group.iter().any(|product| makes_logits(product.weights)) { Operands::F16 } else { self.operands };
        let plan = OPTIONS.plan(operands, group[0].columns);
        let variant = request.variant(&group, Tokens::UpTo(group[0].tokens.next_power_of_two()), Some(plan));
        let tolerance = if operands == Operands::Fp8 { Tolerance::FP8 } else { Tolerance::FINE };
        let launch = Launch::new(Route::Kernel(self.kernel), variant, tolerance, self.is_wanted);
        Ok(Launch { nodes: group.len(), plan, ..launch })
    }
}

/// DeltaNet's alpha and beta decide how much of its state a head keeps, so their errors add up over the tokens. They are too
/// small to gain from 8 bits.
fn is_recurrent_gate(weights: &ggml_tensor) -> bool {
    weights.name().split('.').any(|part| ["ssm_alpha", "ssm_beta", "ssm_beta_alpha", "ssm_ba"].contains(&part))
}

/// No later layer averages the output matrix's rounding away, so it stays in f16. A copy's name has more parts around `#`.
fn makes_logits(weights: &ggml_tensor) -> bool {
    weights.name().split('#').any(|name| ["output.weight", "token_embd.weight"].contains(&name))
}
