//! Mamba-2's selective scan. A head's state has a row for each of its channels. For each token:
//!
//! ```text
//! step   = softplus(dt)
//! row    ← row * exp(step * A) + B * (step * x[j])
//! out[j] = row · C
//! ```
//!
//! Rows never meet. So an item is a band of them, which stays in the first-level cache through all the tokens.

use super::attention::Rows;
use super::prefetcher::LINE;
use crate::vector::{Floats, Floats8, LANES, Simd, each, outlined, prefetch};

pub const BAND: usize = 32;
/// The rows that share a load of B and C.
const ROWS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub struct SelectiveScan {
    /// f32 rows by head, token and sequence.
    pub x: Rows,
    /// One f32 for each head, token and sequence.
    pub dt: Rows,
    /// One for each head.
    pub a: *const f32,
    /// Each is f32 rows by group of heads, token and sequence.
    pub b: Rows,
    pub c: Rows,
    /// Contiguous sets, each with a state for every head.
    pub states: *const f32,
    /// For each sequence, the set that it starts from.
    pub ids: *const i32,
    /// Contiguous rows by head, token and sequence.
    pub out: *mut f32,
    /// Each sequence's set after the last token, then those after the one before, and so on.
    pub new_states: *mut f32,
    /// For how many tokens `new_states` has space.
    pub snapshots: usize,
    /// The length of a state's rows.
    pub size: usize,
    /// Of one head.
    pub channels: usize,
    pub heads: usize,
    /// They divide the heads.
    pub groups: usize,
    pub tokens: usize,
    pub sequences: usize,
}

impl SelectiveScan {
    pub fn takes(size: usize, channels: usize) -> bool {
        size.is_multiple_of(LANES) && channels.is_multiple_of(ROWS)
    }
}

/// `state` counts heads through all sequences.
pub unsafe fn run_band<S: Simd>(scan: &SelectiveScan, state: usize, first_row: usize) {
    let SelectiveScan { size, channels, heads, tokens, .. } = *scan;
    let (head, sequence, rows) = (state % heads, state / heads, BAND.min(channels - first_row));
    let band_of = |set: usize| ((set * heads + head) * channels + first_row) * size;
    let (mut from, band) =
        (scan.states.add(band_of(*scan.ids.add(sequence) as usize)), scan.new_states.add(band_of(sequence)));
    let group = head / (heads / scan.groups);
    let inputs = |token: usize| {
        let (x, dt) = (scan.x.at(head, token, sequence).add(4 * first_row), scan.dt.at(head, token, sequence));
        [x, dt, scan.b.at(group, token, sequence), scan.c.at(group, token, sequence)].map(<*const u8>::cast::<f32>)
    };
    let output = |token: usize| scan.out.add(((sequence * tokens + token) * heads + head) * channels + first_row);
    outlined!(S, {
        for token in 0..tokens {
            // A token's inputs lie far from the last one's.
            let later = (token + 2).min(tokens - 1);
            for (start, floats) in
                inputs(later).into_iter().zip([rows, 1, size, size]).chain([(output(later).cast_const(), rows)])
            {
                (0..4 * floats).step_by(LINE).for_each(|offset| prefetch(start.byte_add(offset).cast()));
            }
            let [x, dt, b, c] = inputs(token);
            let step = if *dt > 20.0 { *dt } else { (*dt).exp().ln_1p() };
            let decay = (step * *scan.a.add(head)).exp();
            for row in (0..rows).step_by(ROWS) {
                let gains = each!(at in [0, 1, 2, 3] => step * *x.add(row + at));
                let results = update_rows::<S>(from.add(row * size), band.add(row * size), size, decay, gains, [b, c]);
                output(token).add(row).cast::<[f32; ROWS]>().write_unaligned(results);
            }
            from = band;
            let back = tokens - 1 - token;
            if (1..scan.snapshots).contains(&back) {
                scan.new_states
                    .add(band_of(back * scan.sequences + sequence))
                    .copy_from_nonoverlapping(band, rows * size);
            }
        }
    })
}

/// Returns the new rows' dot products with C.
#[inline(always)]
unsafe fn update_rows<S: Simd>(
    from: *const f32,
    to: *mut f32,
    size: usize,
    decay: f32,
    gains: [f32; ROWS],
    [b, c]: [*const f32; 2],
) -> [f32; ROWS] {
    let mut sums = [S::Floats::splat(0.0); ROWS];
    for column in (0..size).step_by(LANES) {
        let (b, c) = (S::Floats::load(b.add(column)), S::Floats::load(c.add(column)));
        for row in 0..ROWS {
            let at = row * size + column;
            let state = S::Floats::load(from.add(at)).mul_add(S::Floats::splat(decay), b.scaled(gains[row]));
            state.store(to.add(at));
            sums[row] = state.mul_add(c, sums[row]);
        }
    }
    Floats8::sums(each!(row in [0, 1, 2, 3] => {
        let [low, high] = S::halves(sums[row]);
        low.plus(high)
    }))
}
