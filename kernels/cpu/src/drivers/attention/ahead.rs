//! Says which rows of the cache a thread reads next, so that they can be prefetched.

use std::ops::Range;

use super::schedule::{Item, Limits};
use crate::microkernels::attention::lookahead::{Lookahead, Place};

/// The bytes of each cell that are prefetched together. Memory serves longer runs faster, but the rows of two such bands
/// of heads must fit the second-level cache.
const BAND_BYTES: usize = 512;

/// The KV heads of a band.
pub fn band_heads(limits: &Limits<'_>) -> usize {
    let keys = &limits.problem.k;
    BAND_BYTES.div_ceil(keys.kind.row_bytes(keys.head_size))
}

/// For the time that `item` spends on the band from `kv_head` in one of its run's tiles. The next band is of the same
/// tile, of the next one, or of the next item's first.
///
/// # Safety
/// The problem's `kv_rows` covers its shape.
pub unsafe fn look_ahead(
    limits: &Limits<'_>,
    item: &Item<'_>,
    tile: usize,
    kv_head: usize,
    next: Option<&Item<'_>>,
) -> Option<Lookahead> {
    let kv_heads = |item: &Item<'_>| item.heads.start / limits.group..item.heads.end.div_ceil(limits.group);
    let band = |all: Range<usize>| all.start..all.end.min(all.start + band_heads(limits));
    let (own, present) = (kv_heads(item), band(kv_head..kv_heads(item).end));
    let (next, tile, next_heads) = if present.end < own.end {
        (item, tile, present.end..own.end)
    } else if tile + 1 < item.run.ranges[item.ranges.end - 1].end {
        (item, tile + 1, own)
    } else {
        next.map(|next| (next, next.run.ranges[next.ranges.start].start, kv_heads(next)))?
    };
    let cell_at = |position| next.run.tiles.get(tile)?.cell_at(position, limits.problem, next.tokens);
    let first_cell = cell_at(0)?;
    let cell_step = cell_at(1).and_then(|second| second.checked_sub(first_cell)).unwrap_or(1);
    let place = Place { first_cell, cell_step, kv_heads: band(next_heads), kv_sequence: next.run.kv_sequence };
    let rows = item.tokens.len() * item.heads.len().min(limits.group);
    Some(Lookahead::new(limits.problem, &place, rows, present.len()))
}
