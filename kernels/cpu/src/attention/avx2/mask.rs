//! Which cells of a tile each token sees.

use std::arch::x86_64::*;

use crate::attention::plan::{Item, TILE};
use crate::attention::{Cache, MAX_HEAD_SIZE, Problem};

/// Minus infinity as an f16.
const HIDDEN: u16 = 0xfc00;

/// Stands in for a cell that no token sees, whose bytes may be anything.
static EMPTY_CELL: [u8; 2 * MAX_HEAD_SIZE] = [0; 2 * MAX_HEAD_SIZE];

#[repr(C, align(32))]
pub struct TokenMask {
    pub bias: [u16; TILE],
    pub sees_any: bool,
    /// Every bias is 0.
    pub sees_all: bool,
}

pub struct Tile {
    /// The cell behind each column; negative where no token sees it.
    cells: [i32; TILE],
    /// The columns up to the last that is seen, rounded up to 16.
    count: usize,
}

/// One head's rows of K or V for a tile.
pub struct Cells {
    pub rows: [*const u8; TILE],
    pub count: usize,
    row_bytes: usize,
    /// From a row to the one that most likely takes its place next.
    to_next: usize,
}

impl Cells {
    /// Prefetches the rows that follow `rows`, which are some of these.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn prefetch_after(&self, rows: &[*const u8]) {
        for row in rows.iter().map(|row| row.wrapping_add(self.to_next)) {
            for line in 0..self.row_bytes.div_ceil(64) {
                _mm_prefetch::<_MM_HINT_T1>(row.wrapping_add(64 * line).cast());
            }
            _mm_prefetch::<_MM_HINT_T1>(row.wrapping_add(self.row_bytes - 1).cast());
        }
    }
}

impl Tile {
    /// Fills `masks` for the item's tokens. `None` if they see nothing of the tile that starts at column `first`.
    #[target_feature(enable = "avx2")]
    pub unsafe fn read(problem: &Problem, item: &Item, first: usize, masks: *mut TokenMask) -> Option<Self> {
        let width = TILE.min(item.columns.end - first);
        let mut cells = [-1; TILE];
        match problem.kv_rows {
            Some(rows) => cells
                .as_mut_ptr()
                .copy_from_nonoverlapping(rows.at(item.sequence, 0, 0).cast::<i32>().add(first), width),
            None => cells[..width].iter_mut().zip(first as i32..).for_each(|(cell, column)| *cell = column),
        }
        let has_padding = cells.iter().fold(0, |all, cell| all | cell) < 0;
        let hidden = _mm256_set1_epi16(HIDDEN as i16);
        let mut unseen = [_mm256_set1_epi16(-1); TILE / 16];
        for (index, token) in item.tokens.clone().enumerate() {
            let mask = &mut *masks.add(index);
            let given = problem
                .mask
                .map(|rows| rows.at(token, 0, item.sequence % problem.mask_sequences).cast::<u16>().add(first));
            match given {
                Some(given) if !has_padding => mask.bias = given.cast::<[u16; TILE]>().read_unaligned(),
                None if !has_padding => mask.bias = [0; TILE],
                _ => {
                    for (column, bias) in mask.bias.iter_mut().enumerate() {
                        *bias = if cells[column] < 0 { HIDDEN } else { given.map_or(0, |given| *given.add(column)) };
                    }
                }
            }
            let (mut all_hidden, mut any_bias) = (_mm256_set1_epi16(-1), _mm256_setzero_si256());
            for part in 0..TILE / 16 {
                let bias = _mm256_load_si256(mask.bias.as_ptr().add(16 * part).cast());
                let is_hidden = _mm256_cmpeq_epi16(bias, hidden);
                unseen[part] = _mm256_and_si256(unseen[part], is_hidden);
                all_hidden = _mm256_and_si256(all_hidden, is_hidden);
                any_bias = _mm256_or_si256(any_bias, bias);
            }
            mask.sees_any = _mm256_movemask_epi8(all_hidden) != -1;
            mask.sees_all = _mm256_testz_si256(any_bias, any_bias) == 1;
        }
        let count = 16 * (unseen.iter().rposition(|part| _mm256_movemask_epi8(*part) != -1)? + 1);
        let unseen: [i16; TILE] = std::mem::transmute(unseen);
        cells.iter_mut().zip(unseen).for_each(|(cell, unseen)| *cell |= i32::from(unseen));
        Some(Self { cells, count })
    }

    /// The pair says how many cells and heads further on the next such rows lie.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn cells(
        &self,
        cache: &Cache,
        kv_head: usize,
        kv_sequence: usize,
        (cells_on, heads_on): (usize, usize),
    ) -> Cells {
        let to_next = (cells_on * cache.rows.strides[0]).wrapping_add(heads_on.wrapping_mul(cache.rows.strides[1]));
        let first = cache.rows.at(0, kv_head, kv_sequence);
        let row = |cell: i32| {
            if cell < 0 { EMPTY_CELL.as_ptr() } else { first.wrapping_add(cell as usize * cache.rows.strides[0]) }
        };
        Cells {
            rows: std::array::from_fn(|column| row(self.cells[column])),
            count: self.count,
            row_bytes: cache.kind.row_bytes(cache.head_size),
            to_next,
        }
    }
}
