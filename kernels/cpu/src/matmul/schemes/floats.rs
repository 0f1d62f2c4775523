//! For float weights, with one column to a step.
//!
//! A tile's even and odd columns are summed apart, so that a single token still has two chains of additions under way.

use super::{Scaling, Scheme, prefetch_for};
use crate::matmul::tile::{STEPS, Tile, Token, Totals};
use crate::matmul::upcoming::Upcoming;
use crate::simd::{Lanes, Simd, unrolled};

pub struct Plain;

impl Scheme for Plain {
    const SCALING: Scaling = Scaling::None;

    #[inline(always)]
    unsafe fn multiply<S: Simd, const T: usize>(
        tile: *const Tile,
        _: usize,
        tokens: [*const Token; T],
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        let columns = (&raw const (*tile).codes).cast::<Lanes<f32>>();
        for parity in 0..2 {
            let mut sums = [S::splat(0.0); T];
            for first in (0..STEPS).step_by(16) {
                prefetch_for::<T>(upcoming);
                unrolled!(index in 0..8 => {
                    let column = first + 2 * index + parity;
                    let weights = S::load(columns.add(column).cast());
                    for token in 0..T {
                        sums[token] = S::mul_add(weights, S::splat(Token::word(tokens[token], 4 * column)), sums[token]);
                    }
                });
            }
            for token in 0..T {
                let totals = totals.add(token).cast();
                S::store(totals, S::add(S::load(totals), sums[token]));
            }
        }
    }
}
