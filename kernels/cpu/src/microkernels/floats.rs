//! Weights that are floats, which need no unpacking and are multiplied where they lie.
//!
//! ```text
//! row of weights   | w0 w1 … w15 | w16 w17 … w31 | …      lane i sums the columns i, i + 16, i + 32, …
//! token            | x0 x1 … x15 | x16 x17 … x31 | …      and the 16 lanes are added up after each block of columns
//! ```
//!
//! With BF16, lane i takes the pair of columns 2i + 1 and 2i, in that order, and the token is rounded to BF16 as in the base.
//! That is what AVX-512's BF16 dot product computes, so CPUs with and without it give the same bits.

use std::marker::PhantomData;

use super::panel::{PANEL_GROUPS, Panel};
use super::prefetcher::{LINE, Prefetcher};
use crate::formats::block::GROUP_ROWS;
use crate::formats::elements::Element;
use crate::vector::{Baseline, Floats, Floats8, Ints, Lanes, Simd, each, outlined};

/// The columns of one step. A token is padded with zeros to whole steps.
pub const STEP: usize = 32;
const ROWS: usize = 4;

/// A few tokens' values for so many columns stay in the first-level cache.
pub const BLOCK_COLUMNS: usize = 512;

/// The last line keeps tokens out of each other's cache sets.
pub fn token_floats(columns: usize) -> usize {
    columns.next_multiple_of(STEP) + 16
}

/// To the nearest. The dot product takes a subnormal for zero.
#[inline(always)]
fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = if value.is_nan() { bits | 1 << 22 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    (if value.abs() < f32::MIN_POSITIVE { 0 } else { rounded >> 16 }) as u16
}

/// Fills the rest of `token` with zeros.
pub unsafe fn round_to_bf16<S: Simd>(values: &[f32], token: &mut [u16]) {
    let (used, padding) = token.split_at_mut(values.len());
    outlined!(
        S,
        for (to, value) in used.iter_mut().zip(values) {
            *to = to_bf16(*value);
        }
    );
    padding.fill(0);
}

/// Writes whole eights of floats.
pub unsafe fn widen_f16(values: *const u16, token: *mut f32, count: usize) {
    outlined!(Baseline, {
        let (whole, mut last) = (count / 8 * 8, [0u16; 8]);
        (0..whole).step_by(8).for_each(|at| Floats8::load_f16(values.add(at).cast()).store(token.add(at)));
        values.add(whole).copy_to_nonoverlapping(last.as_mut_ptr(), count - whole);
        Floats8::load_f16(last.as_ptr().cast()).store(token.add(whole));
    })
}

/// How weights of one type are multiplied in registers of one width.
trait Product {
    type Register: Floats;
    type Element: Element;
    /// The products that a step takes in each lane.
    const HALVES: usize = 2;

    /// One BF16 of each lane's pair.
    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, is_odd: bool) -> Self::Register {
        let pairs = <Self::Register as Floats>::Ints::load(from);
        if is_odd { pairs.and(0xffff_0000) } else { pairs.shift_left(16) }.bits_as_floats()
    }

    #[inline(always)]
    unsafe fn add(sum: Self::Register, weights: Self::Register, inputs: Self::Register) -> Self::Register {
        weights.mul_add(inputs, sum)
    }
}

struct MultiplyAdd<R, E>(PhantomData<(R, E)>);

impl<R: Floats, E: Element> Product for MultiplyAdd<R, E> {
    type Register = R;
    type Element = E;
}

/// The tokens are F32, or BF16 for BF16 weights, and lie [`token_floats`] apart.
pub unsafe fn multiply<S: Simd, E: Element>(panel: &Panel<'_>) {
    outlined!(
        S,
        if const { S::REGISTERS > 16 } {
            all_tokens::<MultiplyAdd<S::Floats, E>>(panel)
        } else {
            all_tokens::<MultiplyAdd<Floats8, E>>(panel)
        }
    )
}

#[cfg(target_arch = "x86_64")]
pub use self::bf16_pairs::{has_bf16_product, multiply_in_bf16_pairs};

/// AVX-512's BF16 dot product.
#[cfg(target_arch = "x86_64")]
mod bf16_pairs {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    use super::{Panel, Product, all_tokens};
    use crate::formats::elements::Bf16;
    use crate::vector::{Features, Floats, Floats16, outlined};

    struct Pairs;

    impl Product for Pairs {
        type Register = Floats16;
        type Element = Bf16;
        const HALVES: usize = 1;

        #[inline(always)]
        unsafe fn load_bf16(from: *const u8, _: bool) -> Floats16 {
            Floats16::load(from.cast())
        }

        #[inline(always)]
        unsafe fn add(sum: Floats16, weights: Floats16, inputs: Floats16) -> Floats16 {
            let [weights, inputs] = std::mem::transmute::<[Floats16; 2], [__m512bh; 2]>([weights, inputs]);
            Floats16(_mm512_dpbf16_ps(sum.0, weights, inputs))
        }
    }

    pub unsafe fn multiply_in_bf16_pairs(panel: &Panel<'_>) {
        outlined!(with Features::Avx512Bf16, {
                all_tokens::<Pairs>(panel);
        })
    }

    /// Whether the CPU has it, and it rounds as Intel's manual says: the odd product first, and then the even.
    pub fn has_bf16_product() -> bool {
        unsafe fn rounds_twice() -> bool {
            outlined!(with Features::Avx512Bf16, {
                        // 2^24 + 1 + 2 is 2^24 + 2 in that order. It is 2^24 + 4 in the other, or when rounded once.
                        let lanes = |bits: u32| Floats16::splat(f32::from_bits(std::hint::black_box(bits)));
                        let sum = Pairs::add(lanes(16_777_216f32.to_bits()), lanes(0x3f80_4000), lanes(0x3f80_3f80));
                        _mm512_cvtss_f32(sum.0) == 16_777_218.0
            })
        }
        // SAFETY: the CPU has the instruction.
        static HAS: LazyLock<bool> =
            LazyLock::new(|| is_x86_feature_detected!("avx512bf16") && unsafe { rounds_twice() });
        *HAS
    }
}

const fn step_bytes<P: Product>() -> usize {
    STEP * P::Element::BYTES
}

/// A token has four sums in registers: of four rows, or of the low and the high lanes of two.
const fn rows_at_once<P: Product>() -> usize {
    ROWS * P::Register::LANES / 16
}

/// With both halves of a step in one turn of the loop, the compiler runs out of registers. BF16's share their loads.
const fn turns<P: Product>() -> usize {
    if P::Element::IS_BF16 { 1 } else { 2 }
}

const fn prefetches_of_turn<P: Product>() -> usize {
    (rows_at_once::<P>() * step_bytes::<P>() / turns::<P>()).div_ceil(LINE)
}

#[inline(always)]
unsafe fn all_tokens<P: Product>(panel: &Panel<'_>) {
    // As many tokens as leave their sums in registers.
    let most = match P::Register::LANES {
        16 => 6,
        _ if P::Element::IS_BF16 => 2,
        _ => 3,
    };
    let (count, groups) = (panel.input_rows.len(), panel.input_rows.len().div_ceil(most));
    let turns = groups * panel.rows.len().div_ceil(rows_at_once::<P>()) * panel.columns.div_ceil(STEP) * turns::<P>();
    let mut prefetcher = panel.prefetcher(turns * prefetches_of_turn::<P>());
    for group in 0..groups {
        let first = group * count / groups;
        match (group + 1) * count / groups - first {
            1 => all_rows::<P, 1>(panel, first, &mut prefetcher),
            2 => all_rows::<P, 2>(panel, first, &mut prefetcher),
            4 if const { P::Register::LANES == 16 } => all_rows::<P, 4>(panel, first, &mut prefetcher),
            5 if const { P::Register::LANES == 16 } => all_rows::<P, 5>(panel, first, &mut prefetcher),
            6 if const { P::Register::LANES == 16 } => all_rows::<P, 6>(panel, first, &mut prefetcher),
            _ => all_rows::<P, 3>(panel, first, &mut prefetcher),
        }
    }
}

#[inline(always)]
unsafe fn all_rows<P: Product, const T: usize>(panel: &Panel<'_>, first: usize, prefetcher: &mut Prefetcher) {
    let mut tokens = [panel.tokens.cast::<f32>(); T];
    for token in 0..T {
        tokens[token] = tokens[token].add(panel.input_rows[first + token] as usize * token_floats(panel.columns));
    }
    // BF16 takes half the instructions, and has no kernel for many tokens whose blocks it must match.
    let block_steps = BLOCK_COLUMNS / STEP * if P::Element::IS_BF16 { 4 } else { 1 };
    let mut totals = [[[0.0; ROWS]; T]; PANEL_GROUPS * GROUP_ROWS / ROWS];
    for start in (0..panel.columns.div_ceil(STEP)).step_by(block_steps) {
        let columns = (block_steps * STEP).min(panel.columns - start * STEP);
        for (first_row, totals) in panel.rows.clone().step_by(ROWS).zip(&mut totals) {
            let rows = panel.rows_from::<ROWS>(first_row);
            let weights = each!(row in [0, 1, 2, 3] => rows[row].add(start * step_bytes::<P>()));
            let lanes = multiply_block::<P, T>(weights, tokens, start, columns, prefetcher);
            for token in 0..T {
                let half = |row: usize, half: usize| lanes[token][row][8 * half..].as_ptr();
                let sums = Floats8::sums(
                    each!(row in [0, 1, 2, 3] => Floats8::load(half(row, 0)).plus(Floats8::load(half(row, 1)))),
                );
                totals[token] = each!(row in [0, 1, 2, 3] => totals[token][row] + sums[row]);
            }
        }
    }
    for (first_row, totals) in panel.rows.clone().step_by(ROWS).zip(&totals) {
        for token in 0..T {
            panel.write(first + token, first_row, &totals[token]);
        }
    }
}

/// Each lane's sum over those `columns` of the weights, times the tokens from their step `start` on.
#[inline(always)]
unsafe fn multiply_block<P: Product, const T: usize>(
    weights: [*const u8; ROWS],
    tokens: [*const f32; T],
    start: usize,
    columns: usize,
    prefetcher: &mut Prefetcher,
) -> [[Lanes<f32>; ROWS]; T] {
    let (steps, tail_bytes, rows) = (columns / STEP, columns % STEP * P::Element::BYTES, rows_at_once::<P>());
    let mut lanes = [[[0.0; 16]; ROWS]; T];
    for first in (0..ROWS).step_by(rows) {
        let mut held = [[P::Register::splat(0.0); ROWS]; T];
        add_steps::<P, T>(&mut held, &weights[first..], tokens, start, steps, prefetcher);
        if tail_bytes > 0 {
            let mut tails = [[0; 4 * STEP]; ROWS];
            for (tail, row) in tails.iter_mut().zip(&weights[first..]) {
                row.add(steps * step_bytes::<P>()).copy_to_nonoverlapping(tail.as_mut_ptr(), tail_bytes);
            }
            add_steps::<P, T>(
                &mut held,
                &each!(row in [0, 1, 2, 3] => tails[row].as_ptr()),
                tokens,
                start + steps,
                1,
                prefetcher,
            );
        }
        for token in 0..T {
            for at in 0..ROWS {
                held[token][at].store(lanes[token][first + at % rows][at / rows * 8..].as_mut_ptr());
            }
        }
    }
    lanes
}

/// Adds `count` steps of the first [`rows_at_once`] of the weights, times the tokens' steps from `start` on.
#[inline(always)]
unsafe fn add_steps<P: Product, const T: usize>(
    held: &mut [[P::Register; ROWS]; T],
    weights: &[*const u8],
    tokens: [*const f32; T],
    start: usize,
    count: usize,
    prefetcher: &mut Prefetcher,
) {
    let (turns, rows) = (turns::<P>(), rows_at_once::<P>());
    for turn in 0..count * turns {
        prefetcher.advance(prefetches_of_turn::<P>());
        for half in 0..P::HALVES / turns {
            for part in 0..ROWS / rows {
                let mut loaded = held[0];
                for row in 0..rows {
                    let from = weights[row].add(turn * (step_bytes::<P>() / turns));
                    loaded[row] = if const { P::Element::IS_BF16 } {
                        P::load_bf16(from.add(32 * part), half == 0)
                    } else {
                        P::Element::load(from.add(8 * part * P::Element::BYTES))
                    };
                }
                for token in 0..T {
                    let from = tokens[token].add(16 * (start * turns + turn) + 8 * part);
                    let input = if turns == 1 { P::load_bf16(from.cast(), half == 0) } else { P::Register::load(from) };
                    for row in 0..rows {
                        let sum = &mut held[token][part * rows + row];
                        *sum = P::add(*sum, loaded[row], input);
                    }
                    for row in 0..rows {
                        held[token][part * rows + row] = held[token][part * rows + row].pinned();
                    }
                }
            }
        }
    }
}
