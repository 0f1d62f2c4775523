//! Shares a group of matmuls among the threads: first the rounding of the input, then panels of rows.

use std::ops::Range;

use super::formats::{Source, WeightType};
use super::forms::{self, Task};
use super::routing::{FEWEST_IN_PASS, MOST_IN_PASS, Pass, Sorted};
use super::tile::{Half, ROWS, STEPS, Tile, Token, Totals, Writer};
use super::upcoming::Upcoming;
use super::{Input, Layout, Member, input};
use crate::team::{Carver, Queue};
use crate::words::prefetch;
use crate::{Isa, Team};

/// The most tiles that lie in the first-level cache while the tokens pass.
const PANEL_TILES: usize = 3;

/// The tokens that meet each tile of a panel in turn, while they are in the first-level cache.
const STRIDE_TOKENS: usize = 24;

/// With this many items each, threads of unequal speed still end together.
const ITEMS_PER_THREAD: usize = 8;

struct Work {
    /// By tile of columns, then row of the input.
    tokens: *mut Token,
    sorted: Sorted,
    queue: Queue,
    tiles: *mut Tile,
    /// By tile of the panel, then token.
    totals: *mut Totals,
}

impl Work {
    fn carve(carver: &mut Carver, kind: WeightType, input: &Input, thread: usize, threads: usize) -> Self {
        let (tiles, totals) = carver.per_thread(thread, threads, |carver| {
            (carver.take(PANEL_TILES), carver.take(PANEL_TILES * input.products().min(MOST_IN_PASS)))
        });
        Self {
            tokens: carver.take(input.columns.div_ceil(kind.rounding().tile_columns()) * input.rows()),
            sorted: Sorted::carve(carver, input),
            queue: Queue::carve(carver, threads),
            tiles,
            totals,
        }
    }
}

pub fn work_size(kind: WeightType, input: &Input, threads: usize) -> usize {
    Carver::measure(|carver| Work::carve(carver, kind, input, 0, threads))
}

pub unsafe fn run(isa: Isa, members: &[Member], input: &Input, team: &Team<'_>) {
    let work = Work::carve(&mut Carver::new(team.work), members[0].kind, input, team.index, team.size);
    let strips: usize = members.iter().map(|member| member.rows.div_ceil(ROWS)).sum();
    let wanted_items = ITEMS_PER_THREAD * team.size;
    if team.index == 0 {
        // A narrow matrix has too few rows to share, so its tokens are shared too.
        let even = (input.products() * strips / wanted_items).next_multiple_of(FEWEST_IN_PASS);
        work.sorted.fill(input, even.clamp(FEWEST_IN_PASS, MOST_IN_PASS));
    }
    round_share(input, members[0].kind.rounding(), work.tokens, team);
    work.queue.open(team);

    let passes = work.sorted.passes();
    // Few tokens stay in the cache anyway, and a small matrix needs small panels to keep every thread busy.
    let is_narrow = input.products() <= 32 * passes.len();
    let panel_rows = ROWS * if is_narrow { 1 } else { (strips * passes.len() / wanted_items).clamp(1, PANEL_TILES) };
    let panels: usize = members.iter().map(|member| member.rows.div_ceil(panel_rows)).sum();
    let locate = |item: usize| {
        let (pass, mut panel) = (passes.get(item / panels)?, item % panels);
        for member in members {
            if panel * panel_rows < member.rows {
                return Some((pass, member, panel * panel_rows..member.rows.min((panel + 1) * panel_rows)));
            }
            panel -= member.rows.div_ceil(panel_rows);
        }
        None
    };
    let start_of = |pass: &Pass, member: &Member, row: usize| {
        member.weights.wrapping_add((pass.matrix * member.rows + row) * member.kind.row_bytes(input.columns))
    };
    for item in work.queue.items(passes.len() * panels, team) {
        let Some((pass, member, rows)) = locate(item) else { continue };
        let [input_rows, output_rows] = work.sorted.rows(pass);
        if pass.matrix == input.routing.matrices() {
            for output_row in output_rows {
                member.out.add(*output_row as usize * member.rows + rows.start).write_bytes(0, rows.len());
            }
            continue;
        }
        let weights = start_of(pass, member, 0);
        let panel = Panel {
            member,
            weights,
            next: locate(item + 1).map_or(weights, |(pass, member, rows)| start_of(pass, member, rows.start)),
            row_bytes: member.kind.row_bytes(input.columns),
            rows,
            columns: input.columns,
            tokens: work.tokens,
            token_count: input.rows(),
            input_rows,
            output_rows,
        };
        #[cfg(target_arch = "x86_64")]
        if let Some(multiply) = member.kind.unpackers(member.layout).direct.get(pass.count - 1) {
            multiply(&panel, work.tiles);
            continue;
        }
        multiply_in_tiles(isa, &panel, &work);
    }
}

unsafe fn round_share(input: &Input, rounding: input::Rounding, tokens: *mut Token, team: &Team<'_>) {
    let width = rounding.tile_columns();
    let (tiles, rows) = (input.columns.div_ceil(width), input.rows());
    let parts = team.share(rows * tiles);
    for row in parts.start / tiles..parts.end.div_ceil(tiles) {
        let values = std::slice::from_raw_parts(input.row(row), input.columns);
        for (tile, values) in values.chunks(width).enumerate().filter(|(tile, _)| parts.contains(&(row * tiles + tile)))
        {
            input::round(values, rounding, &mut *tokens.add(tile * rows + row));
        }
    }
}

/// Some rows of one matrix, and the tokens that they are multiplied by.
pub struct Panel<'a> {
    member: &'a Member,
    /// The start of the matrix.
    weights: *const u8,
    /// The start of the panel that most likely comes next.
    next: *const u8,
    row_bytes: usize,
    pub rows: Range<usize>,
    pub columns: usize,
    pub tokens: *const Token,
    token_count: usize,
    pub input_rows: &'a [u32],
    output_rows: &'a [u32],
}

impl Panel<'_> {
    /// Eight rows from `first_row`. Those past the end repeat the last ones, and their results are dropped.
    #[inline(always)]
    pub unsafe fn source(&self, first_row: usize) -> Source {
        let (last_row, step) = match self.member.layout {
            Layout::Rows => (self.member.rows - 1, 1),
            Layout::Interleaved => (self.member.rows - 8, 0),
        };
        let mut rows = [self.weights; 8];
        for row in 0..8 {
            rows[row] = self.weights.add((first_row + row * step).min(last_row) * self.row_bytes);
        }
        Source { rows, columns: 0, codebook: self.member.kind.codebook().map_or(std::ptr::null(), |book| book.table()) }
    }

    /// Reading the next panel in order gives the memory one stream in place of 16.
    #[inline(always)]
    pub fn upcoming(&self, prefetches: usize) -> Upcoming {
        Upcoming::new(self.next, self.rows.len() * self.row_bytes, prefetches)
    }

    #[inline(always)]
    pub unsafe fn tokens_of(&self, column_tile: usize) -> *const Token {
        self.tokens.add(column_tile * self.token_count)
    }

    #[inline(always)]
    pub unsafe fn write<const N: usize>(&self, token: usize, first_row: usize, totals: &[f32; N]) {
        let out = self.member.out.add(self.output_rows[token] as usize * self.member.rows + first_row);
        match self.rows.end - first_row {
            ragged if ragged < N => out.copy_from_nonoverlapping(totals.as_ptr(), ragged),
            _ => out.cast::<[f32; N]>().write_unaligned(*totals),
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn multiply_in_tiles(isa: Isa, panel: &Panel<'_>, work: &Work) {
    let Member { kind, layout, .. } = *panel.member;
    let (unpack, multiply) = (kind.unpackers(layout).to_tile, kind.multiplier(isa));
    let width = kind.rounding().tile_columns();
    let (tiles, count) = (panel.rows.len().div_ceil(ROWS), panel.input_rows.len());
    work.totals.write_bytes(0, tiles * count);
    let blocks = tiles * (panel.columns * STEPS / 8).div_ceil(width);
    let mut upcoming = panel.upcoming(blocks * (4 * Writer::PREFETCHES + forms::PREFETCHES * count.div_ceil(4)));
    let mut sources = [panel.source(panel.rows.start); 2 * PANEL_TILES];
    for half in 1..2 * tiles {
        sources[half] = panel.source(panel.rows.start + 8 * half);
    }
    let tile_bytes = kind.row_bytes(width) * if layout == Layout::Interleaved { 8 } else { 1 };
    // The CPU's own prefetcher follows a dense matmul's tokens, but not an expert's.
    let is_scattered = count > STRIDE_TOKENS && count < panel.token_count;
    for column_tile in 0..panel.columns.div_ceil(width) {
        let (columns, tokens) = (width.min(panel.columns - column_tile * width), panel.tokens_of(column_tile));
        for (half, source) in sources[..2 * tiles].iter_mut().enumerate() {
            source.columns = columns;
            unpack(source, Half { tile: work.tiles.add(half / 2), first_row: half % 2 * 8 }, &mut upcoming);
            source.advance(tile_bytes);
        }
        for (stride, picks) in panel.input_rows.chunks(STRIDE_TOKENS).enumerate() {
            for tile in 0..tiles {
                if is_scattered {
                    let next = panel.input_rows.iter().skip((stride + 1) * STRIDE_TOKENS).take(STRIDE_TOKENS);
                    for token in next.skip(tile).step_by(tiles).map(|row| tokens.add(*row as usize)) {
                        (0..size_of::<Token>()).step_by(64).for_each(|line| prefetch(token.byte_add(line).cast()));
                    }
                }
                let totals = work.totals.add(tile * count + stride * STRIDE_TOKENS);
                multiply(
                    &Task { tile: work.tiles.add(tile), blocks: columns / 32, tokens, picks, totals },
                    &mut upcoming,
                );
            }
        }
    }
    for token in 0..count {
        for (tile, first_row) in panel.rows.clone().step_by(ROWS).enumerate() {
            panel.write(token, first_row, &(*work.totals.add(tile * count + token)).0);
        }
    }
}
