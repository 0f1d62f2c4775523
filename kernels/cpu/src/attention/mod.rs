//! Flash attention straight from a cache of any type, for any number of rows.
//!
//! ```text
//! a sequence's positions   0     128   256   384   512   640 …
//! tiles                    |-----|-----|-----|-----|-----|--      each updates a row's running softmax
//! ranges                   |-----------|-----------|--------      each starts a new one; they are merged in order
//! ```
//!
//! Tiles and ranges lie at fixed positions, wherever the cells are (`order`), and a hidden cell adds an exact zero.
//! Threads may share a row's ranges or not (`plan`), and the merges are the same. So a row's bits depend only on its
//! query and on the cells that it sees. `walk` sends each tile through scores, `softmax` and values, in `integers` for a
//! quantized cache and in `floats` for the others. The heads of a GQA group, and a block of tokens, share each tile.

mod caches;
mod floats;
mod integers;
mod mask;
mod order;
mod plan;
mod softmax;
mod walk;

pub use caches::CacheType;
pub use order::Order;

use crate::simd::with_simd;
use crate::{Isa, Team};

pub const MAX_HEAD_SIZE: usize = 1024;

/// The positions that are unpacked and scored at once.
const TILE: usize = 128;

/// Contiguous rows, with the byte strides of the three outer dimensions.
#[derive(Debug, Clone, Copy)]
pub struct Rows {
    pub data: *const u8,
    pub strides: [usize; 3],
}

impl Rows {
    pub fn at(&self, row: usize, head: usize, sequence: usize) -> *const u8 {
        self.data.wrapping_add(row * self.strides[0] + head * self.strides[1] + sequence * self.strides[2])
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Cache {
    /// By cell, KV head and KV sequence.
    pub rows: Rows,
    pub kind: CacheType,
    pub head_size: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Problem {
    /// f32, by token, head and sequence.
    pub q: Rows,
    pub k: Cache,
    pub v: Cache,
    /// f16 rows of `columns`, by token and sequence; sequences wrap around at `mask_sequences`.
    pub mask: Option<Rows>,
    pub mask_sequences: usize,
    /// For each sequence an i32 row of `columns`: the cell behind each column, negative for padding.
    pub kv_rows: Option<Rows>,
    /// One logit for each head.
    pub sinks: Option<*const f32>,
    /// Contiguous f32 rows, by head, token and sequence.
    pub out: *mut f32,
    pub tokens: usize,
    pub columns: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub sequences: usize,
    pub kv_sequences: usize,
    pub scale: f32,
    /// 0 for none.
    pub softcap: f32,
    /// ALiBi's; 0 for none.
    pub max_bias: f32,
}

impl Problem {
    fn mask_row(&self, token: usize, sequence: usize) -> Option<*const u16> {
        self.mask.map(|rows| rows.at(token, 0, sequence % self.mask_sequences).cast())
    }

    /// ALiBi's factor on the mask.
    fn slope(&self, head: usize) -> f32 {
        if self.max_bias <= 0.0 {
            return 1.0;
        }
        let whole = 1 << self.heads.ilog2();
        let steps = if head < whole { (head + 1) as f32 } else { (head - whole) as f32 + 0.5 };
        (-self.max_bias * steps / whole as f32).exp2()
    }
}

/// How threads may share a call. Both give the same bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// By heads and tokens, for prefill.
    Rows,
    /// Also by ranges of positions, for batches that have too few rows to share.
    Columns,
}

#[derive(Debug, Clone, Copy)]
pub struct Attention(Isa);

impl Attention {
    pub fn new(isa: Isa) -> Option<Self> {
        isa.is_present().then_some(Self(isa))
    }

    pub fn work_size(self, problem: &Problem, split: Split, threads: usize) -> usize {
        walk::work_size(&plan::Limits::new(problem, split, threads))
    }

    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the buffer holds [`Self::work_size`] bytes.
    /// The pointers cover their shapes, no count is 0, each cache takes its head size, the KV heads and KV
    /// sequences divide the heads and sequences, and `order` was made for this problem's mask.
    pub unsafe fn run(self, problem: &Problem, order: &Order, split: Split, team: &Team<'_>) {
        let plan = plan::Plan::new(plan::Limits::new(problem, split, team.size), order);
        with_simd!(self.0, S => walk::run::<S>(&plan, team));
    }
}
