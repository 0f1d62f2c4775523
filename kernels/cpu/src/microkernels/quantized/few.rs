//! A few tokens, which are multiplied as the codes are taken from the packed blocks.

use std::marker::PhantomData;

use super::{Codes, Span, multiply_superblock};
use crate::formats::block::{Block, GROUP_ROWS, Scales};
use crate::formats::codebook::Table;
use crate::formats::format::{Format, SPAN_COLUMNS, SUPERBLOCK_SPANS};
use crate::microkernels::prefetcher::{LINE, Prefetcher};
use crate::microkernels::unpacked::{Token, Totals};
use crate::vector::{Ints, Simd, outlined};

/// The cache lines of one span of a group, for a type with these blocks.
pub const fn lines_of_span((weights, bytes): (usize, usize)) -> usize {
    (GROUP_ROWS * bytes * SPAN_COLUMNS / weights).div_ceil(LINE)
}

/// Neighbouring spans of a packed group.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub start: *const u8,
    pub spans: usize,
    pub codebook: &'a Table,
}

/// At most one superblock.
pub(super) struct Packed<'a, F>(pub Strip<'a>, PhantomData<F>);

struct PackedSpan<'a, V, F>(Block<'a, V>, usize, PhantomData<F>);

impl<F> Clone for Packed<'_, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V: Copy, F> Clone for PackedSpan<'_, V, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for Packed<'_, F> {}
impl<V: Copy, F> Copy for PackedSpan<'_, V, F> {}

impl<'a, F: Format> Packed<'a, F> {
    const BLOCK_SPANS: usize = F::BLOCK.0 / SPAN_COLUMNS;

    /// The strip's superblock `index`.
    #[inline(always)]
    pub fn superblock(strip: Strip<'a>, index: usize) -> Self {
        let start = strip.start.wrapping_add(index * SUPERBLOCK_SPANS / Self::BLOCK_SPANS * GROUP_ROWS * F::BLOCK.1);
        // A constant count lets the compiler see through the loops.
        let spans = if Self::BLOCK_SPANS == SUPERBLOCK_SPANS {
            SUPERBLOCK_SPANS
        } else {
            strip.spans - index * SUPERBLOCK_SPANS
        };
        Self(Strip { start, spans: spans.min(SUPERBLOCK_SPANS), ..strip }, PhantomData)
    }

    #[inline(always)]
    unsafe fn block<V: Ints>(self, index: usize) -> Block<'a, V> {
        Block::new(self.0.start.add(index * GROUP_ROWS * F::BLOCK.1), F::BLOCK.1, self.0.codebook)
    }

    #[inline(always)]
    pub unsafe fn decode_scales<V: Ints>(self, scales: &mut Scales) {
        for index in 0..self.0.spans / Self::BLOCK_SPANS {
            F::scales::<V>(self.block(index), index, scales);
        }
    }
}

impl<V: Ints, F: Format> Codes<V> for Packed<'_, F> {
    const PERIOD: usize = F::PERIOD;

    #[inline(always)]
    unsafe fn at_span(self, _group: usize, index: usize) -> impl Span<V> {
        PackedSpan::<V, F>(self.block(index / Self::BLOCK_SPANS), index % Self::BLOCK_SPANS, PhantomData)
    }
}

impl<V: Ints, F: Format> Span<V> for PackedSpan<'_, V, F> {
    #[inline(always)]
    unsafe fn pair_of_steps(self, pair: usize) -> [V; 2] {
        F::codes(self.0, self.1, pair)
    }
}

/// Tokens, and the totals that their products are added to.
pub struct Products<'a> {
    /// For the strip's first superblock.
    pub tokens: *const Token,
    /// The tokens from one superblock to the next.
    pub stride: usize,
    /// Which of `tokens`.
    pub picks: &'a [u32],
    /// One for each pick.
    pub totals: *mut Totals,
}

/// For exactly `T` picks, and a strip of any length.
pub unsafe fn multiply<S: Simd, F: Format, const T: usize>(
    strip: Strip<'_>,
    products: &Products<'_>,
    prefetcher: &mut Prefetcher,
) {
    outlined!(S, {
        let Products { tokens, stride, picks, totals } = *products;
        let (mut tokens, mut ahead, mut scales) = ([tokens; T], *prefetcher, Scales::unset());
        for token in 0..T {
            tokens[token] = tokens[token].add(*picks.get_unchecked(token) as usize);
        }
        let mut held = totals.cast::<[[Totals; 1]; T]>().read();
        for index in 0..strip.spans.div_ceil(SUPERBLOCK_SPANS) {
            let codes = Packed::<F>::superblock(strip, index);
            codes.decode_scales::<S::Ints>(&mut scales);
            multiply_superblock::<S, F::Scheme, _, 1, T>(
                codes,
                [&scales],
                codes.0.spans,
                tokens,
                &mut held,
                #[inline(always)]
                |_| ahead.advance_near(const { lines_of_span(F::BLOCK) }),
            );
            for token in &mut tokens {
                *token = token.wrapping_add(stride);
            }
        }
        totals.cast::<[[Totals; 1]; T]>().write(held);
        *prefetcher = ahead;
    })
}
