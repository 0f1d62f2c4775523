//! Eight 32-bit lanes on AVX2, for unpacking eight rows of a block format at once. `neon.rs` has the same interface.
//!
//! Every function needs AVX2 and F16C, and is inlined into a caller that has them.

use std::arch::x86_64::*;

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
}
