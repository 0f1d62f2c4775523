//! F16 weights times tokens in 16-bit integers, which CPUs multiply twice as fast as f32.
//!
//! This is attention's K·Q, with the rows of weights as keys and the tokens as queries. Each [section](SECTION) of a row or
//! a token has a unit of its own, and the error is about that of an input in f16. Rounding the weights takes longer than
//! reading them, so a decoder would generate more slowly with it.

use super::attention::lookahead::Lookahead;
use super::attention::products::{Product, Steps};
use super::attention::rounding::{self, SECTION, Source, VECTOR};
use super::attention::softmax::BATCH;
use super::floats::{BLOCK_COLUMNS, token_floats};
use super::floats_many::{self, SLAB_FLOATS};
use super::panel::{PANEL_GROUPS, Slab};
use super::prefetcher::{LINE, Prefetcher};
use super::unpacked::Totals;
use crate::arena::Arena;
use crate::formats::block::GROUP_ROWS;
use crate::formats::elements::{Element, F16};
use crate::vector::{Floats, Ints, LANES, Simd, prefetch};

const SECTIONS: usize = BLOCK_COLUMNS / SECTION;
const PANEL_ROWS: usize = PANEL_GROUPS * GROUP_ROWS;

pub fn takes(columns: usize) -> bool {
    columns.is_multiple_of(LANES) && columns * F16::BYTES >= VECTOR
}

/// A token has the space of [`token_floats`]. Its codes come first, and its units run back from the end.
fn unit_of(token: *const f32, columns: usize, section: usize) -> *const f32 {
    token.wrapping_add(token_floats(columns) - 1 - section)
}

pub unsafe fn round_token<S: Simd>(values: &[f32], token: *mut f32) {
    for (section, part) in values.chunks(SECTION).enumerate() {
        let unit = rounding::round_query::<S>(part, token.add(section * SECTION / 2));
        unit_of(token, values.len(), section).cast_mut().write(unit);
    }
}

/// The steps and the rows' units for one of the slab's sections.
unsafe fn place(slab: &Slab<'_, f32>, section: usize) -> (Steps, *mut f32) {
    // They take little more than half of the space that the slab would take in f32.
    const { assert!(SECTIONS * PANEL_ROWS * (SECTION / 2 + 2) + LANES <= SLAB_FLOATS) };
    let mut arena = Arena::new(slab.weights.cast());
    let steps = Steps::new(&mut arena, SECTIONS * PANEL_GROUPS, SECTION / 2);
    (steps.skip(section * PANEL_GROUPS), arena.take::<[f32; PANEL_ROWS]>(SECTIONS).add(section).cast())
}

pub unsafe fn round_weights<S: Simd>(slab: &Slab<'_, f32>) {
    let (panel, rows) = (slab.panel, slab.panel.rows_from::<PANEL_ROWS>(slab.panel.rows.start));
    let source =
        Source { rows: &rows[..panel.groups() * GROUP_ROWS], groups: panel.columns / LANES, bytes: panel.row_bytes };
    for section in 0..slab.columns.div_ceil(SECTION) {
        let (steps, units) = place(slab, section);
        rounding::round_keys::<S, F16>(&source, slab.first_column / SECTION + section, steps, units, &mut {
            Lookahead::IDLE
        });
    }
}

/// Adds the rounded slab's products to the totals. After the last slab it writes them.
pub unsafe fn multiply<S: Simd>(slab: &Slab<'_, f32>, prefetcher: &mut Prefetcher) {
    let (panel, count) = (slab.panel, slab.panel.input_rows.len());
    let sections = slab.columns.div_ceil(SECTION);
    for first in (0..count).step_by(BATCH) {
        let (length, totals) = (BATCH.min(count - first), slab.totals.cast::<[Totals; PANEL_GROUPS]>().add(first));
        if slab.first_column == 0 {
            totals.write_bytes(0, length);
        }
        let (tokens, next) =
            ([first, first + BATCH].map(|first| std::array::from_fn(|at| slab.whole_token(first + at)))).into();
        for index in 0..sections {
            prefetcher.advance(floats_many::prefetches(length).div_ceil(sections));
            let (section, (weights, units)) = (slab.first_column / SECTION + index, place(slab, index));
            let ahead = if index + 1 < sections { (&tokens, section + 1) } else { (&next, section - index) };
            let tokens = &tokens[..length];
            SectionProduct { weights, units, columns: panel.columns, section, tokens, ahead, totals }
                .run::<S>(panel.groups(), &mut { Lookahead::IDLE });
        }
        if slab.is_last() {
            for token in 0..length {
                for (group, first_row) in panel.rows.clone().step_by(GROUP_ROWS).enumerate() {
                    panel.write(first + token, first_row, &(*totals.add(token))[group].0);
                }
            }
        }
    }
}

/// Adds one section's products for a batch of tokens to their totals.
struct SectionProduct<'a> {
    weights: Steps,
    /// For each row of weights.
    units: *const f32,
    /// Of a whole token.
    columns: usize,
    section: usize,
    tokens: &'a [*const f32],
    /// The tokens and the section that come next.
    ahead: (&'a [*const f32; BATCH], usize),
    totals: *mut [Totals; PANEL_GROUPS],
}

impl Product for SectionProduct<'_> {
    fn rows(&self) -> usize {
        self.tokens.len()
    }

    fn steps(&self) -> (Steps, usize) {
        (self.weights, (self.columns - self.section * SECTION).min(SECTION).next_multiple_of(rounding::PAIRED) / 2)
    }

    unsafe fn factors(&self, row: usize) -> *const i32 {
        self.tokens.get_unchecked(row).add(self.section * SECTION / 2).cast()
    }

    #[inline(always)]
    unsafe fn finish<S: Simd, const R: usize, const N: usize>(
        &self,
        first_row: usize,
        group: usize,
        sums: [[S::Ints; N]; R],
    ) {
        let Self { units, columns, section, tokens, ahead, totals, .. } = *self;
        for row in 0..R {
            let next = ahead.0.get_unchecked(first_row + row).add(ahead.1 * SECTION / 2).cast::<u8>();
            prefetch(next);
            prefetch(next.wrapping_add(LINE));
            let unit = *unit_of(*tokens.get_unchecked(first_row + row), columns, section);
            for part in 0..N {
                let total = (*totals.add(first_row + row)).get_unchecked_mut(group + part).0.as_mut_ptr();
                let units = S::Floats::load(units.add((group + part) * LANES)).scaled(unit);
                sums[row][part].to_floats().mul_add(units, S::Floats::load(total)).store(total);
            }
        }
    }
}
