//! Calls of one variant share a first-use check. Each call makes its own, so that takes no allocation and no formatting.

use std::fmt;

use super::abi::{GemmPlan, Operands};

/// `MAX_MEMBERS` of `mmvk.cu`.
pub(super) const MAX_GROUP: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tokens {
    Exactly(usize),
    UpTo(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Variant {
    Matmuls {
        /// Each one's type and rows.
        weights: [Option<(&'static str, usize)>; MAX_GROUP],
        columns: usize,
        tokens: Tokens,
        gemm: Option<GemmPlan>,
    },
    Attention {
        cache: &'static str,
        heads: usize,
        kv_heads: usize,
        head_size: usize,
        most_cells: usize,
        most_sequences: usize,
        tokens: Tokens,
    },
    DeltaNet {
        heads: usize,
        head_size: usize,
        states: i32,
    },
}

impl Variant {
    /// What it multiplies in, if it is a GEMM.
    pub fn operands(&self) -> Option<Operands> {
        if let Self::Matmuls { gemm: Some(plan), .. } = self { Some(plan.operands) } else { None }
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(count) => write!(f, "{count} tokens"),
            Self::UpTo(count) => write!(f, "tokens to {count}"),
        }
    }
}

/// The name under which a check's result is saved.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Matmuls { weights, columns, tokens, gemm } => {
                let each: Vec<_> =
                    weights.iter().flatten().map(|(kind, rows)| format!("{kind} {rows}x{columns}")).collect();
                write!(f, "{}, {tokens}", each.join(" + "))?;
                let Some(plan) = gemm else { return Ok(()) };
                let kind = plan.operands.name();
                let detour = if plan.is_direct && !plan.compares_conversions { "" } else { ", dequantized" };
                write!(f, ", {kind}, keep {}, chunks of {}{detour}", plan.keep, plan.chunk_rows)
            }
            Self::Attention { cache, heads, kv_heads, head_size, most_cells, most_sequences, tokens } => {
                write!(f, "{} {heads}/{kv_heads}x{head_size}, cells to {most_cells}, {tokens}", cache.to_uppercase())?;
                if *most_sequences > 1 { write!(f, ", sequences to {most_sequences}") } else { Ok(()) }
            }
            Self::DeltaNet { heads, head_size, states } => write!(f, "{heads} heads of {head_size}, {states} states"),
        }
    }
}
