//! The weight types. To add a quantized one, write a file that implements [`Format`] and add its row to the table below.
//!
//! Each file starts with its block's bytes. `unpack` reads eight rows at once, one to a lane, and never reads outside
//! the blocks that it unpacks.

mod grids;
mod k_scales;
mod nibbles;

#[cfg(target_arch = "x86_64")]
use super::direct::{self, Direct};
use super::floats::Element;
use super::input::Rounding;
use super::schemes::{self, Multiply, Scheme};
use super::tile::{Half, Writer};
use super::upcoming::Upcoming;
use crate::Isa;
use crate::codebook::Codebook;
use crate::simd::{Baseline, Simd, outlined};
use crate::words::{Floats, Words};

macro_rules! weight_types {
    ($($float:ident = $float_id:literal as $element:ident,)* ; $($name:ident = $id:literal in $file:ident,)*) => {
        $(pub(crate) mod $file;)*

        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum WeightType {
            $($float,)*
            $($name,)*
        }

        impl WeightType {
            pub const ALL: [Self; [$($float_id,)* $($id),*].len()] = [$(Self::$float,)* $(Self::$name),*];

            /// The type with this number in ggml and in GGUF files.
            pub fn from_id(id: u32) -> Option<Self> {
                match id {
                    $($float_id => Some(Self::$float),)*
                    $($id => Some(Self::$name),)*
                    _ => None,
                }
            }
        }

        static TABLE: [Entry; WeightType::ALL.len()] =
            [$(Entry::float($float_id, Element::$element),)* $(Entry::of::<$file::Weights>($id)),*];
    };
}

weight_types! {
    F32 = 0 as F32,
    F16 = 1 as F16,
    BF16 = 30 as Bf16,
    ;
    Q1_0 = 41 in q1_0,
    Q2_0 = 42 in q2_0,
    Q4_0 = 2 in q4_0,
    Q4_1 = 3 in q4_1,
    Q5_0 = 6 in q5_0,
    Q5_1 = 7 in q5_1,
    Q8_0 = 8 in q8_0,
    Q2_K = 10 in q2_k,
    Q3_K = 11 in q3_k,
    Q4_K = 12 in q4_k,
    Q5_K = 13 in q5_k,
    Q6_K = 14 in q6_k,
    IQ1_S = 19 in iq1_s,
    IQ1_M = 29 in iq1_m,
    IQ2_XXS = 16 in iq2_xxs,
    IQ2_XS = 17 in iq2_xs,
    IQ2_S = 22 in iq2_s,
    IQ3_XXS = 18 in iq3_xxs,
    IQ3_S = 21 in iq3_s,
    IQ4_NL = 20 in iq4_nl,
    IQ4_XS = 23 in iq4_xs,
    TQ1_0 = 34 in tq1_0,
    TQ2_0 = 35 in tq2_0,
    MXFP4 = 39 in mxfp4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// As in the model's file.
    Rows,
    /// As the base repacks at load: the blocks of 8 rows merged, with their codes interleaved by 8 bytes.
    Interleaved,
}

pub(crate) trait Format {
    /// The weights in a block, and its bytes.
    const BLOCK: (usize, usize);
    /// Where a block has f16 scales.
    const F16_OFFSETS: &[usize] = &[0];
    const ROUNDING: Rounding = Rounding::Tile;
    const CODEBOOK: Option<&Codebook> = None;
    /// Whether [`Self::unpack_interleaved`] is written.
    const INTERLEAVES: bool = false;
    type Scheme: Scheme;

    /// Makes a valid block of random bytes, for checks and tests, by giving it finite scales.
    fn set_scales(block: &mut [u8], scale: &mut dyn FnMut() -> f32) {
        for offset in Self::F16_OFFSETS {
            block[*offset..][..2].copy_from_slice(&cut_to_f16(scale()).to_le_bytes());
        }
    }

    /// Gives the sink one tile's width of eight rows.
    unsafe fn unpack(source: &Source, sink: &mut impl Sink);

    unsafe fn unpack_interleaved(_: &Source, _: &mut impl Sink) {
        unreachable!("the type is not taken in this layout")
    }
}

/// Rounds towards zero. The product has an f16's exponent bias.
pub(crate) fn cut_to_f16(value: f32) -> u16 {
    let bits = (value * 2f32.powi(-112)).to_bits();
    (bits >> 16 & 0x8000 | bits >> 13 & 0x7fff) as u16
}

#[derive(Clone, Copy)]
pub(crate) struct Source {
    /// Each row's first block; only the first pointer counts in the interleaved layout.
    pub rows: [*const u8; 8],
    /// A tile's width, or less at the end of a row.
    pub columns: usize,
    pub codebook: *const u8,
}

impl Source {
    /// The 16 bytes at `offset` of each row, as four words with a row in each lane.
    #[inline(always)]
    pub unsafe fn words(&self, offset: usize) -> [Words; 4] {
        Words::transposed(&self.rows, offset)
    }

    /// The f16 that the 16 bytes at `offset` start with.
    #[inline(always)]
    pub unsafe fn f16_at(&self, offset: usize) -> Floats {
        self.words(offset)[0].halves()[0]
    }

    /// The f16 that ends at `end`.
    #[inline(always)]
    unsafe fn f16_before(&self, end: usize) -> Floats {
        self.words(end - 16)[3].halves()[1]
    }

    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        for row in &mut self.rows {
            *row = row.wrapping_add(bytes);
        }
    }
}

/// Takes unpacked weights: to store them in a tile, or to multiply them at once.
pub(crate) trait Sink {
    /// Where a grouped type's factors, scales and mins go. A group's scale goes there before its codes come.
    fn header(&self) -> Half;
    /// The unsigned codes of columns `16 * index` on. Only groups may come in any order.
    unsafe fn four_steps(&mut self, index: usize, steps: [Words; 4]);
    /// Follows the codes of a blocked type's 32 columns.
    unsafe fn end_block(&mut self, block: usize, factors: Floats, mins: Option<Floats>);
}

/// The code that is made for one type in one layout.
pub(super) struct Unpackers {
    pub to_tile: unsafe fn(&Source, Half, &mut Upcoming),
    /// By the number of tokens, from 1.
    #[cfg(target_arch = "x86_64")]
    pub direct: [Direct; direct::MOST_TOKENS],
}

impl Unpackers {
    /// Unpacking has no use for the other sets' dot products, but AVX-512 brings twice the registers and three-way logic.
    fn of<F: Format, const INTERLEAVED: bool>(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Amx => Self::with::<crate::simd::Avx512, F, INTERLEAVED>(),
            _ => Self::with::<Baseline, F, INTERLEAVED>(),
        }
    }

    fn with<S: Simd, F: Format, const INTERLEAVED: bool>() -> Self {
        Self {
            to_tile: to_tile::<S, F, INTERLEAVED>,
            #[cfg(target_arch = "x86_64")]
            direct: [direct::multiply::<S, F, INTERLEAVED, 1>, direct::multiply::<S, F, INTERLEAVED, 2>],
        }
    }
}

unsafe fn to_tile<S: Simd, F: Format, const INTERLEAVED: bool>(source: &Source, half: Half, upcoming: &mut Upcoming) {
    outlined!(S, {
        let (source, mut writer) = (*source, Writer { half, upcoming: *upcoming });
        if INTERLEAVED {
            F::unpack_interleaved(&source, &mut writer)
        } else {
            F::unpack(&source, &mut writer)
        }
        *upcoming = writer.upcoming;
    })
}

type SetScales = fn(&mut [u8], &mut dyn FnMut() -> f32);

struct Entry {
    id: u32,
    block: (usize, usize),
    set_scales: SetScales,
    codebook: Option<&'static Codebook>,
    kernel: Kernel,
}

#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Floats(Element),
    Tiles(Tiles),
}

/// How a quantized type is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub rounding: Rounding,
    rows: fn(Isa) -> Unpackers,
    interleaved: Option<fn(Isa) -> Unpackers>,
    pub multiplier: fn(Isa) -> Multiply,
    #[cfg(target_arch = "x86_64")]
    pub amx: super::amx::Kernel,
}

impl Tiles {
    pub fn unpackers(self, layout: Layout, isa: Isa) -> Unpackers {
        self.interleaved.filter(|_| layout == Layout::Interleaved).unwrap_or(self.rows)(isa)
    }
}

impl Entry {
    const fn float(id: u32, element: Element) -> Self {
        let (bytes, set_scales): (_, SetScales) = match element {
            Element::F32 => (4, |block, value| block.copy_from_slice(&value().to_le_bytes())),
            Element::F16 => (2, |block, value| block.copy_from_slice(&cut_to_f16(value()).to_le_bytes())),
            Element::Bf16 => (2, |block, value| block.copy_from_slice(&value().to_le_bytes()[2..])),
        };
        Self { id, block: (1, bytes), set_scales, codebook: None, kernel: Kernel::Floats(element) }
    }

    const fn of<F: Format>(id: u32) -> Self {
        Self {
            id,
            block: F::BLOCK,
            set_scales: F::set_scales,
            codebook: F::CODEBOOK,
            kernel: Kernel::Tiles(Tiles {
                rounding: F::ROUNDING,
                rows: Unpackers::of::<F, false>,
                interleaved: if F::INTERLEAVES { Some(Unpackers::of::<F, true>) } else { None },
                multiplier: schemes::multiplier::<F::Scheme>,
                #[cfg(target_arch = "x86_64")]
                amx: super::amx::Kernel::of::<F::Scheme>(),
            }),
        }
    }
}

impl WeightType {
    const fn entry(self) -> &'static Entry {
        &TABLE[self as usize]
    }

    pub fn id(self) -> u32 {
        self.entry().id
    }

    /// The weights in a block, and its bytes.
    pub const fn block(self) -> (usize, usize) {
        self.entry().block
    }

    /// Valid weights, whose codes and integer scales come from `byte`, and float scales from `scale`.
    pub fn sample(self, count: usize, byte: impl FnMut() -> u8, mut scale: impl FnMut() -> f32) -> Vec<u8> {
        let mut bytes: Vec<u8> = std::iter::repeat_with(byte).take(self.row_bytes(count)).collect();
        bytes.chunks_mut(self.block().1).for_each(|block| (self.entry().set_scales)(block, &mut scale));
        bytes
    }

    pub fn row_bytes(self, columns: usize) -> usize {
        (columns >> self.block().0.trailing_zeros()) * self.block().1
    }

    pub fn takes(self, layout: Layout, rows: usize, columns: usize) -> bool {
        let interleaves =
            matches!(self.kernel(), Kernel::Tiles(tiles) if tiles.interleaved.is_some()) && rows.is_multiple_of(8);
        columns.is_multiple_of(self.block().0) && (layout == Layout::Rows || interleaves)
    }

    /// Whether both types multiply the same converted input.
    pub fn shares_input(self, other: Self) -> bool {
        match (self.kernel(), other.kernel()) {
            (Kernel::Tiles(a), Kernel::Tiles(b)) => a.rounding == b.rounding,
            (Kernel::Floats(a), Kernel::Floats(b)) => (a == Element::Bf16) == (b == Element::Bf16),
            _ => false,
        }
    }

    pub(super) fn kernel(self) -> Kernel {
        self.entry().kernel
    }

    pub(crate) fn codebook(self) -> Option<&'static Codebook> {
        self.entry().codebook
    }
}

/// What a format's file needs.
mod prelude {
    pub use super::super::input::Rounding;
    pub use super::super::schemes::{Blocked, Grouped};
    pub(crate) use super::{Format, Sink, Source, cut_to_f16};
    pub use crate::codebook::{Codebook, f16_power_of_two};
    pub(crate) use crate::simd::{each, unrolled};
    pub use crate::words::{Floats, NIBBLES, Words, ZERO, bits_of_step};

    /// The four words for which `$each` gives word `$step`.
    macro_rules! steps {
        ($step:ident => $each:expr) => {
            each!($step in [0, 1, 2, 3] => $each)
        };
    }
    pub(crate) use steps;
}
