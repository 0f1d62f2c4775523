//! What a vector of any width does lane by lane, under the contract of [the layer](super).

pub const LANES: usize = 16;

pub type Lanes<T> = [T; LANES];

/// For [`Ints::select`]: a byte of 0.
pub const ZERO: u8 = 128;

pub trait Ints: Copy {
    type Floats: Floats<Ints = Self>;
    const LANES: usize;

    unsafe fn splat(word: u32) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    /// 16 bytes, in every four lanes.
    unsafe fn load_table(from: *const u8) -> Self;
    /// A byte for each lane.
    unsafe fn load_bytes(from: *const u8) -> Self;
    /// A u16 for each lane.
    unsafe fn load_shorts(from: *const u8) -> Self;
    /// For each lane, the word of `table` that an index names. The indices lie four bytes apart, and are read from
    /// memory, which is faster than taking lanes from a register.
    unsafe fn gather(table: *const u32, indices: *const impl Index) -> Self;
    /// The same for entries of two words: the first words, and the second words.
    unsafe fn gather_pairs(table: *const u64, indices: *const impl Index) -> [Self; 2];
    unsafe fn store(self, to: *mut u32);

    fn and_lanes(self, other: Self) -> Self;
    fn xor_lanes(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    /// In each byte, without a sign.
    fn larger_bytes(self, other: Self) -> Self;
    /// In each 16 bits, without a sign.
    fn larger_shorts(self, other: Self) -> Self;
    /// Without a sign.
    fn larger(self, other: Self) -> Self;
    fn shift_left(self, bits: usize) -> Self;
    fn shift_right(self, bits: usize) -> Self;
    /// Wraps in each byte.
    fn plus_bytes(self, other: Self) -> Self;
    /// Wraps in each 16 bits.
    fn plus_each_short(self, other: Self) -> Self;
    /// Wraps in each 16 bits.
    fn times_shorts(self, factor: i16) -> Self;
    /// The high half of each unsigned 16 bits' product.
    fn high_products(self, factor: u16) -> Self;
    /// The high byte of each 16 bits, extended by its sign.
    fn signed_high_bytes(self) -> Self;
    /// For each byte of `indices`, that byte of the same four lanes of `self`; 0 for an index of [`ZERO`].
    fn pick(self, indices: Self) -> Self;
    /// 0xff in each byte that has the one bit that the same byte of `bits` has, and else 0.
    fn has_each_bit(self, bits: Self) -> Self;
    /// Negates each byte for which `signs` [has the bit](Self::has_bits).
    fn negated_where(self, signs: Self, bits: u32) -> Self;
    /// The low and the high f16 of each lane.
    fn f16_pairs(self) -> [Self::Floats; 2];
    /// Each lane's signed value.
    fn to_floats(self) -> Self::Floats;
    fn bits_as_floats(self) -> Self::Floats;

    methods! {
        /// `word` in each lane.
        fn constant(self, word: u32) -> Self { Self::splat(word) }
        /// For each byte, which is below 16, that entry of `table`.
        fn look_up(self, table: &[u8; 16]) -> Self { Self::load_table(table.as_ptr()).pick(self) }
        /// Wraps in each 16 bits.
        fn plus_shorts(self, addend: i16) -> Self { self.plus_each_short(self.constant(0x1_0001 * u32::from(addend as u16))) }
        fn and(self, mask: u32) -> Self { self.and_lanes(self.constant(mask)) }
        fn xor(self, mask: u32) -> Self { self.xor_lanes(self.constant(mask)) }
        /// Shifts each lane left by a constant, or right where it is negative.
        fn shift(self, bits: i32) -> Self {
            if bits < 0 { self.shift_right(-bits as usize) } else { self.shift_left(bits as usize) }
        }
        /// The bits of each lane from `first` on that `mask` keeps.
        fn field(self, first: usize, mask: u32) -> Self { self.shift_right(first).and(mask) }
        /// Rearranges the bytes within each lane.
        fn select(self, bytes: [u8; 4]) -> Self {
            let word = u32::from_le_bytes(bytes);
            let indices = [word, word + 0x0404_0404, word + 0x0808_0808, word + 0x0c0c_0c0c];
            self.pick(Self::load_table(indices.as_ptr().cast()))
        }
        /// Byte `index` of each lane, in all four of its bytes.
        fn repeat_byte(self, index: usize) -> Self { self.select([index as u8; 4]) }
        /// Byte `index` of each lane, as its value.
        fn byte(self, index: usize) -> Self { self.select([index as u8, ZERO, ZERO, ZERO]) }
        /// [`Self::has_each_bit`], with the same bits for every lane.
        fn has_bits(self, bits: u32) -> Self { self.has_each_bit(self.constant(bits)) }
    }
}

pub trait Floats: Copy {
    type Ints: Ints<Floats = Self>;
    const LANES: usize;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_f16(from: *const u8) -> Self;
    /// E4M3 has a sign, 4 bits of exponent and 3 of mantissa. It has no infinity, and all ones are NaN.
    unsafe fn load_e4m3(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut f32);

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn divided_by(self, other: Self) -> Self;
    fn square_root(self) -> Self;
    /// NaN if `other` is.
    fn max(self, other: Self) -> Self;
    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `then` where `self < bound`, and else `otherwise`.
    fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self;
    /// To the nearest, and ties to even.
    fn round(self) -> Self::Ints;
    fn bits(self) -> Self::Ints;

    methods! {
        /// `value` in each lane.
        fn constant(self, value: f32) -> Self { Self::splat(value) }
        fn negated(self) -> Self { self.bits().xor(1 << 31).bits_as_floats() }
        fn scaled(self, factor: f32) -> Self { self.times(self.constant(factor)) }
        /// Keeps later loads after this value, where an early one would cost a register that there is not.
        fn pinned(self) -> Self { self }

        /// 2 to the power of each lane, up to 127, to a relative error of 3e-6. It is exactly 1 at 0, exactly 0 below
        /// -64, and NaN for NaN. The cut-off keeps later products clear of denormals, which are slow.
        fn exp2(self) -> Self {
            // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits; 127 is the exponent's bias.
            let (rounder, least) = (self.constant(12_582_912.0 + 127.0), self.constant(-64.0));
            let rounded = self.plus(rounder);
            let fraction = self.minus(rounded.minus(rounder));
            let mut power = self.constant(9.582_853e-3);
            for coefficient in [5.590_642_6e-2, 0.240_240_99, 0.693_124_2, 1.0] {
                power = power.mul_add(fraction, self.constant(coefficient));
            }
            self.if_less(least, self.constant(0.0), power.times(rounded.bits().shift_left(23).bits_as_floats()))
        }
    }
}

/// What [`Ints::gather`] takes.
pub trait Index: Copy + Into<u32> {
    /// The index for `lane`. A volatile read keeps the compiler from taking it out of a register.
    ///
    /// # Safety
    /// `indices` covers that lane's four bytes, and is aligned.
    #[inline(always)]
    unsafe fn of_lane(indices: *const Self, lane: usize) -> usize {
        indices.byte_add(4 * lane).read_volatile().into() as usize
    }
}

impl Index for u8 {}
impl Index for u32 {}

/// The same pointer, through which the compiler must load anew. It would otherwise keep what it has loaded, and spill it.
#[inline(always)]
pub fn reloaded(mut pointer: *const u8) -> *const u8 {
    // SAFETY: the assembly is only a comment.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) pointer, options(readonly, nostack, preserves_flags)) };
    pointer
}

/// Asks for a cache line. The address need not be valid.
#[inline(always)]
pub fn prefetch(at: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) at, options(readonly, nostack, preserves_flags));
    }
}

/// [`prefetch`], into the second-level cache.
#[inline(always)]
pub fn prefetch_far(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(at.cast());
    }
    #[cfg(target_arch = "aarch64")]
    prefetch(at);
}
