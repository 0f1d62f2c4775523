//! Walks an item's tiles, and sends the rows that see each tile through scores, softmax and values.
//!
//! Every function here needs the pointers that `Attention::run` is promised.

use std::ops::Range;

use super::ahead::{band_heads, look_ahead};
use super::schedule::{Item, Limits, Schedule};
use crate::arena::Arena;
use crate::drivers::team::Team;
use crate::microkernels::attention::lookahead::Lookahead;
use crate::microkernels::attention::mask::{Cells, SeenCells, Token, TokenMask};
use crate::microkernels::attention::{Problem, Row, State, Tiles};
use crate::table::Table;

struct Scratch {
    /// By KV head, then token, then head of the group.
    rows: *mut Row,
    queries: *mut f32,
    states: *mut f32,
    /// The merged states of the ranges that are done.
    totals: *mut f32,
    masks: *mut TokenMask,
    /// Of K and of V.
    cells: *mut [Cells; 2],
    tiles: Tiles,
}

struct Work {
    /// For each output row, a state for each range.
    partials: *mut f32,
    scratch: Scratch,
}

impl Work {
    fn new(arena: &mut Arena, table: &'static Table, limits: &Limits<'_>, thread: usize) -> Self {
        let (Problem { k, v, .. }, rows) = (limits.problem, limits.rows_per_item);
        Self {
            partials: arena.take(limits.output_rows() * limits.ranges * State::floats(v.head_size)),
            scratch: arena.per_thread(thread, limits.threads, |arena| Scratch {
                rows: arena.take(rows),
                queries: arena.take(rows * Tiles::query_floats(limits.problem)),
                states: arena.take(rows * State::floats(v.head_size)),
                totals: arena.take(rows * State::floats(v.head_size)),
                masks: arena.take(limits.tokens_per_item),
                cells: arena.take(1),
                tiles: Tiles::new(arena, limits.problem, [k, v].map(|cache| table.reader(cache.kind))),
            }),
        }
    }
}

pub fn work_size(table: &'static Table, limits: &Limits<'_>) -> usize {
    Arena::measure(|arena| Work::new(arena, table, limits, 0))
}

pub unsafe fn run(table: &'static Table, schedule: &Schedule<'_>, team: &Team<'_>) {
    let (limits, problem) = (&schedule.limits, schedule.limits.problem);
    let Work { partials, mut scratch } = Work::new(&mut Arena::new(team.work), table, limits, team.index);
    let size = problem.v.head_size;
    let partial = |row: usize, range: usize| State::at(partials, row * limits.ranges + range, size);
    let (absorb, finish) = (table.attention.absorb, table.attention.finish);
    let (items, mut prepared) = (schedule.items(), None);
    for index in team.items(items, schedule.stealing()) {
        // A thread most often goes on with the next item.
        let (item, next) = (schedule.item(index), (index + 1 < items).then(|| schedule.item(index + 1)));
        // Items that differ only in their range have the same queries.
        let queries = Some((item.tokens.as_ptr_range(), item.heads.clone()));
        if prepared != queries {
            prepare_rows(limits, &item, &scratch);
            prepared = queries;
        }
        let count = item.tokens.len() * item.heads.len();
        let outputs = rows_of(limits, &item).map(|(token, head)| limits.output_row(&item.tokens[token], head));
        if schedule.shares_ranges {
            for (slot, output) in outputs.enumerate() {
                let row = &mut *scratch.rows.add(slot);
                row.state = partial(output, item.ranges.start);
                row.state.reset(size);
            }
            attend(table, limits, &item, item.ranges.start, next.as_ref(), &mut scratch);
            continue;
        }
        let totals = scratch.totals;
        let total = |slot: usize| State::at(totals, slot, size);
        (0..count).for_each(|slot| total(slot).reset(size));
        for range in item.ranges.clone() {
            attend(table, limits, &item, range, next.as_ref(), &mut scratch);
            (0..count).for_each(|slot| absorb(total(slot), (*scratch.rows.add(slot)).state, size));
        }
        outputs.enumerate().for_each(|(slot, output)| finish(problem, total(slot), output, &scratch.tiles));
    }
    if schedule.shares_ranges {
        (team.barrier)();
        let total = State::at(scratch.totals, 0, size);
        for run in &schedule.order.runs {
            for row in team.share(run.tokens.len() * problem.heads) {
                let output = limits.output_row(&run.tokens[row / problem.heads], row % problem.heads);
                total.reset(size);
                (0..run.ranges.len()).for_each(|range| absorb(total, partial(output, range), size));
                finish(problem, total, output, &scratch.tiles);
            }
        }
    }
}

/// An item's heads, by KV head.
fn groups_of(limits: &Limits<'_>, item: &Item<'_>) -> impl Iterator<Item = Range<usize>> + use<> {
    let size = limits.group.min(item.heads.len());
    item.heads.clone().step_by(size).map(move |first| first..first + size)
}

/// An item's rows as the place among its tokens and the head, in the order of the scratch.
fn rows_of(limits: &Limits<'_>, item: &Item<'_>) -> impl Iterator<Item = (usize, usize)> + use<> {
    let tokens = 0..item.tokens.len();
    groups_of(limits, item)
        .flat_map(move |heads| tokens.clone().flat_map(move |token| heads.clone().map(move |head| (token, head))))
}

unsafe fn prepare_rows(limits: &Limits<'_>, item: &Item<'_>, scratch: &Scratch) {
    let (problem, Problem { k, v, .. }) = (limits.problem, limits.problem);
    for (slot, (token, head)) in rows_of(limits, item).enumerate() {
        let Token { sequence, index, .. } = item.tokens[token];
        let given = std::slice::from_raw_parts(problem.q.at(index, head, sequence).cast(), k.head_size);
        let (query, state) =
            (scratch.queries.add(slot * Tiles::query_floats(problem)), State::at(scratch.states, slot, v.head_size));
        let unit = scratch.tiles.convert_query(given, query);
        state.reset(v.head_size);
        let mask = scratch.masks.add(token);
        let row = Row { query: query.cast(), scale: unit * problem.scale, slope: problem.slope(head), mask, state };
        scratch.rows.add(slot).write(row);
    }
}

/// Takes the item's rows through one range.
unsafe fn attend(
    table: &Table,
    limits: &Limits<'_>,
    item: &Item<'_>,
    range: usize,
    next: Option<&Item<'_>>,
    scratch: &mut Scratch,
) {
    let (problem, band) = (limits.problem, band_heads(limits));
    let (attend_tile, is_finite) = (table.attention.attend_tile, table.reader(problem.v.kind).is_finite);
    let [keys, values] = &mut *scratch.cells;
    for number in item.run.ranges[range].clone() {
        let Some(tile) = SeenCells::read(problem, item.tokens, &item.run.tiles[number], scratch.masks) else {
            continue;
        };
        for (index, heads) in groups_of(limits, item).enumerate() {
            let (kv_head, kv_sequence) = (heads.start / limits.group, item.run.kv_sequence);
            if index.is_multiple_of(band) {
                scratch.tiles.lookahead = look_ahead(limits, item, number, kv_head, next).unwrap_or(Lookahead::IDLE);
            }
            let count = item.tokens.len() * heads.len();
            let rows = std::slice::from_raw_parts(scratch.rows.add(index * count), count);
            tile.find_rows(&problem.k, kv_head, kv_sequence, keys);
            tile.find_rows(&problem.v, kv_head, kv_sequence, values);
            if tile.partly_hidden().all(|at| is_finite(values.rows[at], problem.v.head_size)) {
                attend_tile(problem, rows, keys, values, &mut scratch.tiles);
                continue;
            }
            // A weight of zero would not keep such a value from the rows that must not see it.
            for rows in rows.chunks(heads.len()).filter(|rows| (*rows[0].mask).count > 0) {
                tile.seen_by(&*rows[0].mask).find_rows(&problem.v, kv_head, kv_sequence, values);
                attend_tile(problem, rows, keys, values, &mut scratch.tiles);
            }
        }
    }
}
