//! [`Simd`] in one register, for AVX-512 with VNNI.

use std::arch::x86_64::*;

use super::{Lanes, Simd};
use crate::words::Floats;

pub struct Avx512;

macro_rules! lane_by_lane {
    ($($method:ident: $instruction:ident),*) => {$(
        #[inline(always)]
        unsafe fn $method(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            $instruction(a, b)
        }
    )*};
}

impl Simd for Avx512 {
    type Ints = __m512i;
    type Floats = __m512;
    type Run = __m512i;
    const WIDE: bool = true;
    const ROOMY: bool = true;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")]
    unsafe fn call<T>(body: impl FnOnce() -> T) -> T {
        body()
    }

    #[inline(always)]
    unsafe fn load_ints(lanes: *const Lanes<u32>) -> Self::Ints {
        _mm512_loadu_si512(lanes.cast())
    }

    #[inline(always)]
    unsafe fn splat_int(word: i32) -> Self::Ints {
        _mm512_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn store_shorts(to: *mut i16, ints: Self::Ints) {
        _mm256_storeu_si256(to.cast(), _mm512_cvtsepi32_epi16(ints));
    }

    #[inline(always)]
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run {
        Self::next(Self::splat_int(0), codes, inputs)
    }

    #[inline(always)]
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run {
        _mm512_dpbusd_epi32(run, codes, Self::splat_int(inputs))
    }

    #[inline(always)]
    unsafe fn add_run(sums: Self::Ints, run: Self::Run) -> Self::Ints {
        _mm512_add_epi32(sums, run)
    }

    #[inline(always)]
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints {
        _mm512_add_epi32(sums, _mm512_mullo_epi32(run, _mm512_srai_epi32::<16>(scales)))
    }

    #[inline(always)]
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
        _mm512_dpwssd_epi32(sums, pairs, Self::splat_int(pair))
    }

    #[inline(always)]
    unsafe fn to_floats(ints: Self::Ints) -> Self::Floats {
        _mm512_cvtepi32_ps(ints)
    }

    #[inline(always)]
    unsafe fn round(floats: Self::Floats) -> Self::Ints {
        _mm512_cvtps_epi32(floats)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self::Floats {
        _mm512_loadu_ps(from)
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self::Floats {
        _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, floats: Self::Floats) {
        _mm512_storeu_ps(to, floats);
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        _mm512_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
        _mm512_fmadd_ps(a, b, c)
    }

    #[inline(always)]
    unsafe fn if_less(a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats {
        _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then)
    }

    #[inline(always)]
    unsafe fn low_bits_as_exponent(floats: Self::Floats) -> Self::Floats {
        _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(floats)))
    }

    #[inline(always)]
    unsafe fn halves(floats: Self::Floats) -> [Floats; 2] {
        let high = _mm512_extractf64x4_pd::<1>(_mm512_castps_pd(floats));
        [Floats(_mm512_castps512_ps256(floats)), Floats(_mm256_castpd_ps(high))]
    }

    lane_by_lane!(add: _mm512_add_ps, sub: _mm512_sub_ps, mul: _mm512_mul_ps, div: _mm512_div_ps, max: _mm512_max_ps);
}
