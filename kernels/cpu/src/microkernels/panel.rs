//! The part of a matmul that one call of a microkernel, or one loop over them, computes.

use std::ops::Range;

use super::prefetcher::Prefetcher;
use super::unpacked::{Token, Totals};
use crate::formats::block::GROUP_ROWS;

/// The most groups of rows in a panel. Their weights lie in the first-level cache while the tokens pass.
pub const PANEL_GROUPS: usize = 4;

/// Some rows of one matrix, and the tokens that they are multiplied by.
pub struct Panel<'a> {
    /// The start of the matrix.
    pub weights: *const u8,
    pub matrix_rows: usize,
    pub row_bytes: usize,
    /// Where the weights to prefetch start.
    pub next: *const u8,
    pub rows: Range<usize>,
    pub columns: usize,
    /// The converted input: by superblock of columns and then by row, or for float weights by row.
    pub tokens: *const Token,
    pub token_count: usize,
    /// For each product, its row of the input.
    pub input_rows: &'a [u32],
    /// For each product, its row of `out`.
    pub output_rows: &'a [u32],
    pub out: *mut f32,
}

/// Some columns of a panel, whose weights are first brought into a form `W` that suits many tokens.
pub struct Slab<'a, W> {
    pub panel: &'a Panel<'a>,
    pub first_column: usize,
    pub columns: usize,
    pub weights: *mut W,
    /// The sums over the earlier columns, in an order of the kernel's choice. There are [`totals_of_slab`] of them.
    pub totals: *mut Totals,
}

/// A kernel may repeat the last token so often, to fill its registers.
pub const MOST_REPEATED_TOKENS: usize = 3;

pub const fn totals_of_slab(products: usize) -> usize {
    PANEL_GROUPS * (products + MOST_REPEATED_TOKENS)
}

impl<W> Slab<'_, W> {
    #[inline(always)]
    pub fn is_last(&self) -> bool {
        self.first_column + self.columns == self.panel.columns
    }
}

impl Panel<'_> {
    #[inline(always)]
    pub fn groups(&self) -> usize {
        self.rows.len().div_ceil(GROUP_ROWS)
    }

    /// Where a product's result for `row` goes.
    #[inline(always)]
    pub fn output(&self, product: usize, row: usize) -> *mut f32 {
        self.out.wrapping_add(self.output_rows[product] as usize * self.matrix_rows + row)
    }

    /// `N` rows from `first_row`, as the file lays them out. Those past the end repeat the last.
    #[inline(always)]
    pub fn rows_from<const N: usize>(&self, first_row: usize) -> [*const u8; N] {
        let mut rows = [self.weights; N];
        for row in 0..N {
            rows[row] = self.weights.wrapping_add((first_row + row).min(self.matrix_rows - 1) * self.row_bytes);
        }
        rows
    }

    /// It fetches as many bytes as this panel has.
    #[inline(always)]
    pub fn prefetcher(&self, prefetches: usize) -> Prefetcher {
        Prefetcher::new(self.next, self.rows.len() * self.row_bytes, prefetches)
    }

    #[inline(always)]
    pub fn tokens_of(&self, superblock: usize) -> *const Token {
        self.tokens.wrapping_add(superblock * self.token_count)
    }

    /// Writes a product's results from `first_row` on, and drops those past the panel's end.
    ///
    /// # Safety
    /// `out` covers the output, and `first_row` is one of the panel's.
    #[inline(always)]
    pub unsafe fn write<const N: usize>(&self, product: usize, first_row: usize, totals: &[f32; N]) {
        let out = self.output(product, first_row);
        match self.rows.end - first_row {
            ragged if ragged < N => write_ragged(out, &totals[..ragged]),
            _ => out.cast::<[f32; N]>().write_unaligned(*totals),
        }
    }
}

/// Inlined, it would turn the whole write into a call of memcpy too.
#[inline(never)]
unsafe fn write_ragged(out: *mut f32, totals: &[f32]) {
    out.copy_from_nonoverlapping(totals.as_ptr(), totals.len());
}
