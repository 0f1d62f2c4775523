//! NEON with the dot-product extension, with or without i8mm. A register has 4 lanes.

use std::arch::aarch64::*;
use std::arch::asm;

use super::lanes::{Floats, Index, Ints};
use super::pair::{Pair, both};
use super::{Features, Simd};

/// The set that every CPU with kernels has.
pub type Baseline = Neon<false>;

pub struct Neon<const I8MM: bool>;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ints4(uint32x4_t);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Floats4(float32x4_t);

pub type Ints8 = Pair<Ints4>;
pub type Floats8 = Pair<Floats4>;

/// The same register as other elements.
impl Ints4 {
    methods! {
        fn bytes(self) -> uint8x16_t { vreinterpretq_u8_u32(self.0) }
        fn shorts(self) -> uint16x8_t { vreinterpretq_u16_u32(self.0) }
        fn signed(self) -> int32x4_t { vreinterpretq_s32_u32(self.0) }
        fn of_bytes(bytes: uint8x16_t) -> Self { Self(vreinterpretq_u32_u8(bytes)) }
        fn of_shorts(shorts: uint16x8_t) -> Self { Self(vreinterpretq_u32_u16(shorts)) }
        fn of_signed(signed: int32x4_t) -> Self { Self(vreinterpretq_u32_s32(signed)) }
    }
}

#[inline(always)]
fn widen_f16(halves: uint16x4_t) -> Floats4 {
    let floats;
    // SAFETY: it only converts a register.
    unsafe { asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
    Floats4(floats)
}

impl Ints for Ints4 {
    type Floats = Floats4;
    const LANES: usize = 4;

    unsafe_methods! {
        fn splat(word: u32) -> Self { Self(vdupq_n_u32(word)) }
        fn load(from: *const u8) -> Self { Self::of_bytes(vld1q_u8(from)) }
        fn load_table(from: *const u8) -> Self { Self::load(from) }
        fn load_bytes(from: *const u8) -> Self {
            Self(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(from.cast::<u32>().read_unaligned().into())))))
        }
        fn load_shorts(from: *const u8) -> Self { Self(vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)))) }
        fn store(self, to: *mut u32) { vst1q_u8(to.cast(), self.bytes()) }
        fn gather(table: *const u32, indices: *const impl Index) -> Self {
            Self(vld1q_u32(each!(lane in [0, 1, 2, 3] => *table.add(Index::of_lane(indices, lane))).as_ptr()))
        }
        fn gather_pairs(table: *const u64, indices: *const impl Index) -> [Self; 2] {
            let [a, b, c, d] = each!(lane in [0, 1, 2, 3] => vld1_u32(table.add(Index::of_lane(indices, lane)).cast()));
            let (low, high) = (vcombine_u32(a, b), vcombine_u32(c, d));
            [Self(vuzp1q_u32(low, high)), Self(vuzp2q_u32(low, high))]
        }
    }

    methods! {
        fn and_lanes(self, other: Self) -> Self { Self(vandq_u32(self.0, other.0)) }
        fn xor_lanes(self, other: Self) -> Self { Self(veorq_u32(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(vorrq_u32(self.0, other.0)) }
        fn plus(self, other: Self) -> Self { Self(vaddq_u32(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(vsubq_u32(self.0, other.0)) }
        fn larger_bytes(self, other: Self) -> Self { Self::of_bytes(vmaxq_u8(self.bytes(), other.bytes())) }
        fn larger_shorts(self, other: Self) -> Self { Self::of_shorts(vmaxq_u16(self.shorts(), other.shorts())) }
        fn larger(self, other: Self) -> Self { Self(vmaxq_u32(self.0, other.0)) }
        fn shift_left(self, bits: usize) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(bits as i32))) }
        fn shift_right(self, bits: usize) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(-(bits as i32)))) }
        fn plus_bytes(self, other: Self) -> Self { Self::of_bytes(vaddq_u8(self.bytes(), other.bytes())) }
        fn plus_each_short(self, other: Self) -> Self { Self::of_shorts(vaddq_u16(self.shorts(), other.shorts())) }
        fn times_shorts(self, factor: i16) -> Self { Self::of_shorts(vmulq_n_u16(self.shorts(), factor as u16)) }
        fn high_products(self, factor: u16) -> Self {
            let (low, high) = (vmull_n_u16(vget_low_u16(self.shorts()), factor), vmull_high_n_u16(self.shorts(), factor));
            Self::of_shorts(vuzp2q_u16(Self(low).shorts(), Self(high).shorts()))
        }
        fn signed_high_bytes(self) -> Self { Self(vreinterpretq_u32_s16(vshrq_n_s16::<8>(vreinterpretq_s16_u32(self.0)))) }
        fn pick(self, indices: Self) -> Self { Self::of_bytes(vqtbl1q_u8(self.bytes(), indices.bytes())) }
        fn has_each_bit(self, bits: Self) -> Self { Self::of_bytes(vtstq_u8(self.bytes(), bits.bytes())) }
        fn negated_where(self, signs: Self, bits: u32) -> Self {
            let mask = signs.has_bits(bits);
            Self::of_bytes(vsubq_u8(self.xor_lanes(mask).bytes(), mask.bytes()))
        }
        fn f16_pairs(self) -> [Floats4; 2] { [widen_f16(vmovn_u32(self.0)), widen_f16(vshrn_n_u32::<16>(self.0))] }
        fn to_floats(self) -> Floats4 { Floats4(vcvtq_f32_s32(self.signed())) }
        fn bits_as_floats(self) -> Floats4 { Floats4(vreinterpretq_f32_u32(self.0)) }
    }
}

/// Across lanes. `avx2.rs` describes each method.
impl Ints8 {
    unsafe_methods! {
        pub fn transposed(rows: &[*const u8; 8], offset: usize) -> [Self; 4] {
            let [a, b, c, d] = each!(row in [0, 1, 2, 3] => both!(half => Ints4::load(rows[row + 4 * half].add(offset))));
            let ([ac_low, ac_high], [bd_low, bd_high]) = (a.zip(c), b.zip(d));
            let ([first, second], [third, fourth]) = (ac_low.zip(bd_low), ac_high.zip(bd_high));
            [first, second, third, fourth]
        }
        pub fn deinterleaved(from: *const u8) -> [Self; 2] {
            let halves = each!(half in [0, 1] => Self::load(from.add(32 * half)).0);
            [
                both!(half => Ints4(vuzp1q_u32(halves[half][0].0, halves[half][1].0))),
                both!(half => Ints4(vuzp2q_u32(halves[half][0].0, halves[half][1].0))),
            ]
        }
    }

    methods! {
        pub fn zip(self, other: Self) -> [Self; 2] {
            [
                both!(half => Ints4(vzip1q_u32(self.0[half].0, other.0[half].0))),
                both!(half => Ints4(vzip2q_u32(self.0[half].0, other.0[half].0))),
            ]
        }
        pub fn zip_shorts(self, other: Self) -> [Self; 2] {
            [
                both!(half => Ints4::of_shorts(vzip1q_u16(self.0[half].shorts(), other.0[half].shorts()))),
                both!(half => Ints4::of_shorts(vzip2q_u16(self.0[half].shorts(), other.0[half].shorts()))),
            ]
        }
        pub fn zip_halves(self, other: Self) -> [Self; 2] { each!(half in [0, 1] => Pair([self.0[half], other.0[half]])) }
        pub fn with_high_half_of(self, other: Self) -> Self { Pair([self.0[0], other.0[1]]) }
        pub fn widened(self) -> [Self; 2] { [self.shift_left(8).signed_high_bytes(), self.signed_high_bytes()] }
    }
}

impl Floats for Floats4 {
    type Ints = Ints4;
    const LANES: usize = 4;

    unsafe_methods! {
        fn splat(value: f32) -> Self { Self(vdupq_n_f32(value)) }
        fn load(from: *const f32) -> Self { Ints4::load(from.cast()).bits_as_floats() }
        fn load_f16(from: *const u8) -> Self { widen_f16(vreinterpret_u16_u8(vld1_u8(from))) }
        // `avx2.rs` explains the steps.
        fn load_e4m3(from: *const u8) -> Self {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            let bits = Ints4(vreinterpretq_u32_s16(vshll_n_s8::<7>(bytes)));
            widen_f16(vget_low_u16(bits.xor_lanes(bits.plus_shorts(0x80).and(0x4000_4000)).shorts())).scaled(256.0)
        }
        fn store(self, to: *mut f32) { self.bits().store(to.cast()) }
    }

    methods! {
        fn plus(self, other: Self) -> Self { Self(vaddq_f32(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(vsubq_f32(self.0, other.0)) }
        fn times(self, other: Self) -> Self { Self(vmulq_f32(self.0, other.0)) }
        fn divided_by(self, other: Self) -> Self { Self(vdivq_f32(self.0, other.0)) }
        fn square_root(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_f32(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vcltq_f32(self.0, bound.0), then.0, otherwise.0))
        }
        fn round(self) -> Ints4 { Ints4::of_signed(vcvtnq_s32_f32(self.0)) }
        fn bits(self) -> Ints4 { Ints4(vreinterpretq_u32_f32(self.0)) }
    }
}

impl Floats4 {
    methods! {
        /// In the order `(0 + 2) + (1 + 3)`.
        fn sum(self) -> f32 { vpadds_f32(vadd_f32(vget_low_f32(self.0), vget_high_f32(self.0))) }
    }
}

/// Across lanes.
impl Floats8 {
    methods! {
        pub fn sum(self) -> f32 { self.0[0].plus(self.0[1]).sum() }
        pub fn largest(self) -> f32 { vmaxvq_f32(self.0[0].max(self.0[1]).0) }
        pub fn sums(four: [Self; 4]) -> [f32; 4] { each!(at in [0, 1, 2, 3] => four[at].0[0].sum() + four[at].0[1].sum()) }
    }
}

/// Adds to each lane the products of its four signed bytes with those of `inputs`.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn sdot(mut sums: Ints4, codes: Ints4, inputs: Ints4) -> Ints4 {
    asm!(
        "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
        inout(vreg) sums.0, in(vreg) codes.0, in(vreg) inputs.0,
        options(pure, nomem, nostack),
    );
    sums
}

/// The same for unsigned codes.
#[inline]
#[target_feature(enable = "i8mm")]
unsafe fn usdot(mut sums: Ints4, codes: Ints4, inputs: Ints4) -> Ints4 {
    asm!(
        "usdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
        inout(vreg) sums.0, in(vreg) codes.0, in(vreg) inputs.0,
        options(pure, nomem, nostack),
    );
    sums
}

/// Adds the dot products of two rows of eight unsigned codes with two of signed inputs: the first row's, then the second's.
#[inline]
#[target_feature(enable = "i8mm")]
unsafe fn usmmla(mut sums: Ints4, codes: Ints4, inputs: Ints4) -> Ints4 {
    asm!(
        "usmmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
        inout(vreg) sums.0, in(vreg) codes.0, in(vreg) inputs.0,
        options(pure, nomem, nostack),
    );
    sums
}

/// Without i8mm, NEON multiplies signed by signed, so the codes are taken less 128, and `excess` keeps what that adds.
#[derive(Clone, Copy)]
pub struct Run {
    sums: Pair<Ints8>,
    excess: Ints4,
}

impl Run {
    #[inline(always)]
    fn total(self) -> Pair<Ints8> {
        self.sums.minus(Pair([Pair([self.excess; 2]); 2]))
    }
}

/// The 16 lanes whose four registers are `$each`, with each `$name` as that register of itself.
macro_rules! quarters {
    ($($name:ident),* => $each:expr) => {
        both!(outer => both!(inner => {
            $(let $name = $name.0[outer].0[inner];)*
            $each
        }))
    };
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type Ints = Pair<Ints8>;
    type Floats = Pair<Floats8>;
    type Register = Ints8;
    type Run = Run;
    type Plain = Neon<false>;
    const HAS_32_BIT_RUNS: bool = true;
    const REGISTERS: usize = 8;
    const FEATURES: Features = if I8MM { Features::I8mm } else { Features::Dotprod };
    const HAS_MATRIX_PRODUCT: bool = I8MM;

    methods! {
        // Of each four rows, the first vector gets both steps of two, and the second those of the other two.
        fn in_matrix_order([a, b]: [Self::Ints; 2]) -> [Self::Ints; 2] {
            [quarters!(a, b => Ints4(vzip1q_u32(a.0, b.0))), quarters!(a, b => Ints4(vzip2q_u32(a.0, b.0)))]
        }
        fn separated([Run { sums: a, excess }, Run { sums: b, .. }]: [Run; 2]) -> [Run; 2] {
            let sums = [quarters!(a, b => Ints4(vuzp1q_u32(a.0, b.0))), quarters!(a, b => Ints4(vuzp2q_u32(a.0, b.0)))];
            each!(token in [0, 1] => Run { sums: sums[token], excess })
        }
    }

    unsafe_methods! {
        fn first(codes: Self::Ints, inputs: i32) -> Run {
            Self::next(Run { sums: Ints::splat(0), excess: Ints::splat(0) }, codes, inputs)
        }
        fn next(Run { sums, excess }: Run, codes: Self::Ints, inputs: i32) -> Run {
            let (inputs, minus_128) = (Ints4::splat(inputs as u32), Ints4::splat(0x8080_8080));
            if I8MM {
                return Run { sums: quarters!(sums, codes => usdot(sums, codes, inputs)), excess };
            }
            let sums = quarters!(sums, codes => sdot(sums, codes.xor_lanes(minus_128), inputs));
            Run { sums, excess: sdot(excess, minus_128, inputs) }
        }
        fn matrix_product(runs: Option<[Run; 2]>, steps: [Self::Ints; 2], inputs: [i64; 2]) -> [Run; 2] {
            let inputs = Ints4(vreinterpretq_u32_s64(vld1q_s64(inputs.as_ptr())));
            each!(half in [0, 1] => {
                let (sums, codes): (Self::Ints, _) = (runs.map_or(Ints::splat(0), |runs| runs[half].sums), steps[half]);
                Run { sums: quarters!(sums, codes => usmmla(sums, codes, inputs)), excess: Ints::splat(0) }
            })
        }
        fn add_run(sums: Self::Ints, run: Run) -> Self::Ints { sums.plus(run.total()) }
        fn add_scaled(sums: Self::Ints, run: Run, scales: Self::Ints) -> Self::Ints {
            let run = run.total();
            quarters!(sums, run, scales => {
                Ints4::of_signed(vmlaq_s32(sums.signed(), run.signed(), vshrq_n_s32::<16>(scales.signed())))
            })
        }
        fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
            quarters!(sums, pairs => {
                let (low, high) = (vmovn_s32(pairs.signed()), vshrn_n_s32::<16>(pairs.signed()));
                Ints4::of_signed(vmlal_n_s16(vmlal_n_s16(sums.signed(), low, pair as i16), high, (pair >> 16) as i16))
            })
        }
        fn add_pair_products(sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            quarters!(sums, a, b => {
                let (a, b) = (vreinterpretq_s16_u32(a.0), vreinterpretq_s16_u32(b.0));
                sums.plus(Ints4::of_signed(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))))
            })
        }
        fn store_bytes(to: *mut i8, ints: [Self::Ints; 2]) {
            for at in 0..4 {
                let [low, high] = ints[at / 2].0[at % 2].0;
                vst1_s8(to.add(8 * at), vqmovn_s16(vqmovn_high_s32(vqmovn_s32(low.signed()), high.signed())));
            }
        }
        fn store_shorts(to: *mut i16, ints: Self::Ints) {
            for at in 0..4 {
                vst1_s16(to.add(4 * at), vqmovn_s32(ints.0[at / 2].0[at % 2].signed()));
            }
        }
    }

    #[inline(always)]
    fn halves(floats: Self::Floats) -> [Floats8; 2] {
        floats.0
    }
}
