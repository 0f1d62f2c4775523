//! [`Simd`] in four registers, for NEON with the dot-product extension, and with i8mm.

use std::arch::aarch64::*;

use super::{Lanes, Simd, each};
use crate::words::Floats;

pub struct Neon<const I8MM: bool>;

/// Without i8mm, NEON multiplies signed by signed, so the codes are taken less 128, and the fifth register keeps what that takes away.
#[derive(Clone, Copy)]
pub struct Run([int32x4_t; 4], int32x4_t);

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

/// The same for unsigned codes.
#[inline]
#[target_feature(enable = "i8mm")]
unsafe fn usdot(mut sums: int32x4_t, codes: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    std::arch::asm!(
        "usdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
        inout(vreg) sums, in(vreg) codes, in(vreg) inputs,
        options(pure, nomem, nostack),
    );
    sums
}

#[inline(never)]
#[target_feature(enable = "dotprod")]
unsafe fn with_dotprod<T>(body: impl FnOnce() -> T) -> T {
    body()
}

#[inline(never)]
#[target_feature(enable = "dotprod,i8mm")]
unsafe fn with_i8mm<T>(body: impl FnOnce() -> T) -> T {
    body()
}

macro_rules! quarters {
    ($at:ident => $each:expr) => {
        each!($at in [0, 1, 2, 3] => $each)
    };
}

macro_rules! lane_by_lane {
    ($($method:ident: $instruction:ident),*) => {$(
        #[inline(always)]
        unsafe fn $method(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            quarters!(at => $instruction(a[at], b[at]))
        }
    )*};
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type Ints = [int32x4_t; 4];
    type Floats = [float32x4_t; 4];
    type Run = Run;
    const WIDE: bool = true;

    #[inline(always)]
    unsafe fn call<T>(body: impl FnOnce() -> T) -> T {
        if I8MM { with_i8mm(body) } else { with_dotprod(body) }
    }

    #[inline(always)]
    unsafe fn load_ints(lanes: *const Lanes<u32>) -> Self::Ints {
        quarters!(at => vld1q_s32(lanes.cast::<i32>().add(4 * at)))
    }

    #[inline(always)]
    unsafe fn splat_int(word: i32) -> Self::Ints {
        [vdupq_n_s32(word); 4]
    }

    #[inline(always)]
    unsafe fn store_shorts(to: *mut i16, ints: Self::Ints) {
        for at in 0..4 {
            vst1_s16(to.add(4 * at), vqmovn_s32(ints[at]));
        }
    }

    #[inline(always)]
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run {
        Self::next(Run(Self::splat_int(0), vdupq_n_s32(0)), codes, inputs)
    }

    #[inline(always)]
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run {
        let (inputs, minus_128) = (vdupq_n_s32(inputs), vreinterpretq_s32_s8(vdupq_n_s8(-128)));
        if I8MM {
            return Run(quarters!(at => usdot(run.0[at], codes[at], inputs)), run.1);
        }
        Run(quarters!(at => sdot(run.0[at], veorq_s32(codes[at], minus_128), inputs)), sdot(run.1, minus_128, inputs))
    }

    #[inline(always)]
    unsafe fn add_run(sums: Self::Ints, run: Self::Run) -> Self::Ints {
        quarters!(at => vaddq_s32(sums[at], vsubq_s32(run.0[at], run.1)))
    }

    #[inline(always)]
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints {
        quarters!(at => vmlaq_s32(sums[at], vsubq_s32(run.0[at], run.1), vshrq_n_s32::<16>(scales[at])))
    }

    #[inline(always)]
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
        quarters!(at => {
            let (low, high) = (vmovn_s32(pairs[at]), vshrn_n_s32::<16>(pairs[at]));
            vmlal_n_s16(vmlal_n_s16(sums[at], low, pair as i16), high, (pair >> 16) as i16)
        })
    }

    #[inline(always)]
    unsafe fn to_floats(ints: Self::Ints) -> Self::Floats {
        quarters!(at => vcvtq_f32_s32(ints[at]))
    }

    #[inline(always)]
    unsafe fn round(floats: Self::Floats) -> Self::Ints {
        quarters!(at => vcvtnq_s32_f32(floats[at]))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self::Floats {
        quarters!(at => vld1q_f32(from.add(4 * at)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self::Floats {
        quarters!(at => Floats::load_f16(from.add(at / 2 * 16)).0[at % 2])
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, floats: Self::Floats) {
        for at in 0..4 {
            vst1q_f32(to.add(4 * at), floats[at]);
        }
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        [vdupq_n_f32(value); 4]
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
        quarters!(at => vfmaq_f32(c[at], a[at], b[at]))
    }

    #[inline(always)]
    unsafe fn if_less(a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats {
        quarters!(at => vbslq_f32(vcltq_f32(a[at], b[at]), then[at], otherwise[at]))
    }

    #[inline(always)]
    unsafe fn low_bits_as_exponent(floats: Self::Floats) -> Self::Floats {
        quarters!(at => vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(floats[at]))))
    }

    #[inline(always)]
    unsafe fn halves(floats: Self::Floats) -> [Floats; 2] {
        [Floats([floats[0], floats[1]]), Floats([floats[2], floats[3]])]
    }

    lane_by_lane!(add: vaddq_f32, sub: vsubq_f32, mul: vmulq_f32, div: vdivq_f32, max: vmaxq_f32);
}
