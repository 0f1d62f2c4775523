//! Walks an item's tiles, and sends the rows that see each tile through scores, softmax and values.
//!
//! Every function here needs the pointers that `Attention::run` is promised.

use std::ops::Range;

use super::caches::Reader;
use super::mask::{Cells, Tile, TokenMask};
use super::plan::{Item, Limits, Plan};
use super::softmax::{self, Fades, Scores, State};
use super::{Cache, Problem, TILE, floats, integers};
use crate::Team;
use crate::simd::{Simd, outlined};
use crate::team::{Carver, Queue};

/// The rows that go through the three steps together. Their scores and weights stay in the first-level cache.
pub const BATCH: usize = 24;

/// One query row of an item.
#[derive(Clone, Copy)]
pub struct Row {
    pub query: *const u8,
    /// Turns a dot product with `query` into a logit.
    pub scale: f32,
    /// The factor on the mask.
    pub slope: f32,
    pub mask: *const TokenMask,
    /// Of the range that is under way.
    pub state: State,
}

/// Runs `$body` with the constant `$rows` as the length of `$slice`, which is one of the listed.
macro_rules! with_length {
    ($slice:expr, $rows:ident in [$($count:literal),*] => $body:expr) => {
        match $slice.len() {
            $($count => {
                const $rows: usize = $count;
                $body
            })*
            _ => unreachable!(),
        }
    };
}
pub(super) use with_length;

/// A tile of K or V, in the form that its type is multiplied in.
enum Panel {
    Integers(integers::Panel),
    Floats(floats::Panel),
}

impl Panel {
    fn carve(carver: &mut Carver, cache: &Cache) -> Self {
        match cache.kind.reader() {
            Reader::Blocks(reader) => Self::Integers(integers::Panel::carve(carver, reader, cache.head_size)),
            Reader::Floats(reader) => Self::Floats(floats::Panel::carve(carver, reader, cache.head_size)),
        }
    }
}

struct Scratch {
    /// By KV head, then token, then head of the group.
    rows: *mut Row,
    queries: *mut f32,
    states: *mut f32,
    /// The merged states of the ranges that are done.
    totals: *mut f32,
    masks: *mut TokenMask,
    scores: *mut Scores,
    keys: Panel,
    values: Panel,
}

struct Work {
    queue: Queue,
    /// For each output row, a state for each range.
    partials: *mut f32,
    scratch: Scratch,
}

impl Work {
    fn carve(carver: &mut Carver, limits: &Limits<'_>, thread: usize) -> Self {
        let (Problem { k, v, .. }, rows) = (limits.problem, limits.rows_per_item);
        Self {
            queue: Queue::carve(carver, limits.threads),
            partials: carver.take(limits.output_rows() * limits.ranges * State::floats(v.head_size)),
            scratch: carver.per_thread(thread, limits.threads, |carver| Scratch {
                rows: carver.take(rows),
                queries: carver.take(rows * k.head_size),
                states: carver.take(rows * State::floats(v.head_size)),
                totals: carver.take(rows * State::floats(v.head_size)),
                masks: carver.take(limits.tokens_per_item),
                scores: carver.take(BATCH),
                keys: Panel::carve(carver, k),
                values: Panel::carve(carver, v),
            }),
        }
    }
}

pub fn work_size(limits: &Limits<'_>) -> usize {
    Carver::measure(|carver| Work::carve(carver, limits, 0))
}

pub unsafe fn run<S: Simd>(plan: &Plan<'_>, team: &Team<'_>) {
    let (limits, problem) = (&plan.limits, plan.limits.problem);
    let Work { queue, partials, mut scratch } = Work::carve(&mut Carver::new(team.work), limits, team.index);
    let size = problem.v.head_size;
    let partial = |row: usize, range: usize| State::at(partials, row * limits.ranges + range, size);
    queue.open(team);
    for index in queue.items(plan.items(), team) {
        let item = plan.item(index);
        let rows = prepare_rows(limits, &item, &scratch);
        let outputs = rows_of(limits, &item).map(|(token, head)| limits.output_row(item.run.sequence, token, head));
        if plan.shares_ranges {
            attend::<S>(limits, &item, item.ranges.start, &mut scratch);
            rows.iter()
                .zip(outputs)
                .for_each(|(row, output)| row.state.copy_to(partial(output, item.ranges.start), size));
            continue;
        }
        let totals = scratch.totals;
        let total = |slot: usize| State::at(totals, slot, size);
        (0..rows.len()).for_each(|slot| total(slot).reset(size));
        for range in item.ranges.clone() {
            attend::<S>(limits, &item, range, &mut scratch);
            outlined!(S, {
                for (slot, row) in rows.iter().enumerate() {
                    total(slot).absorb::<S>(row.state, size);
                }
            });
        }
        outputs.enumerate().for_each(|(slot, output)| finish::<S>(problem, total(slot), output, &scratch.values));
    }
    if plan.shares_ranges {
        (team.barrier)();
        let total = State::at(scratch.totals, 0, size);
        for run in &plan.order.runs {
            for row in team.share(run.tokens.len() * problem.heads) {
                let output = limits.output_row(run.sequence, run.tokens.start, row);
                total.reset(size);
                outlined!(S, {
                    for range in 0..run.ranges.len() {
                        total.absorb::<S>(partial(output, range), size);
                    }
                });
                finish::<S>(problem, total, output, &scratch.values);
            }
        }
    }
}

/// An item's heads, by KV head.
fn groups_of(limits: &Limits<'_>, item: &Item<'_>) -> impl Iterator<Item = Range<usize>> + use<> {
    let size = limits.group.min(item.heads.len());
    item.heads.clone().step_by(size).map(move |first| first..first + size)
}

/// An item's rows as token and head, in the order of the scratch.
fn rows_of(limits: &Limits<'_>, item: &Item<'_>) -> impl Iterator<Item = (usize, usize)> + use<> {
    let tokens = item.tokens.clone();
    groups_of(limits, item)
        .flat_map(move |heads| tokens.clone().flat_map(move |token| heads.clone().map(move |head| (token, head))))
}

unsafe fn prepare_rows<'s>(limits: &Limits<'_>, item: &Item<'_>, scratch: &Scratch) -> &'s [Row] {
    let (problem, Problem { k, v, .. }) = (limits.problem, limits.problem);
    for (slot, (token, head)) in rows_of(limits, item).enumerate() {
        let given = std::slice::from_raw_parts(problem.q.at(token, head, item.run.sequence).cast(), k.head_size);
        let (query, state) = (scratch.queries.add(slot * k.head_size), State::at(scratch.states, slot, v.head_size));
        let unit = match &scratch.keys {
            Panel::Integers(keys) => keys.pack_query(given, query.cast()),
            Panel::Floats(_) => {
                query.copy_from_nonoverlapping(given.as_ptr(), k.head_size);
                1.0
            }
        };
        state.reset(v.head_size);
        let mask = scratch.masks.add(token - item.tokens.start);
        let row = Row { query: query.cast(), scale: unit * problem.scale, slope: problem.slope(head), mask, state };
        scratch.rows.add(slot).write(row);
    }
    std::slice::from_raw_parts(scratch.rows, item.tokens.len() * item.heads.len())
}

/// Takes the item's rows through one range.
unsafe fn attend<S: Simd>(limits: &Limits<'_>, item: &Item<'_>, range: usize, scratch: &mut Scratch) {
    let (problem, sequence) = (limits.problem, item.run.sequence);
    let kv_sequence = sequence / (problem.sequences / problem.kv_sequences);
    for columns in &item.run.tiles[item.run.ranges[range].clone()] {
        let Some(tile) = Tile::read(problem, sequence, item.tokens.clone(), columns, scratch.masks) else { continue };
        for (index, heads) in groups_of(limits, item).enumerate() {
            // After the item's last head comes its first, a tile further on.
            let next = if heads.end < item.heads.end { (0, 1) } else { (TILE, index.wrapping_neg()) };
            let cells = |tile: &Tile, cache| tile.cells(cache, heads.start / limits.group, kv_sequence, next);
            let count = item.tokens.len() * heads.len();
            let rows = std::slice::from_raw_parts(scratch.rows.add(index * count), count);
            let (keys, values) = (cells(&tile, &problem.k), cells(&tile, &problem.v));
            if tile.partly_hidden().all(|at| problem.v.kind.is_finite(values.rows[at], problem.v.head_size)) {
                attend_tile::<S>(problem, rows, &keys, &values, scratch);
                continue;
            }
            // A weight of zero would not keep such a value from the rows that must not see it.
            for rows in rows.chunks(heads.len()) {
                attend_tile::<S>(problem, rows, &keys, &cells(&tile.seen_by(&*rows[0].mask), &problem.v), scratch);
            }
        }
    }
}

unsafe fn attend_tile<S: Simd>(problem: &Problem, rows: &[Row], keys: &Cells, values: &Cells, scratch: &mut Scratch) {
    match &mut scratch.keys {
        Panel::Integers(panel) => panel.unpack_keys(keys),
        Panel::Floats(panel) => panel.unpack(keys, rows.len()),
    }
    match &mut scratch.values {
        Panel::Integers(panel) => panel.unpack_values(values),
        Panel::Floats(panel) => panel.unpack(values, rows.len()),
    }
    let mut seeing = rows.iter().filter(|row| (*row.mask).sees_any).peekable();
    while let Some(first) = seeing.peek() {
        let mut batch = [**first; BATCH];
        let filled = batch.iter_mut().zip(seeing.by_ref()).map(|(slot, row)| *slot = *row).count();
        let (rows, count, scores) = (&batch[..filled], keys.count, scratch.scores);
        match &scratch.keys {
            Panel::Integers(panel) => panel.score::<S>(rows, count, scores),
            Panel::Floats(panel) => panel.score(rows, keys, scores),
        }
        let mut fades = Fades::default();
        outlined!(S, softmax::update::<S>(rows, count, problem.softcap, scores, &mut fades));
        match &scratch.values {
            Panel::Integers(panel) => panel.accumulate::<S>(rows, count, scores, &fades),
            Panel::Floats(panel) => panel.accumulate::<S>(rows, values, scores, &fades),
        }
    }
}

unsafe fn finish<S: Simd>(problem: &Problem, total: State, output_row: usize, values: &Panel) {
    let (size, sink) = (problem.v.head_size, problem.sinks.map(|sinks| *sinks.add(output_row % problem.heads)));
    let out = problem.out.add(output_row * size);
    outlined!(S, {
        total.normalize::<S>(sink, size);
        match values {
            Panel::Integers(_) => integers::restore_order(total.values(), size, out),
            Panel::Floats(_) => out.copy_from_nonoverlapping(total.values(), size),
        }
    });
}
