//! K·Q and P·V over a quantized cache, both in integers.
//!
//! A tile's codes are widened once to 16 bits. Queries and weights are rounded to 16 bits too, which costs AVX2 no more
//! than a signed 8-bit product would, and rounds less than the base's 8-bit queries do.
//!
//! ```text
//! a step of K   | cell 0: two dimensions | cell 1: the same two | … 16 cells        times two of a query
//! a step of V   | dimension a: two cells | dimension b: the same two | … 16         times those cells' two weights
//! ```

use super::lookahead::{Lookahead, UNPACKING};
use super::mask::Cells;
use super::problem::TILE;
use super::softmax::{BATCH, Fades, Row, Scores, with_length};
use crate::arena::Arena;
use crate::formats::caches::Blocks;
use crate::vector::{Baseline, Floats, Floats8, Ints, Ints8, LANES, Lanes, Simd, each, outlined};

const LARGEST: f32 = i16::MAX as f32;

/// The rows that share a load of the tile: on AVX2 they take 12 of the 16 registers.
const ROWS: usize = 6;

/// A row's weights for one block of 32 value dimensions, with the cells' scales folded in.
#[repr(C, align(64))]
struct Weights([i16; TILE]);

pub struct BlockReader {
    pub has_mins: bool,
    pub keys: unsafe fn(&mut IntegerTile, &Cells, &mut Lookahead),
    pub values: unsafe fn(&mut IntegerTile, &Cells, &mut Lookahead),
}

pub struct IntegerTile {
    reader: &'static BlockReader,
    /// K: by 16 cells, then pair of dimensions. V: by 16 dimensions, then pair of cells.
    steps: *mut Lanes<u32>,
    /// For each block, the cells' scales. V has one more row, with each cell's largest.
    scales: *mut [f32; TILE],
    /// For each block, the cells' mins, if the type has them.
    mins: *mut [f32; TILE],
    /// By block, then row of the batch.
    weights: *mut Weights,
    blocks: usize,
    /// 0, or NaN if a scale of V is not finite, which integers would hide. Every row of the batch then sees that cell.
    poison: f32,
}

/// Writes `values`, which are in the order of [`IntegerTile::read_values`], in the order of their dimensions.
#[inline(always)]
pub unsafe fn restore_order(values: *const f32, size: usize, out: *mut f32) {
    for at in (0..size).step_by(16) {
        let [low, high] = Ints8::load(values.add(at).cast()).zip(Ints8::load(values.add(at + 8).cast()));
        let ([first, second], to) = (low.zip_halves(high), out.add(at / 32 * 32 + at % 32 / 2));
        first.store(to.cast());
        second.store(to.add(16).cast());
    }
}

/// For each row, the sums over `count` steps of its pair of 16-bit factors times each lane's pair.
#[inline(always)]
unsafe fn dot<S: Simd, const R: usize>(
    steps: *const Lanes<u32>,
    count: usize,
    factors: [*const i32; R],
) -> [S::Ints; R] {
    let mut sums = [S::Ints::splat(0); R];
    for first in (0..count).step_by(4) {
        for step in first..first + 4 {
            let codes = S::Ints::load(steps.add(step).cast());
            for row in 0..R {
                sums[row] = S::add_pairs(sums[row], codes, *factors[row].add(step));
            }
        }
    }
    sums
}

impl IntegerTile {
    pub fn new(arena: &mut Arena, reader: &'static BlockReader, head_size: usize) -> Self {
        let blocks = head_size / 32;
        Self {
            reader,
            steps: arena.take(blocks * TILE),
            scales: arena.take(blocks + 1),
            mins: arena.take(blocks),
            weights: arena.take(blocks * BATCH),
            blocks,
            poison: 0.0,
        }
    }

    pub unsafe fn unpack_keys(&mut self, cells: &Cells, lookahead: &mut Lookahead) {
        (self.reader.keys)(self, cells, lookahead);
    }

    pub unsafe fn unpack_values(&mut self, cells: &Cells, lookahead: &mut Lookahead) {
        (self.reader.values)(self, cells, lookahead);
    }

    /// Rounds a query to 16 bits, in the order of [`Self::read_keys`], and returns its scale. Each block's sum follows as f32.
    pub unsafe fn pack_query(&self, query: &[f32], packed: *mut i16) -> f32 {
        outlined!(Baseline, {
            // As bits, a NaN is larger than any number, so it reaches the scale.
            let largest = f32::from_bits(query.iter().fold(0, |most, value| value.abs().to_bits().max(most)));
            let factor = if largest > 1e-30 { LARGEST / largest } else { 0.0 };
            for (block, values) in query.as_chunks::<32>().0.iter().enumerate() {
                // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
                let codes = values.map(|value| (value * factor + 12_582_912.0).to_bits() as i16);
                packed
                    .add(32 * block)
                    .cast::<[i16; 32]>()
                    .write(std::array::from_fn(|at| codes[at / 4 * 4 + [0, 2, 1, 3][at % 4]]));
                if self.reader.has_mins {
                    *packed.add(query.len()).cast::<f32>().add(block) =
                        codes.iter().map(|code| i32::from(*code)).sum::<i32>() as f32;
                }
            }
            largest / LARGEST
        })
    }

    /// Stores one block's scales and mins for the 8 cells from `first`, and returns the scales.
    #[inline(always)]
    unsafe fn read_scales<B: Blocks>(&self, rows: &[*const u8; 8], block: usize, first: usize) -> Floats8 {
        let [scales, mins] = Ints8::transposed(rows, block * B::BYTES)[0].f16_pairs();
        scales.store((*self.scales.add(block)).as_mut_ptr().add(first));
        if B::HAS_MINS {
            mins.store((*self.mins.add(block)).as_mut_ptr().add(first));
        }
        scales
    }

    /// The steps take a cell's dimensions as (0, 2), (1, 3), (4, 6) and so on.
    pub unsafe fn read_keys<B: Blocks>(&mut self, cells: &Cells, lookahead: &mut Lookahead) {
        outlined!(Baseline, {
            let table = B::table();
            for (first, rows) in cells.by::<8>() {
                lookahead.advance(UNPACKING * 8 * 32 * self.blocks);
                for block in 0..self.blocks {
                    self.read_scales::<B>(rows, block, first);
                    let steps = self.steps.add((first / 16 * self.blocks + block) * 16).cast::<u32>().add(first % 16);
                    for (index, words) in B::transposed_codes(rows, block * B::BYTES, table).into_iter().enumerate() {
                        let [even, odd] = words.widened();
                        even.store(steps.add(2 * index * LANES));
                        odd.store(steps.add((2 * index + 1) * LANES));
                    }
                }
            }
        })
    }

    /// The lanes take the dimensions in the order that zipping and widening leave.
    pub unsafe fn read_values<B: Blocks>(&mut self, cells: &Cells, lookahead: &mut Lookahead) {
        outlined!(Baseline, {
            let (table, zero) = (B::table(), Floats8::splat(0.0));
            let mut poison = zero;
            for (first, rows) in cells.by::<8>() {
                lookahead.advance(UNPACKING * 8 * 32 * self.blocks);
                let mut largest = zero;
                for block in 0..self.blocks {
                    let scales = self.read_scales::<B>(rows, block, first);
                    largest = largest.max(scales.bits().and(0x7fff_ffff).bits_as_floats());
                    poison = poison.plus(scales.times(zero));
                    for pair in 0..4 {
                        let [a, b] =
                            each!(cell in [0, 1] => B::codes(rows[2 * pair + cell].add(block * B::BYTES), table));
                        for (part, zipped) in a.zip_shorts(b).into_iter().enumerate() {
                            let step = self.steps.add((2 * block + part) * TILE / 2 + first / 2 + pair).cast::<u32>();
                            let [even, odd] = zipped.widened();
                            even.store(step);
                            odd.store(step.add(8));
                        }
                    }
                }
                largest.store((*self.scales.add(self.blocks)).as_mut_ptr().add(first));
            }
            self.poison = poison.sum();
        })
    }

    pub unsafe fn score<S: Simd>(&self, rows: &[Row], count: usize, scores: *mut Scores, lookahead: &mut Lookahead) {
        for (index, rows) in rows.chunks(ROWS).enumerate() {
            let scores = scores.add(index * ROWS);
            lookahead.advance(rows.len() * count * 32 * self.blocks);
            with_length!(rows, R in [1, 2, 3, 4, 5, 6] => outlined!(S, self.score_rows::<S, R>(rows, count, scores)));
        }
        if self.reader.has_mins {
            outlined!(S, self.score_mins::<S>(rows, count, scores));
        }
    }

    #[inline(always)]
    unsafe fn score_rows<S: Simd, const R: usize>(&self, rows: &[Row], count: usize, scores: *mut Scores) {
        let queries: [*const i32; R] = std::array::from_fn(|row| rows[row].query.cast());
        let (mut steps, blocks, all_scales) = (self.steps, self.blocks, self.scales);
        for first in (0..count).step_by(LANES) {
            for block in 0..blocks {
                let sums = dot::<S, R>(steps, 16, queries.map(|query| query.add(16 * block)));
                let scales = S::Floats::load((*all_scales.add(block)).as_ptr().add(first));
                steps = steps.add(16);
                for row in 0..R {
                    let (at, sums) = (scores.add(row).cast::<f32>().add(first), sums[row].to_floats());
                    if block == 0 { sums.times(scales) } else { sums.mul_add(scales, S::Floats::load(at)) }.store(at);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn score_mins<S: Simd>(&self, rows: &[Row], count: usize, scores: *mut Scores) {
        let (blocks, mins) = (self.blocks, self.mins);
        for (index, row) in rows.iter().enumerate() {
            let query_sums = row.query.add(64 * blocks).cast::<f32>();
            for first in (0..count).step_by(LANES) {
                let at = scores.add(index).cast::<f32>().add(first);
                let mut sums = S::Floats::load(at);
                for block in 0..blocks {
                    sums = S::Floats::load((*mins.add(block)).as_ptr().add(first))
                        .mul_add(S::Floats::splat(*query_sums.add(block)), sums);
                }
                sums.store(at);
            }
        }
    }

    pub unsafe fn accumulate<S: Simd>(
        &self,
        rows: &[Row],
        count: usize,
        scores: *const Scores,
        fades: &Fades,
        lookahead: &mut Lookahead,
    ) {
        let units = outlined!(S, self.round_weights::<S>(rows.len(), count, scores));
        for (first, rows) in (0..).step_by(ROWS).zip(rows.chunks(ROWS)) {
            let (weights, fades, units) = (self.weights.add(first), &fades[first..], &units[first..]);
            lookahead.advance(rows.len() * count * 32 * self.blocks);
            with_length!(rows, R in [1, 2, 3, 4, 5, 6] => {
                outlined!(S, self.accumulate_rows::<S, R>(rows, count, weights, fades, units))
            });
        }
        if self.reader.has_mins {
            outlined!(S, self.accumulate_mins::<S>(rows, count, scores));
        }
    }

    /// Returns each row's unit. It is the row's own, so that no cell that the row does not see can change its rounding.
    #[inline(always)]
    unsafe fn round_weights<S: Simd>(&self, rows: usize, count: usize, scores: *const Scores) -> [f32; BATCH] {
        let (mut units, blocks, scales, weights) = ([0.0; BATCH], self.blocks, self.scales, self.weights);
        for row in 0..rows {
            let mut tops = S::Floats::splat(0.0);
            for at in (0..count).step_by(LANES) {
                let largest = S::Floats::load((*scales.add(blocks)).as_ptr().add(at));
                tops = tops.max(S::Floats::load((*scores.add(row)).0.as_ptr().add(at)).times(largest));
            }
            units[row] = S::max_of(tops).max(1e-30) * (1.0 / LARGEST) + self.poison;
        }
        for row in 0..rows {
            let factor = S::Floats::splat(1.0 / units[row]);
            for at in (0..count).step_by(LANES) {
                let scaled = S::Floats::load((*scores.add(row)).0.as_ptr().add(at)).times(factor);
                for block in 0..blocks {
                    let rounded = scaled.times(S::Floats::load((*scales.add(block)).as_ptr().add(at))).round();
                    S::store_shorts(weights.add(block * BATCH + row).cast::<i16>().add(at), rounded);
                }
            }
        }
        units
    }

    #[inline(always)]
    unsafe fn accumulate_rows<S: Simd, const R: usize>(
        &self,
        rows: &[Row],
        count: usize,
        weights: *const Weights,
        fades: &[f32],
        units: &[f32],
    ) {
        let (rows, fades, units, steps) = (&rows[..R], &fades[..R], &units[..R], self.steps);
        for part in 0..2 * self.blocks {
            let factors: [*const i32; R] = std::array::from_fn(|row| weights.add(part / 2 * BATCH + row).cast());
            let sums = dot::<S, R>(steps.add(part * TILE / 2), count / 2, factors);
            for row in 0..R {
                let at = rows[row].state.values().add(LANES * part);
                let faded = S::Floats::load(at).scaled(fades[row]);
                sums[row].to_floats().mul_add(S::Floats::splat(units[row]), faded).store(at);
            }
        }
    }

    #[inline(always)]
    unsafe fn accumulate_mins<S: Simd>(&self, rows: &[Row], count: usize, scores: *const Scores) {
        for (index, row) in rows.iter().enumerate() {
            for block in 0..self.blocks {
                let mut sums = S::Floats::splat(0.0);
                for at in (0..count).step_by(LANES) {
                    let mins = S::Floats::load((*self.mins.add(block)).as_ptr().add(at));
                    sums = S::Floats::load((*scores.add(index)).0.as_ptr().add(at)).mul_add(mins, sums);
                }
                let (sum, values) = (S::Floats::splat(S::sum_of(sums)), row.state.values().add(32 * block));
                S::Floats::load(values).plus(sum).store(values);
                S::Floats::load(values.add(LANES)).plus(sum).store(values.add(LANES));
            }
        }
    }
}
