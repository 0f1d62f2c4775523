//! Which cells of a tile each token sees. The loops are written for the compiler to vectorize.

use std::ops::Range;

use super::problem::{Cache, Problem, Rows, TILE};
use crate::formats::caches::MAX_HEAD_SIZE;
use crate::vector::{Baseline, outlined};

/// Minus infinity as an f16.
pub const HIDDEN: u16 = 0xfc00;

/// Read in place of a cell that no token sees, whose bytes may be anything.
static EMPTY_CELL: [u8; 4 * MAX_HEAD_SIZE] = [0; 4 * MAX_HEAD_SIZE];

pub enum TileColumns {
    /// The first positions of the tile are these columns, and no column has the others.
    Adjacent(Range<usize>),
    /// The column at each position, or -1.
    Listed(Box<[i32; TILE]>),
}

/// The same cells at the same positions, for one or more clients.
pub struct Tile {
    /// Each client's columns, with its place among the run's clients.
    pub views: Vec<(usize, TileColumns)>,
    /// Whether the mask is known to be 0 at every position, for each token of those clients.
    pub is_open: bool,
}

#[derive(Clone, Copy)]
pub struct Token {
    pub sequence: usize,
    pub index: usize,
    /// The place among its run's clients.
    pub client: usize,
}

#[repr(C, align(32))]
pub struct TokenMask {
    pub bias: [u16; TILE],
    /// The positions up to the last that it sees, rounded up to 16.
    pub count: usize,
    /// Every bias is 0, though it may not have been written.
    pub sees_all: bool,
}

#[derive(Clone)]
pub struct SeenCells {
    /// The cell at each position; negative where no token sees it.
    cells: [i32; TILE],
    /// Nonzero where a token that sees something of the tile does not see the position.
    missed: [u16; TILE],
    /// The positions up to the last that is seen, rounded up to 16.
    pub count: usize,
}

/// One head's rows of K or V for a tile.
pub struct Cells {
    pub rows: [*const u8; TILE],
    pub count: usize,
}

impl Cells {
    #[inline(always)]
    pub fn by<const N: usize>(&self) -> impl Iterator<Item = (usize, &[*const u8; N])> {
        (0..).step_by(N).zip(self.rows[..self.count].as_chunks::<N>().0)
    }
}

/// The entry of `row` for each of `columns`, and `absent` at the other positions.
#[inline(always)]
unsafe fn gather<T: Copy>(row: *const T, columns: &TileColumns, absent: T, to: &mut [T; TILE]) {
    match columns {
        TileColumns::Adjacent(columns) if columns.len() == TILE => {
            *to = row.add(columns.start).cast::<[T; TILE]>().read_unaligned();
        }
        TileColumns::Adjacent(columns) => {
            *to = [absent; TILE];
            to.as_mut_ptr().copy_from_nonoverlapping(row.add(columns.start), columns.len());
        }
        TileColumns::Listed(columns) => {
            for (to, column) in to.iter_mut().zip(columns.iter()) {
                *to = if *column < 0 { absent } else { *row.add(*column as usize) };
            }
        }
    }
}

impl TileColumns {
    /// Writes the cell at each position, or a negative number.
    #[inline(always)]
    pub unsafe fn cells(&self, problem: &Problem, sequence: usize, cells: &mut [i32; TILE]) {
        match (problem.kv_rows, self) {
            (Some(rows), _) => gather(rows.at(sequence, 0, 0).cast(), self, -1, cells),
            (None, Self::Listed(columns)) => *cells = **columns,
            (None, Self::Adjacent(columns)) => {
                let (first, count) = (columns.start as i32, columns.len() as i32);
                cells.iter_mut().zip(0..).for_each(|(cell, at)| *cell = if at < count { first + at } else { -1 });
            }
        }
    }
}

impl Tile {
    #[inline(always)]
    fn columns_of(&self, token: &Token) -> Option<&TileColumns> {
        self.views.iter().find(|(client, _)| *client == token.client).map(|(_, columns)| columns)
    }

    /// The first of `tokens` that has the tile, and its columns.
    #[inline(always)]
    fn first_view<'a>(&self, tokens: &'a [Token]) -> Option<(&'a Token, &TileColumns)> {
        tokens.iter().find_map(|token| Some((token, self.columns_of(token)?)))
    }

    /// The cell at a position, if one of `tokens` has one there.
    pub unsafe fn cell_at(&self, position: usize, problem: &Problem, tokens: &[Token]) -> Option<usize> {
        let (token, columns) = self.first_view(tokens)?;
        let column = match columns {
            TileColumns::Adjacent(columns) => columns.clone().nth(position)?,
            TileColumns::Listed(columns) => usize::try_from(columns[position]).ok()?,
        };
        let listed = |rows: Rows| usize::try_from(*rows.at(token.sequence, 0, 0).cast::<i32>().add(column)).ok();
        problem.kv_rows.map_or(Some(column), listed)
    }
}

/// The positions up to the last that is not `HIDDEN`, rounded up to 16.
#[inline(always)]
fn seen_count(bias: &[u16; TILE]) -> usize {
    bias.as_chunks::<16>().0.iter().rposition(|part| *part != [HIDDEN; 16]).map_or(0, |last| 16 * (last + 1))
}

impl SeenCells {
    /// Fills `masks` for `tokens`. `None` if they see nothing of the tile.
    pub unsafe fn read(problem: &Problem, tokens: &[Token], tile: &Tile, masks: *mut TokenMask) -> Option<Self> {
        outlined!(Baseline, {
            let (mut cells, mut seen, mut missed, mut count) = ([-1; TILE], [0u16; TILE], [0u16; TILE], 0);
            let (token, columns) = tile.first_view(tokens)?;
            columns.cells(problem, token.sequence, &mut cells);
            let is_padding = cells.map(|cell| (cell >> 31) as u16);
            let is_open = tile.is_open && is_padding == [0; TILE];
            for (index, token) in tokens.iter().enumerate() {
                let mask = &mut *masks.add(index);
                let Some(columns) = tile.columns_of(token) else {
                    (mask.count, mask.sees_all) = (0, false);
                    continue;
                };
                if is_open {
                    (mask.count, mask.sees_all) = (TILE, true);
                    continue;
                }
                match problem.mask_row(token.index, token.sequence) {
                    Some(row) => gather(row, columns, HIDDEN, &mut mask.bias),
                    None => mask.bias = [0; TILE],
                }
                let mut any_bias = 0;
                for at in 0..TILE {
                    mask.bias[at] = mask.bias[at] & !is_padding[at] | HIDDEN & is_padding[at];
                    seen[at] |= mask.bias[at] ^ HIDDEN;
                    any_bias |= mask.bias[at];
                }
                (mask.count, mask.sees_all) = (seen_count(&mask.bias), any_bias == 0);
                count = count.max(mask.count);
                if mask.count > 0 && !mask.sees_all {
                    missed.iter_mut().zip(&mask.bias).for_each(|(missed, bias)| *missed |= u16::from(*bias == HIDDEN));
                }
            }
            if is_open {
                return Some(Self { cells, missed, count: TILE });
            }
            cells.iter_mut().zip(seen).for_each(|(cell, seen)| *cell |= -i32::from(seen == 0));
            (count > 0).then_some(Self { cells, missed, count })
        })
    }

    /// The positions that some tokens see and others do not.
    #[inline(always)]
    pub fn partly_hidden(&self) -> impl Iterator<Item = usize> {
        let any =
            self.cells.iter().zip(self.missed).fold(false, |any, (cell, missed)| any | (*cell >= 0) & (missed != 0));
        (0..if any { self.count } else { 0 }).filter(|at| self.cells[*at] >= 0 && self.missed[*at] != 0)
    }

    /// The tile with only the cells that one token sees.
    pub fn seen_by(&self, mask: &TokenMask) -> Self {
        Self { cells: std::array::from_fn(|at| if mask.bias[at] == HIDDEN { -1 } else { self.cells[at] }), ..*self }
    }

    pub unsafe fn find_rows(&self, cache: &Cache, kv_head: usize, kv_sequence: usize, to: &mut Cells) {
        outlined!(Baseline, {
            let (first, stride) = (cache.rows.at(0, kv_head, kv_sequence), cache.rows.strides[0]);
            for (row, cell) in to.rows[..self.count].iter_mut().zip(&self.cells) {
                *row = if *cell < 0 { EMPTY_CELL.as_ptr() } else { first.wrapping_add(*cell as usize * stride) };
            }
            to.count = self.count;
        })
    }
}
