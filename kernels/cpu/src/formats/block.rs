//! The packed layout, which is the only one that a weight format reads, and the scales that it decodes.
//!
//! A group is 16 rows. Its blocks for the same columns are merged field by field, so that one load gives a field of all
//! 16 rows, with a row in each lane:
//!
//! ```text
//! in the file    row r   | d | word 0 | word 1 | …
//! packed                 | d of rows 0 to 15 | word 0 of rows 0 to 15 | word 1 of rows 0 to 15 | …
//! ```
//!
//! So the field at `offset` of a row's block lies at `16 * offset`, and a group takes the bytes that it took in the file.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::codebook::{MOST_ENTRIES, Table};
use crate::vector::{Floats, Ints, LANES, Lanes, reloaded};

pub const GROUP_ROWS: usize = LANES;

/// One packed block. Offsets are those of a row's block in the file, and one past its end reads its last field.
#[derive(Clone, Copy)]
pub struct Block<'a, V> {
    start: *const u8,
    /// Of one row.
    bytes: usize,
    codebook: &'a Table,
    vector: PhantomData<V>,
}

impl<'a, V: Ints> Block<'a, V> {
    /// # Safety
    /// The CPU has `V`'s instructions, and `start` covers `bytes`, which are 4 or more, for each row of a group.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, bytes: usize, codebook: &'a Table) -> Self {
        const { assert!(V::LANES == GROUP_ROWS) };
        Self { start: reloaded(start), bytes, codebook, vector: PhantomData }
    }

    #[inline(always)]
    fn field(self, offset: usize, width: usize) -> *const u8 {
        self.start.wrapping_add(GROUP_ROWS * offset.min(self.bytes - width))
    }

    #[inline(always)]
    pub fn word(self, offset: usize) -> V {
        // SAFETY: `field` stays within the block, and `new` was promised the rest.
        unsafe { V::load(self.field(offset, 4)) }
    }

    #[inline(always)]
    pub fn short(self, offset: usize) -> V {
        // SAFETY: as for `word`.
        unsafe { V::load_shorts(self.field(offset, 2)) }
    }

    #[inline(always)]
    pub fn byte(self, offset: usize) -> V {
        // SAFETY: as for `word`.
        unsafe { V::load_bytes(self.field(offset, 1)) }
    }

    #[inline(always)]
    pub fn f16(self, offset: usize) -> V::Floats {
        // SAFETY: as for `word`.
        unsafe { V::Floats::load_f16(self.field(offset, 2)) }
    }

    /// For each byte of `nibbles`, that entry of a codebook of 16 weights.
    #[inline(always)]
    pub fn entries_of_one(self, nibbles: V) -> V {
        // SAFETY: a table has more than 16 bytes.
        unsafe { V::load_table(self.codebook.as_ptr().cast()).pick(nibbles) }
    }

    /// For each lane, that entry of a codebook whose entries are four weights.
    #[inline(always)]
    pub fn entries_of_four(self, indices: Indices<V>) -> V {
        let table = self.codebook.as_ptr().cast();
        // SAFETY: the indices lie in the block or on the stack, and none is past the table.
        unsafe {
            match indices {
                Indices::Stored { word, byte } => V::gather(table, self.field(word, 4).add(byte % 4)),
                Indices::Computed(lanes) => V::gather(table, in_memory(lanes).as_ptr()),
            }
        }
    }

    /// The same for entries of eight weights, which make two steps.
    #[inline(always)]
    pub fn entries_of_eight(self, indices: Indices<V>) -> [V; 2] {
        let table = self.codebook.as_ptr();
        // SAFETY: as above.
        unsafe {
            match indices {
                Indices::Stored { word, byte } => V::gather_pairs(table, self.field(word, 4).add(byte % 4)),
                Indices::Computed(lanes) => V::gather_pairs(table, in_memory(lanes).as_ptr()),
            }
        }
    }
}

/// Indices of a codebook, one for each row.
#[derive(Clone, Copy)]
pub enum Indices<V> {
    /// That byte of the block's word at that offset.
    Stored {
        word: usize,
        byte: usize,
    },
    Computed(V),
}

#[inline(always)]
fn in_memory<V: Ints>(indices: V) -> Lanes<u32> {
    let mut lanes = [0; LANES];
    // SAFETY: a block's vectors have this many lanes.
    unsafe { indices.and(MOST_ENTRIES as u32 - 1).store(lanes.as_mut_ptr()) };
    lanes
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Slot(MaybeUninit<Lanes<u32>>);

impl Slot {
    #[inline(always)]
    fn set<V: Ints>(&mut self, lanes: V) {
        const { assert!(V::LANES == LANES) };
        // SAFETY: the slot has space for the lanes.
        unsafe { lanes.store(self.0.as_mut_ptr().cast()) }
    }

    /// # Safety
    /// The CPU has `V`'s instructions, and the slot is set.
    #[inline(always)]
    pub unsafe fn get<V: Ints>(&self) -> V {
        V::load(self.0.as_ptr().cast())
    }
}

/// The decoded scales of 256 columns of a group. The format's [`Scheme`](super::format::Scheme) says which are set.
#[repr(C)]
pub struct Scales {
    pub factors: [Slot; 16],
    /// Each is two equal i16.
    pub scales: [Slot; 16],
    /// The mins for two neighbouring integer scales, as two i16; or for one factor, as f32.
    pub mins: [Slot; 8],
}

impl Scales {
    #[inline(always)]
    pub const fn unset() -> Self {
        let slot = Slot(MaybeUninit::uninit());
        Self { factors: [slot; 16], scales: [slot; 16], mins: [slot; 8] }
    }

    #[inline(always)]
    pub fn set_factor(&mut self, index: usize, factors: impl Floats) {
        self.factors[index % 16].set(factors.bits());
    }

    #[inline(always)]
    pub fn set_float_min(&mut self, index: usize, mins: impl Floats) {
        self.mins[index % 8].set(mins.bits());
    }

    /// Two neighbouring integer scales and their mins, each as two i16.
    #[inline(always)]
    pub fn set_pair<V: Ints>(&mut self, pair: usize, scales: V, mins: V) {
        self.scales[2 * pair].set(scales.select([0, 1, 0, 1]));
        self.scales[2 * pair + 1].set(scales.select([2, 3, 2, 3]));
        self.mins[pair].set(mins);
    }

    /// The same for a type with no mins, whose weight is 0 at `zero_code`.
    #[inline(always)]
    pub fn set_centred_pair<V: Ints>(&mut self, pair: usize, scales: V, zero_code: i16) {
        self.set_pair(pair, scales, scales.times_shorts(-zero_code));
    }
}
