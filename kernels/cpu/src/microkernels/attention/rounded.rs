//! A tile of a float cache, [rounded](super::rounding) to 16-bit integers, which CPUs [multiply](super::products) twice
//! as fast as f32.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::mask::Cells;
use super::problem::TILE;
use super::products::{KeyProduct, Product, Steps, ValueProduct};
use super::rounding::{self, PAIRED, SECTION, Source, VECTOR, ValueScales};
use super::softmax::{BATCH, Fades, Row, Scores, with_count};
use crate::arena::Arena;
use crate::formats::elements::Element;
use crate::vector::{LANES, Simd, outlined};

/// With one batch of rows, a tile is rounded a slab at a time, which is multiplied while it is in the first-level cache.
/// A slab is a section of K's dimensions, or this many of V's.
const SLAB: usize = 4 * LANES;

/// The microkernels for one type of one or two bytes.
pub struct Rounder {
    number_bytes: usize,
    query: unsafe fn(&[f32], *mut f32) -> f32,
    keys: unsafe fn(&Source, usize, Steps, *mut f32, &mut Lookahead),
    values: unsafe fn(&Source, Range<usize>, Steps, *mut ValueScales, &mut Lookahead),
}

impl Rounder {
    pub fn of<S: Simd, E: Element>() -> Self {
        Self {
            number_bytes: E::BYTES,
            query: rounding::round_query::<S>,
            keys: rounding::round_keys::<S, E>,
            values: rounding::round_values::<S, E>,
        }
    }
}

/// Gives a tile's rows as a [`Source`], from padded copies where they are too short for one.
struct Padder {
    groups: usize,
    bytes: usize,
    padded_bytes: usize,
    copies: *mut u8,
    rows: *mut [*const u8; TILE],
}

impl Padder {
    fn new(arena: &mut Arena, rounder: &Rounder, size: usize) -> Self {
        let (groups, bytes) = (size.div_ceil(LANES), size * rounder.number_bytes);
        let padded_bytes = (groups * LANES * rounder.number_bytes).max(VECTOR);
        let copies = arena.take(if padded_bytes > bytes { TILE * padded_bytes } else { 0 });
        Self { groups, bytes, padded_bytes, copies, rows: arena.take(1) }
    }

    unsafe fn source(&self, cells: &Cells) -> Source {
        let source = Source { rows: &cells.rows[..cells.count], groups: self.groups, bytes: self.padded_bytes };
        if self.padded_bytes == self.bytes {
            return source;
        }
        self.copies.write_bytes(0, cells.count * self.padded_bytes);
        for cell in 0..cells.count {
            let copy = self.copies.add(cell * self.padded_bytes);
            copy.copy_from_nonoverlapping(cells.rows[cell], self.bytes);
            (*self.rows)[cell] = copy;
        }
        Source { rows: &(&*self.rows)[..cells.count], ..source }
    }
}

pub struct RoundedKeys {
    rounder: &'static Rounder,
    padder: Padder,
    /// With its padding.
    size: usize,
    /// By section.
    steps: Steps,
    /// For each section, what each key's numbers are multiples of.
    units: *mut [f32; TILE],
    /// The present tile, if it is rounded by slabs.
    pending: Option<Source>,
}

impl RoundedKeys {
    pub fn new(arena: &mut Arena, rounder: &'static Rounder, size: usize) -> Self {
        let (padder, size) = (Padder::new(arena, rounder, size), size.next_multiple_of(PAIRED));
        let sections = size.div_ceil(SECTION);
        let (steps, units) = (Steps::new(arena, sections * TILE / LANES, SECTION / 2), arena.take(sections));
        Self { rounder, padder, size, steps, units, pending: None }
    }

    /// Returns what the packed numbers are multiples of.
    pub unsafe fn pack_query(&self, query: &[f32], to: *mut f32) -> f32 {
        (self.rounder.query)(query, to)
    }

    /// `cells` must stay as it is until that many query rows have been scored.
    pub unsafe fn unpack(&mut self, cells: &Cells, rows: usize, lookahead: &mut Lookahead) {
        let source = self.padder.source(cells);
        self.pending = (rows <= BATCH).then_some(source);
        if self.pending.is_none() {
            for section in 0..self.size.div_ceil(SECTION) {
                let (steps, units) = self.place(section);
                (self.rounder.keys)(&source, section, steps, units, lookahead);
            }
        }
    }

    pub unsafe fn score<S: Simd>(&self, rows: &[Row], cells: usize, scores: *mut Scores, lookahead: &mut Lookahead) {
        for section in 0..self.size.div_ceil(SECTION) {
            let (keys, units) = self.place(if self.pending.is_some() { 0 } else { section });
            if let Some(source) = self.pending {
                (self.rounder.keys)(
                    &Source { rows: &(&*source.rows)[..cells], ..source },
                    section,
                    keys,
                    units,
                    lookahead,
                );
            }
            let dimensions = section * SECTION..self.size.min((section + 1) * SECTION);
            KeyProduct { keys, dimensions, units, rows, scores }.run::<S>(cells / LANES, lookahead);
        }
    }

    /// Where a section's steps and units lie.
    unsafe fn place(&self, section: usize) -> (Steps, *mut f32) {
        (self.steps.skip(section * TILE / LANES), self.units.add(section).cast())
    }
}

pub struct RoundedValues {
    rounder: &'static Rounder,
    padder: Padder,
    steps: Steps,
    scales: *mut ValueScales,
    /// For each row of a batch.
    weights: *mut [i16; TILE],
    /// The present tile, if it is rounded by slabs.
    pending: Option<Source>,
}

impl RoundedValues {
    pub fn new(arena: &mut Arena, rounder: &'static Rounder, size: usize) -> Self {
        let (padder, steps) = (Padder::new(arena, rounder, size), Steps::new(arena, size.div_ceil(LANES), TILE / 2));
        Self { rounder, padder, steps, scales: arena.take(1), weights: arena.take(BATCH), pending: None }
    }

    /// `cells` must stay as it is until that many query rows have taken their values.
    pub unsafe fn unpack(&mut self, cells: &Cells, rows: usize, lookahead: &mut Lookahead) {
        let source = self.padder.source(cells);
        self.pending = (rows <= BATCH).then_some(source);
        if self.pending.is_none() {
            (self.rounder.values)(&source, 0..source.groups, self.steps, self.scales, lookahead);
        }
    }

    pub unsafe fn accumulate<S: Simd>(
        &self,
        rows: &[Row],
        cells: usize,
        scores: *const Scores,
        fades: &Fades,
        lookahead: &mut Lookahead,
    ) {
        let (all, mut units) = (self.padder.groups, [0.0; BATCH]);
        let slab = if self.pending.is_some() { SLAB / LANES } else { all };
        for first in (0..all).step_by(slab) {
            let groups = first..all.min(first + slab);
            if let Some(source) = &self.pending {
                (self.rounder.values)(source, groups.clone(), self.steps, self.scales, lookahead);
            }
            if first == 0 {
                let (scores, scales) = (std::slice::from_raw_parts(scores, rows.len()), &*self.scales);
                with_count!(cells => outlined!(S::Plain, {
                    rounding::round_weights::<S::Plain>(scores, cells(), scales, self.weights, &mut units)
                }));
            }
            let (values, weights) = (self.steps, self.weights);
            ValueProduct { values, first, cells, rows, weights, units: &units, fades }
                .run::<S>(groups.len(), lookahead);
        }
    }
}
