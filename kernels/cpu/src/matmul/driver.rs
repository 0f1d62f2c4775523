//! Shares a group of matmuls among the threads: first the rounding of the input, then panels of rows.

use std::ops::Range;

use super::tile::{COLUMNS, ROWS, Tile, Token, Totals};
use super::unpack::{self, Half, Source};
use super::upcoming::Upcoming;
use super::{Input, Layout, Member, dot, input};
use crate::team::{Carver, Queue};
use crate::{Isa, Team};

/// The most tiles that lie in the first-level cache while the tokens pass.
const PANEL_TILES: usize = 3;

/// The most tokens that pass over a panel. Their totals stay in the second-level cache.
const PASS_TOKENS: usize = 512;

/// The tokens that meet each tile of a panel in turn, while they are in the first-level cache.
const STRIDE_TOKENS: usize = 16;

struct Work {
    /// By tile of columns, then token.
    tokens: *mut Token,
    tiles: *mut Tile,
    /// By tile of the panel, then token.
    totals: *mut Totals,
}

impl Work {
    fn carve(carver: &mut Carver, input: &Input, thread: usize, threads: usize) -> Self {
        let tokens = carver.take(input.columns.div_ceil(COLUMNS) * input.tokens);
        carver.per_thread(thread, threads, |carver| Self {
            tokens,
            tiles: carver.take(PANEL_TILES),
            totals: carver.take(PANEL_TILES * input.tokens.min(PASS_TOKENS)),
        })
    }
}

pub fn work_size(input: &Input, threads: usize) -> usize {
    Carver::measure(|carver| (Work::carve(carver, input, 0, threads), Queue::carve(carver, 0, threads)))
}

pub unsafe fn run(isa: Isa, members: &[Member], input: &Input, team: &Team<'_>) {
    let passes = input.tokens.div_ceil(PASS_TOKENS);
    let pass_tokens = input.tokens.div_ceil(passes).next_multiple_of(4);
    let strips: usize = members.iter().map(|member| member.rows.div_ceil(ROWS)).sum();
    // Few tokens stay in the cache anyway, and a small matrix needs small panels to keep every thread busy.
    let panel_tiles =
        if input.tokens <= 2 * STRIDE_TOKENS { 1 } else { (strips * passes / (8 * team.size)).clamp(1, PANEL_TILES) };
    let panel_rows = panel_tiles * ROWS;
    let panels: usize = members.iter().map(|member| member.rows.div_ceil(panel_rows)).sum();

    let mut carver = Carver::new(team.work);
    let work = Work::carve(&mut carver, input, team.index, team.size);
    let queue = Queue::carve(&mut carver, passes * panels, team.size);
    round_share(input, members[0].kind.rounding(), work.tokens, team);
    for item in queue.join(team) {
        let first_token = item / panels * pass_tokens;
        let tokens = first_token..input.tokens.min(first_token + pass_tokens);
        let mut panel = item % panels;
        for member in members {
            if panel * panel_rows < member.rows {
                multiply_panel(
                    isa,
                    member,
                    panel * panel_rows..member.rows.min((panel + 1) * panel_rows),
                    input,
                    tokens,
                    &work,
                );
                break;
            }
            panel -= member.rows.div_ceil(panel_rows);
        }
    }
}

unsafe fn round_share(input: &Input, rounding: input::Rounding, tokens: *mut Token, team: &Team<'_>) {
    let tiles = input.columns.div_ceil(COLUMNS);
    let parts = input.tokens * tiles;
    for part in parts * team.index / team.size..parts * (team.index + 1) / team.size {
        let (token, tile) = (part / tiles, part % tiles);
        let first = input.data.add(token * input.columns + tile * COLUMNS);
        let values = std::slice::from_raw_parts(first, COLUMNS.min(input.columns - tile * COLUMNS));
        input::round(values, rounding, &mut *tokens.add(tile * input.tokens + token));
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn multiply_panel(
    isa: Isa,
    member: &Member,
    rows: Range<usize>,
    input: &Input,
    tokens: Range<usize>,
    work: &Work,
) {
    #[cfg(target_arch = "x86_64")]
    if input.tokens == 1 && super::one_token::takes(member.kind) {
        return super::one_token::multiply(member, rows, input.columns, work.tokens, work.tiles);
    }
    let (unpack, multiply) = (unpack::choose(member.kind, member.layout), dot::choose(isa, member.kind));
    let (row_bytes, tile_bytes) = (member.kind.row_bytes(input.columns), member.kind.row_bytes(COLUMNS));
    let (tiles, count) = (rows.len().div_ceil(ROWS), tokens.len());
    work.totals.write_bytes(0, tiles * count);
    // The next panel follows this one in memory. Reading it in order gives the memory one stream in place of 16.
    let steps = tiles * input.columns / 32 * (2 + count.div_ceil(dot::TOKENS));
    let mut upcoming =
        Upcoming::new(member.weights.wrapping_add(rows.end * row_bytes), tiles * ROWS * row_bytes, steps);
    // Rows past the end repeat the last ones, and their results are dropped.
    let (last_row, row_step, tile_step) = match member.layout {
        Layout::Rows => (member.rows - 1, 1, tile_bytes),
        Layout::Interleaved => (member.rows - 8, 0, 8 * tile_bytes),
    };
    let mut sources = [Source { rows: [member.weights; 8], blocks: 0 }; 2 * PANEL_TILES];
    let sources = &mut sources[..2 * tiles];
    for (source, first_row) in sources.iter_mut().zip((rows.start..).step_by(8)) {
        source.rows =
            std::array::from_fn(|row| member.weights.add((first_row + row * row_step).min(last_row) * row_bytes));
    }
    for column_tile in 0..input.columns.div_ceil(COLUMNS) {
        let blocks = COLUMNS.min(input.columns - column_tile * COLUMNS) / 32;
        for (half, source) in sources.iter_mut().enumerate() {
            source.blocks = blocks;
            unpack(source, Half { tile: work.tiles.add(half / 2), first_row: half % 2 * 8 }, &mut upcoming);
            source.rows = source.rows.map(|row| row.wrapping_add(tile_step));
        }
        let inputs = work.tokens.add(column_tile * input.tokens + tokens.start);
        for first in (0..count).step_by(STRIDE_TOKENS) {
            for tile in 0..tiles {
                let totals = work.totals.add(tile * count + first);
                multiply(
                    work.tiles.add(tile),
                    blocks,
                    inputs.add(first),
                    STRIDE_TOKENS.min(count - first),
                    totals,
                    &mut upcoming,
                );
            }
        }
    }
    for (index, token) in tokens.enumerate() {
        for (tile, first_row) in rows.clone().step_by(ROWS).enumerate() {
            let (totals, out) =
                (&(*work.totals.add(tile * count + index)).0, member.out.add(token * member.rows + first_row));
            match rows.end - first_row {
                ROWS.. => out.cast::<[f32; ROWS]>().write_unaligned(*totals),
                ragged => out.copy_from_nonoverlapping(totals.as_ptr(), ragged),
            }
        }
    }
}
