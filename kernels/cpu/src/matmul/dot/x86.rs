//! [`Dot`] for AVX2, AVX-VNNI and AVX-512 VNNI.

use std::arch::x86_64::*;

use super::{Dot, Kernel, Multiply, all_tokens};
use crate::Isa;
use crate::matmul::tile::{Lanes, Tile, Token, Totals};
use crate::matmul::upcoming::Upcoming;
use crate::words::in_order;

pub(super) fn entry<K: Kernel>(isa: Isa) -> Multiply {
    #[target_feature(enable = "avx2,fma")]
    unsafe fn avx2<K: Kernel>(
        tile: *const Tile,
        blocks: usize,
        tokens: *const Token,
        count: usize,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        all_tokens::<Avx<false>, K>(tile, blocks, tokens, count, totals, upcoming);
    }
    #[target_feature(enable = "avx2,fma,avxvnni")]
    unsafe fn vnni<K: Kernel>(
        tile: *const Tile,
        blocks: usize,
        tokens: *const Token,
        count: usize,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        all_tokens::<Avx<true>, K>(tile, blocks, tokens, count, totals, upcoming);
    }
    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    unsafe fn avx512<K: Kernel>(
        tile: *const Tile,
        blocks: usize,
        tokens: *const Token,
        count: usize,
        totals: *mut Totals,
        upcoming: &mut Upcoming,
    ) {
        all_tokens::<Avx512, K>(tile, blocks, tokens, count, totals, upcoming);
    }
    match isa {
        Isa::AvxVnni => vnni::<K>,
        Isa::Avx512 => avx512::<K>,
        Isa::Avx2 | Isa::Neon => avx2::<K>,
    }
}

/// The expression for each of a pair of registers. A closure would not inherit the caller's instruction set.
macro_rules! both {
    (|$half:ident| $each:expr) => {
        [
            {
                let $half = 0;
                $each
            },
            {
                let $half = 1;
                $each
            },
        ]
    };
}

struct Avx<const VNNI: bool>;

impl<const VNNI: bool> Dot for Avx<VNNI> {
    type Ints = [__m256i; 2];
    type Run = [__m256i; 2];
    const WIDE: bool = VNNI;

    #[inline(always)]
    unsafe fn load(lanes: *const Lanes<u32>) -> Self::Ints {
        lanes.cast::<Self::Ints>().read()
    }

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self::Ints {
        [_mm256_set1_epi32(word); 2]
    }

    #[inline(always)]
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run {
        if VNNI {
            return Self::next(Self::splat(0), codes, inputs);
        }
        both!(|half| _mm256_maddubs_epi16(codes[half], _mm256_set1_epi32(inputs)))
    }

    #[inline(always)]
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run {
        let inputs = _mm256_set1_epi32(inputs);
        if VNNI {
            return both!(|half| _mm256_dpbusd_avx_epi32(run[half], codes[half], inputs));
        }
        both!(|half| in_order(_mm256_add_epi16(run[half], _mm256_maddubs_epi16(codes[half], inputs))))
    }

    #[inline(always)]
    unsafe fn add(sums: Self::Ints, run: Self::Run) -> Self::Ints {
        if VNNI {
            return both!(|half| _mm256_add_epi32(sums[half], run[half]));
        }
        both!(|half| in_order(_mm256_add_epi32(sums[half], _mm256_madd_epi16(run[half], _mm256_set1_epi16(1)))))
    }

    #[inline(always)]
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints {
        if VNNI {
            return both!(|half| _mm256_add_epi32(
                sums[half],
                _mm256_mullo_epi32(run[half], _mm256_srai_epi32::<16>(scales[half]))
            ));
        }
        both!(|half| in_order(_mm256_add_epi32(sums[half], _mm256_madd_epi16(run[half], scales[half]))))
    }

    #[inline(always)]
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
        both!(|half| _mm256_add_epi32(sums[half], _mm256_madd_epi16(pairs[half], _mm256_set1_epi32(pair))))
    }

    #[inline(always)]
    unsafe fn accumulate(totals: *mut Totals, sums: Self::Ints, factors: *const Lanes<f32>, scale: f32) {
        let (totals, factors) = (totals.cast::<[__m256; 2]>(), factors.cast::<[__m256; 2]>());
        *totals = both!(|half| {
            let factors = _mm256_mul_ps((*factors)[half], _mm256_set1_ps(scale));
            _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[half]), factors, (*totals)[half])
        });
    }
}

struct Avx512;

impl Dot for Avx512 {
    type Ints = __m512i;
    type Run = __m512i;
    const WIDE: bool = true;

    #[inline(always)]
    unsafe fn load(lanes: *const Lanes<u32>) -> __m512i {
        lanes.cast::<__m512i>().read()
    }

    #[inline(always)]
    unsafe fn splat(word: i32) -> __m512i {
        _mm512_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn first(codes: __m512i, inputs: i32) -> __m512i {
        Self::next(Self::splat(0), codes, inputs)
    }

    #[inline(always)]
    unsafe fn next(run: __m512i, codes: __m512i, inputs: i32) -> __m512i {
        _mm512_dpbusd_epi32(run, codes, Self::splat(inputs))
    }

    #[inline(always)]
    unsafe fn add(sums: __m512i, run: __m512i) -> __m512i {
        _mm512_add_epi32(sums, run)
    }

    #[inline(always)]
    unsafe fn add_scaled(sums: __m512i, run: __m512i, scales: __m512i) -> __m512i {
        _mm512_add_epi32(sums, _mm512_mullo_epi32(run, _mm512_srai_epi32::<16>(scales)))
    }

    #[inline(always)]
    unsafe fn add_pairs(sums: __m512i, pairs: __m512i, pair: i32) -> __m512i {
        _mm512_dpwssd_epi32(sums, pairs, Self::splat(pair))
    }

    #[inline(always)]
    unsafe fn accumulate(totals: *mut Totals, sums: __m512i, factors: *const Lanes<f32>, scale: f32) {
        let factors = _mm512_mul_ps(factors.cast::<__m512>().read(), _mm512_set1_ps(scale));
        let totals = totals.cast::<__m512>();
        *totals = _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), factors, *totals);
    }
}
