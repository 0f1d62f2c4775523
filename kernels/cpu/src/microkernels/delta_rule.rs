//! The gated delta rule. A head's state is a square whose row `j` belongs to dimension `j` of the value. For each token:
//!
//! ```text
//! row  ← row * exp(gate)                          one gate, or one for each column
//! row  ← row + key * beta * (value[j] - row · key)
//! out[j] = row · query / √size
//! ```
//!
//! Rows never meet. So an item is a band of them, which stays in the first-level cache through all the tokens.

use super::attention::Rows;
use crate::vector::{Floats, Floats8, LANES, Simd, each, outlined};

const LARGEST_SIZE: usize = 512;
pub const BAND: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct DeltaRule {
    /// Each is f32 rows by head, token and sequence.
    pub queries: Rows,
    pub keys: Rows,
    pub values: Rows,
    pub gates: Rows,
    pub betas: Rows,
    pub has_gate_per_column: bool,
    /// Contiguous, by head and sequence.
    pub states: *const f32,
    /// Contiguous rows by head, token and sequence.
    pub out: *mut f32,
    /// The states after the last token, after the one before, and so on. One set alone may replace `states`.
    pub new_states: *mut f32,
    /// How many such sets of states there is space for.
    pub snapshots: usize,
    pub size: usize,
    pub heads: usize,
    /// Of the queries and keys; the value's heads wrap around at it.
    pub key_heads: usize,
    pub tokens: usize,
    pub sequences: usize,
}

impl DeltaRule {
    pub fn takes_size(size: usize) -> bool {
        (1..=LARGEST_SIZE).contains(&size) && size.is_multiple_of(LANES)
    }
}

/// `state` counts heads through all sequences.
pub unsafe fn run_band<S: Simd>(rule: &DeltaRule, state: usize, first_row: usize) {
    outlined!(S, walk_tokens::<S>(rule, state, first_row));
}

/// One token's inputs for one head.
struct Step {
    query: *const f32,
    key: *const f32,
    decays: *const f32,
    beta: f32,
}

#[inline(always)]
unsafe fn walk_tokens<S: Simd>(rule: &DeltaRule, state: usize, first_row: usize) {
    let DeltaRule { size, heads, tokens, sequences, .. } = *rule;
    let (sequence, head, rows) = (state / heads, state % heads, BAND.min(size - first_row));
    let offset = (state * size + first_row) * size;
    let snapshot = |back: usize| rule.new_states.add(back * size * sequences * heads * size + offset);
    let (mut from, mut decays, scale) = (rule.states.add(offset), [0.0; LARGEST_SIZE], 1.0 / (size as f32).sqrt());
    for token in 0..tokens {
        let at = |rows: &Rows, head: usize| rows.at(head, token, sequence).cast::<f32>();
        let gates = at(&rule.gates, head);
        if rule.has_gate_per_column {
            (0..size).for_each(|column| decays[column] = (*gates.add(column)).exp());
        } else {
            decays[..size].fill((*gates).exp());
        }
        let (query, key) = (at(&rule.queries, head % rule.key_heads), at(&rule.keys, head % rule.key_heads));
        let step = Step { query, key, decays: decays.as_ptr(), beta: *at(&rule.betas, head) };
        // Tokens too early for a snapshot of their own work in the oldest.
        let to = snapshot((tokens - 1 - token).min(rule.snapshots - 1));
        let values = at(&rule.values, head).add(first_row).cast::<[f32; 4]>();
        let out = rule.out.add(((sequence * tokens + token) * heads + head) * size + first_row).cast::<[f32; 4]>();
        // Two passes, so that one group's sums across lanes overlap the next group's work.
        let mut deltas = [[0.0; 4]; BAND / 4];
        for four in 0..rows / 4 {
            let (recalled, values) = (recall::<S>(&step, from.add(4 * four * size), size), values.add(four).read());
            deltas[four] = std::array::from_fn(|row| (values[row] - recalled[row]) * step.beta);
        }
        for four in 0..rows / 4 {
            let sums = update::<S>(&step, deltas[four], from.add(4 * four * size), to.add(4 * four * size), size);
            out.add(four).write(sums.map(|sum| sum * scale));
        }
        from = to;
    }
}

#[inline(always)]
unsafe fn sums<S: Simd>(each: [S::Floats; 4]) -> [f32; 4] {
    Floats8::sums(each!(row in [0, 1, 2, 3] => {
        let [low, high] = S::halves(each[row]);
        low.plus(high)
    }))
}

/// Four decayed rows times the key.
#[inline(always)]
unsafe fn recall<S: Simd>(step: &Step, rows: *const f32, size: usize) -> [f32; 4] {
    let mut products = [S::Floats::splat(0.0); 4];
    for at in (0..size).step_by(LANES) {
        let key = S::Floats::load(step.key.add(at)).times(S::Floats::load(step.decays.add(at)));
        for row in 0..4 {
            products[row] = S::Floats::load(rows.add(row * size + at)).mul_add(key, products[row]);
        }
    }
    sums::<S>(products)
}

/// Writes four new rows, and returns them times the query.
#[inline(always)]
unsafe fn update<S: Simd>(step: &Step, deltas: [f32; 4], from: *const f32, to: *mut f32, size: usize) -> [f32; 4] {
    let mut products = [S::Floats::splat(0.0); 4];
    for first in [0, 2] {
        for at in (0..size).step_by(LANES) {
            let (key, decays, query) = (
                S::Floats::load(step.key.add(at)),
                S::Floats::load(step.decays.add(at)),
                S::Floats::load(step.query.add(at)),
            );
            for row in first..first + 2 {
                let new = key
                    .mul_add(S::Floats::splat(deltas[row]), S::Floats::load(from.add(row * size + at)).times(decays));
                new.store(to.add(row * size + at));
                products[row] = new.mul_add(query, products[row]);
            }
        }
    }
    sums::<S>(products)
}
