//! The running softmax of a row, in powers of two.

use std::arch::x86_64::*;
use std::f32::consts::LOG2_E;

use super::{BATCH, Row, max_of, sum_of};
use crate::attention::plan::TILE;

/// A row's dot products with a tile's keys, and then its unnormalized probabilities.
#[repr(C, align(64))]
pub struct Scores(pub [f32; TILE]);

/// What a row has seen so far: the weighted sum of values, then the largest logit, then the sum of weights.
#[derive(Clone, Copy)]
pub struct State(*mut f32);

/// The floats before the values; two are used, and the rest keep the values aligned.
const HEADER: usize = 8;

impl State {
    pub fn floats(head_size: usize) -> usize {
        HEADER + head_size
    }

    pub fn at(states: *mut f32, index: usize, head_size: usize) -> Self {
        Self(states.wrapping_add(index * Self::floats(head_size)))
    }

    pub fn peak(self) -> *mut f32 {
        self.0
    }

    pub fn sum(self) -> *mut f32 {
        self.0.wrapping_add(1)
    }

    pub fn values(self) -> *mut f32 {
        self.0.wrapping_add(HEADER)
    }

    pub unsafe fn reset(self, head_size: usize) {
        self.0.write_bytes(0, Self::floats(head_size));
        *self.peak() = f32::NEG_INFINITY;
    }

    pub unsafe fn copy_to(self, other: Self, head_size: usize) {
        other.0.copy_from_nonoverlapping(self.0, Self::floats(head_size));
    }
}

/// Turns each row's `count` scores into weights, and gives in `fades` the factor that its earlier values shrink by.
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn update(rows: &[Row], count: usize, softcap: f32, scores: &mut [Scores], fades: &mut [f32; BATCH]) {
    // Each pass goes over all rows, so that one row's reduction overlaps the next row's work.
    for ((row, scores), fade) in rows.iter().zip(scores.iter_mut()).zip(fades.iter_mut()) {
        let earlier = *row.state.peak();
        let peak = to_logits(row, count, softcap, scores.0.as_mut_ptr()).max(earlier);
        *row.state.peak() = peak;
        *fade = earlier - peak;
    }
    for fades in fades[..rows.len().next_multiple_of(8)].chunks_exact_mut(8) {
        _mm256_storeu_ps(fades.as_mut_ptr(), exp2(_mm256_loadu_ps(fades.as_ptr())));
    }
    for ((row, scores), fade) in rows.iter().zip(scores).zip(fades) {
        let peak = _mm256_set1_ps(*row.state.peak());
        let mut sums = [_mm256_setzero_ps(); 2];
        for column in (0..count).step_by(16) {
            for half in 0..2 {
                let at = scores.0.as_mut_ptr().add(column + 8 * half);
                let weight = exp2(_mm256_sub_ps(_mm256_load_ps(at), peak));
                _mm256_store_ps(at, weight);
                sums[half] = _mm256_add_ps(sums[half], weight);
            }
        }
        *row.state.sum() = (*row.state.sum()).mul_add(*fade, sum_of(_mm256_add_ps(sums[0], sums[1])));
    }
}

/// Scales, caps and masks the scores in place, and returns the largest.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn to_logits(row: &Row, count: usize, softcap: f32, scores: *mut f32) -> f32 {
    let mut factor = _mm256_set1_ps(row.scale * LOG2_E);
    if softcap != 0.0 {
        for at in (0..count).step_by(8).map(|column| scores.add(column)) {
            _mm256_store_ps(at, tanh(_mm256_mul_ps(_mm256_load_ps(at), _mm256_set1_ps(row.scale / softcap))));
        }
        factor = _mm256_set1_ps(softcap * LOG2_E);
    }
    let mask = &*row.mask;
    let hidden = _mm256_set1_ps(f32::NEG_INFINITY);
    let mut peaks = [hidden; 2];
    for column in (0..count).step_by(16) {
        for half in 0..2 {
            let column = column + 8 * half;
            let mut logit = _mm256_mul_ps(_mm256_load_ps(scores.add(column)), factor);
            if !mask.sees_all {
                let bias = _mm256_cvtph_ps(_mm_load_si128(mask.bias.as_ptr().add(column).cast()));
                let biased = _mm256_fmadd_ps(bias, _mm256_set1_ps(LOG2_E), logit);
                logit = _mm256_blendv_ps(biased, hidden, _mm256_cmp_ps::<_CMP_EQ_OQ>(bias, hidden));
            }
            _mm256_store_ps(scores.add(column), logit);
            peaks[half] = _mm256_max_ps(peaks[half], logit);
        }
    }
    max_of(_mm256_max_ps(peaks[0], peaks[1]))
}

/// 2 to the power of `x`, to a relative error of 3e-6. It is exactly 1 at 0, exactly 0 below -64, and NaN for NaN.
///
/// The cut-off keeps later products clear of denormals, which are slow.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn exp2(x: __m256) -> __m256 {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits; 127 is the exponent's bias.
    let rounder = _mm256_set1_ps(12_582_912.0 + 127.0);
    let rounded = _mm256_add_ps(x, rounder);
    let fraction = _mm256_sub_ps(x, _mm256_sub_ps(rounded, rounder));
    let mut power = _mm256_set1_ps(9.582_853e-3);
    for coefficient in [5.590_642_6e-2, 0.240_240_99, 0.693_124_2, 1.0] {
        power = _mm256_fmadd_ps(power, fraction, _mm256_set1_ps(coefficient));
    }
    let whole = _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(rounded)));
    let in_range = _mm256_cmp_ps::<_CMP_NLT_UQ>(x, _mm256_set1_ps(-64.0));
    _mm256_and_ps(_mm256_mul_ps(power, _mm256_and_ps(whole, in_range)), in_range)
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn tanh(x: __m256) -> __m256 {
    let (sign, one) = (_mm256_set1_ps(-0.0), _mm256_set1_ps(1.0));
    let decay = exp2(_mm256_mul_ps(_mm256_andnot_ps(sign, x), _mm256_set1_ps(-2.0 * LOG2_E)));
    _mm256_or_ps(_mm256_div_ps(_mm256_sub_ps(one, decay), _mm256_add_ps(one, decay)), _mm256_and_ps(sign, x))
}
