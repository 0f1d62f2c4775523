//! F32, F16 and BF16 weights, which need no unpacking and are multiplied where they lie.
//!
//! ```text
//! row of weights   | w0 w1 … w15 | w16 w17 … w31 | …      lane i sums the columns i, i + 16, i + 32, …
//! token            | x0 x1 … x15 | x16 x17 … x31 | …      and the 16 lanes are added up at the end
//! ```
//!
//! With BF16, lane i takes the pair of columns 2i + 1 and 2i, in that order, and the token is rounded to BF16 as in the base.
//! That is what AVX-512's BF16 dot product computes, so CPUs with and without it give the same bits.

mod registers;

use self::registers::Register;
use super::driver::Panel;
use super::schedule::PANEL_TILES;
use super::tile;
use super::upcoming::Upcoming;
use crate::Isa;
use crate::simd::{Baseline, Lanes, Simd, each, outlined, with_simd};
use crate::words::Floats;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    F32,
    F16,
    Bf16,
}

/// The columns of one step. A token is padded with zeros to whole steps.
pub const STEP: usize = 32;
const ROWS: usize = 4;

/// The last line keeps tokens out of each other's cache sets.
pub fn token_floats(columns: usize) -> usize {
    columns.next_multiple_of(STEP) + 16
}

/// To the nearest. The dot product takes a subnormal for zero.
#[inline(always)]
fn round_to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = if value.is_nan() { bits | 1 << 22 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    (if value.abs() < f32::MIN_POSITIVE { 0 } else { rounded >> 16 }) as u16
}

/// Writes a token as BF16 for BF16 weights, and else as it is.
pub unsafe fn prepare(isa: Isa, element: Element, values: &[f32], token: *mut f32) {
    let padded = values.len().next_multiple_of(STEP);
    if element == Element::Bf16 {
        let (used, padding) = std::slice::from_raw_parts_mut(token.cast(), padded).split_at_mut(values.len());
        with_simd!(isa, S => outlined!(S, for (to, value) in used.iter_mut().zip(values) {
            *to = round_to_bf16(*value);
        }));
        padding.fill(0);
    } else {
        token.copy_from_nonoverlapping(values.as_ptr(), values.len());
        token.add(values.len()).write_bytes(0, padded - values.len());
    }
}

pub unsafe fn multiply(isa: Isa, element: Element, panel: &Panel<'_>) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        _ if element == Element::Bf16 && registers::has_bf16_product(isa) => multiply_in_pairs(panel),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Amx => multiply_with::<crate::simd::Avx512, registers::Wide<false>>(element, panel),
        _ => multiply_with::<Baseline, Floats>(element, panel),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512bf16")]
unsafe fn multiply_in_pairs(panel: &Panel<'_>) {
    all_tokens::<registers::Wide<true>, { Element::Bf16 as u8 }>(panel);
}

unsafe fn multiply_with<S: Simd, R: Register>(element: Element, panel: &Panel<'_>) {
    match element {
        Element::F32 => outlined!(S, all_tokens::<R, { Element::F32 as u8 }>(panel)),
        Element::F16 => outlined!(S, all_tokens::<R, { Element::F16 as u8 }>(panel)),
        Element::Bf16 => outlined!(S, all_tokens::<R, { Element::Bf16 as u8 }>(panel)),
    }
}

const fn step_bytes(element: u8) -> usize {
    STEP * if element == Element::F32 as u8 { 4 } else { 2 }
}

/// `E` is an [`Element`].
#[inline(always)]
unsafe fn all_tokens<R: Register, const E: u8>(panel: &Panel<'_>) {
    // As many tokens as leave their sums in registers.
    let most = if R::LANES == 16 {
        6
    } else if E == Element::Bf16 as u8 {
        2
    } else {
        3
    };
    let (count, groups) = (panel.input_rows.len(), panel.input_rows.len().div_ceil(most));
    let mut upcoming = panel.upcoming(groups * panel.rows.len() * panel.columns.div_ceil(STEP) * step_bytes(E) / 64);
    for group in 0..groups {
        let first = group * count / groups;
        match (group + 1) * count / groups - first {
            1 => all_rows::<R, E, 1>(panel, first, &mut upcoming),
            2 => all_rows::<R, E, 2>(panel, first, &mut upcoming),
            4 if const { R::LANES == 16 } => all_rows::<R, E, 4>(panel, first, &mut upcoming),
            5 if const { R::LANES == 16 } => all_rows::<R, E, 5>(panel, first, &mut upcoming),
            6 if const { R::LANES == 16 } => all_rows::<R, E, 6>(panel, first, &mut upcoming),
            _ => all_rows::<R, E, 3>(panel, first, &mut upcoming),
        }
    }
}

#[inline(always)]
unsafe fn all_rows<R: Register, const E: u8, const T: usize>(panel: &Panel<'_>, first: usize, upcoming: &mut Upcoming) {
    let mut tokens = [panel.tokens.cast::<f32>(); T];
    for token in 0..T {
        tokens[token] = tokens[token].add(panel.input_rows[first + token] as usize * token_floats(panel.columns));
    }
    let (steps, tail_bytes) = (panel.columns / STEP, panel.columns % STEP * step_bytes(E) / STEP);
    let mut sums = [[[[0.0; 16]; ROWS]; T]; PANEL_TILES * tile::ROWS / ROWS];
    // With 8 lanes a token's values serve only two rows at a time, so a stretch of them must stay in the first-level cache.
    let stretch = if R::LANES == 16 { usize::MAX } else { 32 };
    for start in (0..steps).step_by(stretch) {
        for (first_row, sums) in panel.rows.clone().step_by(ROWS).zip(&mut sums) {
            let rows = panel.source(first_row).rows;
            let weights = each!(row in [0, 1, 2, 3] => rows[row].add(start * step_bytes(E)));
            add_steps::<R, E, T>(sums, weights, tokens, start, stretch.min(steps - start), upcoming);
        }
    }
    for (first_row, sums) in panel.rows.clone().step_by(ROWS).zip(&mut sums) {
        if tail_bytes > 0 {
            let mut tails = [[0; 4 * STEP]; ROWS];
            for (tail, row) in tails.iter_mut().zip(panel.source(first_row).rows) {
                row.add(steps * step_bytes(E)).copy_to_nonoverlapping(tail.as_mut_ptr(), tail_bytes);
            }
            add_steps::<R, E, T>(sums, each!(row in [0, 1, 2, 3] => tails[row].as_ptr()), tokens, steps, 1, upcoming);
        }
        for (token, sums) in sums.iter().enumerate() {
            let halves = each!(row in [0, 1, 2, 3] => Floats::load(sums[row].as_ptr()).plus(Floats::load(sums[row][8..].as_ptr())));
            panel.write(first + token, first_row, &Floats::sums(halves));
        }
    }
}

/// Adds `count` steps of the weights times the tokens' steps from `start` on.
#[inline(always)]
unsafe fn add_steps<R: Register, const E: u8, const T: usize>(
    sums: &mut [[Lanes<f32>; ROWS]; T],
    weights: [*const u8; ROWS],
    tokens: [*const f32; T],
    start: usize,
    count: usize,
    upcoming: &mut Upcoming,
) {
    // With both halves of a step in one turn of the loop, the compiler runs out of registers. BF16's share their loads.
    let turns = if E == Element::Bf16 as u8 { 1 } else { 2 };
    // A token has four sums in registers: of four rows, or of the low and the high lanes of two.
    let rows = ROWS * R::LANES / 16;
    for first in (0..ROWS).step_by(rows) {
        let mut held = [[R::load(sums[0][0].as_ptr()); ROWS]; T];
        for token in 0..T {
            held[token] =
                each!(at in [0, 1, 2, 3] => R::load(sums[token][first + at % rows][at / rows * 8..].as_ptr()));
        }
        for turn in 0..count * turns {
            upcoming.advance(rows * step_bytes(E) / 64 / turns);
            for half in 0..R::HALVES / turns {
                for part in 0..ROWS / rows {
                    let mut loaded = held[0];
                    for row in 0..rows {
                        let from = weights[first + row].add(turn * (step_bytes(E) / turns));
                        loaded[row] = match E {
                            _ if E == Element::F32 as u8 => R::load(from.add(32 * part).cast()),
                            _ if E == Element::F16 as u8 => R::load_f16(from.add(16 * part)),
                            _ => R::load_bf16(from.add(32 * part), half == 0),
                        };
                    }
                    for token in 0..T {
                        let from = tokens[token].add(16 * (start * turns + turn) + 8 * part);
                        let input = if turns == 1 { R::load_bf16(from.cast(), half == 0) } else { R::load(from) };
                        for row in 0..rows {
                            let sum = &mut held[token][part * rows + row];
                            *sum = sum.add_product(loaded[row], input);
                        }
                        for row in 0..rows {
                            held[token][part * rows + row] = held[token][part * rows + row].settled();
                        }
                    }
                }
            }
        }
        for token in 0..T {
            for at in 0..ROWS {
                held[token][at].store(sums[token][first + at % rows][at / rows * 8..].as_mut_ptr());
            }
        }
    }
}
