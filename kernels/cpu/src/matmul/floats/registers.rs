//! The registers that float weights are multiplied in.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(target_arch = "x86_64")]
use crate::Isa;
use crate::words::{Floats, Words};

pub trait Register: Copy {
    const LANES: usize;
    /// The products that a step takes in each lane.
    const HALVES: usize = 2;

    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_f16(from: *const u8) -> Self;
    /// One of each lane's pair.
    unsafe fn load_bf16(from: *const u8, is_odd: bool) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    /// Keeps later loads after this sum, where an early one would cost a register that there is not.
    #[inline(always)]
    unsafe fn settled(self) -> Self {
        self
    }
}

impl Register for Floats {
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Floats::load(from)
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        Floats::load_f16(from)
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, is_odd: bool) -> Self {
        if is_odd { Words::load(from).and(0xffff_0000) } else { Words::load(from).shift(16) }.bits_as_floats()
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        Floats::store(self, to);
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn settled(mut self) -> Self {
        std::arch::asm!("/* {0} */", inout(ymm_reg) self.0, options(nostack, preserves_flags));
        self
    }
}

/// AVX-512's. With `PAIRS`, an operand's lane holds two BF16.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub struct Wide<const PAIRS: bool>(__m512);

#[cfg(target_arch = "x86_64")]
impl<const PAIRS: bool> Register for Wide<PAIRS> {
    const LANES: usize = 16;
    const HALVES: usize = if PAIRS { 1 } else { 2 };

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(_mm512_loadu_ps(from))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, is_odd: bool) -> Self {
        let pairs = _mm512_loadu_si512(from.cast());
        Self(_mm512_castsi512_ps(match is_odd {
            _ if PAIRS => pairs,
            true => _mm512_and_si512(pairs, _mm512_set1_epi32(-1 << 16)),
            false => _mm512_slli_epi32::<16>(pairs),
        }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm512_storeu_ps(to, self.0);
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        if PAIRS {
            let [a, b] = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([a.0, b.0]);
            return Self(_mm512_dpbf16_ps(self.0, a, b));
        }
        Self(_mm512_fmadd_ps(a.0, b.0, self.0))
    }
}

/// Whether `isa` may use the BF16 dot product, which must round as Intel's manual says: the odd product first, and then the even.
#[cfg(target_arch = "x86_64")]
pub fn has_bf16_product(isa: Isa) -> bool {
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn rounds_twice() -> bool {
        // 2^24 + 1 + 2 is 2^24 + 2 in that order. It is 2^24 + 4 in the other, or when rounded once.
        let lanes = |bits: u32| Wide::<true>(_mm512_castsi512_ps(_mm512_set1_epi32(std::hint::black_box(bits) as i32)));
        let sum = lanes(16_777_216f32.to_bits()).add_product(lanes(0x3f80_4000), lanes(0x3f80_3f80));
        _mm512_cvtss_f32(sum.0) == 16_777_218.0
    }
    // SAFETY: the CPU has the instruction.
    static HAS: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| is_x86_feature_detected!("avx512bf16") && unsafe { rounds_twice() });
    matches!(isa, Isa::Avx512 | Isa::Amx) && *HAS
}
