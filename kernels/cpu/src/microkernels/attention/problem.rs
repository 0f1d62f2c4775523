//! What one attention call reads and writes.

use crate::formats::caches::CacheType;

/// The positions that are unpacked and scored at once.
pub const TILE: usize = 128;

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
    /// Whether a cache of 16-bit or 8-bit floats is multiplied in 16-bit integers, which is faster from a few rows on.
    pub may_round: bool,
}

impl Problem {
    pub(crate) fn mask_row(&self, token: usize, sequence: usize) -> Option<*const u16> {
        self.mask.map(|rows| rows.at(token, 0, sequence % self.mask_sequences).cast())
    }

    pub(crate) fn kv_sequence(&self, sequence: usize) -> usize {
        sequence / (self.sequences / self.kv_sequences)
    }

    /// ALiBi's factor on the mask.
    pub(crate) fn slope(&self, head: usize) -> f32 {
        if self.max_bias <= 0.0 {
            return 1.0;
        }
        let whole = 1 << self.heads.ilog2();
        let steps = if head < whole { (head + 1) as f32 } else { (head - whole) as f32 + 0.5 };
        (-self.max_bias * steps / whole as f32).exp2()
    }
}
