//! What a step costs, measured from the server's own steps. Draft widths and chunk sizes both come from here.
//!
//! Narrow and wide steps run on different kernels, and may run on different devices, so each has a fit of its own.

mod narrow;
mod wide;

pub use narrow::{DraftCosts, MOST_DRAFT_ROWS};

use crate::StepResult;

/// A step should take this long, which keeps a stream's pauses under half a second.
const STEP_SECONDS: f64 = 0.42;
/// The fewest rows that reach the prefill kernels.
const FEWEST_ROWS: usize = MOST_DRAFT_ROWS + 1;
/// A chunk has at most this many times the rows of the widest step that has been timed.
const MOST_GROWTH: usize = 4;

pub struct Costs {
    ubatch: usize,
    narrow: Option<narrow::Filter>,
    wide: Option<wide::Fit>,
}

/// The kernels work on whole tiles of rows.
fn tile_of(rows: usize) -> usize {
    match rows {
        ..64 => 4,
        64..128 => 8,
        _ => 16,
    }
}

impl Costs {
    pub fn new(ubatch: usize) -> Self {
        Self { ubatch, narrow: None, wide: None }
    }

    pub fn of_drafts(&self) -> Option<DraftCosts> {
        self.narrow.as_ref().map(narrow::Filter::costs)
    }

    pub fn observe(&mut self, step: &StepResult) {
        if let Some(narrow) = self.narrow.as_mut().filter(|_| step.prompt_rows > 0) {
            narrow.expect_change();
        }
        if !step.is_timed || step.seconds <= 0.0 {
            return;
        }
        if step.rows >= FEWEST_ROWS {
            let (decode, ubatch) = (self.of_drafts().map(|costs| costs.of(1)), self.ubatch);
            self.wide.get_or_insert_with(|| wide::Fit::new(step, decode, ubatch)).record(step);
        } else if step.prompt_rows == 0 && step.rows > 0 {
            self.narrow.get_or_insert_with(narrow::Filter::new).record(step.rows, step.seconds);
        }
    }

    /// The time of reading so many tokens in whole ubatches; `None` until a wide step has been timed.
    pub fn of_reading(&self, tokens: usize, depth: usize) -> Option<f64> {
        self.wide.as_ref().map(|fit| fit.seconds(tokens, depth as f64))
    }

    /// The most rows of a prompt that one step reads in so many seconds, as far as steps have been timed.
    pub fn rows_within(&self, seconds: f64, depth: usize) -> usize {
        let of_fit = |fit: &wide::Fit| {
            let rows = ((seconds - fit.fixed()) / fit.per_row(depth as f64)) as usize;
            rows.min(self.ubatch).min(MOST_GROWTH * fit.widest)
        };
        let narrow = || self.of_drafts().and_then(|costs| (1..FEWEST_ROWS).rfind(|rows| costs.of(*rows) <= seconds));
        self.wide.as_ref().map(of_fit).filter(|rows| *rows >= FEWEST_ROWS).or_else(narrow).unwrap_or(0)
    }

    /// The rows of a step that reads prompts at `depth` beside `others` rows of replies. It is as short as a stream would
    /// like, unless the steps' fixed part would then slow the prompts by more than `overhead`, as a share of their time.
    pub fn chunk(&self, depth: usize, others: usize, overhead: f64) -> usize {
        let Some(fit) = &self.wide else { return FEWEST_ROWS };
        let (fixed, per_row) = (fit.fixed(), fit.per_row(depth as f64));
        let whole = fixed / self.ubatch as f64 + per_row;
        let brief = match ((STEP_SECONDS - fixed) / per_row) as usize {
            rows if rows <= self.ubatch => rows,
            _ => ((STEP_SECONDS / whole) as usize / self.ubatch).max(1) * self.ubatch,
        };
        let efficient = (fixed + others as f64 * per_row) / ((1.0 + overhead) * whole - per_row);
        let efficient = (efficient as usize).saturating_add(1 + others);
        // Where the fixed part is most of a step, a smaller one would hardly shorten the pause.
        let is_mostly_fixed = efficient >= self.ubatch / 4 * 3;
        let efficient = if is_mostly_fixed { self.ubatch } else { efficient.next_multiple_of(4) };
        let rows = (brief / tile_of(brief) * tile_of(brief)).max(efficient).max(FEWEST_ROWS);
        // Steps of one size cannot tell the fixed part from the rows' part, so while that is in doubt they vary.
        let must_vary = fit.is_uncertain(rows, depth as f64) && fit.last_rows.abs_diff(rows) < rows / 4;
        let rows = match must_vary {
            true if rows >= 3 * FEWEST_ROWS / 2 && 2.0 * fixed < per_row * rows as f64 => (rows / 2).max(FEWEST_ROWS),
            true if rows < 3 * FEWEST_ROWS / 2 => 3 * FEWEST_ROWS / 2,
            true if rows < self.ubatch => (rows * 3 / 2).min(self.ubatch.max(FEWEST_ROWS)),
            _ => rows,
        };
        rows.min(MOST_GROWTH * fit.widest)
    }
}
