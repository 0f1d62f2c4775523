//! How long some work will take a side, and how large a timed batch may be, from the speeds seen so far.

/// Stock's attention takes a slower kernel for fewer tokens, so a smaller batch would flatter us.
pub const SMALLEST_BATCH: usize = 64;
/// The server's own ubatch.
const LARGEST_BATCH: usize = 512;

/// Stock gets this long for one batch. It does not grow with the budget, so that a longer run measures the same thing.
const BATCH_SECONDS: f64 = 3.0;
const MOST_BATCHES_IN_BUDGET: f64 = 60.0;

/// Until a depth has been timed, each so many tokens in the cache are taken to cost as much as the weights do.
const ASSUMED_DOUBLING_DEPTH: f64 = 3072.0;
/// Under this depth, the difference from an empty cache is mostly noise.
const LEAST_TELLING_DEPTH: usize = 2048;

/// Tokens per second, for the prompt and for generation.
pub type Rates = [f64; 2];

/// One side's speed.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// What a process takes beside its work, which is mostly to load the model.
    pub start_seconds: f64,
    pub empty: Rates,
    pub deep: Option<(usize, Rates)>,
}

impl Pace {
    /// The seconds that a token takes. They grow linearly with the depth.
    fn token_seconds(&self, depth: usize) -> [f64; 2] {
        [0, 1].map(|kind| {
            let empty = self.empty[kind].recip();
            let slope = match self.deep {
                Some((at, rates)) if at >= LEAST_TELLING_DEPTH => (rates[kind].recip() - empty).max(0.0) / at as f64,
                _ => empty / ASSUMED_DOUBLING_DEPTH,
            };
            empty + slope * depth as f64
        })
    }

    /// For a process that reads `read` tokens on top of `depth`, and then generates.
    pub fn seconds(&self, depth: usize, read: usize, generated: usize) -> f64 {
        self.start_seconds
            + read as f64 * self.token_seconds(depth + read / 2)[0]
            + generated as f64 * self.token_seconds(depth + read)[1]
    }

    pub fn batch(&self, depth: usize, budget_seconds: f64) -> usize {
        let seconds = BATCH_SECONDS.min(budget_seconds / MOST_BATCHES_IN_BUDGET);
        let tokens = (seconds / self.token_seconds(depth)[0]) as usize;
        (tokens / SMALLEST_BATCH * SMALLEST_BATCH).clamp(SMALLEST_BATCH, LARGEST_BATCH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(prompt: f64, deep: Option<(usize, Rates)>) -> Pace {
        Pace { start_seconds: 2.0, empty: [prompt, 20.0], deep }
    }

    #[test]
    fn a_batch_follows_the_machine_and_only_a_short_budget() {
        let batches = [2.0, 100.0, 5000.0].map(|prompt| pace(prompt, None).batch(0, 180.0));
        assert_eq!(batches, [64, 256, 512]);
        assert_eq!([60.0, 3600.0].map(|budget| pace(100.0, None).batch(0, budget)), [64, 256]);
        assert_eq!(pace(200.0, None).batch(6144, 180.0), 192);
    }

    #[test]
    fn a_long_prompt_is_priced_at_its_mean_depth_and_the_reply_at_its_end() {
        // At a depth of 3000 a token of the prompt takes 0.02 s, and at 6000 a generated one takes 0.1 s.
        let seconds = pace(100.0, Some((6000, [100.0 / 3.0, 10.0]))).seconds(0, 6000, 100);
        assert!((seconds - (2.0 + 120.0 + 10.0)).abs() < 1e-9, "{seconds}");
    }

    #[test]
    fn noise_at_a_small_depth_is_not_extrapolated_and_depth_is_never_a_gain() {
        let seconds = |deep| pace(100.0, deep).seconds(6000, 100, 0);
        assert_eq!(seconds(Some((32, [50.0, 10.0]))), seconds(None));
        assert_eq!(seconds(Some((6000, [120.0, 25.0]))), 3.0);
    }
}
