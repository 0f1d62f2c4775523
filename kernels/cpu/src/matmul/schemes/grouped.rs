//! For types whose block is a whole tile's width, with an integer scale for each group of `GROUP` steps.
//!
//! With `MINS`, a weight is `factors[0] * scale * code - factors[1] * min`.
//! Without, it is `factors[0] * (scale * code + min)`, where the min takes back the code that stands for zero.
//! `scale * code` must fit an i16.

use super::{Scaling, Scheme, accumulate, lanes, prefetch_for, run_length, runs};
use crate::matmul::tile::{BLOCKS, Tile, Token, Totals};
use crate::matmul::upcoming::Upcoming;
use crate::simd::{Simd, unrolled};

pub struct Grouped<const GROUP: usize, const RUN: usize, const MINS: bool>;

impl<const GROUP: usize, const RUN: usize, const MINS: bool> Scheme for Grouped<GROUP, RUN, MINS> {
    const SCALING: Scaling = Scaling::Groups(GROUP);
    const RUN: usize = RUN;
    const HAS_MINS: bool = MINS;

    #[inline(always)]
    unsafe fn multiply<S: Simd, const T: usize>(
        tile: *const Tile,
        _: usize,
        tokens: [*const Token; T],
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        let length = run_length::<S, Self>();
        let mut sums = [S::splat_int(0); T];
        for block in 0..BLOCKS {
            prefetch_for::<T>(upcoming);
            unrolled!(index in 0..8 / run_length::<S, Self>() => {
                let runs = runs::<S, Self, T>(tile, tokens, 8 * block + index * length);
                let scales = lanes::<S, _>(&raw const (*tile).scales, 8 / GROUP * block + index * length / GROUP);
                for token in 0..T {
                    sums[token] = S::add_scaled(sums[token], runs[token], scales);
                }
            });
        }
        unrolled!(token in 0..T => {
            add_groups::<S, Self>(tile, *tokens.get_unchecked(token), *sums.get_unchecked(token), totals.add(token));
        });
    }
}

/// Adds one token's scaled integer `sums` over a tile, and the mins, to its totals.
#[inline(always)]
pub unsafe fn add_groups<S: Simd, C: Scheme>(
    tile: *const Tile,
    token: *const Token,
    sums: S::Ints,
    totals: *mut Totals,
) {
    let (group_sums, pairs) =
        if let Scaling::Groups(8) = C::SCALING { (Token::SUMS_OF_32, 4) } else { (Token::SUMS_OF_16, 8) };
    let mut mins = if C::HAS_MINS { S::splat_int(0) } else { sums };
    for pair in 0..pairs {
        mins =
            S::add_pairs(mins, lanes::<S, _>(&raw const (*tile).mins, pair), Token::word(token, group_sums + 4 * pair));
    }
    let scale = (*token).scales[0];
    accumulate::<S>(totals, if C::HAS_MINS { sums } else { mins }, (*tile).factors[0].as_ptr(), scale);
    if C::HAS_MINS {
        accumulate::<S>(totals, mins, (*tile).factors[1].as_ptr(), -scale);
    }
}
