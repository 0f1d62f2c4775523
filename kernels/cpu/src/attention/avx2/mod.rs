//! The AVX2 form: walks an item's tiles, and sends the rows that see each tile through scores, softmax and values.
//!
//! Every function here needs AVX2, FMA and F16C, and the pointers that `Attention::run` is promised.

mod f16;
mod mask;
mod q8;
mod softmax;

use std::arch::x86_64::*;

use super::plan::{Item, Plan, TILE};
use super::{CacheType, MAX_HEAD_SIZE, Problem};
use crate::Team;
use crate::team::{Carver, Queue};
use mask::{Cells, TokenMask};
use softmax::{Scores, State};

/// The rows that go through the three steps together. Their scores and weights stay in the first-level cache.
const BATCH: usize = 24;

/// One query row of an item.
#[derive(Clone, Copy)]
struct Row {
    query: *const u8,
    /// Turns a dot product with `query` into a logit.
    scale: f32,
    mask: *const TokenMask,
    state: State,
}

struct Scratch {
    queries: *mut f32,
    query_scales: *mut f32,
    states: *mut f32,
    masks: *mut TokenMask,
    batch: *mut Row,
    scores: *mut Scores,
    keys: q8::Panel,
    values: q8::Panel,
    weights: *mut q8::Weights,
}

struct Work {
    queue: Queue,
    /// For each output row, a state for each range of columns.
    partials: *mut f32,
    scratch: Scratch,
}

impl Work {
    fn carve(carver: &mut Carver, plan: &Plan<'_>, thread: usize) -> Self {
        let Problem { k, v, .. } = plan.problem;
        let partials = if plan.ranges > 1 { plan.output_rows() * plan.ranges } else { 0 };
        Self {
            queue: Queue::carve(carver, plan.items(), plan.threads),
            partials: carver.take(partials * State::floats(v.head_size)),
            scratch: carver.per_thread(thread, plan.threads, |carver| Scratch {
                queries: carver.take(plan.rows_per_item() * k.head_size),
                query_scales: carver.take(plan.rows_per_item()),
                states: carver.take(plan.rows_per_item() * State::floats(v.head_size)),
                masks: carver.take(plan.tokens_per_item),
                batch: carver.take(BATCH),
                scores: carver.take(BATCH),
                keys: q8::Panel::carve(carver, k.head_size),
                values: q8::Panel::carve(carver, v.head_size),
                weights: carver.take(BATCH * v.head_size / 32),
            }),
        }
    }
}

pub fn work_size(plan: &Plan<'_>) -> usize {
    Carver::measure(|carver| Work::carve(carver, plan, 0))
}

#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn run(plan: &Plan<'_>, team: &Team<'_>) {
    let Work { queue, partials, mut scratch } = Work::carve(&mut Carver::new(team.work), plan, team.index);
    let size = plan.problem.v.head_size;
    let partial = |row: usize, range: usize| State::at(partials, row * plan.ranges + range, size);
    for index in queue.join(team) {
        let item = plan.item(index);
        attend(plan, &item, &mut scratch);
        for (slot, (token, head)) in rows_of(plan, &item).enumerate() {
            let (state, row) = (State::at(scratch.states, slot, size), plan.output_row(item.sequence, token, head));
            if plan.ranges == 1 {
                finish(plan.problem, row, [state].into_iter());
            } else {
                state.copy_to(partial(row, item.range), size);
            }
        }
    }
    if plan.ranges > 1 {
        (team.barrier)();
        for row in plan.output_rows() * team.index / team.size..plan.output_rows() * (team.index + 1) / team.size {
            finish(plan.problem, row, (0..plan.ranges).map(|range| partial(row, range)));
        }
    }
}

/// An item's rows as token and head, in the order of their slots in the scratch: KV head, token, head of the group.
fn rows_of(plan: &Plan<'_>, item: &Item) -> impl Iterator<Item = (usize, usize)> {
    let group = plan.group;
    item.kv_heads.clone().flat_map(move |kv_head| {
        item.tokens
            .clone()
            .flat_map(move |token| (kv_head * group..(kv_head + 1) * group).map(move |head| (token, head)))
    })
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn attend(plan: &Plan<'_>, item: &Item, scratch: &mut Scratch) {
    let problem = plan.problem;
    let Problem { k, v, .. } = problem;
    let query_bytes = k.head_size * if k.kind == CacheType::Q8_0 { 2 } else { 4 };
    let queries = scratch.queries.cast::<u8>();
    for (slot, (token, head)) in rows_of(plan, item).enumerate() {
        let (from, to) = (problem.q.at(token, head, item.sequence), queries.add(slot * query_bytes));
        *scratch.query_scales.add(slot) = match k.kind {
            CacheType::Q8_0 => q8::pack_query(from.cast(), k.head_size, to.cast()),
            CacheType::F16 => {
                to.copy_from_nonoverlapping(from, query_bytes);
                1.0
            }
        };
        State::at(scratch.states, slot, v.head_size).reset(v.head_size);
    }
    let kv_sequence = item.sequence / (problem.sequences / problem.kv_sequences);
    for first in item.columns.clone().step_by(TILE) {
        let Some(tile) = mask::Tile::read(problem, item, first, scratch.masks) else { continue };
        for (index, kv_head) in item.kv_heads.clone().enumerate() {
            // After the item's last head comes its first, a tile further on.
            let next = if kv_head + 1 < item.kv_heads.end { (0, 1) } else { (TILE, index.wrapping_neg()) };
            let [keys, values] = [k, v].map(|cache| tile.cells(cache, kv_head, kv_sequence, next));
            if k.kind == CacheType::Q8_0 {
                scratch.keys.unpack_keys(&keys);
            }
            if v.kind == CacheType::Q8_0 {
                scratch.values.unpack_values(&values);
            }
            let flush = |count: usize| {
                attend_rows(problem, std::slice::from_raw_parts(scratch.batch, count), &keys, &values, scratch)
            };
            let mut filled = 0;
            for token in (0..item.tokens.len()).filter(|token| (*scratch.masks.add(*token)).sees_any) {
                let first_slot = (index * item.tokens.len() + token) * plan.group;
                for slot in first_slot..first_slot + plan.group {
                    scratch.batch.add(filled).write(Row {
                        query: queries.add(slot * query_bytes),
                        scale: *scratch.query_scales.add(slot) * problem.scale,
                        mask: scratch.masks.add(token),
                        state: State::at(scratch.states, slot, v.head_size),
                    });
                    filled += 1;
                    if filled == BATCH {
                        flush(BATCH);
                        filled = 0;
                    }
                }
            }
            if filled > 0 {
                flush(filled);
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn attend_rows(problem: &Problem, rows: &[Row], keys: &Cells, values: &Cells, scratch: &Scratch) {
    let count = keys.count;
    let scores = std::slice::from_raw_parts_mut(scratch.scores, rows.len());
    match problem.k.kind {
        CacheType::Q8_0 => scratch.keys.score(rows, count, scores),
        CacheType::F16 => f16::score(rows, keys, problem.k.head_size, scores),
    }
    let mut fades = [0.0; BATCH];
    softmax::update(rows, count, problem.softcap, scores, &mut fades);
    match problem.v.kind {
        CacheType::Q8_0 => scratch.values.accumulate(rows, count, scores, &fades, scratch.weights),
        CacheType::F16 => f16::accumulate(rows, values, problem.v.head_size, scores, &fades),
    }
}

/// Merges a row's states in order, with its head's sink, and writes the row.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn finish(problem: &Problem, row: usize, states: impl Iterator<Item = State> + Clone) {
    let size = problem.v.head_size;
    let sink = problem.sinks.map(|sinks| *sinks.add(row % problem.heads) * std::f32::consts::LOG2_E);
    let states = states.filter(|state| *state.sum() != 0.0);
    let peak = states.clone().map(|state| *state.peak()).chain(sink).fold(f32::NEG_INFINITY, f32::max);
    let mut merged = [0.0; MAX_HEAD_SIZE];
    let merged = &mut merged[..size];
    let mut sum = 0.0;
    for state in states {
        let weight = (*state.peak() - peak).exp2();
        sum += weight * *state.sum();
        for (total, value) in merged.iter_mut().zip(std::slice::from_raw_parts(state.values(), size)) {
            *total = weight.mul_add(*value, *total);
        }
    }
    let inverse = if sum == 0.0 { 0.0 } else { 1.0 / (sum + sink.map_or(0.0, |sink| (sink - peak).exp2())) };
    merged.iter_mut().for_each(|value| *value *= inverse);
    let out = problem.out.add(row * size);
    match problem.v.kind {
        CacheType::Q8_0 => q8::restore_order(merged, out),
        CacheType::F16 => out.copy_from_nonoverlapping(merged.as_ptr(), size),
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn max_of(lanes: __m256) -> f32 {
    let four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
}

#[inline]
#[target_feature(enable = "avx2")]
fn sum_of(lanes: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}
