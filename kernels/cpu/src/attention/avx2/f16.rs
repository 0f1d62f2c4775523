//! K·Q and P·V over an f16 cache, in f32 and straight from the cache: with few rows, a panel would not pay for itself.

use std::arch::x86_64::*;

use super::mask::Cells;
use super::softmax::Scores;
use super::{BATCH, Row};

/// The rows that share a conversion: with four registers each, 12 of the 16.
const ROWS: usize = 3;

#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn load(cell: *const u8, dimension: usize) -> __m256 {
    _mm256_cvtph_ps(_mm_loadu_si128(cell.add(2 * dimension).cast()))
}

#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn score(rows: &[Row], keys: &Cells, size: usize, scores: &mut [Scores]) {
    for (index, cells) in keys.rows[..keys.count].as_chunks::<4>().0.iter().enumerate() {
        keys.prefetch_after(cells);
        for (rows, scores) in rows.chunks(ROWS).zip(scores.chunks_mut(ROWS)) {
            match rows.len() {
                1 => score_cells::<1>(rows, cells, size, scores, 4 * index),
                2 => score_cells::<2>(rows, cells, size, scores, 4 * index),
                _ => score_cells::<ROWS>(rows, cells, size, scores, 4 * index),
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn score_cells<const R: usize>(
    rows: &[Row],
    cells: &[*const u8; 4],
    size: usize,
    scores: &mut [Scores],
    first: usize,
) {
    let mut sums = [[_mm256_setzero_ps(); 4]; R];
    for dimension in (0..size).step_by(8) {
        let queries: [__m256; R] =
            std::array::from_fn(|row| _mm256_load_ps(rows[row].query.cast::<f32>().add(dimension)));
        for cell in 0..4 {
            let key = load(cells[cell], dimension);
            for row in 0..R {
                sums[row][cell] = _mm256_fmadd_ps(key, queries[row], sums[row][cell]);
            }
        }
    }
    for (row, [a, b, c, d]) in sums.into_iter().enumerate() {
        let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
        let totals = _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves));
        _mm_store_ps(scores[row].0.as_mut_ptr().add(first), totals);
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn accumulate(rows: &[Row], values: &Cells, size: usize, scores: &[Scores], fades: &[f32; BATCH]) {
    for (row, fade) in rows.iter().zip(fades) {
        std::slice::from_raw_parts_mut(row.state.values(), size).iter_mut().for_each(|value| *value *= fade);
    }
    // A few cells at a time, since a cache's stride can put all of a tile's rows into a few sets of the CPU's cache.
    for (index, cells) in values.rows[..values.count].as_chunks::<8>().0.iter().enumerate() {
        values.prefetch_after(cells);
        for (rows, scores) in rows.chunks(ROWS).zip(scores.chunks(ROWS)) {
            match rows.len() {
                1 => add_cells::<1>(rows, cells, size, scores, 8 * index),
                2 => add_cells::<2>(rows, cells, size, scores, 8 * index),
                _ => add_cells::<ROWS>(rows, cells, size, scores, 8 * index),
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn add_cells<const R: usize>(
    rows: &[Row],
    cells: &[*const u8; 8],
    size: usize,
    scores: &[Scores],
    first: usize,
) {
    let totals: [*mut f32; R] = std::array::from_fn(|row| rows[row].state.values());
    let weights: [*const f32; R] = std::array::from_fn(|row| scores[row].0.as_ptr().add(first));
    for dimension in (0..size).step_by(16) {
        let mut sums = totals.map(|total| [0, 8].map(|half| _mm256_load_ps(total.add(dimension + half))));
        for (index, cell) in cells.iter().enumerate() {
            let values = [load(*cell, dimension), load(*cell, dimension + 8)];
            for row in 0..R {
                let weight = _mm256_set1_ps(*weights[row].add(index));
                sums[row] = [0, 1].map(|half| _mm256_fmadd_ps(values[half], weight, sums[row][half]));
            }
        }
        for row in 0..R {
            _mm256_store_ps(totals[row].add(dimension), sums[row][0]);
            _mm256_store_ps(totals[row].add(dimension + 8), sums[row][1]);
        }
    }
}
