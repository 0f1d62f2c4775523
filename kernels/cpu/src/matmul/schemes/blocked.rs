//! For types with a float scale for each block of 32 columns.
//!
//! With `MINS`, a weight is `factors[block] * code + mins[block]`. Without, it is `factors[block] * (code - zero code)`.

use super::{Scaling, Scheme, accumulate, prefetch_for, run_length, runs};
use crate::matmul::tile::{BLOCKS, Tile, Token, Totals};
use crate::matmul::upcoming::Upcoming;
use crate::simd::{Simd, unrolled};

pub struct Blocked<const RUN: usize, const MINS: bool>;

impl<const RUN: usize, const MINS: bool> Scheme for Blocked<RUN, MINS> {
    const SCALING: Scaling = Scaling::Blocks;
    const RUN: usize = RUN;
    const HAS_MINS: bool = MINS;

    #[inline(always)]
    unsafe fn multiply<S: Simd, const T: usize>(
        tile: *const Tile,
        blocks: usize,
        tokens: [*const Token; T],
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        let length = run_length::<S, Self>();
        for block in 0..blocks.min(BLOCKS) {
            prefetch_for::<T>(upcoming);
            let mut sums = [S::splat_int(0); T];
            unrolled!(index in 0..8 / run_length::<S, Self>() => {
                let runs = runs::<S, Self, T>(tile, tokens, 8 * block + index * length);
                for token in 0..T {
                    let starts = index == 0 && !MINS;
                    let before = if starts { S::splat_int((*tokens[token]).sums[block]) } else { sums[token] };
                    sums[token] = S::add_run(before, runs[token]);
                }
            });
            for token in 0..T {
                add_block::<S, Self>(tile, block, tokens[token], sums[token], totals.add(token));
            }
        }
    }
}

/// Adds one token's integer `sums` over a block to its totals.
#[inline(always)]
pub unsafe fn add_block<S: Simd, C: Scheme>(
    tile: *const Tile,
    block: usize,
    token: *const Token,
    sums: S::Ints,
    totals: *mut Totals,
) {
    let scale = (*token).scales[block];
    accumulate::<S>(totals, sums, (*tile).factors[block].as_ptr(), scale);
    if C::HAS_MINS {
        accumulate::<S>(totals, S::splat_int((*token).sums[block]), (*tile).mins[block].as_ptr().cast(), scale);
    }
}
