//! K·Q and P·V over a cache of floats that is not rounded, in f32. A lane is a dimension.
//!
//! For many rows a tile is first widened to f32, cell after cell. A few rows read f16 straight from the cache,
//! since that would not pay for itself. The arithmetic is the same, and also that of the `transposed` keys of many rows.

use super::lookahead::{Lookahead, UNPACKING};
use super::mask::Cells;
use super::problem::TILE;
use super::softmax::{Fades, Row, Scores, with_length};
use super::transposed;
use crate::arena::Arena;
use crate::formats::elements::Element;
use crate::vector::{Baseline, Floats, Floats8, LANES, Simd, each, outlined};

/// The rows that share a load of four keys: with a register for each pair, 12 of AVX2's 16.
const KEY_ROWS: usize = 3;
/// The rows that share a load of 16 dimensions of a value.
const VALUE_ROWS: usize = 6;
/// More rows repay the unpacking of a tile.
const FEW_ROWS: usize = 2 * VALUE_ROWS;

pub struct FloatReader {
    pub is_f16: bool,
    pub widen: unsafe fn(&FloatTile, &Cells, &mut Lookahead),
    pub transpose: unsafe fn(*mut f32, usize, &Cells, &mut Lookahead),
}

pub struct FloatTile {
    reader: &'static FloatReader,
    floats: *mut f32,
    size: usize,
    /// From one cell to the next. It is an odd number of cache lines, so that a column of them fills the cache evenly.
    stride: usize,
    /// Whether the present tile is read from the cache.
    is_bypassed: bool,
    is_transposed: bool,
    /// What a multiply-add counts for the [`Lookahead`]. Where nothing is unpacked, it stands in for that too.
    work_per_row: usize,
}

impl FloatTile {
    pub fn new(arena: &mut Arena, reader: &'static FloatReader, size: usize) -> Self {
        let stride = (size.div_ceil(LANES) | 1) * LANES;
        Self {
            reader,
            floats: arena.take(TILE * stride),
            size,
            stride,
            is_bypassed: false,
            is_transposed: false,
            work_per_row: 1,
        }
    }

    pub unsafe fn unpack_keys(&mut self, keys: &Cells, rows: usize, lookahead: &mut Lookahead) {
        self.is_transposed = rows > FEW_ROWS;
        if self.is_transposed {
            (self.reader.transpose)(self.floats, self.size, keys, lookahead)
        } else {
            self.unpack(keys, rows, lookahead)
        }
    }

    pub unsafe fn unpack(&mut self, cells: &Cells, rows: usize, lookahead: &mut Lookahead) {
        self.is_bypassed = self.reader.is_f16 && rows <= FEW_ROWS && self.size.is_multiple_of(LANES);
        self.work_per_row = 1 + if self.is_bypassed { UNPACKING.div_ceil(rows) } else { 0 };
        if !self.is_bypassed {
            (self.reader.widen)(self, cells, lookahead);
        }
    }

    pub unsafe fn widen<E: Element>(&self, cells: &Cells, lookahead: &mut Lookahead) {
        outlined!(Baseline, {
            let size = self.size;
            for (cell, row) in cells.by::<1>() {
                lookahead.advance(UNPACKING * size);
                let to = self.floats.add(cell * self.stride);
                for at in (0..size).step_by(8) {
                    E::load::<Floats8>(row[0].add(at * E::BYTES)).store(to.add(at));
                }
                if !size.is_multiple_of(LANES) {
                    Floats8::splat(0.0).store(to.add(size));
                }
            }
        })
    }

    pub unsafe fn score<S: Simd>(
        &self,
        rows: &[Row],
        keys: &Cells,
        count: usize,
        scores: *mut Scores,
        lookahead: &mut Lookahead,
    ) {
        if self.is_transposed {
            transposed::score::<S>(self.floats, self.size, count, rows, scores, lookahead);
        } else {
            self.score_few(rows, keys, count, scores, lookahead);
        }
    }

    unsafe fn score_few(
        &self,
        rows: &[Row],
        keys: &Cells,
        count: usize,
        scores: *mut Scores,
        lookahead: &mut Lookahead,
    ) {
        outlined!(Baseline, {
            // Widened keys stay in the first-level cache 32 at a time. The cache's own stride can put them all in one set.
            let step = if self.is_bypassed { 8 } else { 32 };
            for first in (0..count).step_by(step) {
                let cells = first..count.min(first + step);
                for (index, rows) in rows.chunks(KEY_ROWS).enumerate() {
                    let (cells, scores) = (cells.clone(), scores.add(index * KEY_ROWS));
                    with_length!(rows, R in [1, 2, 3] => if self.is_bypassed {
                        self.score_rows::<R, true>(rows, keys, cells, scores, lookahead)
                    } else {
                        self.score_rows::<R, false>(rows, keys, cells, scores, lookahead)
                    });
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn score_rows<const R: usize, const F16: bool>(
        &self,
        rows: &[Row],
        keys: &Cells,
        cells: std::ops::Range<usize>,
        scores: *mut Scores,
        lookahead: &mut Lookahead,
    ) {
        let queries: [*const f32; R] = std::array::from_fn(|row| rows[row].query.cast());
        let (size, floats, stride, work) = (self.size, self.floats, self.stride, R * self.work_per_row);
        for first in cells.step_by(4) {
            lookahead.advance(4 * size * work);
            let four = each!(cell in [0, 1, 2, 3] => {
                if F16 { *keys.rows.get_unchecked(first + cell) } else { floats.add((first + cell) * stride).cast() }
            });
            let mut sums = [[Floats8::splat(0.0); 4]; R];
            for at in (0..size).step_by(8) {
                let mut query = [Floats8::splat(0.0); R];
                for row in 0..R {
                    query[row] = Floats8::load(queries[row].add(at));
                }
                for cell in 0..4 {
                    let key = if F16 {
                        Floats8::load_f16(four[cell].add(2 * at))
                    } else {
                        Floats8::load(four[cell].add(4 * at).cast())
                    };
                    for row in 0..R {
                        sums[row][cell] = key.mul_add(query[row], sums[row][cell]);
                    }
                }
            }
            for row in 0..R {
                scores.add(row).cast::<f32>().add(first).cast::<[f32; 4]>().write(Floats8::sums(sums[row]));
            }
        }
    }

    pub unsafe fn accumulate<S: Simd>(
        &self,
        rows: &[Row],
        values: &Cells,
        count: usize,
        scores: *const Scores,
        fades: &Fades,
        lookahead: &mut Lookahead,
    ) {
        let step = if self.is_bypassed { 16 } else { TILE };
        for first in (0..count).step_by(step) {
            let cells = first..count.min(first + step);
            for (index, rows) in (0..).step_by(VALUE_ROWS).zip(rows.chunks(VALUE_ROWS)) {
                // Only the tile's first cells fade the earlier values.
                let fades = if first == 0 { &fades[index..] } else { &[1.0; VALUE_ROWS] };
                let task = Values { rows, values, cells: cells.clone(), scores: scores.add(index), fades };
                with_length!(rows, R in [1, 2, 3, 4, 5, 6] => if self.is_bypassed {
                    outlined!(S, self.add_values::<S, R, true>(&task, lookahead))
                } else {
                    outlined!(S, self.add_values::<S, R, false>(&task, lookahead))
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn add_values<S: Simd, const R: usize, const F16: bool>(
        &self,
        task: &Values<'_>,
        lookahead: &mut Lookahead,
    ) {
        let mut at = 0;
        while S::REGISTERS > 16 && at + 4 * LANES <= self.size {
            self.add_dimensions::<S, R, 4, F16>(task, at, lookahead);
            at += 4 * LANES;
        }
        // Few rows take more dimensions at once, to have enough sums under way.
        while (R <= 3 || S::REGISTERS > 16) && at + 2 * LANES <= self.size {
            self.add_dimensions::<S, R, 2, F16>(task, at, lookahead);
            at += 2 * LANES;
        }
        for at in (at..self.size).step_by(LANES) {
            self.add_dimensions::<S, R, 1, F16>(task, at, lookahead);
        }
    }

    /// `N` sixteens of dimensions from `at`.
    #[inline(always)]
    unsafe fn add_dimensions<S: Simd, const R: usize, const N: usize, const F16: bool>(
        &self,
        task: &Values<'_>,
        at: usize,
        lookahead: &mut Lookahead,
    ) {
        let (rows, fades, mut sums) = (&task.rows[..R], &task.fades[..R], [[S::Floats::splat(0.0); N]; R]);
        let work = R * self.work_per_row;
        for row in 0..R {
            for part in 0..N {
                sums[row][part] = S::Floats::load(rows[row].state.values().add(at + part * LANES)).scaled(fades[row]);
            }
        }
        for first in task.cells.clone().step_by(4) {
            lookahead.advance(4 * N * LANES * work);
            for cell in first..first + 4 {
                for part in 0..N {
                    let at = at + part * LANES;
                    let value = if F16 {
                        S::Floats::load_f16(task.values.rows.get_unchecked(cell).add(2 * at))
                    } else {
                        S::Floats::load(self.floats.add(cell * self.stride + at))
                    };
                    for row in 0..R {
                        let weight = S::Floats::splat(*task.scores.add(row).cast::<f32>().add(cell));
                        sums[row][part] = value.mul_add(weight, sums[row][part]);
                    }
                }
            }
        }
        for row in 0..R {
            for part in 0..N {
                sums[row][part].store(rows[row].state.values().add(at + part * LANES));
            }
        }
    }
}

/// Some cells' values, and the rows that they are added to.
struct Values<'a> {
    rows: &'a [Row],
    values: &'a Cells,
    cells: std::ops::Range<usize>,
    scores: *const Scores,
    fades: &'a [f32],
}
