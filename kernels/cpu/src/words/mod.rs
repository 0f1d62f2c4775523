//! Eight 32-bit lanes, for unpacking eight rows of a block format at once. Each architecture has one form of them.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;

#[cfg(target_arch = "x86_64")]
pub use avx2::*;
#[cfg(target_arch = "aarch64")]
pub use neon::*;

use crate::simd::each;

/// The low four bits of each byte.
pub const NIBBLES: u32 = 0x0f0f_0f0f;

/// For [`Words::select`]: a byte of 0.
pub const ZERO: u8 = 128;

impl Words {
    /// Rearranges the bytes within each lane.
    #[inline(always)]
    pub unsafe fn select(self, bytes: [u8; 4]) -> Self {
        let word = u32::from_le_bytes(bytes);
        let indices = [word, word + 0x0404_0404, word + 0x0808_0808, word + 0x0c0c_0c0c];
        self.pick(Self::load_twice(indices.as_ptr().cast()))
    }

    /// Byte `index` of each lane, in all four of its bytes.
    #[inline(always)]
    pub unsafe fn repeat_byte(self, index: usize) -> Self {
        self.select([index as u8; 4])
    }

    /// Byte `index` of each lane, as its value.
    #[inline(always)]
    pub unsafe fn byte(self, index: usize) -> Self {
        self.select([index as u8, ZERO, ZERO, ZERO])
    }

    /// [`Self::has_each_bit`], with the same bits for every lane.
    #[inline(always)]
    pub unsafe fn has_bits(self, bits: u32) -> Self {
        self.has_each_bit(Self::splat(bits))
    }

    /// The bits of each lane from `first` on that `mask` keeps.
    #[inline(always)]
    pub unsafe fn field(self, first: usize, mask: u32) -> Self {
        self.shift(-(first as i32)).and(mask)
    }

    /// Result `i` has word `i` of `rows[r]` in lane `r`.
    #[inline(always)]
    pub unsafe fn transpose(rows: [Self; 8]) -> [Self; 8] {
        let halves = each!(row in [0, 1, 2, 3] => rows[row].zip_halves(rows[row + 4]));
        let pairs = each!(at in [0, 1, 2, 3] => halves[at % 2][at / 2].zip(halves[at % 2 + 2][at / 2]));
        each!(word in [0, 1, 2, 3, 4, 5, 6, 7] => {
            let (first, side) = (word / 4 * 2, word / 2 % 2);
            pairs[first][side].zip(pairs[first + 1][side])[word % 2]
        })
    }
}

/// The bit of a byte that each column of `step` has, where a byte holds the bits of two steps of four columns.
#[inline(always)]
pub const fn bits_of_step(step: usize) -> u32 {
    0x0804_0201 << (step % 2 * 4)
}
