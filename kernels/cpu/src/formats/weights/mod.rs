//! The weight types. To add a quantized one, write a file that implements [`Format`] and add its row to the table below.
//!
//! Each file starts with its block's bytes.

#![forbid(unsafe_code)]

mod grids;
pub mod k_scales;
mod nibbles;
mod prelude;

use std::ops::Range;

pub use self::prelude::NIBBLES;
use super::block::GROUP_ROWS;
use super::codebook::{Codebook, Dequantize, MOST_ENTRIES, Table};
use super::elements::{self, Element};
use super::format::{Format, Rounding};

/// Makes a value from a type's format, as a closure would if it could be generic.
pub trait Visitor<T> {
    fn floats<E: Element>() -> T;
    fn quantized<F: Format>() -> T;
}

macro_rules! weight_types {
    ($($float:ident = $float_id:literal as $element:ident,)* ; $($name:ident = $id:literal in $file:ident,)*) => {
        $(pub mod $file;)*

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

            pub(crate) fn visit<T, V: Visitor<T>>(self) -> T {
                match self {
                    $(Self::$float => V::floats::<elements::$element>(),)*
                    $(Self::$name => V::quantized::<$file::Weights>(),)*
                }
            }
        }

        static DESCRIPTIONS: [Description; WeightType::ALL.len()] = [
            $(Description::floats::<elements::$element>($float_id),)*
            $(Description::quantized::<$file::Weights>($id)),*
        ];
    };
}

weight_types! {
    F32 = 0 as F32,
    F16 = 1 as F16,
    BF16 = 30 as Bf16,
    F8_E4M3 = 43 as E4m3,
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
    NVFP4 = 40 in nvfp4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// As in the model's file.
    Rows,
    /// As the base repacks at load: the blocks of 8 rows merged, with their codes interleaved by 8 bytes.
    Interleaved,
    /// Each whole group of a matrix is [packed](super::block). The fewer rows that it may end with are as in the file.
    Packed,
}

/// What the input is converted to for a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputType {
    F32,
    Bf16,
    Int16,
    Int8(Rounding),
}

type WriteScales = fn(&mut [u8], &mut dyn FnMut() -> f32);

/// A format's constants, for code that is not generic.
struct Description {
    id: u32,
    block: (usize, usize),
    words: Range<usize>,
    flipped_bits: u32,
    input: InputType,
    is_interleaved_by_base: bool,
    codebook: Option<&'static Codebook>,
    write_scales: WriteScales,
}

impl Description {
    const fn floats<E: Element>(id: u32) -> Self {
        Self {
            id,
            block: (1, E::BYTES),
            words: 0..0,
            flipped_bits: 0,
            input: if E::IS_BF16 { InputType::Bf16 } else { InputType::F32 },
            is_interleaved_by_base: false,
            codebook: None,
            write_scales: |block, value| E::write(value(), block),
        }
    }

    const fn quantized<F: Format>(id: u32) -> Self {
        Self {
            id,
            block: F::BLOCK,
            words: F::WORDS,
            flipped_bits: F::FLIPPED_BITS,
            input: InputType::Int8(F::ROUNDING),
            is_interleaved_by_base: F::INTERLEAVING.is_some(),
            codebook: F::CODEBOOK,
            write_scales: F::write_scales,
        }
    }
}

impl WeightType {
    const fn description(self) -> &'static Description {
        &DESCRIPTIONS[self as usize]
    }

    pub fn id(self) -> u32 {
        self.description().id
    }

    /// The weights in a block, and its bytes.
    pub const fn block(self) -> (usize, usize) {
        self.description().block
    }

    pub fn is_quantized(self) -> bool {
        self.block().0 > 1
    }

    /// Valid weights, whose codes and integer scales come from `byte`, and float scales from `scale`.
    pub fn sample(self, count: usize, byte: impl FnMut() -> u8, mut scale: impl FnMut() -> f32) -> Vec<u8> {
        let mut bytes: Vec<u8> = std::iter::repeat_with(byte).take(self.row_bytes(count)).collect();
        bytes.chunks_mut(self.block().1).for_each(|block| (self.description().write_scales)(block, &mut scale));
        bytes
    }

    pub fn row_bytes(self, columns: usize) -> usize {
        (columns >> self.block().0.trailing_zeros()) * self.block().1
    }

    pub fn takes(self, layout: Layout, rows: usize, columns: usize) -> bool {
        columns.is_multiple_of(self.block().0)
            && match layout {
                Layout::Rows => true,
                Layout::Interleaved => self.description().is_interleaved_by_base && rows.is_multiple_of(8),
                Layout::Packed => self.is_quantized(),
            }
    }

    /// Whether both types multiply the same converted input.
    pub fn shares_input(self, other: Self) -> bool {
        self.input() == other.input()
    }

    /// Puts a packed matrix back into the layout of the file.
    ///
    /// # Panics
    /// For a type that is not quantized.
    pub fn restore_rows(self, matrix: &mut [u8], columns: usize) {
        assert!(self.is_quantized());
        let (Description { words, flipped_bits, .. }, block_bytes) = (self.description(), self.block().1);
        let (row_bytes, mut packed) = (self.row_bytes(columns), Vec::new());
        for group in matrix.chunks_exact_mut(GROUP_ROWS * row_bytes) {
            group.clone_into(&mut packed);
            let mut offset = 0;
            while offset < row_bytes {
                let in_block = offset % block_bytes;
                let (width, flipped) =
                    if words.contains(&in_block) { (4, *flipped_bits) } else { (narrow_width(words, in_block), 0) };
                for (row, field) in packed[GROUP_ROWS * offset..].chunks(width).take(GROUP_ROWS).enumerate() {
                    let bytes = field.iter().zip(flipped.to_le_bytes()).map(|(byte, flipped)| byte ^ flipped);
                    group[row * row_bytes + offset..].iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
                }
                offset += width;
            }
        }
    }

    pub fn takes_f16_input(self) -> bool {
        self.input() == InputType::F32
    }

    pub(crate) fn input(self) -> InputType {
        self.description().input
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn codebook(self) -> Option<&'static Codebook> {
        self.description().codebook
    }

    /// Its codebook's entries, or zeros if it has none.
    pub(crate) fn table(self) -> &'static Table {
        static NONE: Table = [0; MOST_ENTRIES];
        self.description().codebook.map_or(&NONE, Codebook::table)
    }
}

/// The width of the field at `offset` of a block, outside its `words`.
pub const fn narrow_width(words: &Range<usize>, offset: usize) -> usize {
    if offset + 1 == words.start { 1 } else { 2 }
}

/// Call this before any kernel runs. Only the first call does anything.
pub fn learn_codebooks(dequantize: Dequantize<'_>) {
    for Description { id, block, codebook, .. } in &DESCRIPTIONS {
        codebook.inspect(|codebook| codebook.learn(*id, *block, dequantize));
    }
}
