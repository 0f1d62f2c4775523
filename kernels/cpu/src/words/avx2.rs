//! The AVX2 form, which every x86 instruction set uses.
//!
//! Every function needs AVX2, FMA and F16C, and is inlined into a caller that has them.

use std::arch::x86_64::*;

use crate::simd::each;

#[derive(Clone, Copy)]
pub struct Words(pub __m256i);

#[derive(Clone, Copy)]
pub struct Floats(pub __m256);

/// Pins a running sum. LLVM would otherwise regroup or reorder the chains of integer additions, and spill registers.
#[inline]
#[target_feature(enable = "avx2")]
pub fn in_order(mut sum: __m256i) -> __m256i {
    // SAFETY: the assembly is only a comment.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

/// Into the second-level cache.
#[inline(always)]
pub unsafe fn prefetch_far(at: *const u8) {
    _mm_prefetch::<_MM_HINT_T1>(at.cast());
}

#[inline(always)]
pub unsafe fn prefetch(at: *const u8) {
    _mm_prefetch::<_MM_HINT_T0>(at.cast());
}

impl Words {
    #[inline(always)]
    pub unsafe fn splat(word: u32) -> Self {
        Self(_mm256_set1_epi32(word as i32))
    }

    #[inline(always)]
    pub unsafe fn load(from: *const u8) -> Self {
        Self(_mm256_loadu_si256(from.cast()))
    }

    /// 16 bytes, in both halves.
    #[inline(always)]
    pub unsafe fn load_twice(from: *const u8) -> Self {
        Self(_mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast())))
    }

    /// Eight bytes, one in each lane.
    #[inline(always)]
    pub unsafe fn load_bytes(from: *const u8) -> Self {
        Self(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())))
    }

    #[inline(always)]
    pub unsafe fn store(self, to: *mut u32) {
        _mm256_storeu_si256(to.cast(), self.0);
    }

    /// The four words at `offset` of each row: result `i` has word `i` of row `r` in lane `r`.
    #[inline(always)]
    pub unsafe fn transposed(rows: &[*const u8; 8], offset: usize) -> [Self; 4] {
        let a = _mm256_loadu2_m128i(rows[4].add(offset).cast(), rows[0].add(offset).cast());
        let b = _mm256_loadu2_m128i(rows[5].add(offset).cast(), rows[1].add(offset).cast());
        let c = _mm256_loadu2_m128i(rows[6].add(offset).cast(), rows[2].add(offset).cast());
        let d = _mm256_loadu2_m128i(rows[7].add(offset).cast(), rows[3].add(offset).cast());
        let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        [
            Self(_mm256_unpacklo_epi64(ab_low, cd_low)),
            Self(_mm256_unpackhi_epi64(ab_low, cd_low)),
            Self(_mm256_unpacklo_epi64(ab_high, cd_high)),
            Self(_mm256_unpackhi_epi64(ab_high, cd_high)),
        ]
    }

    /// The even and the odd words of 64 bytes.
    #[inline(always)]
    pub unsafe fn deinterleaved(from: *const u8) -> [Self; 2] {
        let a = _mm256_loadu2_m128(from.add(32).cast(), from.cast());
        let b = _mm256_loadu2_m128(from.add(48).cast(), from.add(16).cast());
        [
            Self(_mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(a, b))),
            Self(_mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(a, b))),
        ]
    }

    /// In each half, the first two words of both in turn; and the same for the last two.
    #[inline(always)]
    pub unsafe fn zip(self, other: Self) -> [Self; 2] {
        [Self(_mm256_unpacklo_epi32(self.0, other.0)), Self(_mm256_unpackhi_epi32(self.0, other.0))]
    }

    #[inline(always)]
    pub unsafe fn and(self, mask: u32) -> Self {
        Self(_mm256_and_si256(self.0, Self::splat(mask).0))
    }

    #[inline(always)]
    pub unsafe fn xor(self, mask: u32) -> Self {
        Self(_mm256_xor_si256(self.0, Self::splat(mask).0))
    }

    #[inline(always)]
    pub unsafe fn or(self, other: Self) -> Self {
        Self(_mm256_or_si256(self.0, other.0))
    }

    #[inline(always)]
    pub unsafe fn minus(self, other: Self) -> Self {
        Self(_mm256_sub_epi32(self.0, other.0))
    }

    /// Shifts each lane left by `bits`, or right where `bits` is negative.
    #[inline(always)]
    pub unsafe fn shift(self, bits: i32) -> Self {
        let count = _mm_cvtsi32_si128(bits.abs());
        Self(if bits < 0 { _mm256_srl_epi32(self.0, count) } else { _mm256_sll_epi32(self.0, count) })
    }

    /// The high byte of each 16 bits, extended by its sign.
    #[inline(always)]
    pub unsafe fn signed_high_bytes(self) -> Self {
        Self(_mm256_srai_epi16::<8>(self.0))
    }

    /// For each byte of `indices`, that byte of the same half of `self`; 0 for an index of 128.
    #[inline(always)]
    pub unsafe fn pick(self, indices: Self) -> Self {
        Self(_mm256_shuffle_epi8(self.0, indices.0))
    }

    /// The low and the high f16 of each lane.
    #[inline(always)]
    pub unsafe fn halves(self) -> [Floats; 2] {
        let apart = self.pick(Self::load_twice([0u8, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15].as_ptr()));
        let apart = _mm256_permute4x64_epi64::<0b11_01_10_00>(apart.0);
        [
            Floats(_mm256_cvtph_ps(_mm256_castsi256_si128(apart))),
            Floats(_mm256_cvtph_ps(_mm256_extracti128_si256::<1>(apart))),
        ]
    }

    /// Each lane's signed value.
    #[inline(always)]
    pub unsafe fn to_floats(self) -> Floats {
        Floats(_mm256_cvtepi32_ps(self.0))
    }

    #[inline(always)]
    pub unsafe fn bits_as_floats(self) -> Floats {
        Floats(_mm256_castsi256_ps(self.0))
    }

    #[inline(always)]
    pub unsafe fn plus(self, other: Self) -> Self {
        Self(_mm256_add_epi32(self.0, other.0))
    }

    /// Wraps in each byte.
    #[inline(always)]
    pub unsafe fn plus_bytes(self, other: Self) -> Self {
        Self(_mm256_add_epi8(self.0, other.0))
    }

    /// Wraps in each 16 bits.
    #[inline(always)]
    pub unsafe fn plus_shorts(self, addend: i16) -> Self {
        Self(_mm256_add_epi16(self.0, _mm256_set1_epi16(addend)))
    }

    /// Wraps in each 16 bits.
    #[inline(always)]
    pub unsafe fn times_shorts(self, factor: i16) -> Self {
        Self(_mm256_mullo_epi16(self.0, _mm256_set1_epi16(factor)))
    }

    /// 0xff in each byte that has the one bit that the same byte of `bits` has, and else 0.
    #[inline(always)]
    pub unsafe fn has_each_bit(self, bits: Self) -> Self {
        Self(_mm256_cmpeq_epi8(_mm256_and_si256(self.0, bits.0), bits.0))
    }

    /// 0xff in each unsigned byte that is over `bound`, and else 0.
    #[inline(always)]
    pub unsafe fn is_over(self, bound: u8) -> Self {
        Self(_mm256_cmpgt_epi8(self.xor(0x8080_8080).0, _mm256_set1_epi8((bound ^ 0x80) as i8)))
    }

    /// Negates each byte for which `signs` [has the bit](Self::has_bits).
    #[inline(always)]
    pub unsafe fn negated_where(self, signs: Self, bits: u32) -> Self {
        // With the other bits set, adding 0x81 gives 0x80 or a positive byte. The top bit is a sign as it is.
        let addend = 0x8181_8181 & !((bits >> 7 & 0x0101_0101) * 0xff);
        Self(_mm256_sign_epi8(self.0, signs.or(Self::splat(!bits)).plus_bytes(Self::splat(addend)).0))
    }

    /// The even and the odd signed bytes, each widened to 16 bits.
    #[inline(always)]
    pub unsafe fn widened(self) -> [Self; 2] {
        [Self(_mm256_maddubs_epi16(_mm256_set1_epi16(1), self.0)), self.signed_high_bytes()]
    }

    /// As [`Self::zip`], by 16 bits.
    #[inline(always)]
    pub unsafe fn zip_shorts(self, other: Self) -> [Self; 2] {
        [Self(_mm256_unpacklo_epi16(self.0, other.0)), Self(_mm256_unpackhi_epi16(self.0, other.0))]
    }

    /// The low halves of both, and their high halves.
    #[inline(always)]
    pub unsafe fn zip_halves(self, other: Self) -> [Self; 2] {
        [
            Self(_mm256_permute2x128_si256::<0x20>(self.0, other.0)),
            Self(_mm256_permute2x128_si256::<0x31>(self.0, other.0)),
        ]
    }

    /// The low half of `self` and the high half of `other`.
    #[inline(always)]
    pub unsafe fn with_high_half_of(self, other: Self) -> Self {
        Self(_mm256_blend_epi32::<0xf0>(self.0, other.0))
    }

    /// For each lane, the word of `table` that it indexes. Loads and blends beat a gather on AMD's CPUs, and on Intel's with the
    /// microcode against Downfall.
    #[inline(always)]
    pub unsafe fn look_up(self, table: *const u32) -> Self {
        let indices = self.to_memory();
        let words = each!(lane in [0, 1, 2, 3, 4, 5, 6, 7] => in_order(_mm256_set1_epi32(*table.add(index(&indices, lane)) as i32)));
        let pairs = each!(pair in [0, 1, 2, 3] => _mm256_blend_epi32::<0xaa>(words[2 * pair], words[2 * pair + 1]));
        let fours = each!(four in [0, 1] => _mm256_blend_epi32::<0xcc>(pairs[2 * four], pairs[2 * four + 1]));
        Self(_mm256_blend_epi32::<0xf0>(fours[0], fours[1]))
    }

    /// The same for entries of two words: the first words, and the second words.
    #[inline(always)]
    pub unsafe fn look_up_pairs(self, table: *const u64) -> [Self; 2] {
        let indices = self.to_memory();
        let entries = each!(lane in [0, 1, 4, 5, 2, 3, 6, 7] => in_order(_mm256_set1_epi64x(*table.add(index(&indices, lane)) as i64)));
        let pairs = each!(pair in [0, 1, 2, 3] => _mm256_blend_epi32::<0xcc>(entries[2 * pair], entries[2 * pair + 1]));
        let [a, b] = each!(four in [0, 1] => _mm256_castsi256_ps(in_order(_mm256_blend_epi32::<0xf0>(pairs[2 * four], pairs[2 * four + 1]))));
        [
            Self(_mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(a, b))),
            Self(_mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(a, b))),
        ]
    }

    /// Eight u16, one in each lane.
    #[inline(always)]
    pub unsafe fn load_shorts(from: *const u8) -> Self {
        Self(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn to_memory(self) -> [u32; 8] {
        std::mem::transmute(self.0)
    }
}

/// A volatile read goes through memory, which is faster than taking a lane from a register.
#[inline(always)]
unsafe fn index(indices: &[u32; 8], lane: usize) -> usize {
    (&raw const indices[lane]).read_volatile() as usize
}

impl Floats {
    #[inline(always)]
    pub unsafe fn load_f16(from: *const u8) -> Self {
        Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    pub unsafe fn times(self, other: Self) -> Self {
        Self(_mm256_mul_ps(self.0, other.0))
    }

    #[inline(always)]
    pub unsafe fn store(self, to: *mut f32) {
        _mm256_storeu_ps(to, self.0);
    }

    #[inline(always)]
    pub unsafe fn splat(value: f32) -> Self {
        Self(_mm256_set1_ps(value))
    }

    #[inline(always)]
    pub unsafe fn load(from: *const f32) -> Self {
        Self(_mm256_loadu_ps(from))
    }

    #[inline(always)]
    pub unsafe fn plus(self, other: Self) -> Self {
        Self(_mm256_add_ps(self.0, other.0))
    }

    #[inline(always)]
    pub unsafe fn max(self, other: Self) -> Self {
        Self(_mm256_max_ps(self.0, other.0))
    }

    /// `self * factor + addend`, rounded once.
    #[inline(always)]
    pub unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(_mm256_fmadd_ps(self.0, factor.0, addend.0))
    }

    #[inline(always)]
    pub unsafe fn bits(self) -> Words {
        Words(_mm256_castps_si256(self.0))
    }

    /// In the order `((0 + 4) + (2 + 6)) + ((1 + 5) + (3 + 7))`.
    #[inline(always)]
    pub unsafe fn sum(self) -> f32 {
        let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    }

    #[inline(always)]
    pub unsafe fn largest(self) -> f32 {
        let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
        let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
    }

    /// The sum of the lanes of each, in the order `((0 + 2) + (1 + 3)) + ((4 + 6) + (5 + 7))`.
    #[inline(always)]
    pub unsafe fn sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        let ab = _mm256_add_ps(_mm256_unpacklo_ps(a.0, b.0), _mm256_unpackhi_ps(a.0, b.0));
        let cd = _mm256_add_ps(_mm256_unpacklo_ps(c.0, d.0), _mm256_unpackhi_ps(c.0, d.0));
        let halves =
            _mm256_add_ps(_mm256_shuffle_ps::<0b01_00_01_00>(ab, cd), _mm256_shuffle_ps::<0b11_10_11_10>(ab, cd));
        std::mem::transmute(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)))
    }
}
