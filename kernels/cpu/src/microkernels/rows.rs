//! Arithmetic on rows of floats. A result may be one of its own operands.
//!
//! # Safety
//! The CPU has one of our instruction sets, and the pointers cover `count` floats.
#![allow(clippy::missing_safety_doc)]

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::vector::{Baseline, Floats, Floats8, outlined};

/// Writes `$value` of each 8 values of the operands. The last few go through the same arithmetic, padded with zeros.
macro_rules! by_value {
    ($out:expr, $count:expr, |$($operand:ident),+| $value:expr) => {{
        let whole = $count / 8 * 8;
        for at in (0..whole).step_by(8) {
            $(let $operand = Floats8::load($operand.add(at));)+
            $value.store($out.add(at));
        }
        if whole < $count {
            $(let $operand = padded($operand.add(whole), $count - whole, 0.0);)+
            let mut last = [0.0; 8];
            $value.store(last.as_mut_ptr());
            $out.add(whole).copy_from_nonoverlapping(last.as_ptr(), $count - whole);
        }
    }};
}

/// Fewer than 8 values, and then `padding`.
#[inline(always)]
unsafe fn padded(from: *const f32, count: usize, padding: f32) -> Floats8 {
    let mut values = [padding; 8];
    from.copy_to_nonoverlapping(values.as_mut_ptr(), count);
    Floats8::load(values.as_ptr())
}

pub unsafe fn scale(out: *mut f32, row: *const f32, factor: f32, count: usize) {
    outlined!(Baseline, {
        by_value!(out, count, |row| row.scaled(factor));
    })
}

pub unsafe fn add(out: *mut f32, a: *const f32, b: *const f32, count: usize) {
    outlined!(Baseline, {
        by_value!(out, count, |a, b| a.plus(b));
    })
}

pub unsafe fn multiply(out: *mut f32, a: *const f32, b: *const f32, count: usize) {
    outlined!(Baseline, {
        by_value!(out, count, |a, b| a.times(b));
    })
}

pub unsafe fn add_scaled(sums: *mut f32, row: *const f32, factor: f32, count: usize) {
    outlined!(Baseline, {
        let earlier = sums;
        by_value!(sums, count, |earlier, row| row.mul_add(row.constant(factor), earlier));
    })
}

/// A layer norm without its weights: the result has a mean of 0, and but for `epsilon` a variance of 1.
pub unsafe fn normalize(out: *mut f32, row: *const f32, epsilon: f32, count: usize) {
    outlined!(Baseline, {
        let mean = mean_around::<false>(row, 0.0, count);
        let factor = (mean_around::<true>(row, mean, count) + epsilon).sqrt().recip();
        by_value!(out, count, |row| row.minus(row.constant(mean)).scaled(factor));
    })
}

/// The mean of the values' distances from `centre`, or of their squares.
#[inline(always)]
unsafe fn mean_around<const SQUARES: bool>(row: *const f32, centre: f32, count: usize) -> f32 {
    let mut sums = [Floats8::splat(0.0); 4];
    for first in (0..count).step_by(32) {
        for part in 0..4 {
            let values = match count.saturating_sub(first + 8 * part) {
                0 => continue,
                left @ 1..8 => padded(row.add(first + 8 * part), left, centre),
                _ => Floats8::load(row.add(first + 8 * part)),
            };
            let distance = values.minus(values.constant(centre));
            sums[part] = if SQUARES { distance.mul_add(distance, sums[part]) } else { sums[part].plus(distance) };
        }
    }
    sums[0].plus(sums[1]).plus(sums[2].plus(sums[3])).sum() / count as f32
}

/// The forms of GELU that models are trained with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gelu {
    Tanh,
    Erf,
    /// `x * sigmoid(1.702 x)`.
    Quick,
}

pub unsafe fn gelu(out: *mut f32, row: *const f32, form: Gelu, count: usize) {
    outlined!(Baseline, {
        // Half of 1 + tanh(u) is the sigmoid of 2u.
        const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        match form {
            Gelu::Tanh => by_value!(out, count, |row| {
                times_sigmoid(
                    row,
                    row.times(row).mul_add(row.constant(0.044715 * SLOPE), row.constant(SLOPE)).times(row),
                )
            }),
            Gelu::Erf => by_value!(out, count, |row| times_normal_cdf(row)),
            Gelu::Quick => by_value!(out, count, |row| times_sigmoid(row, row.scaled(1.702))),
        }
    })
}

#[inline(always)]
fn times_sigmoid(x: Floats8, logit: Floats8) -> Floats8 {
    let product = x.divided_by(logit.scaled(-LOG2_E).exp2().plus(x.constant(1.0)));
    // Further down the power would overflow.
    logit.if_less(x.constant(-80.0), x.constant(0.0), product)
}

/// With formula 7.1.26 of Abramowitz and Stegun for the error function, which is right to 1.5e-7.
#[inline(always)]
fn times_normal_cdf(x: Floats8) -> Floats8 {
    let (zero, one) = (x.constant(0.0), x.constant(1.0));
    let t = one.divided_by(zero.minus(x).max(x).mul_add(x.constant(0.327_591_1 * FRAC_1_SQRT_2), one));
    let mut series = x.constant(1.061_405_4);
    for coefficient in [-1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
        series = series.mul_add(t, x.constant(coefficient));
    }
    let tail = series.times(t).times(x.times(x).scaled(-0.5 * LOG2_E).exp2()).scaled(0.5);
    x.times(x.if_less(zero, tail, one.minus(tail)))
}
