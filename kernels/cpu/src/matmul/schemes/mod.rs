//! The two ways in which a tile is multiplied by tokens. Each quantized type names one.

mod blocked;
mod grouped;

pub use blocked::Blocked;
pub use grouped::Grouped;
#[cfg(target_arch = "x86_64")]
pub use {blocked::add_block, grouped::add_groups};

use super::tile::{Tile, Token, Totals};
use super::upcoming::Upcoming;
use crate::Isa;
use crate::simd::{Lanes, Simd, outlined, unrolled, with_simd};

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Scaling {
    /// Integer scales for groups of this many steps.
    Groups(usize),
    Blocks,
}

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub trait Scheme {
    const SCALING: Scaling;
    /// The steps whose products fit 16 bits: `RUN * 2 * largest code * 127` is below 32768.
    const RUN: usize = 1;
    const HAS_MINS: bool = false;

    /// Adds the first `blocks` eights of steps, times each token, to its totals.
    unsafe fn multiply<S: Simd, const T: usize>(
        tile: *const Tile,
        blocks: usize,
        tokens: [*const Token; T],
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    );
}

/// A tile, and the tokens that pass over it.
pub struct Task<'a> {
    pub tile: *const Tile,
    pub blocks: usize,
    pub tokens: *const Token,
    /// Which of `tokens`.
    pub picks: &'a [u32],
    /// One for each pick.
    pub totals: *mut Totals,
}

pub type Multiply = unsafe fn(&Task<'_>, &mut Upcoming);

/// For each block and each four tokens.
pub const PREFETCHES: usize = 3;

pub fn multiplier<C: Scheme>(isa: Isa) -> Multiply {
    with_simd!(isa, S => all_tokens::<S, C>)
}

unsafe fn all_tokens<S: Simd, C: Scheme>(task: &Task<'_>, upcoming: &mut Upcoming) {
    outlined!(S, {
        let (mut done, mut ahead) = (0, *upcoming);
        if const { S::ROOMY } {
            done = tokens_by::<S, C, 8>(task, done, &mut ahead);
        }
        done = tokens_by::<S, C, 4>(task, done, &mut ahead);
        match task.picks.len() - done {
            1 => tokens_at::<S, C, 1>(task, done, &mut ahead),
            2 => tokens_at::<S, C, 2>(task, done, &mut ahead),
            3 => tokens_at::<S, C, 3>(task, done, &mut ahead),
            _ => done,
        };
        *upcoming = ahead;
    })
}

/// Multiplies `T` tokens at a time from `first` on, and returns the first that is left.
#[inline(always)]
unsafe fn tokens_by<S: Simd, C: Scheme, const T: usize>(
    task: &Task<'_>,
    mut first: usize,
    ahead: &mut Upcoming,
) -> usize {
    while task.picks.len() - first >= T {
        first = tokens_at::<S, C, T>(task, first, ahead);
    }
    first
}

#[inline(always)]
unsafe fn tokens_at<S: Simd, C: Scheme, const T: usize>(task: &Task<'_>, first: usize, ahead: &mut Upcoming) -> usize {
    let mut tokens = [task.tokens; T];
    for token in 0..T {
        tokens[token] = task.tokens.add(*task.picks.get_unchecked(first + token) as usize);
    }
    C::multiply::<S, T>(task.tile, task.blocks, tokens, task.totals.add(first), ahead);
    first + T
}

#[inline(always)]
unsafe fn prefetch_for<const T: usize>(upcoming: &mut Upcoming) {
    upcoming.advance((PREFETCHES * T).div_ceil(4).max(PREFETCHES));
}

/// Entry `index` of one of a tile's arrays.
#[inline(always)]
unsafe fn lanes<S: Simd, A>(array: *const A, index: usize) -> S::Ints {
    S::load_ints(array.cast::<Lanes<u32>>().add(index))
}

/// The steps of a run. They never pass the end of a group or a block.
const fn run_length<S: Simd, C: Scheme>() -> usize {
    match C::SCALING {
        _ if !S::WIDE => C::RUN,
        Scaling::Groups(steps) => steps,
        Scaling::Blocks => 8,
    }
}

/// Each token's sum over the run that starts at step `first`.
#[inline(always)]
unsafe fn runs<S: Simd, C: Scheme, const T: usize>(
    tile: *const Tile,
    tokens: [*const Token; T],
    first: usize,
) -> [S::Run; T] {
    let codes = lanes::<S, _>(&raw const (*tile).codes, first);
    let mut runs = [S::first(codes, Token::word(tokens[0], 4 * first)); T];
    for token in 1..T {
        runs[token] = S::first(codes, Token::word(tokens[token], 4 * first));
    }
    unrolled!(step in 1..run_length::<S, C>() => {
        let codes = lanes::<S, _>(&raw const (*tile).codes, first + step);
        for token in 0..T {
            runs[token] = S::next(runs[token], codes, Token::word(tokens[token], 4 * (first + step)));
        }
    });
    runs
}

/// `totals += sums * (factors * scale)`, with a rounding for the inner product and one for the rest.
#[inline(always)]
unsafe fn accumulate<S: Simd>(totals: *mut Totals, sums: S::Ints, factors: *const f32, scale: f32) {
    let factors = S::mul(S::load(factors), S::splat(scale));
    S::store(totals.cast(), S::mul_add(S::to_floats(sums), factors, S::load(totals.cast())));
}
