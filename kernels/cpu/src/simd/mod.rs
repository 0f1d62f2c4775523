//! Sixteen 32-bit lanes, on each instruction set. Kernels are written once against [`Simd`].
//!
//! Integer sums are exact, each float method rounds as IEEE 754 says, and sums across lanes have one order. So a kernel
//! gives the same bits on every instruction set.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;

#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx, avx512::Avx512};

#[cfg(target_arch = "aarch64")]
pub use self::neon::Neon;
use crate::words::Floats;

/// The set that every CPU with kernels has.
#[cfg(target_arch = "x86_64")]
pub type Baseline = Avx<false>;
#[cfg(target_arch = "aarch64")]
pub type Baseline = Neon<false>;

pub const LANES: usize = 16;

pub type Lanes<T> = [T; LANES];

/// Every method needs its instruction set, so its caller must be inlined into [`Simd::call`]. No pointer need be aligned.
pub trait Simd {
    type Ints: Copy;
    type Floats: Copy;
    /// A short sum of byte products, which may be held in 16-bit halves.
    type Run: Copy;
    /// Whether a run is a 32-bit sum, which no number of steps can overflow.
    const WIDE: bool;
    /// Whether 16 lanes take one register of 32, so that a kernel can keep twice as many sums.
    const ROOMY: bool = false;

    /// Runs `body`, which must be `#[inline(always)]`, as a function of its own with these instructions.
    unsafe fn call<T>(body: impl FnOnce() -> T) -> T;

    unsafe fn load_ints(lanes: *const Lanes<u32>) -> Self::Ints;
    unsafe fn splat_int(word: i32) -> Self::Ints;
    /// Stores 16 values that fit i16.
    unsafe fn store_shorts(to: *mut i16, ints: Self::Ints);
    /// Starts a run: each lane's four unsigned codes times the four signed bytes of `inputs`.
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run;
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run;
    unsafe fn add_run(sums: Self::Ints, run: Self::Run) -> Self::Ints;
    /// `sums + run * scale`, where each lane of `scales` holds its scale twice, as i16.
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints;
    /// Adds the products of each lane's two i16 with those of `pair`.
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints;

    unsafe fn to_floats(ints: Self::Ints) -> Self::Floats;
    /// To the nearest, and ties to even.
    unsafe fn round(floats: Self::Floats) -> Self::Ints;
    unsafe fn load(from: *const f32) -> Self::Floats;
    unsafe fn load_f16(from: *const u8) -> Self::Floats;
    unsafe fn store(to: *mut f32, floats: Self::Floats);
    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn sub(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn div(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// NaN if `b` is.
    unsafe fn max(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `then` where `a < b`, and else `otherwise`.
    unsafe fn if_less(a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats;
    /// Moves each lane's low bits into its exponent.
    unsafe fn low_bits_as_exponent(floats: Self::Floats) -> Self::Floats;
    unsafe fn halves(floats: Self::Floats) -> [Floats; 2];

    #[inline(always)]
    unsafe fn sum_of(floats: Self::Floats) -> f32 {
        let [low, high] = Self::halves(floats);
        low.plus(high).sum()
    }

    #[inline(always)]
    unsafe fn max_of(floats: Self::Floats) -> f32 {
        let [low, high] = Self::halves(floats);
        low.max(high).largest()
    }

    /// 2 to the power of `x`, for `x` up to 127, to a relative error of 3e-6. It is exactly 1 at 0, exactly 0 below -64,
    /// and NaN for NaN. The cut-off keeps later products clear of denormals, which are slow.
    #[inline(always)]
    unsafe fn exp2(x: Self::Floats) -> Self::Floats {
        // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits; 127 is the exponent's bias.
        let (rounder, least) = (Self::splat(12_582_912.0 + 127.0), Self::splat(-64.0));
        let bounded = Self::max(least, x);
        let rounded = Self::add(bounded, rounder);
        let fraction = Self::sub(bounded, Self::sub(rounded, rounder));
        let mut power = Self::splat(9.582_853e-3);
        for coefficient in [5.590_642_6e-2, 0.240_240_99, 0.693_124_2, 1.0] {
            power = Self::mul_add(power, fraction, Self::splat(coefficient));
        }
        Self::if_less(x, least, Self::splat(0.0), Self::mul(power, Self::low_bits_as_exponent(rounded)))
    }
}

/// Evaluates `$body` with `$simd` as the type that implements [`Simd`] for `$isa`.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::AvxVnni => {
                type $simd = $crate::simd::Avx<true>;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 | $crate::Isa::Amx => {
                type $simd = $crate::simd::Avx512;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::I8mm => {
                type $simd = $crate::simd::Neon<true>;
                $body
            }
            _ => {
                type $simd = $crate::simd::Baseline;
                $body
            }
        }
    };
}

/// Runs `$body` as a function of its own, with the instructions of `$simd`.
macro_rules! outlined {
    ($simd:ty, $body:expr) => {
        <$simd as $crate::simd::Simd>::call(
            #[inline(always)]
            || $body,
        )
    };
}

/// A loop within `0..8` with constant bounds, written out. Its index is then a constant, and the compiler leaves loops of this size rolled.
macro_rules! unrolled {
    ($index:ident in $first:literal..$end:expr => $body:block) => {
        $crate::simd::unrolled!(@each $index, $first, $end, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $first:literal, $end:expr, $body:block, $($value:literal)*) => {
        // A constant condition spares the compiler the copies that are not used.
        $(if const { matches!($value, $first..) && ($value as i32) < $end as i32 } {
            let $index: usize = $value;
            $body
        })*
    };
}

/// An array of `$each` for the listed values of `$index`. A closure would not inherit its caller's instruction set.
macro_rules! each {
    ($index:ident in [$($value:literal),*] => $each:expr) => {
        [$({
            let $index: usize = $value;
            $each
        }),*]
    };
}

pub(crate) use {each, outlined, unrolled, with_simd};
