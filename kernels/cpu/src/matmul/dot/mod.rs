//! Multiplies a tile by tokens. The two kernels are written once, against [`Dot`], which each instruction set implements.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::format::WeightType;
use super::tile::{Lanes, Tile, Token, Totals};
use super::upcoming::Upcoming;
use crate::Isa;

/// Arithmetic on 16 lanes, one for each row of a tile.
///
/// Every method needs its instruction set, and is inlined into a function that has it.
trait Dot {
    type Ints: Copy;
    /// A short sum of byte products, which may be held in 16-bit halves.
    type Run: Copy;
    /// Whether a run is a 32-bit sum, which no number of steps can overflow.
    const WIDE: bool;

    unsafe fn load(lanes: *const Lanes<u32>) -> Self::Ints;
    unsafe fn splat(word: i32) -> Self::Ints;
    /// Starts a run: each lane's four unsigned codes times the four signed bytes of `inputs`.
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run;
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run;
    unsafe fn add(sums: Self::Ints, run: Self::Run) -> Self::Ints;
    /// `sums + run * scale`, where each lane of `scales` holds its scale twice, as i16.
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints;
    /// Adds the products of each lane's two i16 with those of `pair`.
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints;
    /// `totals += sums * (factors * scale)`, with a rounding for the inner product and one for the rest.
    unsafe fn accumulate(totals: *mut Totals, sums: Self::Ints, factors: *const Lanes<f32>, scale: f32);
}

/// Adds a tile times each of `count` tokens to that token's totals. `blocks` counts the tile's blocks of 32 columns.
/// It takes a step of `Upcoming` for each block and each [`TOKENS`].
pub type Multiply = unsafe fn(
    tile: *const Tile,
    blocks: usize,
    tokens: *const Token,
    count: usize,
    totals: *mut Totals,
    upcoming: &mut Upcoming,
);

/// The tokens that share a load of the tile.
pub const TOKENS: usize = 4;

trait Kernel {
    unsafe fn run<D: Dot, const T: usize>(
        tile: *const Tile,
        blocks: usize,
        tokens: *const Token,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    );
}

#[inline(always)]
unsafe fn all_tokens<D: Dot, K: Kernel>(
    tile: *const Tile,
    blocks: usize,
    tokens: *const Token,
    count: usize,
    totals: *mut Totals,
    upcoming: &mut Upcoming,
) {
    let whole = count - count % TOKENS;
    for first in (0..whole).step_by(TOKENS) {
        K::run::<D, TOKENS>(tile, blocks, tokens.add(first), totals.add(first), upcoming);
    }
    match count - whole {
        1 => K::run::<D, 1>(tile, blocks, tokens.add(whole), totals.add(whole), upcoming),
        2 => K::run::<D, 2>(tile, blocks, tokens.add(whole), totals.add(whole), upcoming),
        3 => K::run::<D, 3>(tile, blocks, tokens.add(whole), totals.add(whole), upcoming),
        _ => {}
    }
}

/// A loop within `0..8`, written out. The compiler leaves loops of this size rolled, which costs about a tenth.
macro_rules! unrolled {
    ($index:ident in $first:literal..$end:expr => $body:block) => {
        unrolled!(@each $index, $first..$end, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $range:expr, $body:block, $($value:literal)*) => {
        $(if $range.contains(&$value) {
            let $index: usize = $value;
            $body
        })*
    };
}

/// The word at byte `offset` of a token.
#[inline(always)]
unsafe fn word(token: *const Token, offset: usize) -> i32 {
    token.cast::<u8>().add(offset).cast::<i32>().read()
}

/// Each token's sum over `count` steps from `first`.
#[inline(always)]
unsafe fn runs<D: Dot, const T: usize>(
    tile: *const Tile,
    tokens: *const Token,
    first: usize,
    count: usize,
) -> [D::Run; T] {
    let steps = (&raw const (*tile).codes).cast::<Lanes<u32>>();
    let codes = D::load(steps.add(first));
    let mut runs = [D::first(codes, word(tokens, 4 * first)); T];
    for token in 1..T {
        runs[token] = D::first(codes, word(tokens.add(token), 4 * first));
    }
    unrolled!(step in 1..count => {
        let codes = D::load(steps.add(first + step));
        for token in 0..T {
            runs[token] = D::next(runs[token], codes, word(tokens.add(token), 4 * (first + step)));
        }
    });
    runs
}

/// For K-quants, whose groups of `GROUP` steps have integer scales. `RUN` steps of their codes fit 16 bits.
struct Grouped<const GROUP: usize, const RUN: usize>;

impl<const GROUP: usize, const RUN: usize> Kernel for Grouped<GROUP, RUN> {
    #[inline(always)]
    unsafe fn run<D: Dot, const T: usize>(
        tile: *const Tile,
        _: usize,
        tokens: *const Token,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        let length = if D::WIDE { GROUP } else { RUN };
        let mut sums = [D::splat(0); T];
        for block in 0..8 {
            upcoming.step();
            unrolled!(index in 0..8 / length => {
                let first = 8 * block + index * length;
                let runs = runs::<D, T>(tile, tokens, first, length);
                let scales = D::load((&raw const (*tile).scales).cast::<Lanes<u32>>().add(first / GROUP));
                for token in 0..T {
                    sums[token] = D::add_scaled(sums[token], runs[token], scales);
                }
            });
        }
        let group_sums = if GROUP == 8 { Token::SUMS_OF_32 } else { Token::SUMS_OF_16 };
        for token in 0..T {
            let mut mins = D::splat(0);
            for pair in 0..32 / GROUP {
                mins = D::add_pairs(
                    mins,
                    D::load(&raw const (*tile).mins[pair]),
                    word(tokens.add(token), group_sums + 4 * pair),
                );
            }
            let scale = (*tokens.add(token)).scales[0];
            D::accumulate(totals.add(token), sums[token], &raw const (*tile).factors[0], scale);
            D::accumulate(totals.add(token), mins, &raw const (*tile).factors[1], -scale);
        }
    }
}

/// For types with a float scale for each block of 8 steps. `RUN` steps of their codes fit 16 bits.
struct Blocked<const RUN: usize>;

impl<const RUN: usize> Kernel for Blocked<RUN> {
    #[inline(always)]
    unsafe fn run<D: Dot, const T: usize>(
        tile: *const Tile,
        blocks: usize,
        tokens: *const Token,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        let length = if D::WIDE { 8 } else { RUN };
        for block in 0..blocks.min(8) {
            upcoming.step();
            let mut sums = [D::splat(0); T];
            unrolled!(index in 0..8 / length => {
                let runs = runs::<D, T>(tile, tokens, 8 * block + index * length, length);
                for token in 0..T {
                    let before = if index == 0 { D::splat((*tokens.add(token)).sums[block]) } else { sums[token] };
                    sums[token] = D::add(before, runs[token]);
                }
            });
            for token in 0..T {
                D::accumulate(
                    totals.add(token),
                    sums[token],
                    &raw const (*tile).factors[block],
                    (*tokens.add(token)).scales[block],
                );
            }
        }
    }
}

/// A run is as long as `steps * 2 * largest code * 127` stays below 32768.
pub fn choose(isa: Isa, kind: WeightType) -> Multiply {
    match kind {
        WeightType::Q4_K => entry::<Grouped<8, 8>>(isa),
        WeightType::Q5_K => entry::<Grouped<8, 4>>(isa),
        WeightType::Q6_K => entry::<Grouped<4, 2>>(isa),
        WeightType::Q4_0 => entry::<Blocked<8>>(isa),
        WeightType::MXFP4 => entry::<Blocked<4>>(isa),
        WeightType::Q8_0 | WeightType::IQ4_NL | WeightType::IQ4_XS => entry::<Blocked<1>>(isa),
    }
}

#[cfg(target_arch = "aarch64")]
use neon::entry;
#[cfg(target_arch = "x86_64")]
use x86::entry;
