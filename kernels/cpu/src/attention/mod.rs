//! Flash attention over a q8_0 or f16 cache, for 0002 and 0009.
//!
//! The query heads of a GQA group, and a block of tokens, share each tile of K and V. Tiles lie at fixed columns and a
//! hidden cell adds an exact zero, so a row's bits depend on neither the other rows, the padding nor the threads.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
mod plan;

use crate::{Isa, Team};

pub const MAX_HEAD_SIZE: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheType {
    Q8_0,
    F16,
}

impl CacheType {
    pub fn takes_head_size(self, size: usize) -> bool {
        let step = if self == Self::Q8_0 { 32 } else { 16 };
        (step..=MAX_HEAD_SIZE).contains(&size) && size.is_multiple_of(step)
    }

    pub fn row_bytes(self, head_size: usize) -> usize {
        if self == Self::Q8_0 { head_size / 32 * 34 } else { head_size * 2 }
    }
}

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
}

/// How threads share a call. The two round differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// By heads and tokens, for prefill.
    Rows,
    /// Also by ranges of columns, for batches that have too few rows to share.
    Columns,
}

#[derive(Debug, Clone, Copy)]
pub struct Attention(());

impl Attention {
    /// Every x86 set runs the AVX2 form; there is no NEON one.
    pub fn new(isa: Isa) -> Option<Self> {
        (isa != Isa::Neon && isa.is_present()).then_some(Self(()))
    }

    pub fn work_size(self, problem: &Problem, split: Split, threads: usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        return avx2::work_size(&plan::Plan::new(problem, split, threads));
        #[cfg(not(target_arch = "x86_64"))]
        unreachable!("no attention kernel for {problem:?}, {split:?}, {threads}")
    }

    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the buffer holds [`Self::work_size`] bytes.
    /// The pointers cover their shapes, no count is 0, each cache takes its head size, and the KV heads and KV
    /// sequences divide the heads and sequences.
    pub unsafe fn run(self, problem: &Problem, split: Split, team: &Team<'_>) {
        #[cfg(target_arch = "x86_64")]
        return avx2::run(&plan::Plan::new(problem, split, team.size), team);
        #[cfg(not(target_arch = "x86_64"))]
        unreachable!("no attention kernel for {problem:?}, {split:?}, {}", team.size)
    }
}
