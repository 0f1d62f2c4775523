//! AVX2 with FMA and F16C, with or without AVX-VNNI. A register has 8 lanes.

use std::arch::asm;
use std::arch::x86_64::*;

use super::lanes::{Floats, Index, Ints};
use super::pair::{Pair, both};
use super::{Features, Simd};

/// The set that every CPU with kernels has.
pub type Baseline = Avx<false>;

pub struct Avx<const VNNI: bool>;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ints8(pub __m256i);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Floats8(pub __m256);

/// Pins a running sum. LLVM would otherwise regroup or reorder the chains of integer additions, and spill registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sum: __m256i) -> Ints8 {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    Ints8(sum)
}

/// Keeps a load that fills a register from becoming an insertion, which needs the one port that shuffles.
#[inline(always)]
fn broadcast(mut loaded: __m128i) -> __m128i {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(xmm_reg) loaded, options(pure, nomem, nostack, preserves_flags)) };
    loaded
}

/// Keeps later loads after `value`.
#[inline]
#[target_feature(enable = "avx")]
fn before_loads(mut value: __m256) -> __m256 {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) value, options(nostack, preserves_flags)) };
    value
}

impl Ints for Ints8 {
    type Floats = Floats8;
    const LANES: usize = 8;

    unsafe_methods! {
        fn splat(word: u32) -> Self { Self(_mm256_set1_epi32(word as i32)) }
        fn load(from: *const u8) -> Self { Self(_mm256_loadu_si256(from.cast())) }
        fn load_table(from: *const u8) -> Self { Self(_mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()))) }
        fn load_bytes(from: *const u8) -> Self { Self(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
        fn load_shorts(from: *const u8) -> Self { Self(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) }
        fn store(self, to: *mut u32) { _mm256_storeu_si256(to.cast(), self.0) }

        // Loads and blends beat the gather instruction on AMD's CPUs, and on Intel's with the microcode against Downfall.
        // They are 128 bits wide, which costs the first Zen half as much.
        fn gather(table: *const u32, indices: *const impl Index) -> Self {
            let [low, high] = each!(half in [0, 1] => {
                let [a, b, c, d] = each!(lane in [0, 1, 2, 3] => {
                    broadcast(_mm_set1_epi32(*table.add(Index::of_lane(indices, 4 * half + lane)) as i32))
                });
                _mm_blend_epi32::<0b1100>(_mm_blend_epi32::<0b0010>(a, b), _mm_blend_epi32::<0b1000>(c, d))
            });
            Self(_mm256_set_m128i(high, low))
        }
        fn gather_pairs(table: *const u64, indices: *const impl Index) -> [Self; 2] {
            let twos = each!(two in [0, 1, 2, 3] => {
                let [a, b] = each!(lane in [0, 1] => *table.add(Index::of_lane(indices, 2 * two + lane)) as i64);
                broadcast(_mm_set_epi64x(b, a))
            });
            let [a, b] = each!(at in [0, 1] => _mm256_castsi256_ps(in_order(_mm256_set_m128i(twos[2 + at], twos[at])).0));
            [Floats8(_mm256_shuffle_ps::<0b10_00_10_00>(a, b)).bits(), Floats8(_mm256_shuffle_ps::<0b11_01_11_01>(a, b)).bits()]
        }
    }

    methods! {
        fn and_lanes(self, other: Self) -> Self { Self(_mm256_and_si256(self.0, other.0)) }
        fn xor_lanes(self, other: Self) -> Self { Self(_mm256_xor_si256(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm256_or_si256(self.0, other.0)) }
        fn plus(self, other: Self) -> Self { Self(_mm256_add_epi32(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(_mm256_sub_epi32(self.0, other.0)) }
        fn larger_bytes(self, other: Self) -> Self { Self(_mm256_max_epu8(self.0, other.0)) }
        fn larger_shorts(self, other: Self) -> Self { Self(_mm256_max_epu16(self.0, other.0)) }
        fn larger(self, other: Self) -> Self { Self(_mm256_max_epu32(self.0, other.0)) }
        fn shift_left(self, bits: usize) -> Self { Self(_mm256_sll_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn shift_right(self, bits: usize) -> Self { Self(_mm256_srl_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn plus_bytes(self, other: Self) -> Self { Self(_mm256_add_epi8(self.0, other.0)) }
        fn plus_each_short(self, other: Self) -> Self { Self(_mm256_add_epi16(self.0, other.0)) }
        fn times_shorts(self, factor: i16) -> Self { Self(_mm256_mullo_epi16(self.0, _mm256_set1_epi16(factor))) }
        fn high_products(self, factor: u16) -> Self { Self(_mm256_mulhi_epu16(self.0, _mm256_set1_epi16(factor as i16))) }
        fn signed_high_bytes(self) -> Self { Self(_mm256_srai_epi16::<8>(self.0)) }
        fn pick(self, indices: Self) -> Self { Self(_mm256_shuffle_epi8(self.0, indices.0)) }
        fn has_each_bit(self, bits: Self) -> Self { Self(_mm256_cmpeq_epi8(self.and_lanes(bits).0, bits.0)) }
        fn negated_where(self, signs: Self, bits: u32) -> Self {
            // With the other bits set, adding 0x81 gives 0x80 or a positive byte. The top bit is a sign as it is.
            let addend = 0x8181_8181 & !((bits >> 7 & 0x0101_0101) * 0xff);
            Self(_mm256_sign_epi8(self.0, signs.or(Self::splat(!bits)).plus_bytes(Self::splat(addend)).0))
        }
        fn f16_pairs(self) -> [Floats8; 2] {
            let apart = self.pick(Self::load_table([0u8, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15].as_ptr()));
            let apart = _mm256_permute4x64_epi64::<0b11_01_10_00>(apart.0);
            let (low, high) = (_mm256_castsi256_si128(apart), _mm256_extracti128_si256::<1>(apart));
            [Floats8(_mm256_cvtph_ps(low)), Floats8(_mm256_cvtph_ps(high))]
        }
        fn to_floats(self) -> Floats8 { Floats8(_mm256_cvtepi32_ps(self.0)) }
        fn bits_as_floats(self) -> Floats8 { Floats8(_mm256_castsi256_ps(self.0)) }
    }
}

/// Across lanes.
impl Ints8 {
    unsafe_methods! {
        /// The four words at `offset` of each row: result `i` has word `i` of row `r` in lane `r`.
        pub fn transposed(rows: &[*const u8; 8], offset: usize) -> [Self; 4] {
            let [a, b, c, d] = each!(row in [0, 1, 2, 3] => {
                Self(_mm256_loadu2_m128i(rows[row + 4].add(offset).cast(), rows[row].add(offset).cast()))
            });
            let (ab, cd) = (a.zip(b), c.zip(d));
            [
                Self(_mm256_unpacklo_epi64(ab[0].0, cd[0].0)),
                Self(_mm256_unpackhi_epi64(ab[0].0, cd[0].0)),
                Self(_mm256_unpacklo_epi64(ab[1].0, cd[1].0)),
                Self(_mm256_unpackhi_epi64(ab[1].0, cd[1].0)),
            ]
        }
        /// The even and the odd words of 64 bytes.
        pub fn deinterleaved(from: *const u8) -> [Self; 2] {
            let a = _mm256_loadu2_m128(from.add(32).cast(), from.cast());
            let b = _mm256_loadu2_m128(from.add(48).cast(), from.add(16).cast());
            [Floats8(_mm256_shuffle_ps::<0b10_00_10_00>(a, b)).bits(), Floats8(_mm256_shuffle_ps::<0b11_01_11_01>(a, b)).bits()]
        }
    }

    methods! {
        /// In each half, the first two words of both in turn; and the same for the last two.
        pub fn zip(self, other: Self) -> [Self; 2] {
            [Self(_mm256_unpacklo_epi32(self.0, other.0)), Self(_mm256_unpackhi_epi32(self.0, other.0))]
        }
        /// As [`Self::zip`], by 16 bits.
        pub fn zip_shorts(self, other: Self) -> [Self; 2] {
            [Self(_mm256_unpacklo_epi16(self.0, other.0)), Self(_mm256_unpackhi_epi16(self.0, other.0))]
        }
        /// The low halves of both, and their high halves.
        pub fn zip_halves(self, other: Self) -> [Self; 2] {
            [Self(_mm256_permute2x128_si256::<0x20>(self.0, other.0)), Self(_mm256_permute2x128_si256::<0x31>(self.0, other.0))]
        }
        /// The low half of `self` and the high half of `other`.
        pub fn with_high_half_of(self, other: Self) -> Self { Self(_mm256_blend_epi32::<0xf0>(self.0, other.0)) }
        /// The even and the odd signed bytes, each widened to 16 bits.
        pub fn widened(self) -> [Self; 2] {
            [Self(_mm256_maddubs_epi16(_mm256_set1_epi16(1), self.0)), self.signed_high_bytes()]
        }
    }
}

impl Floats for Floats8 {
    type Ints = Ints8;
    const LANES: usize = 8;

    unsafe_methods! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        fn load(from: *const f32) -> Self { Self(_mm256_loadu_ps(from)) }
        fn load_f16(from: *const u8) -> Self { Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
        fn load_e4m3(from: *const u8) -> Self {
            // As an f16 the same bits are 256 times too small. Bit 14 starts as a copy of the sign, and ends as the carry
            // of adding 1 to the magnitude, which only NaN has.
            let bits = _mm_slli_epi16::<7>(_mm_cvtepi8_epi16(_mm_loadl_epi64(from.cast())));
            let change = _mm_and_si128(_mm_add_epi16(bits, _mm_set1_epi16(0x80)), _mm_set1_epi16(0x4000));
            Self(_mm256_cvtph_ps(_mm_xor_si128(bits, change))).scaled(256.0)
        }
        fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
    }

    methods! {
        fn plus(self, other: Self) -> Self { Self(_mm256_add_ps(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(_mm256_sub_ps(self.0, other.0)) }
        fn times(self, other: Self) -> Self { Self(_mm256_mul_ps(self.0, other.0)) }
        fn divided_by(self, other: Self) -> Self { Self(_mm256_div_ps(self.0, other.0)) }
        fn square_root(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, bound.0)))
        }
        fn round(self) -> Ints8 { Ints8(_mm256_cvtps_epi32(self.0)) }
        fn bits(self) -> Ints8 { Ints8(_mm256_castps_si256(self.0)) }
        fn pinned(self) -> Self { Self(before_loads(self.0)) }
    }
}

/// Across lanes.
impl Floats8 {
    methods! {
        /// In the order `((0 + 4) + (2 + 6)) + ((1 + 5) + (3 + 7))`.
        pub fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        pub fn largest(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
        /// The sum of the lanes of each, in the order `((0 + 2) + (1 + 3)) + ((4 + 6) + (5 + 7))`.
        pub fn sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a.0, b.0), _mm256_unpackhi_ps(a.0, b.0));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c.0, d.0), _mm256_unpackhi_ps(c.0, d.0));
            let halves = _mm256_add_ps(_mm256_shuffle_ps::<0b01_00_01_00>(ab, cd), _mm256_shuffle_ps::<0b11_10_11_10>(ab, cd));
            std::mem::transmute(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)))
        }
    }
}

impl<const VNNI: bool> Simd for Avx<VNNI> {
    type Ints = Pair<Ints8>;
    type Floats = Pair<Floats8>;
    type Register = Ints8;
    type Run = Pair<Ints8>;
    type Plain = Avx<false>;
    const HAS_32_BIT_RUNS: bool = VNNI;
    const REGISTERS: usize = 8;
    const FEATURES: Features = if VNNI { Features::AvxVnni } else { Features::Avx2 };

    unsafe_methods! {
        fn first(codes: Self::Ints, inputs: i32) -> Self::Run {
            if VNNI {
                return Self::next(Ints::splat(0), codes, inputs);
            }
            both!(half => Ints8(_mm256_maddubs_epi16(codes.0[half].0, _mm256_set1_epi32(inputs))))
        }
        fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run {
            let inputs = _mm256_set1_epi32(inputs);
            if VNNI {
                return both!(half => Ints8(_mm256_dpbusd_avx_epi32(run.0[half].0, codes.0[half].0, inputs)));
            }
            both!(half => in_order(_mm256_add_epi16(run.0[half].0, _mm256_maddubs_epi16(codes.0[half].0, inputs))))
        }
        fn first_onto(sums: Self::Ints, codes: Self::Ints, inputs: i32) -> Self::Run {
            if VNNI { Self::next(sums, codes, inputs) } else { Self::first(codes, inputs) }
        }
        fn finish(sums: Self::Ints, run: Self::Run) -> Self::Ints { if VNNI { run } else { Self::add_run(sums, run) } }
        fn add_run(sums: Self::Ints, run: Self::Run) -> Self::Ints {
            if VNNI { sums.plus(run) } else { Self::add_pairs(sums, run, 0x0001_0001) }
        }
        fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints {
            both!(half => {
                let (run, scales) = (run.0[half].0, scales.0[half].0);
                let scaled = if VNNI { _mm256_mullo_epi32(run, _mm256_srai_epi32::<16>(scales)) } else { _mm256_madd_epi16(run, scales) };
                in_order(_mm256_add_epi32(sums.0[half].0, scaled))
            })
        }
        fn add_pair_products(sums: Self::Ints, Pair(a): Self::Ints, Pair(b): Self::Ints) -> Self::Ints {
            if VNNI {
                return both!(half => Ints8(_mm256_dpwssd_avx_epi32(sums.0[half].0, a[half].0, b[half].0)));
            }
            both!(half => in_order(_mm256_add_epi32(sums.0[half].0, _mm256_madd_epi16(a[half].0, b[half].0))))
        }
        fn store_bytes(to: *mut i8, [Pair([a, b]), Pair([c, d])]: [Self::Ints; 2]) {
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a.0, b.0), _mm256_packs_epi32(c.0, d.0));
            _mm256_storeu_si256(to.cast(), _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
        }
        fn store_shorts(to: *mut i16, Pair([low, high]): Self::Ints) {
            _mm256_storeu_si256(to.cast(), _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low.0, high.0)));
        }
    }

    #[inline(always)]
    fn halves(floats: Self::Floats) -> [Floats8; 2] {
        floats.0
    }
}
