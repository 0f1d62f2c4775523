//! K·Q and P·V over a q8_0 cache, both in integers.
//!
//! A tile's codes are widened once to 16 bits. Queries and weights are rounded to 16 bits too, which costs AVX2 no more
//! than a signed 8-bit product would, and rounds less than the base's 8-bit queries do.

use std::arch::x86_64::*;

use super::mask::Cells;
use super::softmax::Scores;
use super::{BATCH, Row, max_of};
use crate::attention::plan::TILE;
use crate::words::{Words, in_order};

const BLOCK_BYTES: usize = 34;
const LARGEST: f32 = i16::MAX as f32;

/// The rows that share a load of the panel: with two registers each, 12 of the 16.
const ROWS: usize = 6;

/// 16 lanes of two 16-bit codes each.
type Step = [__m256i; 2];

/// A row's weights for one block of 32 value dimensions, with the cells' scales folded in.
#[repr(C, align(64))]
pub struct Weights([i16; TILE]);

/// A tile of K or V, laid out for [`dot`].
pub struct Panel {
    /// K: by 16 cells, then pair of dimensions. V: by 16 dimensions, then pair of cells.
    steps: *mut Step,
    /// For each block, the cells' scales. V has one more row, with each cell's largest.
    scales: *mut [f32; TILE],
    blocks: usize,
    /// 0, or NaN if a scale of V is not finite, which integers would hide.
    poison: f32,
}

/// Rounds a query to 16 bits, in the order of [`Panel::unpack_keys`], and returns its scale.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn pack_query(query: *const f32, size: usize, packed: *mut i16) -> f32 {
    // As bits, a NaN is larger than any number, so it reaches the scale.
    let bits = std::slice::from_raw_parts(query, size).iter().fold(0, |most, value| value.abs().to_bits().max(most));
    let largest = f32::from_bits(bits);
    let factor = _mm256_set1_ps(if largest > 1e-30 { LARGEST / largest } else { 0.0 });
    let round = |at: usize| _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(query.add(at)), factor));
    for at in (0..size).step_by(16) {
        let in_order = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(round(at), round(at + 8)));
        let even_then_odd = _mm256_shufflehi_epi16::<0b11_01_10_00>(_mm256_shufflelo_epi16::<0b11_01_10_00>(in_order));
        _mm256_store_si256(packed.add(at).cast(), even_then_odd);
    }
    largest / LARGEST
}

/// Writes `values`, which are in the order of [`Panel::unpack_values`], in the order of their dimensions.
#[target_feature(enable = "avx2")]
pub unsafe fn restore_order(values: &[f32], out: *mut f32) {
    for at in (0..values.len()).step_by(16) {
        let (even, odd) = (_mm256_loadu_ps(values.as_ptr().add(at)), _mm256_loadu_ps(values.as_ptr().add(at + 8)));
        let (low, high) = (_mm256_unpacklo_ps(even, odd), _mm256_unpackhi_ps(even, odd));
        let first = out.add(at / 32 * 32 + at % 32 / 2);
        _mm256_storeu_ps(first, _mm256_permute2f128_ps::<0x20>(low, high));
        _mm256_storeu_ps(first.add(16), _mm256_permute2f128_ps::<0x31>(low, high));
    }
}

/// The even and the odd signed bytes, each widened to 16 bits.
#[inline]
#[target_feature(enable = "avx2")]
fn widen(bytes: __m256i) -> Step {
    [_mm256_maddubs_epi16(_mm256_set1_epi16(1), bytes), _mm256_srai_epi16::<8>(bytes)]
}

/// For each row, the sums over `count` steps of its pair of 16-bit factors times each lane's pair.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn dot<const R: usize>(steps: *const Step, count: usize, factors: [*const i32; R]) -> [Step; R] {
    let mut sums = [[_mm256_setzero_si256(); 2]; R];
    for first in (0..count).step_by(4) {
        for step in first..first + 4 {
            let codes = *steps.add(step);
            for row in 0..R {
                let factor = _mm256_set1_epi32(*factors[row].add(step));
                for half in 0..2 {
                    sums[row][half] =
                        in_order(_mm256_add_epi32(sums[row][half], _mm256_madd_epi16(codes[half], factor)));
                }
            }
        }
    }
    sums
}

/// Calls the method with the number of rows, at most [`ROWS`], as its constant.
macro_rules! for_rows {
    ($rows:expr, $panel:ident.$method:ident($($argument:expr),*)) => {
        match $rows {
            1 => $panel.$method::<1>($($argument),*),
            2 => $panel.$method::<2>($($argument),*),
            3 => $panel.$method::<3>($($argument),*),
            4 => $panel.$method::<4>($($argument),*),
            5 => $panel.$method::<5>($($argument),*),
            _ => $panel.$method::<ROWS>($($argument),*),
        }
    };
}

impl Panel {
    pub fn carve(carver: &mut crate::team::Carver, head_size: usize) -> Self {
        let blocks = head_size / 32;
        Self { steps: carver.take(blocks * TILE), scales: carver.take(blocks + 1), blocks, poison: 0.0 }
    }

    /// Stores, and returns, one block's scales for the 8 cells from `first`.
    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn unpack_scales(&self, rows: &[*const u8; 8], block: usize, first: usize) -> __m256 {
        let scales = Words::transposed(rows, block * BLOCK_BYTES)[0].halves()[0].0;
        _mm256_store_ps((*self.scales.add(block)).as_mut_ptr().add(first), scales);
        scales
    }

    /// A lane is a cell. The steps take its dimensions as (0, 2), (1, 3), (4, 6) and so on.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub(super) unsafe fn unpack_keys(&mut self, cells: &Cells) {
        for (eighth, rows) in cells.rows[..cells.count].as_chunks::<8>().0.iter().enumerate() {
            cells.prefetch_after(rows);
            for block in 0..self.blocks {
                self.unpack_scales(rows, block, 8 * eighth);
                let steps = self.steps.add((eighth / 2 * self.blocks + block) * 16);
                for part in 0..2 {
                    for (index, words) in
                        Words::transposed(rows, block * BLOCK_BYTES + 2 + 16 * part).into_iter().enumerate()
                    {
                        let [even, odd] = widen(words.0);
                        (*steps.add(8 * part + 2 * index))[eighth % 2] = even;
                        (*steps.add(8 * part + 2 * index + 1))[eighth % 2] = odd;
                    }
                }
            }
        }
    }

    /// A lane is a dimension, in the order that the unpack instructions leave. The steps take the cells in the order in
    /// which packing leaves the weights.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub(super) unsafe fn unpack_values(&mut self, cells: &Cells) {
        let mut poison = _mm256_setzero_ps();
        for (eighth, rows) in cells.rows[..cells.count].as_chunks::<8>().0.iter().enumerate() {
            cells.prefetch_after(rows);
            let mut largest = _mm256_setzero_ps();
            for block in 0..self.blocks {
                let scales = self.unpack_scales(rows, block, 8 * eighth);
                largest = _mm256_max_ps(largest, _mm256_andnot_ps(_mm256_set1_ps(-0.0), scales));
                poison = _mm256_or_ps(poison, _mm256_sub_ps(scales, scales));
                for pair in 0..4 {
                    let codes = |cell: usize| _mm256_loadu_si256(rows[cell].add(block * BLOCK_BYTES + 2).cast());
                    let (first, second) = (codes(2 * pair), codes(2 * pair + 1));
                    let step = self.steps.add(block * TILE + eighth / 2 * 8 + eighth % 2 * 2 + pair / 2 * 4 + pair % 2);
                    *step = widen(_mm256_unpacklo_epi16(first, second));
                    *step.add(TILE / 2) = widen(_mm256_unpackhi_epi16(first, second));
                }
            }
            _mm256_store_ps((*self.scales.add(self.blocks)).as_mut_ptr().add(8 * eighth), largest);
        }
        self.poison = super::sum_of(poison);
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) unsafe fn score(&self, rows: &[Row], count: usize, scores: &mut [Scores]) {
        for (rows, scores) in rows.chunks(ROWS).zip(scores.chunks_mut(ROWS)) {
            for_rows!(rows.len(), self.score_rows(rows, count, scores.as_mut_ptr()));
        }
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn score_rows<const R: usize>(&self, rows: &[Row], count: usize, scores: *mut Scores) {
        let queries: [*const i32; R] = std::array::from_fn(|row| rows[row].query.cast());
        let mut steps = self.steps;
        for first in (0..count).step_by(16) {
            for block in 0..self.blocks {
                let sums = dot(steps, 16, queries.map(|query| query.add(16 * block)));
                steps = steps.add(16);
                for half in 0..2 {
                    let scales = _mm256_load_ps((*self.scales.add(block)).as_ptr().add(first + 8 * half));
                    for row in 0..R {
                        let at = scores.add(row).cast::<f32>().add(first + 8 * half);
                        let sum = _mm256_cvtepi32_ps(sums[row][half]);
                        let score = if block == 0 {
                            _mm256_mul_ps(sum, scales)
                        } else {
                            _mm256_fmadd_ps(sum, scales, _mm256_load_ps(at))
                        };
                        _mm256_store_ps(at, score);
                    }
                }
            }
        }
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) unsafe fn accumulate(
        &self,
        rows: &[Row],
        count: usize,
        scores: &[Scores],
        fades: &[f32; BATCH],
        weights: *mut Weights,
    ) {
        // The unit is each row's own, so that no cell that the row does not see can change its rounding.
        let mut units = [0.0; BATCH];
        for (unit, scores) in units.iter_mut().zip(scores) {
            let weighted = |at: usize| {
                _mm256_mul_ps(
                    _mm256_load_ps(scores.0.as_ptr().add(at)),
                    _mm256_load_ps((*self.scales.add(self.blocks)).as_ptr().add(at)),
                )
            };
            let tops = (0..count).step_by(16).fold(_mm256_setzero_ps(), |tops, at| {
                _mm256_max_ps(tops, _mm256_max_ps(weighted(at), weighted(at + 8)))
            });
            *unit = max_of(tops).max(1e-30) * (1.0 / LARGEST) + self.poison;
        }
        for (row, scores) in scores.iter().enumerate() {
            let factor = _mm256_set1_ps(1.0 / units[row]);
            for at in (0..count).step_by(16) {
                let scaled = [0, 8].map(|half| _mm256_mul_ps(_mm256_load_ps(scores.0.as_ptr().add(at + half)), factor));
                for block in 0..self.blocks {
                    let round = |half: usize| {
                        _mm256_cvtps_epi32(_mm256_mul_ps(
                            scaled[half],
                            _mm256_load_ps((*self.scales.add(block)).as_ptr().add(at + 8 * half)),
                        ))
                    };
                    _mm256_store_si256(
                        weights.add(block * BATCH + row).cast::<i16>().add(at).cast(),
                        _mm256_packs_epi32(round(0), round(1)),
                    );
                }
            }
        }
        for (index, rows) in rows.chunks(ROWS).enumerate() {
            let first = index * ROWS;
            for_rows!(
                rows.len(),
                self.accumulate_rows(rows, count, weights.add(first), &fades[first..], &units[first..])
            );
        }
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn accumulate_rows<const R: usize>(
        &self,
        rows: &[Row],
        count: usize,
        weights: *const Weights,
        fades: &[f32],
        units: &[f32],
    ) {
        let (rows, fades, units) = (&rows[..R], &fades[..R], &units[..R]);
        for part in 0..2 * self.blocks {
            let factors: [*const i32; R] = std::array::from_fn(|row| weights.add(part / 2 * BATCH + row).cast());
            let sums = dot(self.steps.add(part * TILE / 2), count / 2, factors);
            for row in 0..R {
                for half in 0..2 {
                    let at = rows[row].state.values().add(16 * part + 8 * half);
                    let faded = _mm256_mul_ps(_mm256_load_ps(at), _mm256_set1_ps(fades[row]));
                    _mm256_store_ps(
                        at,
                        _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[row][half]), _mm256_set1_ps(units[row]), faded),
                    );
                }
            }
        }
    }
}
