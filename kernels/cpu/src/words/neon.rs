//! Eight 32-bit lanes on NEON. `avx2.rs` has the same interface, and describes it.

use std::arch::aarch64::*;
use std::arch::asm;

#[derive(Clone, Copy)]
pub struct Words([uint32x4_t; 2]);

#[derive(Clone, Copy)]
pub struct Floats([float32x4_t; 2]);

#[inline(always)]
pub unsafe fn prefetch(at: *const u8) {
    asm!("prfm pldl2keep, [{0}]", in(reg) at, options(readonly, nostack, preserves_flags));
}

#[inline(always)]
unsafe fn load_quad(from: *const u8) -> uint32x4_t {
    vreinterpretq_u32_u8(vld1q_u8(from))
}

#[inline(always)]
unsafe fn widen_f16(halves: uint16x4_t) -> float32x4_t {
    let floats;
    asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
    floats
}

impl Words {
    #[inline(always)]
    unsafe fn with(self, other: Self, each: impl Fn(uint32x4_t, uint32x4_t) -> uint32x4_t) -> Self {
        Self([each(self.0[0], other.0[0]), each(self.0[1], other.0[1])])
    }

    #[inline(always)]
    pub unsafe fn splat(word: u32) -> Self {
        Self([vdupq_n_u32(word); 2])
    }

    #[inline(always)]
    pub unsafe fn load(from: *const u8) -> Self {
        Self([load_quad(from), load_quad(from.add(16))])
    }

    #[inline(always)]
    pub unsafe fn load_twice(from: *const u8) -> Self {
        Self([load_quad(from); 2])
    }

    #[inline(always)]
    pub unsafe fn load_bytes(from: *const u8) -> Self {
        let shorts = vmovl_u8(vld1_u8(from));
        Self([vmovl_u16(vget_low_u16(shorts)), vmovl_high_u16(shorts)])
    }

    #[inline(always)]
    pub unsafe fn store(self, to: *mut u32) {
        vst1q_u32(to, self.0[0]);
        vst1q_u32(to.add(4), self.0[1]);
    }

    #[inline(always)]
    pub unsafe fn transposed(rows: &[*const u8; 8], offset: usize) -> [Self; 4] {
        let [a, b, c, d] =
            [0, 1, 2, 3].map(|row| Self([load_quad(rows[row].add(offset)), load_quad(rows[row + 4].add(offset))]));
        let ([ac_low, ac_high], [bd_low, bd_high]) = (a.zip(c), b.zip(d));
        let ([first, second], [third, fourth]) = (ac_low.zip(bd_low), ac_high.zip(bd_high));
        [first, second, third, fourth]
    }

    #[inline(always)]
    pub unsafe fn deinterleaved(from: *const u8) -> [Self; 2] {
        let a = Self([load_quad(from), load_quad(from.add(32))]);
        let b = Self([load_quad(from.add(16)), load_quad(from.add(48))]);
        [a.with(b, |a, b| vuzp1q_u32(a, b)), a.with(b, |a, b| vuzp2q_u32(a, b))]
    }

    #[inline(always)]
    pub unsafe fn zip(self, other: Self) -> [Self; 2] {
        [self.with(other, |a, b| vzip1q_u32(a, b)), self.with(other, |a, b| vzip2q_u32(a, b))]
    }

    #[inline(always)]
    pub unsafe fn and(self, mask: u32) -> Self {
        self.with(Self::splat(mask), |a, b| vandq_u32(a, b))
    }

    #[inline(always)]
    pub unsafe fn xor(self, mask: u32) -> Self {
        self.with(Self::splat(mask), |a, b| veorq_u32(a, b))
    }

    #[inline(always)]
    pub unsafe fn or(self, other: Self) -> Self {
        self.with(other, |a, b| vorrq_u32(a, b))
    }

    #[inline(always)]
    pub unsafe fn minus(self, other: Self) -> Self {
        self.with(other, |a, b| vsubq_u32(a, b))
    }

    #[inline(always)]
    pub unsafe fn shift(self, bits: i32) -> Self {
        Self(self.0.map(|words| vshlq_u32(words, vdupq_n_s32(bits))))
    }

    #[inline(always)]
    pub unsafe fn signed_high_bytes(self) -> Self {
        Self(self.0.map(|words| vreinterpretq_u32_s16(vshrq_n_s16::<8>(vreinterpretq_s16_u32(words)))))
    }

    #[inline(always)]
    pub unsafe fn pick(self, indices: Self) -> Self {
        self.with(indices, |table, indices| {
            vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(table), vreinterpretq_u8_u32(indices)))
        })
    }

    #[inline(always)]
    pub unsafe fn halves(self) -> [Floats; 2] {
        [
            Floats(self.0.map(|words| widen_f16(vmovn_u32(words)))),
            Floats(self.0.map(|words| widen_f16(vshrn_n_u32::<16>(words)))),
        ]
    }

    #[inline(always)]
    pub unsafe fn to_floats(self) -> Floats {
        Floats(self.0.map(|words| vcvtq_f32_s32(vreinterpretq_s32_u32(words))))
    }

    #[inline(always)]
    pub unsafe fn bits_as_floats(self) -> Floats {
        Floats(self.0.map(|words| vreinterpretq_f32_u32(words)))
    }
}

impl Floats {
    #[inline(always)]
    pub unsafe fn load_f16(from: *const u8) -> Self {
        Self([0, 8].map(|offset| widen_f16(vreinterpret_u16_u8(vld1_u8(from.add(offset))))))
    }

    #[inline(always)]
    pub unsafe fn times(self, other: Self) -> Self {
        Self([vmulq_f32(self.0[0], other.0[0]), vmulq_f32(self.0[1], other.0[1])])
    }

    #[inline(always)]
    pub unsafe fn store(self, to: *mut f32) {
        vst1q_f32(to, self.0[0]);
        vst1q_f32(to.add(4), self.0[1]);
    }
}
