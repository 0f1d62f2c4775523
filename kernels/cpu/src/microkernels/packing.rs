//! Brings a group's blocks into the [packed layout](crate::formats::block): once at load, or a superblock at a time as they are used.
//!
//! # Safety
//! The destination has space for those blocks of 16 rows.

use super::prefetcher::Prefetcher;
use super::quantized::many::unpacking_prefetches;
use crate::formats::block::GROUP_ROWS;
use crate::formats::format::{Format, SPAN_COLUMNS};
use crate::formats::weights::{k_scales, narrow_width};
use crate::vector::{Baseline, Ints, Ints8, each, outlined};

/// Room for a packed superblock of any type.
#[repr(C, align(64))]
pub struct PackedSuperblock([u8; GROUP_ROWS * 272]);

/// Some blocks of up to 16 rows. Missing rows repeat the last ones.
pub struct Source {
    /// The start of the first row.
    pub start: *const u8,
    pub row_bytes: usize,
    pub rows: usize,
    pub first_block: usize,
    pub blocks: usize,
}

/// For each span.
pub const fn prefetches(block: (usize, usize)) -> usize {
    2 * unpacking_prefetches(block).div_ceil(2)
}

/// The prefetches for half of the rows of a block.
const fn half_prefetches<F: Format>() -> usize {
    assert!(GROUP_ROWS * F::BLOCK.1 * 256 / F::BLOCK.0 <= size_of::<PackedSuperblock>());
    prefetches(F::BLOCK) / 2 * F::BLOCK.0 / SPAN_COLUMNS
}

/// From the layout of the file.
pub unsafe fn pack_rows<F: Format>(from: &Source, to: *mut u8, prefetcher: &mut Prefetcher) {
    outlined!(Baseline, {
        let (bytes, mut ahead) = (F::BLOCK.1, *prefetcher);
        for half in 0..2 {
            let rows = each!(row in [0, 1, 2, 3, 4, 5, 6, 7] => {
                from.start.add((8 * half + row).min(from.rows - 1) * from.row_bytes + from.first_block * bytes)
            });
            for block in 0..from.blocks {
                let (start, to) = (block * bytes, to.add(block * bytes * GROUP_ROWS));
                let windows = F::WORDS.len().div_ceil(16);
                for window in 0..windows {
                    ahead.advance(const { half_prefetches::<F>() } / windows);
                    // The last window may overlap the one before it.
                    let offset = (F::WORDS.start + 16 * window).min(F::WORDS.end - 16);
                    for (word, lanes) in Ints8::transposed(&rows, start + offset).into_iter().enumerate() {
                        lanes.xor(F::FLIPPED_BITS).store(to.add(GROUP_ROWS * (offset + 4 * word) + 32 * half).cast());
                    }
                }
                ahead.advance(const { half_prefetches::<F>() } % windows);
                for offset in (0..F::WORDS.start).step_by(2).chain((F::WORDS.end..bytes).step_by(2)) {
                    let width = narrow_width(&F::WORDS, offset);
                    for row in 0..8 {
                        let to = to.add(GROUP_ROWS * offset + (8 * half + row) * width);
                        to.copy_from_nonoverlapping(rows[row].add(start + offset), width);
                    }
                }
            }
        }
        *prefetcher = ahead;
    })
}

/// From the base's interleaved layout, in which `from` has 8 or 16 rows.
pub unsafe fn pack_interleaved<F: Format>(from: &Source, to: *mut u8, prefetcher: &mut Prefetcher) {
    let Some(interleaving) = F::INTERLEAVING else { unreachable!("the type is not taken in this layout") };
    outlined!(Baseline, {
        let (bytes, mut ahead) = (F::BLOCK.1, *prefetcher);
        for half in 0..2 {
            for block in 0..from.blocks {
                let merged = from.start.add((8 * half).min(from.rows - 8) * from.row_bytes);
                let (merged, to) =
                    (merged.add(8 * bytes * (from.first_block + block)), to.add(block * bytes * GROUP_ROWS));
                let store = |offset: usize| to.add(GROUP_ROWS * offset + 32 * half).cast::<u32>();
                ahead.advance(const { half_prefetches::<F>() });
                for offset in (0..F::WORDS.start).step_by(2) {
                    let width = 8 * narrow_width(&F::WORDS, offset);
                    to.add(GROUP_ROWS * offset + half * width).copy_from_nonoverlapping(merged.add(8 * offset), width);
                }
                let mut codes = F::WORDS;
                if interleaving.has_k_scales {
                    for (word, lanes) in k_scales_by_row(merged.add(8 * codes.start)).into_iter().enumerate() {
                        lanes.store(store(codes.start + 4 * word));
                    }
                    codes.start += 12;
                }
                for offset in codes.step_by(8) {
                    for (word, lanes) in Ints8::deinterleaved(merged.add(8 * offset)).into_iter().enumerate() {
                        lanes.xor(interleaving.flipped_bits ^ F::FLIPPED_BITS).store(store(offset + 4 * word));
                    }
                }
            }
        }
        *prefetcher = ahead;
    })
}

/// The base has 12 bytes for each span, with the scales and mins of 8 rows. The file has them for each row, of 8 spans.
#[inline(always)]
unsafe fn k_scales_by_row(from: *const u8) -> [Ints8; 3] {
    let [a, b, c, _] = Ints8::transposed(&each!(span in [0, 1, 2, 3, 4, 5, 6, 7] => from.add(12 * span)), 0);
    let by_span = k_scales::decode([a, b, c]);
    let transposition = Ints8::load_table([0u8, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15].as_ptr());
    k_scales::encode(
        each!(at in [0, 1] => by_span[at][0].pick(transposition).zip_halves(by_span[at][1].pick(transposition))),
    )
}
