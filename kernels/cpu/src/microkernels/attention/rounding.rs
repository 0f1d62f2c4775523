//! Rounds queries, keys, weights and values to 16-bit integers.
//!
//! Each query, value and section of a key has a unit of its own, and so have a row's weights in a tile. No rounding therefore depends on
//! another row, or on a cell that the row does not see. The units are as fine as a sum in 32 bits allows:
//!
//! - A dot product is at most the product of the two norms, so keys and queries are scaled by their norms. That would
//!   round a large head coarsely, so each section of it has its own sum.
//! - A weighted sum is at most the sum of the weights times the largest value, so those two are fixed.

use std::ops::Range;

use super::lookahead::{Lookahead, UNPACKING};
use super::problem::TILE;
use super::products::Steps;
use super::softmax::{BATCH, Scores};
use crate::formats::elements::Element;
use crate::vector::{Floats, Floats8, Ints, Ints8, LANES, Lanes, Simd, Square, each, outlined, reloaded};

/// Of this many dimensions of a key or a query, a word holds one of the first half and its match in the second.
pub const PAIRED: usize = 2 * LANES;

/// The dimensions of a key that share a unit.
pub const SECTION: usize = 2 * PAIRED;

const KEY_NORM: f32 = 32760.0;
/// A key's factor keeps three bits. Its largest numbers then become integers with no rounding, which matters where a
/// query is large in the same dimensions, as with Qwen2.5's biases.
const KEY_FACTOR_BITS: u32 = 0x7fe0_0000;
const QUERY_NORM: f32 = 65500.0;
const LARGEST_QUERY: f32 = 32760.0;
const LARGEST_VALUE: f32 = 8180.0;
/// The most that the weights of every sixteenth cell add up to.
const LANE_WEIGHT: f32 = 16384.0;

// Sums fit 32 bits. Rounding adds at most 4 to a section's norm, and 4 to a lane's weights.
const _: () = assert!((KEY_NORM + 5.0) * (QUERY_NORM + 5.0) < i32::MAX as f32);
const _: () = assert!(LANES as f32 * (LANE_WEIGHT + 5.0) * LARGEST_VALUE < i32::MAX as f32);
// Winograd's product adds a weight to a value, in 16 bits.
const _: () = assert!(LARGEST_VALUE + LANE_WEIGHT + 2.0 < i16::MAX as f32);

/// The shares of the work of unpacking that the two passes over a tile take.
const MEASURING: usize = 5;
const ROUNDING: usize = UNPACKING - MEASURING;

/// Keeps the factor of a row of zeros finite.
const TINY: f32 = 1e-30;

/// Each lane's two products, rounded, as a pair of i16.
#[inline(always)]
fn rounded_pair<V: Floats>(numbers: [V; 2], factors: [V; 2]) -> V::Ints {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    let rounder = numbers[0].constant(12_582_912.0);
    let (low, high) = (numbers[0].mul_add(factors[0], rounder), numbers[1].mul_add(factors[1], rounder));
    low.bits().and(0xffff).or(high.bits().shift_left(16))
}

/// Returns the query's unit. `query` has space for it as f32, with its padding.
pub unsafe fn round_query<S: Simd>(given: &[f32], query: *mut f32) -> f32 {
    let size = given.len().next_multiple_of(PAIRED);
    query.copy_from_nonoverlapping(given.as_ptr(), given.len());
    query.add(given.len()).write_bytes(0, size - given.len());
    outlined!(S, {
        let (mut largest, mut of_sections) = (S::Floats::splat(0.0), 0);
        for first in (0..size).step_by(SECTION) {
            let mut squares = S::Floats::splat(0.0);
            for at in (first..size.min(first + SECTION)).step_by(LANES) {
                let numbers = S::Floats::load(query.add(at));
                squares = numbers.mul_add(numbers, squares);
                largest = largest.max(numbers.bits().and(0x7fff_ffff).bits_as_floats());
            }
            // As bits a NaN is the largest of all, and it must reach the unit.
            of_sections = S::sum_of(squares).to_bits().max(of_sections);
        }
        let (by_norm, by_largest) =
            ((f32::from_bits(of_sections) + TINY).sqrt() / QUERY_NORM, S::max_of(largest) / LARGEST_QUERY);
        let unit = if by_largest > by_norm { by_largest } else { by_norm };
        for at in (0..size).step_by(PAIRED) {
            let numbers = [S::Floats::load(query.add(at)), S::Floats::load(query.add(at + LANES))];
            rounded_pair(numbers, [S::Floats::splat(1.0 / unit); 2]).store(query.add(at / 2).cast());
        }
        unit
    })
}

/// Rounds each row's weights, with the values' units folded in, and writes the rows' units.
#[inline(always)]
pub unsafe fn round_weights<S: Simd>(
    weights: &[Scores],
    cells: usize,
    values: &ValueScales,
    to: *mut [i16; TILE],
    units: &mut [f32; BATCH],
) {
    let value_units = &values.units;
    for (unit, Scores(weights)) in units.iter_mut().zip(weights) {
        let mut sums = S::Floats::splat(0.0);
        for at in (0..cells).step_by(LANES) {
            sums =
                S::Floats::load(weights.as_ptr().add(at)).mul_add(S::Floats::load(value_units.as_ptr().add(at)), sums);
        }
        *unit = (S::max_of(sums) + TINY) * (1.0 / LANE_WEIGHT) + values.poison;
    }
    for (row, (unit, Scores(weights))) in units.iter().zip(weights).enumerate() {
        let factor = S::Floats::splat(1.0 / unit);
        for at in (0..cells).step_by(LANES) {
            let weights =
                S::Floats::load(weights.as_ptr().add(at)).times(S::Floats::load(value_units.as_ptr().add(at)));
            S::store_shorts(to.add(row).cast::<i16>().add(at), weights.times(factor).round());
        }
    }
}

#[repr(C, align(64))]
pub struct ValueScales {
    /// What each cell's numbers are multiples of.
    units: [f32; TILE],
    /// Their inverses.
    factors: [f32; TILE],
    /// 0, or NaN if a value is not finite, which integers would hide. Every row of the batch then sees that cell.
    poison: f32,
}

/// The bytes of a vector.
pub const VECTOR: usize = 4 * LANES;

/// A tile's rows of K or V, which hold whole groups of 16 numbers and at least a vector's bytes.
#[derive(Clone, Copy)]
pub struct Source {
    pub rows: *const [*const u8],
    pub groups: usize,
    pub bytes: usize,
}

/// Writes the steps of one section of K, and each key's unit for it.
pub unsafe fn round_keys<S: Simd, E: Element>(
    source: &Source,
    section: usize,
    to: Steps,
    units: *mut f32,
    lookahead: &mut Lookahead,
) {
    let (start, blocks) = (section * SECTION / LANES, (*source.rows).as_chunks::<LANES>().0);
    let groups = (source.groups - start).min(SECTION / LANES);
    outlined!(S, {
        let mut factors = [0.0; LANES];
        // A block is measured a turn before it is rounded, which hides the wait for its factors.
        for turn in 0..=blocks.len() {
            if turn > 0 {
                let at = units.add((turn - 1) * LANES);
                let norms = S::Floats::load(at).plus(S::Floats::splat(TINY)).square_root();
                let short = norms.constant(KEY_NORM).divided_by(norms).bits().and(KEY_FACTOR_BITS).bits_as_floats();
                short.constant(1.0).divided_by(short).store(at);
                short.store(factors.as_mut_ptr());
            }
            if let Some(rows) = blocks.get(turn) {
                for (first, rows) in (turn * LANES..).step_by(4).zip(rows.as_chunks::<4>().0) {
                    lookahead.advance(MEASURING * 4 * groups * LANES);
                    units.add(first).cast::<[f32; 4]>().write(squared_norms::<S, E>(*rows, start..start + groups));
                }
            }
            let Some(block) = turn.checked_sub(1) else { continue };
            for low in (0..groups).step_by(2) {
                lookahead.advance(ROUNDING * LANES * PAIRED);
                // A last group is paired with itself, where the query has zeros.
                let (pair, to) = ([start + low, start + (low + 1).min(groups - 1)], to.at(block, low / 2 * LANES));
                round_transposed::<S::Register, E>(&blocks[block], pair, reloaded(factors.as_ptr().cast()).cast(), to);
            }
        }
    });
}

/// Writes the steps of some groups of V. With the first of them it finds `scales`, and the later ones need those.
pub unsafe fn round_values<S: Simd, E: Element>(
    source: &Source,
    groups: Range<usize>,
    to: Steps,
    scales: *mut ValueScales,
    lookahead: &mut Lookahead,
) {
    let (blocks, measures) = ((*source.rows).as_chunks::<8>().0, groups.start == 0);
    let scales = &mut *scales;
    outlined!(S, {
        let (mut largest, mut poison) = ([0; 16], Floats8::splat(0.0));
        for turn in 0..=blocks.len() {
            if measures && turn > 0 {
                let (largest, at) = (E::load::<Floats8>(largest.as_ptr()), 8 * (turn - 1));
                let factors = Floats8::splat(LARGEST_VALUE).divided_by(largest.plus(Floats8::splat(TINY)));
                factors.store(scales.factors.as_mut_ptr().add(at));
                largest.scaled(1.0 / LARGEST_VALUE).store(scales.units.as_mut_ptr().add(at));
                poison = largest.mul_add(Floats8::splat(0.0), poison);
            }
            if let Some(rows) = blocks.get(turn).filter(|_| measures) {
                largest_magnitudes::<S, E>(rows, source.bytes, largest.as_mut_ptr(), lookahead);
            }
            let Some(block) = turn.checked_sub(1) else { continue };
            lookahead.advance(ROUNDING * 8 * groups.len() * LANES);
            let (rows, factors) = (blocks[block], scales.factors.as_ptr().add(8 * block));
            let factors = each!(cell in [0, 1, 2, 3, 4, 5, 6, 7] => S::Floats::splat(*factors.add(cell)));
            for (place, group) in groups.clone().enumerate() {
                for pair in 0..4 {
                    let numbers = each!(at in [0, 1] => E::load(rows[2 * pair + at].add(group * LANES * E::BYTES)));
                    rounded_pair(numbers, [factors[2 * pair], factors[2 * pair + 1]])
                        .store(to.at(place, 4 * block + pair));
                }
            }
        }
        if measures {
            scales.poison = poison.sum();
        }
    });
}

#[inline(always)]
unsafe fn squared_norms<S: Simd, E: Element>(rows: [*const u8; 4], groups: Range<usize>) -> [f32; 4] {
    let mut squares = [S::Floats::splat(0.0); 4];
    for group in groups {
        for cell in 0..4 {
            let numbers = E::load::<S::Floats>(rows[cell].add(group * LANES * E::BYTES));
            squares[cell] = numbers.mul_add(numbers, squares[cell]);
        }
    }
    Floats8::sums(each!(cell in [0, 1, 2, 3] => {
        let [low, high] = S::halves(squares[cell]);
        low.plus(high)
    }))
}

/// Writes the 16 steps that two groups of dimensions give.
#[inline(always)]
unsafe fn round_transposed<R: Square, E: Element>(
    rows: &Lanes<*const u8>,
    groups: [usize; 2],
    factors: *const f32,
    to: *mut u32,
) {
    for first in (0..LANES).step_by(R::LANES) {
        for lane in (0..LANES).step_by(R::LANES) {
            R::transpose_with(
                #[inline(always)]
                |cell| {
                    let numbers =
                        each!(at in [0, 1] => E::load(rows[first + cell].add((groups[at] * LANES + lane) * E::BYTES)));
                    rounded_pair(numbers, [R::Floats::splat(*factors.add(first + cell)); 2])
                },
                #[inline(always)]
                |word, step| step.store(to.add((lane + word) * LANES + first)),
            );
        }
    }
}

/// Of numbers of type `E` that have no sign. They order as their bits do, with NaN above the rest.
#[inline(always)]
fn larger<E: Element, V: Ints>(a: V, b: V) -> V {
    if E::BYTES == 1 { a.larger_bytes(b) } else { a.larger_shorts(b) }
}

#[inline(always)]
fn larger_of_zip<E: Element>(a: Ints8, b: Ints8) -> Ints8 {
    let [low, high] = a.zip(b);
    larger::<E, _>(low, high)
}

/// Writes each row's largest magnitude as a number of the same type, which has one or two bytes.
#[inline(always)]
unsafe fn largest_magnitudes<S: Simd, E: Element>(
    rows: &[*const u8; 8],
    bytes: usize,
    to: *mut u8,
    lookahead: &mut Lookahead,
) {
    let unsigned = if E::BYTES == 1 { 0x7f7f_7f7f } else { 0x7fff_7fff };
    let [low, high] = each!(half in [0, 1] => {
        let rows = each!(cell in [0, 1, 2, 3] => rows[4 * half + cell]);
        lookahead.advance(MEASURING * 4 * bytes / E::BYTES);
        // The last vector may overlap the one before.
        let mut largest = each!(cell in [0, 1, 2, 3] => S::Ints::load(rows[cell].add(bytes - VECTOR)).and(unsigned));
        for vector in 0..(bytes - 1) / VECTOR {
            for cell in 0..4 {
                largest[cell] = larger::<E, _>(largest[cell], S::Ints::load(rows[cell].add(vector * VECTOR)).and(unsigned));
            }
        }
        let [a, b, c, d] = each!(cell in [0, 1, 2, 3] => {
            let [low, high] = S::halves(largest[cell].bits_as_floats());
            larger::<E, _>(low.bits(), high.bits())
        });
        larger_of_zip::<E>(larger_of_zip::<E>(a, c), larger_of_zip::<E>(b, d))
    });
    let [low, high] = low.zip_halves(high);
    let (mut largest, mut words) = (larger::<E, _>(low, high), [0; 8]);
    for bits in [16, 8].into_iter().take(3 - E::BYTES) {
        largest = larger::<E, _>(largest, largest.shift_right(bits));
    }
    largest.store(words.as_mut_ptr());
    for (cell, word) in words.into_iter().enumerate() {
        to.add(cell * E::BYTES).copy_from_nonoverlapping(word.to_le_bytes().as_ptr(), E::BYTES);
    }
}
