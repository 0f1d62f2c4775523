//! Weights that are floats times many tokens, as [outer products](super::outer), with the bits of [`floats`](super::floats).
//!
//! A slab is widened and transposed once, and stays in the second-level cache while the tokens pass.

use super::floats::{BLOCK_COLUMNS, STEP, token_floats};
use super::outer;
use super::panel::{PANEL_GROUPS, Slab};
use super::prefetcher::{LINE, Prefetcher};
use super::unpacked::Totals;
use crate::formats::block::GROUP_ROWS;
use crate::formats::elements::Element;
use crate::vector::{Baseline, Floats, LANES, Simd, outlined, prefetch_far};

/// Fewer tokens do not repay the transposition.
pub const FEWEST_TOKENS: usize = 192;

/// The floats of a transposed slab.
pub const SLAB_FLOATS: usize = PANEL_GROUPS * GROUP_ROWS * BLOCK_COLUMNS;

const CHAINS: usize = LANES;

impl Slab<'_, f32> {
    /// With the zeros that pad the last step.
    fn width(&self) -> usize {
        self.columns.next_multiple_of(STEP)
    }

    /// Where a product's token has this slab's columns.
    #[inline(always)]
    fn token(&self, product: usize) -> *const f32 {
        self.whole_token(product).wrapping_add(self.first_column)
    }

    /// Products past the last repeat it.
    #[inline(always)]
    pub(super) fn whole_token(&self, product: usize) -> *const f32 {
        let row = self.panel.input_rows[product.min(self.panel.input_rows.len() - 1)] as usize;
        self.panel.tokens.cast::<f32>().wrapping_add(row * token_floats(self.panel.columns))
    }
}

pub unsafe fn transpose<E: Element>(slab: &Slab<'_, f32>) {
    outlined!(Baseline, {
        let (columns, width) = (slab.columns, slab.width());
        let whole = columns / STEP * STEP;
        for first in (0..slab.panel.groups() * GROUP_ROWS).step_by(8) {
            let rows = slab.panel.rows_from::<8>(slab.panel.rows.start + first);
            let (to, rows) =
                (outer::eight_rows(slab.weights, first, width), rows.map(|row| row.add(slab.first_column * E::BYTES)));
            outer::transpose::<E, CHAINS>(to, width, &rows, 0, whole);
            if whole < columns {
                let mut tails = [[0; 4 * STEP]; 8];
                for (tail, row) in tails.iter_mut().zip(rows) {
                    row.add(whole * E::BYTES).copy_to_nonoverlapping(tail.as_mut_ptr(), (columns - whole) * E::BYTES);
                }
                outer::transpose::<E, CHAINS>(to, width, &tails.each_ref().map(|tail| tail.as_ptr()), whole, STEP);
            }
        }
    })
}

/// How often [`multiply`] prefetches weights for one slab, at least.
pub fn prefetches(tokens: usize) -> usize {
    tokens.div_ceil(8) * CHAINS
}

/// Adds the transposed slab's products to the totals. After the last slab it writes them.
pub unsafe fn multiply<S: Simd>(slab: &Slab<'_, f32>, prefetcher: &mut Prefetcher) {
    match slab.panel.groups() {
        4 if const { S::REGISTERS > 16 } => outlined!(S, all_tokens::<S, 6, 4>(slab, 0, prefetcher)),
        2 if const { S::REGISTERS > 16 } => outlined!(S, all_tokens::<S, 8, 2>(slab, 0, prefetcher)),
        groups => (0..groups).for_each(|group| outlined!(S, all_tokens::<S, 6, 1>(slab, group, prefetcher))),
    }
}

/// Takes `R` tokens at a time over `N` groups of rows.
#[inline(always)]
unsafe fn all_tokens<S: Simd, const R: usize, const N: usize>(
    slab: &Slab<'_, f32>,
    first_group: usize,
    prefetcher: &mut Prefetcher,
) {
    let (panel, width, count) = (slab.panel, slab.width(), slab.panel.input_rows.len());
    for first in (0..count).step_by(R) {
        let (mut tokens, mut next) = ([std::ptr::null(); R], [std::ptr::null(); R]);
        for token in 0..R {
            (tokens[token], next[token]) = (slab.token(first + token), slab.token(first + R + token));
        }
        let sums = outer::products::<S, CHAINS, R, N>(
            slab.weights.add(first_group * GROUP_ROWS * width),
            width,
            tokens,
            #[inline(always)]
            |turn| {
                if first_group == 0 {
                    prefetcher.advance(1);
                }
                for token in next {
                    let lines = token.wrapping_add(turn * BLOCK_COLUMNS / CHAINS).cast::<u8>();
                    (0..4 * BLOCK_COLUMNS / CHAINS)
                        .step_by(LINE)
                        .for_each(|line| prefetch_far(lines.wrapping_add(line)));
                }
            },
        );
        let mut kept = [[Totals([0.0; LANES]); N]; R];
        for token in 0..R {
            for group in 0..N {
                sums[token][group].store(kept[token][group].0.as_mut_ptr());
            }
        }
        for (product, sums) in (first..count).zip(&kept) {
            for group in 0..N {
                let total = &mut (*slab.totals.add(product * slab.panel.groups() + first_group + group)).0;
                let earlier =
                    if slab.first_column == 0 { S::Floats::splat(0.0) } else { S::Floats::load(total.as_ptr()) };
                earlier.plus(S::Floats::load(sums[group].0.as_ptr())).store(total.as_mut_ptr());
                if slab.is_last() {
                    panel.write(product, panel.rows.start + (first_group + group) * GROUP_ROWS, total);
                }
            }
        }
    }
}
