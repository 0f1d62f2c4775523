//! The one vector layer: 32-bit lanes of integers and of floats, with a module for each instruction set.
//!
//! Integer sums are exact, each float method rounds as IEEE 754 says, and sums across lanes have one order. So a kernel
//! gives the same bits on every instruction set.
//!
//! A [`Simd`] names an instruction set's vectors of 16 lanes. Work across lanes, such as a transposition, uses [`Ints8`]
//! and [`Floats8`], which every set has. Where registers are narrower than a vector, it is a pair of them.
//!
//! # Safety
//! Making a vector is unsafe: the CPU must have its instructions, and a pointer must cover the bytes that are read or
//! written, at any alignment. A vector that exists therefore proves the instructions, so arithmetic on it is safe.

/// Defines methods that are always inlined and whose bodies call intrinsics.
macro_rules! methods {
    ($($(#[$about:meta])* $visibility:vis fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$about])*
        #[inline(always)]
        #[allow(unused_unsafe)]
        $visibility fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: an operand is a vector, which proves the instructions.
            unsafe { $body }
        }
    )*};
}

/// The same for functions that make or store a vector, under this module's contract.
macro_rules! unsafe_methods {
    ($($(#[$about:meta])* $visibility:vis fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$about])*
        #[inline(always)]
        $visibility unsafe fn $name($($parameters)*) $(-> $result)? $body
    )*};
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

/// A loop within `0..8` with constant bounds, written out, since the compiler leaves loops of this size rolled.
macro_rules! unrolled {
    ($index:ident in 0..$end:expr => $body:block) => {
        $crate::vector::unrolled!(@each $index, $end, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $end:expr, $body:block, $($value:literal)*) => {
        // A constant condition spares the compiler the copies that are not used.
        $(if const { ($value as i32) < $end as i32 } {
            #[allow(non_upper_case_globals)]
            const $index: usize = $value;
            $body
        })*
    };
}

pub(crate) use {each, unrolled};

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod features;
mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pair;
mod square;

pub(crate) use self::features::outlined;
pub use self::features::{Features, called_once};
pub use self::lanes::{Floats, Ints, LANES, Lanes, ZERO, prefetch, prefetch_far, reloaded};
#[cfg(target_arch = "aarch64")]
pub use self::neon::{Baseline, Floats8, Ints8, Neon};
pub use self::square::Square;
#[cfg(target_arch = "x86_64")]
pub use self::{
    avx2::{Avx, Baseline, Floats8, Ints8},
    avx512::{Avx512, Floats16, Ints16},
};

/// An instruction set: its vectors of 16 lanes, and its integer dot products.
///
/// The functions are unsafe because they need that very set. Their callers are inlined into [`outlined`].
pub trait Simd {
    type Ints: Ints<Floats = Self::Floats>;
    type Floats: Floats<Ints = Self::Ints>;
    /// The widest vector of which a whole square fits the registers.
    type Register: Square;
    /// A short sum of byte products, which may be held in 16-bit halves.
    type Run: Copy;
    /// The set with the same vectors and no further dot product. Kernels that need none are compiled once, for it.
    type Plain: Simd<Ints = Self::Ints, Floats = Self::Floats>;
    /// Whether a run is a 32-bit sum, which no number of steps can overflow.
    const HAS_32_BIT_RUNS: bool;
    /// How many vectors of 16 lanes the registers hold.
    const REGISTERS: usize;
    const FEATURES: Features;
    /// Whether one instruction multiplies two steps by two tokens, which is twice the work of a dot product.
    const HAS_MATRIX_PRODUCT: bool = false;

    /// Starts a run: each lane's four unsigned codes times the four signed bytes of `inputs`.
    unsafe fn first(codes: Self::Ints, inputs: i32) -> Self::Run;
    unsafe fn next(run: Self::Run, codes: Self::Ints, inputs: i32) -> Self::Run;
    /// Starts a run from `sums`, which [`Self::finish`] must be given too. Where it can, a set adds them here for free.
    #[inline(always)]
    unsafe fn first_onto(_sums: Self::Ints, codes: Self::Ints, inputs: i32) -> Self::Run {
        Self::first(codes, inputs)
    }
    #[inline(always)]
    unsafe fn finish(sums: Self::Ints, run: Self::Run) -> Self::Ints {
        Self::add_run(sums, run)
    }
    unsafe fn add_run(sums: Self::Ints, run: Self::Run) -> Self::Ints;
    /// `sums + run * scale`, where each lane of `scales` holds its scale twice, as i16.
    unsafe fn add_scaled(sums: Self::Ints, run: Self::Run, scales: Self::Ints) -> Self::Ints;
    /// Adds the products of each lane's two i16 with those of `pair`.
    #[inline(always)]
    unsafe fn add_pairs(sums: Self::Ints, pairs: Self::Ints, pair: i32) -> Self::Ints {
        Self::add_pair_products(sums, pairs, Self::Ints::splat(pair as u32))
    }
    /// Adds the products of each lane's two i16 in `a` with the same two in `b`.
    unsafe fn add_pair_products(sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Brings two steps into the order that [`Self::matrix_product`] reads.
    fn in_matrix_order(_steps: [Self::Ints; 2]) -> [Self::Ints; 2] {
        unreachable!("the set has no matrix product")
    }
    /// Adds two steps to the runs of two tokens, or starts them. The runs are mixed up until [`Self::separated`].
    unsafe fn matrix_product(
        _runs: Option<[Self::Run; 2]>,
        _steps: [Self::Ints; 2],
        _inputs: [i64; 2],
    ) -> [Self::Run; 2] {
        unreachable!("the set has no matrix product")
    }
    fn separated(_runs: [Self::Run; 2]) -> [Self::Run; 2] {
        unreachable!("the set has no matrix product")
    }
    /// Stores 32 values that fit i8.
    unsafe fn store_bytes(to: *mut i8, ints: [Self::Ints; 2]);
    /// Stores 16 values that fit i16.
    unsafe fn store_shorts(to: *mut i16, ints: Self::Ints);

    fn halves(floats: Self::Floats) -> [Floats8; 2];

    /// Whether two additions can run beside each [`Self::add_pair_products`] at no cost.
    fn has_spare_adders() -> bool {
        false
    }

    #[inline(always)]
    fn sum_of(floats: Self::Floats) -> f32 {
        let [low, high] = Self::halves(floats);
        low.plus(high).sum()
    }

    #[inline(always)]
    fn max_of(floats: Self::Floats) -> f32 {
        let [low, high] = Self::halves(floats);
        low.max(high).largest()
    }
}
