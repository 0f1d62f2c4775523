//! K·Q for many rows over a cache of floats, as [outer products](crate::microkernels::outer) in which a lane is a cell.

use super::lookahead::{Lookahead, UNPACKING};
use super::mask::Cells;
use super::softmax::{Row, Scores};
use crate::formats::elements::Element;
use crate::microkernels::outer;
use crate::vector::{Baseline, Floats, LANES, Simd, each, outlined};

/// The rows that share a load of keys. It divides a batch of rows.
const ROWS: usize = 6;

/// The kernel for a few rows has this many lanes.
const CHAINS: usize = 8;

/// Writes the keys, which have `size` dimensions, to `tile`.
pub unsafe fn transpose<E: Element>(tile: *mut f32, size: usize, keys: &Cells, lookahead: &mut Lookahead) {
    outlined!(Baseline, {
        for (first, rows) in keys.by::<8>() {
            lookahead.advance(UNPACKING * 8 * size);
            outer::transpose::<E, CHAINS>(outer::eight_rows(tile, first, size), size, rows, 0, size);
        }
    })
}

/// Writes each row's dot products with the first `count` keys. `scores` has space for whole sixes of rows.
pub unsafe fn score<S: Simd>(
    tile: *const f32,
    size: usize,
    count: usize,
    rows: &[Row],
    scores: *mut Scores,
    lookahead: &mut Lookahead,
) {
    let mut first = 0;
    while first < count {
        let (keys, scores) = (tile.add(first * size), scores.byte_add(4 * first));
        let cells = match (count - first) / LANES {
            4.. if const { S::REGISTERS > 16 } => outlined!(S, score_cells::<S, 4>(keys, size, rows, scores)),
            2.. if const { S::REGISTERS > 16 } => outlined!(S, score_cells::<S, 2>(keys, size, rows, scores)),
            _ => outlined!(S, score_cells::<S, 1>(keys, size, rows, scores)),
        };
        lookahead.advance(rows.len() * cells * size);
        first += cells;
    }
}

/// Takes `N` groups of cells, and returns how many cells that is.
#[inline(always)]
unsafe fn score_cells<S: Simd, const N: usize>(
    keys: *const f32,
    size: usize,
    rows: &[Row],
    scores: *mut Scores,
) -> usize {
    for first in (0..rows.len()).step_by(ROWS) {
        let queries = each!(row in [0, 1, 2, 3, 4, 5] => rows[(first + row).min(rows.len() - 1)].query.cast::<f32>());
        let sums = outer::products::<S, CHAINS, ROWS, N>(keys, size, queries, |_| ());
        for row in 0..ROWS {
            for group in 0..N {
                sums[row][group].store(scores.add(first + row).cast::<f32>().add(group * LANES));
            }
        }
    }
    N * LANES
}
