//! [`Simd`] in two registers, for AVX2 with or without AVX-VNNI.

use std::arch::x86_64::*;

use super::{Lanes, Simd, each};
use crate::words::{Floats, in_order};

pub struct Avx<const VNNI: bool>;

macro_rules! both {
    ($half:ident => $each:expr) => {
        each!($half in [0, 1] => $each)
    };
}

macro_rules! lane_by_lane {
    ($($method:ident: $instruction:ident),*) => {$(
        #[inline(always)]
        unsafe fn $method(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            both!(half => $instruction(a[half], b[half]))
        }
    )*};
}

impl<const VNNI: bool> Simd for Avx<VNNI> {
    type Ints = [__m256i; 2];
    type Floats = [__m256; 2];
    type Run = [__m256i; 2];
    const WIDE: bool = VNNI;

    #[inline(always)]
    unsafe fn call<T>(body: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        unsafe fn avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        unsafe fn vnni<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        if VNNI { vnni(body) } else { avx2(body) }
    }

    #[inline(always)]
    unsafe fn load_ints(lanes: *const Lanes<u32>) -> Self::Ints {
        both!(half => _mm256_loadu_si256(lanes.cast::<__m256i>().add(half)))
    }

    #[inline(always)]
    unsafe fn splat_int(word: i32) -> Self::Ints {
        [_mm256_set1_epi32(word); 2]
    }

    #[inline(always)]
    unsafe fn store_shorts(to: *mut i16, [low, high]: Self::Ints) {
        _mm256_storeu_si256(to.cast(), _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low, high)));
    }

    #[inline(always)]
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run {
        if VNNI {
            return Self::next(Self::splat_int(0), codes, inputs);
        }
        both!(half => _mm256_maddubs_epi16(codes[half], _mm256_set1_epi32(inputs)))
    }

    #[inline(always)]
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run {
        let inputs = _mm256_set1_epi32(inputs);
        if VNNI {
            return both!(half => _mm256_dpbusd_avx_epi32(run[half], codes[half], inputs));
        }
        both!(half => in_order(_mm256_add_epi16(run[half], _mm256_maddubs_epi16(codes[half], inputs))))
    }

    #[inline(always)]
    unsafe fn add_run(sums: Self::Ints, run: Self::Run) -> Self::Ints {
        if VNNI {
            return both!(half => _mm256_add_epi32(sums[half], run[half]));
        }
        Self::add_pairs(sums, run, 0x0001_0001)
    }

    #[inline(always)]
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints {
        if VNNI {
            return Self::add_run(
                sums,
                both!(half => _mm256_mullo_epi32(run[half], _mm256_srai_epi32::<16>(scales[half]))),
            );
        }
        both!(half => in_order(_mm256_add_epi32(sums[half], _mm256_madd_epi16(run[half], scales[half]))))
    }

    #[inline(always)]
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
        let pair = _mm256_set1_epi32(pair);
        if VNNI {
            return both!(half => _mm256_dpwssd_avx_epi32(sums[half], pairs[half], pair));
        }
        both!(half => in_order(_mm256_add_epi32(sums[half], _mm256_madd_epi16(pairs[half], pair))))
    }

    #[inline(always)]
    unsafe fn to_floats(ints: Self::Ints) -> Self::Floats {
        both!(half => _mm256_cvtepi32_ps(ints[half]))
    }

    #[inline(always)]
    unsafe fn round(floats: Self::Floats) -> Self::Ints {
        both!(half => _mm256_cvtps_epi32(floats[half]))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self::Floats {
        both!(half => _mm256_loadu_ps(from.add(8 * half)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self::Floats {
        both!(half => Floats::load_f16(from.add(16 * half)).0)
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, [low, high]: Self::Floats) {
        _mm256_storeu_ps(to, low);
        _mm256_storeu_ps(to.add(8), high);
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        [_mm256_set1_ps(value); 2]
    }

    lane_by_lane!(add: _mm256_add_ps, sub: _mm256_sub_ps, mul: _mm256_mul_ps, div: _mm256_div_ps, max: _mm256_max_ps);

    #[inline(always)]
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
        both!(half => _mm256_fmadd_ps(a[half], b[half], c[half]))
    }

    #[inline(always)]
    unsafe fn if_less(a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats {
        both!(half => _mm256_blendv_ps(otherwise[half], then[half], _mm256_cmp_ps::<_CMP_LT_OQ>(a[half], b[half])))
    }

    #[inline(always)]
    unsafe fn low_bits_as_exponent(floats: Self::Floats) -> Self::Floats {
        both!(half => _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(floats[half]))))
    }

    #[inline(always)]
    unsafe fn halves([low, high]: Self::Floats) -> [Floats; 2] {
        [Floats(low), Floats(high)]
    }
}
