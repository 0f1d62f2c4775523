//! Shares a group of matmuls among the threads: first the rounding of the input, then panels of rows.

use std::ops::Range;

use super::formats::{Kernel, Source, Tiles, WeightType};
use super::routing::{MOST_IN_PASS, Pass, Sorted};
use super::schedule::{PANEL_TILES, Schedule, longest_pass};
use super::schemes::{self, Task};
use super::tile::{BLOCKS, COLUMNS, Half, ROWS, Tile, Token, Totals, Writer};
use super::upcoming::Upcoming;
use super::{Input, Layout, Member, floats, input};
use crate::team::{Carver, Queue};
use crate::words::prefetch;
use crate::{Isa, Team};

/// What multiplies a panel's tiles.
pub trait Multiplier {
    /// The tokens that meet each tile in turn, while they are in the first-level cache.
    const STRIDE_TOKENS: usize;

    /// Follows the unpacking of the panel's tile `index`.
    unsafe fn prepare(&mut self, _index: usize, _tile: *mut Tile) {}
    unsafe fn multiply(&self, index: usize, task: &Task<'_>, upcoming: &mut Upcoming);
}

impl Multiplier for schemes::Multiply {
    const STRIDE_TOKENS: usize = 24;

    unsafe fn multiply(&self, _: usize, task: &Task<'_>, upcoming: &mut Upcoming) {
        self(task, upcoming);
    }
}

struct Work {
    /// By tile of columns, then row of the input. For float weights, the room for whole rows.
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
        let for_a_row = match kind.kernel() {
            Kernel::Tiles(_) => input.columns.div_ceil(COLUMNS),
            Kernel::Floats(_) => (4 * floats::token_floats(input.columns)).div_ceil(size_of::<Token>()),
        };
        Self {
            tokens: carver.take(for_a_row * input.rows()),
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
    if team.index == 0 {
        work.sorted.fill(input, longest_pass(members, input, team.size));
    }
    match members[0].kind.kernel() {
        Kernel::Tiles(tiles) => round_share(input, tiles.rounding, work.tokens, team),
        Kernel::Floats(element) => team.share(input.rows()).for_each(|row| {
            let token = work.tokens.cast::<f32>().add(row * floats::token_floats(input.columns));
            floats::prepare(isa, element, std::slice::from_raw_parts(input.row(row), input.columns), token);
        }),
    }
    work.queue.open(team);

    let schedule = Schedule::new(members, input, work.sorted.passes(), team.size);
    let start_of = |pass: &Pass, member: &Member, row: usize| {
        member.weights.wrapping_add((pass.matrix * member.rows + row) * member.kind.row_bytes(input.columns))
    };
    for item in work.queue.items(schedule.items(), team) {
        let Some((pass, member, rows)) = schedule.item(item) else { continue };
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
            next: schedule.item(item + 1).map_or(weights, |(pass, member, rows)| start_of(pass, member, rows.start)),
            row_bytes: member.kind.row_bytes(input.columns),
            rows,
            columns: input.columns,
            tokens: work.tokens,
            token_count: input.rows(),
            input_rows,
            output_rows,
        };
        #[cfg(target_arch = "x86_64")]
        if let Some(multiply) = super::rowwise::kernel(isa, member.kind, pass.count) {
            multiply(&panel);
            continue;
        }
        match member.kind.kernel() {
            Kernel::Floats(element) => floats::multiply(isa, element, &panel),
            #[cfg(target_arch = "x86_64")]
            Kernel::Tiles(tiles) if pass.count <= super::direct::MOST_TOKENS => {
                tiles.unpackers(member.layout, isa).direct[pass.count - 1](&panel, work.tiles);
            }
            #[cfg(target_arch = "x86_64")]
            Kernel::Tiles(tiles) if isa == Isa::Amx && pass.count >= super::amx::FEWEST_TOKENS => {
                multiply_in_tiles(isa, tiles, &panel, &work, &mut super::amx::Unit::new(tiles.amx));
            }
            Kernel::Tiles(tiles) => multiply_in_tiles(isa, tiles, &panel, &work, (tiles.multiplier)(isa)),
        }
    }
}

unsafe fn round_share(input: &Input, rounding: input::Rounding, tokens: *mut Token, team: &Team<'_>) {
    let (tiles, rows) = (input.columns.div_ceil(COLUMNS), input.rows());
    let parts = team.share(rows * tiles);
    for row in parts.start / tiles..parts.end.div_ceil(tiles) {
        let values = std::slice::from_raw_parts(input.row(row), input.columns);
        for (tile, values) in
            values.chunks(COLUMNS).enumerate().filter(|(tile, _)| parts.contains(&(row * tiles + tile)))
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

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn multiply_in_tiles<M: Multiplier>(isa: Isa, kernel: Tiles, panel: &Panel<'_>, work: &Work, mut with: M) {
    let Member { kind, layout, .. } = *panel.member;
    let unpack = kernel.unpackers(layout, isa).to_tile;
    let (tiles, count) = (panel.rows.len().div_ceil(ROWS), panel.input_rows.len());
    work.totals.write_bytes(0, tiles * count);
    // Many tokens outgrow the cache. Where they lie side by side, the first tile's prefetches fetch the next of them.
    let is_long = count > 2 * M::STRIDE_TOKENS && tiles > 1;
    let streams_tokens = is_long && panel.input_rows[count - 1].wrapping_sub(panel.input_rows[0]) as usize == count - 1;
    // Later panels find an expert's tokens in the cache.
    let is_scattered =
        !streams_tokens && panel.rows.start == 0 && count > M::STRIDE_TOKENS && count < panel.token_count;
    let slots = |tokens: usize| schemes::PREFETCHES * tokens.div_ceil(4);
    let (blocks, column_tiles) = (panel.columns / 32, panel.columns.div_ceil(COLUMNS));
    let mut upcoming = panel
        .upcoming(blocks * (tiles * 4 * Writer::PREFETCHES + (tiles - usize::from(streams_tokens)) * slots(count)));
    let mut sources = [panel.source(panel.rows.start); 2 * PANEL_TILES];
    for half in 1..2 * tiles {
        sources[half] = panel.source(panel.rows.start + 8 * half);
    }
    let tile_bytes = kind.row_bytes(COLUMNS) * if layout == Layout::Interleaved { 8 } else { 1 };
    for column_tile in 0..column_tiles {
        let (columns, tokens) = (COLUMNS.min(panel.columns - column_tile * COLUMNS), panel.tokens_of(column_tile));
        for (half, source) in sources[..2 * tiles].iter_mut().enumerate() {
            source.columns = columns;
            unpack(source, Half { tile: work.tiles.add(half / 2), first_row: half % 2 * 8 }, &mut upcoming);
            source.advance(tile_bytes);
        }
        (0..tiles).for_each(|tile| with.prepare(tile, work.tiles.add(tile)));
        for (stride, picks) in panel.input_rows.chunks(M::STRIDE_TOKENS).enumerate() {
            for tile in 0..tiles {
                if is_scattered {
                    let next = panel.input_rows.iter().skip((stride + 1) * M::STRIDE_TOKENS).take(M::STRIDE_TOKENS);
                    for token in next.skip(tile).step_by(tiles).map(|row| tokens.add(*row as usize)) {
                        (0..size_of::<Token>()).step_by(64).for_each(|line| prefetch(token.byte_add(line).cast()));
                    }
                }
                let (first, totals) =
                    (stride * M::STRIDE_TOKENS, work.totals.add(tile * count + stride * M::STRIDE_TOKENS));
                let task = Task { tile: work.tiles.add(tile), blocks: columns / 32, tokens, picks, totals };
                if streams_tokens && tile == 0 {
                    let next = match panel.input_rows.get(first + M::STRIDE_TOKENS) {
                        Some(row) => tokens.add(*row as usize),
                        None => tokens.wrapping_add(panel.token_count + panel.input_rows[0] as usize),
                    };
                    let bytes = M::STRIDE_TOKENS * size_of::<Token>();
                    with.multiply(
                        tile,
                        &task,
                        &mut Upcoming::new(next.cast(), bytes, BLOCKS * slots(M::STRIDE_TOKENS)),
                    );
                } else {
                    with.multiply(tile, &task, &mut upcoming);
                }
                // These stores miss the cache, and a few at a time they overlap the next tile's work.
                if column_tile + 1 == column_tiles {
                    for token in 0..picks.len() {
                        panel.write(first + token, panel.rows.start + tile * ROWS, &(*totals.add(token)).0);
                    }
                }
            }
        }
    }
}
