//! Groups of 16 rows of quantized weights times rounded tokens.
//!
//! The arithmetic is written once, in [`multiply_superblock`]. [`few`] gives it codes straight from packed blocks, and
//! [`many`] unpacks them first.
//!
//! # Safety
//! Columns come in whole blocks, and the tokens were rounded as the format asks.

pub mod few;
pub mod many;

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::unpacked::{Token, Totals};
use crate::formats::block::{Scales, Slot};
use crate::formats::format::{SPAN_COLUMNS, SPAN_STEPS, SUPERBLOCK_SPANS, Scheme};
use crate::vector::{Floats, Ints, Simd, each, unrolled};

/// Where a superblock's codes come from.
trait Codes<V>: Copy {
    const PERIOD: usize;
    /// Whether pairs of steps are [in matrix order](Simd::in_matrix_order).
    const IS_UNPACKED: bool = false;

    unsafe fn at_span(self, group: usize, index: usize) -> impl Span<V>;
}

trait Span<V>: Copy {
    unsafe fn pair_of_steps(self, pair: usize) -> [V; 2];
}

/// Adds the first `spans` of a superblock of `G` groups, times each token, to the totals. `before_span` may prefetch.
#[inline(always)]
unsafe fn multiply_superblock<S: Simd, C: Scheme, W: Codes<S::Ints>, const G: usize, const T: usize>(
    codes: W,
    scales: [&Scales; G],
    spans: usize,
    tokens: [*const Token; T],
    totals: &mut [[Totals; G]; T],
    mut before_span: impl FnMut(usize),
) {
    let sums = [[S::Ints::splat(0); G]; T];
    let mut state = Sums::<S, C, G, T> { sums, tokens, scales, totals, scheme: PhantomData };
    let spans = if C::HAS_INTEGER_SCALES { SUPERBLOCK_SPANS } else { spans.min(SUPERBLOCK_SPANS) };
    for turn in 0..spans / W::PERIOD {
        unrolled!(offset in 0..W::PERIOD => {
            before_span(turn * W::PERIOD + offset);
            state.add_span(codes, turn * W::PERIOD + offset);
        });
    }
    if const { C::HAS_INTEGER_SCALES } {
        state.add_to_totals();
    }
}

/// The integer sums of each token and group: over the superblock so far with integer scales, and else over the steps of one
/// float scale.
struct Sums<'a, S: Simd, C, const G: usize, const T: usize> {
    sums: [[S::Ints; G]; T],
    tokens: [*const Token; T],
    scales: [&'a Scales; G],
    totals: &'a mut [[Totals; G]; T],
    scheme: PhantomData<C>,
}

type Runs<S, const G: usize, const T: usize> = [[MaybeUninit<<S as Simd>::Run>; G]; T];

impl<S: Simd, C: Scheme, const G: usize, const T: usize> Sums<'_, S, C, G, T> {
    /// The steps of a run. They never pass the end of a scale.
    const RUN: usize = if S::HAS_32_BIT_RUNS { C::STEPS } else { C::RUN };

    #[inline(always)]
    unsafe fn add_span<W: Codes<S::Ints>>(&mut self, codes: W, span: usize) {
        let mut runs = [[MaybeUninit::uninit(); G]; T];
        // A loop over the groups would hide the span's number from the compiler, which folds it into shifts and offsets.
        const { assert!(G <= 2) };
        let first = codes.at_span(0, span);
        let second = if const { G > 1 } { codes.at_span(1, span) } else { first };
        unrolled!(pair in 0..4 => {
            let mut steps = [first.pair_of_steps(pair); G];
            if const { G > 1 } {
                steps[G - 1] = second.pair_of_steps(pair);
            }
            if const { S::HAS_MATRIX_PRODUCT && W::IS_UNPACKED } {
                self.add_two_steps::<{ 2 * pair + 1 }>(&steps, span, &mut runs);
            } else {
                self.add_step::<{ 2 * pair }>(&steps, span, &mut runs);
                self.add_step::<{ 2 * pair + 1 }>(&steps, span, &mut runs);
            }
        });
    }

    /// `STEP` is the second of them, and `T` is even.
    #[inline(always)]
    unsafe fn add_two_steps<const STEP: usize>(
        &mut self,
        codes: &[[S::Ints; 2]; G],
        span: usize,
        runs: &mut Runs<S, G, T>,
    ) {
        let (is_first, is_last) = (STEP % Self::RUN == 1, (STEP + 1).is_multiple_of(Self::RUN));
        for first in (0..T / 2).map(|pair| 2 * pair) {
            let inputs =
                each!(at in [0, 1] => Token::word(self.tokens[first + at], SPAN_COLUMNS * span + 4 * (STEP - 1)));
            for group in 0..G {
                let earlier =
                    if is_first { None } else { Some(each!(at in [0, 1] => runs[first + at][group].assume_init())) };
                let mixed = S::matrix_product(earlier, codes[group], inputs);
                [runs[first][group], runs[first + 1][group]] =
                    if is_last { S::separated(mixed) } else { mixed }.map(MaybeUninit::new);
            }
        }
        if is_last {
            self.end_runs::<STEP>(span * (SPAN_STEPS / C::STEPS) + STEP / C::STEPS, runs);
        }
    }

    /// `codes` has each group's pair of steps.
    #[inline(always)]
    unsafe fn add_step<const STEP: usize>(&mut self, codes: &[[S::Ints; 2]; G], span: usize, runs: &mut Runs<S, G, T>) {
        let scale = span * (SPAN_STEPS / C::STEPS) + STEP / C::STEPS;
        for token in 0..T {
            let inputs = Token::word(self.tokens[token], SPAN_COLUMNS * span + 4 * STEP);
            for group in 0..G {
                let (codes, run) = (codes[group][STEP % 2], &mut runs[token][group]);
                run.write(if const { !C::HAS_INTEGER_SCALES && STEP.is_multiple_of(C::STEPS) } {
                    S::first_onto(first_sums::<S, C>(self.tokens[token], scale), codes, inputs)
                } else if const { STEP.is_multiple_of(Self::RUN) } {
                    S::first(codes, inputs)
                } else {
                    S::next(run.assume_init(), codes, inputs)
                });
            }
        }
        if const { (STEP + 1).is_multiple_of(Self::RUN) } {
            self.end_runs::<STEP>(scale, runs);
        }
    }

    #[inline(always)]
    unsafe fn end_runs<const STEP: usize>(&mut self, scale: usize, runs: &Runs<S, G, T>) {
        for token in 0..T {
            for group in 0..G {
                let (run, sums) = (runs[token][group].assume_init(), &mut self.sums[token][group]);
                *sums = if const { C::HAS_INTEGER_SCALES } {
                    S::add_scaled(*sums, run, self.scales[group].scales.get_unchecked(scale).get())
                } else if const { STEP % C::STEPS < Self::RUN } {
                    S::finish(first_sums::<S, C>(self.tokens[token], scale), run)
                } else {
                    S::add_run(*sums, run)
                };
                if const { !C::HAS_INTEGER_SCALES && (STEP + 1).is_multiple_of(C::STEPS) } {
                    let totals = &raw mut self.totals[token][group];
                    add_with_factor::<S, C>(self.scales[group], scale, self.tokens[token], *sums, totals);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_to_totals(&mut self) {
        // With no store in between, the scales are loaded once for all tokens.
        let mut held = *self.totals;
        unrolled!(token in 0..T => {
            unrolled!(group in 0..G => {
                let (sums, totals) = (self.sums.get_unchecked(token), held.get_unchecked_mut(token));
                let (scales, inputs) = (self.scales.get_unchecked(group), *self.tokens.get_unchecked(token));
                add_superblock::<S, C>(scales, inputs, *sums.get_unchecked(group), totals.get_unchecked_mut(group));
            });
        });
        *self.totals = held;
    }
}

/// What the sums for the float scale `index` start from. It takes back the code that stands for zero.
#[inline(always)]
pub unsafe fn first_sums<S: Simd, C: Scheme>(token: *const Token, index: usize) -> S::Ints {
    S::Ints::splat(match C::STEPS {
        _ if C::HAS_MINS => 0,
        SPAN_STEPS => Token::word(token, Token::SUMS_OF_16 + 4 * index),
        _ => Token::word::<i16>(token, Token::SUMS_OF_16 + 2 * index) as u32,
    })
}

/// Adds one token's integer `sums` for the float scale `index` to its totals.
#[inline(always)]
pub unsafe fn add_with_factor<S: Simd, C: Scheme>(
    scales: &Scales,
    index: usize,
    token: *const Token,
    sums: S::Ints,
    totals: *mut Totals,
) {
    let scale = *(*token).scales.get_unchecked(index * C::STEPS / SPAN_STEPS);
    accumulate(totals, sums, scales.factors.get_unchecked(index), scale);
    if const { C::HAS_MINS } {
        let input_sum = S::Ints::splat(*(*token).sums.get_unchecked(index) as u32);
        accumulate(totals, input_sum, scales.mins.get_unchecked(index), scale);
    }
}

/// Adds one token's scaled integer `sums` over a superblock, and the mins, to its totals.
#[inline(always)]
pub unsafe fn add_superblock<S: Simd, C: Scheme>(
    scales: &Scales,
    token: *const Token,
    sums: S::Ints,
    totals: *mut Totals,
) {
    let input_sums = if C::STEPS == SPAN_STEPS { Token::SUMS_OF_32 } else { Token::SUMS_OF_16 };
    let mut mins = if C::HAS_MINS { S::Ints::splat(0) } else { sums };
    for pair in 0..SUPERBLOCK_SPANS * SPAN_STEPS / C::STEPS / 2 {
        mins = S::add_pairs(mins, scales.mins[pair].get(), Token::word(token, input_sums + 4 * pair));
    }
    let scale = (*token).scales[0];
    if const { !C::HAS_MINS } {
        return accumulate(totals, mins, &scales.factors[0], scale);
    }
    let [of_sums, of_mins] = each!(at in [0, 1] => scales.factors[at].get::<S::Ints>().bits_as_floats());
    let product = sums.to_floats().mul_add(of_sums, mins.to_floats().times(of_mins).negated());
    product.mul_add(product.constant(scale), Floats::load(totals.cast())).store(totals.cast());
}

/// `totals += sums * (factors * scale)`, with a rounding for the inner product and one for the rest.
#[inline(always)]
unsafe fn accumulate<V: Ints>(totals: *mut Totals, sums: V, factors: &Slot, scale: f32) {
    let factors = factors.get::<V>().bits_as_floats().scaled(scale);
    sums.to_floats().mul_add(factors, Floats::load(totals.cast())).store(totals.cast());
}
