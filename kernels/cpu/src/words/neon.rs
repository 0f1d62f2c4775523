//! The NEON form. `avx2.rs` describes each method.

use std::arch::aarch64::*;
use std::arch::asm;

#[derive(Clone, Copy)]
pub struct Words([uint32x4_t; 2]);

#[derive(Clone, Copy)]
pub struct Floats(pub [float32x4_t; 2]);

/// Into the second-level cache.
#[inline(always)]
pub unsafe fn prefetch_far(at: *const u8) {
    prefetch(at);
}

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

    #[inline(always)]
    pub unsafe fn plus(self, other: Self) -> Self {
        self.with(other, |a, b| vaddq_u32(a, b))
    }

    #[inline(always)]
    pub unsafe fn plus_bytes(self, other: Self) -> Self {
        self.with_bytes(other, |a, b| vaddq_u8(a, b))
    }

    #[inline(always)]
    pub unsafe fn plus_shorts(self, addend: i16) -> Self {
        Self(self.0.map(|words| vreinterpretq_u32_s16(vaddq_s16(vreinterpretq_s16_u32(words), vdupq_n_s16(addend)))))
    }

    #[inline(always)]
    pub unsafe fn times_shorts(self, factor: i16) -> Self {
        Self(self.0.map(|words| vreinterpretq_u32_s16(vmulq_n_s16(vreinterpretq_s16_u32(words), factor))))
    }

    #[inline(always)]
    pub unsafe fn has_each_bit(self, bits: Self) -> Self {
        self.with_bytes(bits, |a, b| vtstq_u8(a, b))
    }

    #[inline(always)]
    pub unsafe fn is_over(self, bound: u8) -> Self {
        self.with_bytes(self, |a, _| vcgtq_u8(a, vdupq_n_u8(bound)))
    }

    #[inline(always)]
    pub unsafe fn negated_where(self, signs: Self, bits: u32) -> Self {
        self.with_bytes(signs.has_bits(bits), |a, mask| vsubq_u8(veorq_u8(a, mask), mask))
    }

    #[inline(always)]
    pub unsafe fn widened(self) -> [Self; 2] {
        [self.shift(8).signed_high_bytes(), self.signed_high_bytes()]
    }

    #[inline(always)]
    pub unsafe fn zip_shorts(self, other: Self) -> [Self; 2] {
        let shorts = |words| vreinterpretq_u16_u32(words);
        [
            self.with(other, |a, b| vreinterpretq_u32_u16(vzip1q_u16(shorts(a), shorts(b)))),
            self.with(other, |a, b| vreinterpretq_u32_u16(vzip2q_u16(shorts(a), shorts(b)))),
        ]
    }

    #[inline(always)]
    pub unsafe fn zip_halves(self, other: Self) -> [Self; 2] {
        [Self([self.0[0], other.0[0]]), Self([self.0[1], other.0[1]])]
    }

    #[inline(always)]
    pub unsafe fn with_high_half_of(self, other: Self) -> Self {
        Self([self.0[0], other.0[1]])
    }

    #[inline(always)]
    pub unsafe fn look_up(self, table: *const u32) -> Self {
        let indices: [u32; 8] = std::mem::transmute(self);
        Self::load(indices.map(|index| *table.add(index as usize)).as_ptr().cast())
    }

    #[inline(always)]
    pub unsafe fn look_up_pairs(self, table: *const u64) -> [Self; 2] {
        let indices: [u32; 8] = std::mem::transmute(self);
        Self::deinterleaved(indices.map(|index| *table.add(index as usize)).as_ptr().cast())
    }

    #[inline(always)]
    pub unsafe fn load_shorts(from: *const u8) -> Self {
        Self([0, 8].map(|at| vmovl_u16(vreinterpret_u16_u8(vld1_u8(from.add(at))))))
    }

    #[inline(always)]
    unsafe fn with_bytes(self, other: Self, each: impl Fn(uint8x16_t, uint8x16_t) -> uint8x16_t) -> Self {
        self.with(other, |a, b| vreinterpretq_u32_u8(each(vreinterpretq_u8_u32(a), vreinterpretq_u8_u32(b))))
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

    #[inline(always)]
    pub unsafe fn splat(value: f32) -> Self {
        Self([vdupq_n_f32(value); 2])
    }

    #[inline(always)]
    pub unsafe fn load(from: *const f32) -> Self {
        Self([vld1q_f32(from), vld1q_f32(from.add(4))])
    }

    #[inline(always)]
    pub unsafe fn plus(self, other: Self) -> Self {
        Self([vaddq_f32(self.0[0], other.0[0]), vaddq_f32(self.0[1], other.0[1])])
    }

    #[inline(always)]
    pub unsafe fn max(self, other: Self) -> Self {
        Self([vmaxq_f32(self.0[0], other.0[0]), vmaxq_f32(self.0[1], other.0[1])])
    }

    #[inline(always)]
    pub unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self([0, 1].map(|half| vfmaq_f32(addend.0[half], self.0[half], factor.0[half])))
    }

    #[inline(always)]
    pub unsafe fn bits(self) -> Words {
        Words(self.0.map(|floats| vreinterpretq_u32_f32(floats)))
    }

    #[inline(always)]
    pub unsafe fn sum(self) -> f32 {
        let four = vaddq_f32(self.0[0], self.0[1]);
        vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)))
    }

    #[inline(always)]
    pub unsafe fn largest(self) -> f32 {
        vmaxvq_f32(vmaxq_f32(self.0[0], self.0[1]))
    }

    #[inline(always)]
    pub unsafe fn sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        let half = |four| vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
        [a, b, c, d].map(|each| half(each.0[0]) + half(each.0[1]))
    }
}
