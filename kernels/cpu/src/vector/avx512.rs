//! AVX-512 F, BW and VL, with or without VNNI. A register has 16 lanes.

use std::arch::x86_64::*;
use std::sync::LazyLock;

use super::avx2::{Floats8, Ints8};
use super::lanes::{Floats, Index, Ints};
use super::pair::Pair;
use super::{Features, Simd, Square};

pub struct Avx512<const VNNI: bool>;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ints16(pub __m512i);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Floats16(pub __m512);

/// Pins a running sum. LLVM would otherwise regroup or reorder the chains of integer additions, and spill registers.
#[inline]
#[target_feature(enable = "avx512f")]
fn in_order(mut sum: __m512i) -> Ints16 {
    // SAFETY: the assembly is only a comment.
    unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    Ints16(sum)
}

/// LLVM would split the intrinsic into a multiplication and an addition, which takes longer where many sums are under way.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn dpwssd(mut sums: __m512i, a: __m512i, b: __m512i) -> Ints16 {
    // SAFETY: it only computes in registers.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {0}, {1}, {2}",
            inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    Ints16(sums)
}

impl Ints16 {
    unsafe_methods! {
        fn joined(Pair([low, high]): Pair<Ints8>) -> Self { Self(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(low.0), high.0)) }
    }

    methods! {
        fn transpose_words([a, b, c, d]: [Self; 4]) -> [Self; 4] {
            let ab = [_mm512_unpacklo_epi32(a.0, b.0), _mm512_unpackhi_epi32(a.0, b.0)];
            let cd = [_mm512_unpacklo_epi32(c.0, d.0), _mm512_unpackhi_epi32(c.0, d.0)];
            let even = each!(side in [0, 1] => Self(_mm512_unpacklo_epi64(ab[side], cd[side])));
            let odd = each!(side in [0, 1] => Self(_mm512_unpackhi_epi64(ab[side], cd[side])));
            [even[0], odd[0], even[1], odd[1]]
        }
        /// The even quarters of both, and their odd ones.
        fn unzip_quarters(self, other: Self) -> [Self; 2] {
            [Self(_mm512_shuffle_i32x4::<0b10_00_10_00>(self.0, other.0)), Self(_mm512_shuffle_i32x4::<0b11_01_11_01>(self.0, other.0))]
        }
        fn transpose_quarters([a, b, c, d]: [Self; 4]) -> [Self; 4] {
            let (ab, cd) = (a.unzip_quarters(b), c.unzip_quarters(d));
            let ([first, third], [second, fourth]) = (ab[0].unzip_quarters(cd[0]), ab[1].unzip_quarters(cd[1]));
            [first, second, third, fourth]
        }
    }
}

impl Ints for Ints16 {
    type Floats = Floats16;
    const LANES: usize = 16;

    unsafe_methods! {
        fn splat(word: u32) -> Self { Self(_mm512_set1_epi32(word as i32)) }
        fn load(from: *const u8) -> Self { Self(_mm512_loadu_si512(from.cast())) }
        fn load_table(from: *const u8) -> Self { Self(_mm512_broadcast_i32x4(_mm_loadu_si128(from.cast()))) }
        fn load_bytes(from: *const u8) -> Self { Self(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
        fn load_shorts(from: *const u8) -> Self { Self(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) }
        fn store(self, to: *mut u32) { _mm512_storeu_si512(to.cast(), self.0) }
        fn gather(table: *const u32, indices: *const impl Index) -> Self { Self::joined(Pair::gather(table, indices)) }
        fn gather_pairs(table: *const u64, indices: *const impl Index) -> [Self; 2] {
            let [first, second] = Pair::gather_pairs(table, indices);
            [Self::joined(first), Self::joined(second)]
        }
    }

    methods! {
        fn and_lanes(self, other: Self) -> Self { Self(_mm512_and_si512(self.0, other.0)) }
        fn xor_lanes(self, other: Self) -> Self { Self(_mm512_xor_si512(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm512_or_si512(self.0, other.0)) }
        fn plus(self, other: Self) -> Self { Self(_mm512_add_epi32(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(_mm512_sub_epi32(self.0, other.0)) }
        fn larger_bytes(self, other: Self) -> Self { Self(_mm512_max_epu8(self.0, other.0)) }
        fn larger_shorts(self, other: Self) -> Self { Self(_mm512_max_epu16(self.0, other.0)) }
        fn larger(self, other: Self) -> Self { Self(_mm512_max_epu32(self.0, other.0)) }
        fn shift_left(self, bits: usize) -> Self { Self(_mm512_sll_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn shift_right(self, bits: usize) -> Self { Self(_mm512_srl_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn plus_bytes(self, other: Self) -> Self { Self(_mm512_add_epi8(self.0, other.0)) }
        fn plus_each_short(self, other: Self) -> Self { Self(_mm512_add_epi16(self.0, other.0)) }
        fn times_shorts(self, factor: i16) -> Self { Self(_mm512_mullo_epi16(self.0, _mm512_set1_epi16(factor))) }
        fn high_products(self, factor: u16) -> Self { Self(_mm512_mulhi_epu16(self.0, _mm512_set1_epi16(factor as i16))) }
        fn signed_high_bytes(self) -> Self { Self(_mm512_srai_epi16::<8>(self.0)) }
        fn pick(self, indices: Self) -> Self { Self(_mm512_shuffle_epi8(self.0, indices.0)) }
        fn has_each_bit(self, bits: Self) -> Self { Self(_mm512_movm_epi8(_mm512_test_epi8_mask(self.0, bits.0))) }
        fn negated_where(self, signs: Self, bits: u32) -> Self {
            let minus = _mm512_test_epi8_mask(signs.0, Self::splat(bits).0);
            Self(_mm512_mask_sub_epi8(self.0, minus, _mm512_setzero_si512(), self.0))
        }
        fn f16_pairs(self) -> [Floats16; 2] {
            each!(side in [0, 1] => Floats16(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(self.shift_right(16 * side).0))))
        }
        fn to_floats(self) -> Floats16 { Floats16(_mm512_cvtepi32_ps(self.0)) }
        fn bits_as_floats(self) -> Floats16 { Floats16(_mm512_castsi512_ps(self.0)) }
    }
}

impl Square for Ints16 {
    #[inline(always)]
    fn transpose_with(row: impl Fn(usize) -> Self, mut take: impl FnMut(usize, Self)) {
        // Each four rows are transposed within the quarters of their registers, and then the quarters are.
        let fours =
            each!(four in [0, 1, 2, 3] => Self::transpose_words(each!(at in [0, 1, 2, 3] => row(4 * four + at))));
        let words =
            each!(word in [0, 1, 2, 3] => Self::transpose_quarters(each!(four in [0, 1, 2, 3] => fours[four][word])));
        unrolled!(word in 0..8 => { take(word, words[word % 4][word / 4]) });
        unrolled!(word in 0..8 => { take(8 + word, words[word % 4][2 + word / 4]) });
    }
}

impl Floats for Floats16 {
    type Ints = Ints16;
    const LANES: usize = 16;

    unsafe_methods! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn load(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        fn load_f16(from: *const u8) -> Self { Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
        // `Floats8` explains the steps.
        fn load_e4m3(from: *const u8) -> Self {
            let bits = Ints8(_mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()))));
            Self(_mm512_cvtph_ps(bits.xor_lanes(bits.plus_shorts(0x80).and(0x4000_4000)).0)).scaled(256.0)
        }
        fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
    }

    methods! {
        fn plus(self, other: Self) -> Self { Self(_mm512_add_ps(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(_mm512_sub_ps(self.0, other.0)) }
        fn times(self, other: Self) -> Self { Self(_mm512_mul_ps(self.0, other.0)) }
        fn divided_by(self, other: Self) -> Self { Self(_mm512_div_ps(self.0, other.0)) }
        fn square_root(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, bound.0), otherwise.0, then.0))
        }
        fn round(self) -> Ints16 { Ints16(_mm512_cvtps_epi32(self.0)) }
        fn bits(self) -> Ints16 { Ints16(_mm512_castps_si512(self.0)) }
    }
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type Ints = Ints16;
    type Floats = Floats16;
    type Register = Ints16;
    type Run = Ints16;
    type Plain = Avx512<false>;
    const HAS_32_BIT_RUNS: bool = VNNI;
    const REGISTERS: usize = 32;
    const FEATURES: Features = if VNNI { Features::Avx512Vnni } else { Features::Avx512 };

    unsafe_methods! {
        fn first(codes: Ints16, inputs: i32) -> Ints16 {
            if VNNI {
                return Self::next(Ints16::splat(0), codes, inputs);
            }
            Ints16(_mm512_maddubs_epi16(codes.0, _mm512_set1_epi32(inputs)))
        }
        fn next(run: Ints16, codes: Ints16, inputs: i32) -> Ints16 {
            if VNNI {
                return Ints16(_mm512_dpbusd_epi32(run.0, codes.0, _mm512_set1_epi32(inputs)));
            }
            in_order(_mm512_add_epi16(run.0, _mm512_maddubs_epi16(codes.0, _mm512_set1_epi32(inputs))))
        }
        fn first_onto(sums: Self::Ints, codes: Self::Ints, inputs: i32) -> Self::Run {
            if VNNI { Self::next(sums, codes, inputs) } else { Self::first(codes, inputs) }
        }
        fn finish(sums: Self::Ints, run: Self::Run) -> Self::Ints { if VNNI { run } else { Self::add_run(sums, run) } }
        fn add_run(sums: Ints16, run: Ints16) -> Ints16 {
            if VNNI { sums.plus(run) } else { Self::add_pairs(sums, run, 0x0001_0001) }
        }
        fn add_scaled(sums: Ints16, run: Ints16, scales: Ints16) -> Ints16 {
            if VNNI {
                return sums.plus(Ints16(_mm512_mullo_epi32(run.0, _mm512_srai_epi32::<16>(scales.0))));
            }
            in_order(_mm512_add_epi32(sums.0, _mm512_madd_epi16(run.0, scales.0)))
        }
        fn add_pair_products(sums: Ints16, a: Ints16, b: Ints16) -> Ints16 {
            if VNNI {
                return dpwssd(sums.0, a.0, b.0);
            }
            in_order(_mm512_add_epi32(sums.0, _mm512_madd_epi16(a.0, b.0)))
        }
        fn store_bytes(to: *mut i8, [first, second]: [Ints16; 2]) {
            _mm256_storeu_si256(to.cast(), _mm256_set_m128i(_mm512_cvtsepi32_epi8(second.0), _mm512_cvtsepi32_epi8(first.0)));
        }
        fn store_shorts(to: *mut i16, ints: Ints16) { _mm256_storeu_si256(to.cast(), _mm512_cvtsepi32_epi16(ints.0)) }
    }

    /// AMD's cores have four vector pipes, of which two multiply. Intel's have two at this width.
    fn has_spare_adders() -> bool {
        #[allow(unused_unsafe)]
        // SAFETY: every x86-64 CPU has that leaf.
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| unsafe { __cpuid(0) }.ebx.to_le_bytes() == *b"Auth");
        VNNI && *IS_AMD
    }

    methods! {
        fn halves(floats: Floats16) -> [Floats8; 2] {
            let high = _mm512_extractf64x4_pd::<1>(_mm512_castps_pd(floats.0));
            [Floats8(_mm512_castps512_ps256(floats.0)), Floats8(_mm256_castpd_ps(high))]
        }
    }
}
