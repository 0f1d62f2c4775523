//! [`Dot`] for NEON with the dot-product extension.

use std::arch::aarch64::*;
use std::array::from_fn;

use super::{Dot, Kernel, Multiply, all_tokens};
use crate::Isa;
use crate::matmul::tile::{Lanes, Tile, Token, Totals};
use crate::matmul::upcoming::Upcoming;

pub(super) fn entry<K: Kernel>(_: Isa) -> Multiply {
    #[target_feature(enable = "dotprod")]
    unsafe fn dotprod<K: Kernel>(
        tile: *const Tile,
        blocks: usize,
        tokens: *const Token,
        count: usize,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        all_tokens::<Neon, K>(tile, blocks, tokens, count, totals, upcoming);
    }
    dotprod::<K>
}

/// Adds to each lane the products of its four signed bytes with those of `inputs`.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn sdot(mut sums: int32x4_t, codes: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    std::arch::asm!(
        "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
        inout(vreg) sums, in(vreg) codes, in(vreg) inputs,
        options(pure, nomem, nostack),
    );
    sums
}

/// NEON multiplies signed by signed, so the codes are taken less 128, and the fifth register keeps what that takes away.
#[derive(Clone, Copy)]
struct Run([int32x4_t; 4], int32x4_t);

struct Neon;

impl Dot for Neon {
    type Ints = [int32x4_t; 4];
    type Run = Run;
    const WIDE: bool = true;

    #[inline(always)]
    unsafe fn load(lanes: *const Lanes<u32>) -> Self::Ints {
        lanes.cast::<Self::Ints>().read()
    }

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self::Ints {
        [vdupq_n_s32(word); 4]
    }

    #[inline(always)]
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Run {
        Self::next(Run(Self::splat(0), vdupq_n_s32(0)), codes, inputs)
    }

    #[inline(always)]
    unsafe fn next(Run(mut sums, offset): Run, codes: Self::Ints, inputs: i32) -> Run {
        let (inputs, minus_128) = (vdupq_n_s32(inputs), vreinterpretq_s32_s8(vdupq_n_s8(-128)));
        for quarter in 0..4 {
            sums[quarter] = sdot(sums[quarter], veorq_s32(codes[quarter], minus_128), inputs);
        }
        Run(sums, sdot(offset, minus_128, inputs))
    }

    #[inline(always)]
    unsafe fn add(sums: Self::Ints, run: Run) -> Self::Ints {
        from_fn(|quarter| vaddq_s32(sums[quarter], vsubq_s32(run.0[quarter], run.1)))
    }

    #[inline(always)]
    unsafe fn add_scaled(sums: Self::Ints, run: Run, scales: Self::Ints) -> Self::Ints {
        from_fn(|quarter| {
            vmlaq_s32(sums[quarter], vsubq_s32(run.0[quarter], run.1), vshrq_n_s32::<16>(scales[quarter]))
        })
    }

    #[inline(always)]
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
        from_fn(|quarter| {
            let (low, high) = (vmovn_s32(pairs[quarter]), vshrn_n_s32::<16>(pairs[quarter]));
            vmlal_n_s16(vmlal_n_s16(sums[quarter], low, pair as i16), high, (pair >> 16) as i16)
        })
    }

    #[inline(always)]
    unsafe fn accumulate(totals: *mut Totals, sums: Self::Ints, factors: *const Lanes<f32>, scale: f32) {
        let (totals, factors) = (totals.cast::<[float32x4_t; 4]>(), factors.cast::<[float32x4_t; 4]>());
        *totals = from_fn(|quarter| {
            vfmaq_f32((*totals)[quarter], vcvtq_f32_s32(sums[quarter]), vmulq_n_f32((*factors)[quarter], scale))
        });
    }
}
