//! The cache types. To add one, write a file that implements [`Blocks`] or [`Element`], and add its row to the table below.

use super::mask::Cells;
use super::{MAX_HEAD_SIZE, floats, integers};
use crate::simd::each;
use crate::words::{Floats, NIBBLES, Words};

macro_rules! cache_types {
    ($($name:ident = $id:literal in $file:ident as $family:ident,)*) => {
        $(mod $file;)*

        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum CacheType {
            $($name,)*
        }

        impl CacheType {
            pub const ALL: [Self; [$($id),*].len()] = [$(Self::$name),*];
        }

        static TABLE: [Entry; CacheType::ALL.len()] = [$(Entry::$family::<$file::Cache>($id)),*];
    };
}

cache_types! {
    F32 = 0 in float32 as floats,
    F16 = 1 in float16 as floats,
    BF16 = 30 in bfloat16 as floats,
    F8_E4M3 = 43 in float8 as floats,
    Q8_0 = 8 in q8_0 as blocks,
    Q4_0 = 2 in q4_0 as blocks,
    Q4_1 = 3 in q4_1 as blocks,
    Q5_0 = 6 in q5_0 as blocks,
    Q5_1 = 7 in q5_1 as blocks,
    IQ4_NL = 20 in iq4_nl as blocks,
}

/// A type of 32 values to a block, which starts with an f16 scale. A value is `scale * code`, plus the min if there is one.
pub trait Blocks {
    const BYTES: usize;
    /// Whether an f16 min follows the scale.
    const HAS_MINS: bool = false;

    /// What `codes` is given.
    #[inline(always)]
    unsafe fn table() -> Words {
        Words::splat(0)
    }

    /// The block's 32 codes, as signed bytes.
    unsafe fn codes(block: *const u8, table: Words) -> Words;

    /// The codes of the block at `offset` of each row: word `i` has codes `4 * i` on, with a row in each lane.
    #[inline(always)]
    unsafe fn transposed_codes(rows: &[*const u8; 8], offset: usize, table: Words) -> [Words; 8] {
        Words::transpose(each!(row in [0, 1, 2, 3, 4, 5, 6, 7] => Self::codes(rows[row].add(offset), table)))
    }
}

/// A type of floats.
pub trait Element {
    const BYTES: usize;
    const IS_F16: bool = false;

    unsafe fn load(from: *const u8) -> Floats;
}

/// The low nibbles of 16 bytes, and then their high ones.
#[inline(always)]
unsafe fn nibbles(from: *const u8) -> Words {
    let packed = Words::load_twice(from);
    packed.with_high_half_of(packed.shift(-4)).and(NIBBLES)
}

/// 0xff in byte `i` where bit `i` of the four bytes at `from` is set.
#[inline(always)]
unsafe fn spread_bits(from: *const u8) -> Words {
    const BYTES: [[u8; 8]; 4] = [[0; 8], [1; 8], [2; 8], [3; 8]];
    let bytes = Words::splat(from.cast::<u32>().read_unaligned()).pick(Words::load(BYTES.as_ptr().cast()));
    bytes.has_each_bit(Words::load([0x8040_2010_0804_0201u64; 4].as_ptr().cast()))
}

pub struct BlockReader {
    pub has_mins: bool,
    pub keys: unsafe fn(&mut integers::Panel, &Cells),
    pub values: unsafe fn(&mut integers::Panel, &Cells),
}

pub struct FloatReader {
    pub is_f16: bool,
    pub widen: unsafe fn(&floats::Panel, &Cells),
}

pub enum Reader {
    Blocks(BlockReader),
    Floats(FloatReader),
}

struct Entry {
    id: u32,
    /// The values in a block, and its bytes.
    block: (usize, usize),
    reader: Reader,
    is_finite: unsafe fn(*const u8, usize) -> bool,
}

impl Entry {
    const fn blocks<B: Blocks>(id: u32) -> Self {
        let (keys, values) = (integers::Panel::read_keys::<B>, integers::Panel::read_values::<B>);
        let reader = Reader::Blocks(BlockReader { has_mins: B::HAS_MINS, keys, values });
        Self { id, block: (32, B::BYTES), reader, is_finite: blocks_are_finite::<B> }
    }

    const fn floats<E: Element>(id: u32) -> Self {
        let reader = Reader::Floats(FloatReader { is_f16: E::IS_F16, widen: floats::Panel::widen::<E> });
        Self { id, block: (1, E::BYTES), reader, is_finite: floats_are_finite::<E> }
    }
}

unsafe fn blocks_are_finite<B: Blocks>(row: *const u8, size: usize) -> bool {
    const EXPONENT: u16 = 0x7c00;
    let is_finite = |at: usize| row.add(at).cast::<u16>().read_unaligned() & EXPONENT != EXPONENT;
    (0..size / 32).all(|block| is_finite(block * B::BYTES) && (!B::HAS_MINS || is_finite(block * B::BYTES + 2)))
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,f16c"))]
unsafe fn floats_are_finite<E: Element>(row: *const u8, size: usize) -> bool {
    let mut zeros = Floats::splat(0.0);
    for at in (0..size).step_by(8) {
        zeros = zeros.plus(E::load(row.add(at * E::BYTES)).times(Floats::splat(0.0)));
    }
    zeros.sum() == 0.0
}

impl CacheType {
    fn entry(self) -> &'static Entry {
        &TABLE[self as usize]
    }

    /// Its number in ggml.
    pub fn id(self) -> u32 {
        self.entry().id
    }

    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.id() == id)
    }

    /// The values in a block, and its bytes.
    pub fn block(self) -> (usize, usize) {
        self.entry().block
    }

    pub fn takes_head_size(self, size: usize) -> bool {
        (1..=MAX_HEAD_SIZE).contains(&size) && size.is_multiple_of(self.block().0.max(8))
    }

    pub fn row_bytes(self, head_size: usize) -> usize {
        (head_size >> self.block().0.trailing_zeros()) * self.block().1
    }

    pub(super) fn reader(self) -> &'static Reader {
        &self.entry().reader
    }

    pub(super) unsafe fn is_finite(self, row: *const u8, head_size: usize) -> bool {
        (self.entry().is_finite)(row, head_size)
    }
}
