//! Cuts an attention call into items for the threads.

use std::ops::Range;

use super::order::{Order, Run, range_of};
use crate::drivers::queue::Stealing;
use crate::microkernels::attention::mask::Token;
use crate::microkernels::attention::{Problem, TILE};

/// The query rows that share an unpacked tile. More would spread its cost further, but waste work at a causal edge.
const SHARED_ROWS: usize = 384;

/// With fewer rows than this, an item spends much of its time on unpacking.
const ENOUGH_ROWS: usize = 32;
const FEWEST_ROWS: usize = 8;

const ITEMS_PER_THREAD: usize = 4;

/// How threads may share a call. Both give the same bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// By heads and tokens, for prefill.
    Rows,
    /// Also by ranges of positions, for batches that have too few rows to share.
    Columns,
}

/// What the work buffer has space for. It follows from the shapes alone.
pub struct Limits<'a> {
    pub problem: &'a Problem,
    pub threads: usize,
    /// Query heads for each KV head.
    pub group: usize,
    pub tokens_per_item: usize,
    pub rows_per_item: usize,
    /// The most ranges of a row that threads can share; 0 where they share none.
    pub ranges: usize,
}

impl<'a> Limits<'a> {
    pub fn new(problem: &'a Problem, split: Split, threads: usize) -> Self {
        let group = problem.heads / problem.kv_heads;
        let tokens = problem.sequences * problem.tokens;
        let has_few_rows = tokens * problem.heads <= ENOUGH_ROWS * ITEMS_PER_THREAD * threads;
        Self {
            problem,
            threads,
            group,
            tokens_per_item: (SHARED_ROWS / group).clamp(1, tokens),
            rows_per_item: SHARED_ROWS.max(group).min(tokens * problem.heads),
            ranges: if split == Split::Columns && has_few_rows { range_of(problem.columns / TILE) + 2 } else { 0 },
        }
    }

    pub fn output_rows(&self) -> usize {
        self.problem.sequences * self.problem.tokens * self.problem.heads
    }

    pub fn output_row(&self, token: &Token, head: usize) -> usize {
        (token.sequence * self.problem.tokens + token.index) * self.problem.heads + head
    }
}

pub struct Schedule<'a> {
    pub limits: Limits<'a>,
    pub order: &'a Order,
    /// Whether an item takes one range, and leaves its result to be merged later.
    pub shares_ranges: bool,
    tokens_per_item: usize,
    heads_per_item: usize,
}

pub struct Item<'a> {
    pub run: &'a Run,
    /// Whole groups, or a part of one.
    pub heads: Range<usize>,
    pub tokens: &'a [Token],
    pub ranges: Range<usize>,
}

impl<'a> Schedule<'a> {
    pub fn new(limits: Limits<'a>, order: &'a Order) -> Self {
        let (problem, group, wanted) = (limits.problem, limits.group, ITEMS_PER_THREAD * limits.threads);
        let fits = order.runs.iter().all(|run| run.ranges.len() <= limits.ranges);
        let shares_ranges = fits && limits.threads > 1 && order.runs.iter().any(|run| run.ranges.len() > 1);
        let parts: usize = order.runs.iter().map(|run| if shares_ranges { run.ranges.len() } else { 1 }).sum();
        let head_items = parts * problem.kv_heads;
        let longest = order.runs.iter().map(|run| run.tokens.len()).max().unwrap_or(1);
        let token_blocks = longest
            .div_ceil(limits.tokens_per_item)
            .max(wanted.div_ceil(head_items).min(longest * group / ENOUGH_ROWS));
        let tokens_per_item = longest.div_ceil(token_blocks);
        // A cell's heads lie side by side in the cache, so an item that takes several reads whole cache lines.
        let most_groups = (SHARED_ROWS / (tokens_per_item * group)).min(head_items / wanted).clamp(1, problem.kv_heads);
        // Where there are still too few items, threads share even a group, and each unpacks its tiles.
        let items = head_items * longest.div_ceil(tokens_per_item);
        let is_worthwhile = |parts: &usize| {
            let is_wanted = parts * items <= 2 * wanted && tokens_per_item * group / parts >= FEWEST_ROWS;
            group.is_multiple_of(*parts) && (is_wanted || parts * items <= limits.threads)
        };
        let group_parts =
            if most_groups > 1 || items >= wanted { 1 } else { (1..=group).rfind(is_worthwhile).unwrap_or(1) };
        let heads_per_item = group / group_parts * problem.kv_heads.div_ceil(problem.kv_heads.div_ceil(most_groups));
        Self { limits, order, shares_ranges, tokens_per_item, heads_per_item }
    }

    /// A run's blocks of tokens, of ranges and of heads.
    fn counts(&self, run: &Run) -> [usize; 3] {
        let ranges = if self.shares_ranges { run.ranges.len() } else { 1 };
        [
            run.tokens.len().div_ceil(self.tokens_per_item),
            ranges,
            self.limits.problem.heads.div_ceil(self.heads_per_item),
        ]
    }

    pub fn items(&self) -> usize {
        self.order.runs.iter().map(|run| self.counts(run).iter().product::<usize>()).sum()
    }

    /// One sequence's items for a few tokens cost about the same, unless they take ranges, which differ in length.
    pub fn stealing(&self) -> Stealing {
        let is_even = self.order.runs.len() == 1 && !self.shares_ranges;
        if is_even { Stealing::for_tokens(self.limits.problem.tokens) } else { Stealing::FromAll }
    }

    /// Late tokens and far ranges hold the most work, so they come first and the small items fill the gaps.
    pub fn item(&self, index: usize) -> Item<'a> {
        let mut end = 0;
        let ends_later = |run: &&Run| {
            end += self.counts(run).iter().product::<usize>();
            end > index
        };
        let run = self.order.runs.iter().find(ends_later).expect("the index is below the count of items");
        let from_end = end - 1 - index;
        let [token_blocks, ranges, _] = self.counts(run);
        let block = |index: usize, size: usize, all: usize| index * size..all.min((index + 1) * size);
        let range = from_end / token_blocks % ranges;
        Item {
            run,
            heads: block(from_end / token_blocks / ranges, self.heads_per_item, self.limits.problem.heads),
            tokens: &run.tokens[block(from_end % token_blocks, self.tokens_per_item, run.tokens.len())],
            ranges: if self.shares_ranges { range..range + 1 } else { 0..run.ranges.len() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::queue::busy_share;
    use crate::formats::caches::CacheType;
    use crate::microkernels::attention::{Cache, Rows};

    /// For 32 heads that share one KV head.
    fn problem(tokens: usize, columns: usize) -> Problem {
        let rows = Rows { data: std::ptr::null(), strides: [0; 3] };
        let cache = Cache { rows, kind: CacheType::Q8_0, head_size: 128 };
        Problem {
            q: rows,
            k: cache,
            v: cache,
            mask: None,
            mask_sequences: 1,
            kv_rows: None,
            sinks: None,
            out: std::ptr::null_mut(),
            tokens,
            columns,
            heads: 32,
            kv_heads: 1,
            sequences: 1,
            kv_sequences: 1,
            scale: 1.0,
            softcap: 0.0,
            max_bias: 0.0,
            may_round: false,
        }
    }

    fn busy(tokens: usize, columns: usize, split: Split, threads: usize) -> f64 {
        let problem = problem(tokens, columns);
        let order = Order::by_columns(&problem);
        let schedule = Schedule::new(Limits::new(&problem, split, threads), &order);
        let cost = |item: Item<'_>| {
            item.heads.len() * item.tokens.len() * item.run.ranges[item.ranges].iter().map(Range::len).sum::<usize>()
        };
        let costs: Vec<usize> = (0..schedule.items()).map(|index| cost(schedule.item(index))).collect();
        assert_eq!(costs.iter().sum::<usize>(), 32 * tokens * columns / TILE);
        busy_share(&costs, threads, schedule.stealing())
    }

    #[test]
    fn a_prefix_that_four_clients_share_is_read_once() {
        const PREFIX: usize = 16384;
        // Each client lists the prefix, and then a tile of its own.
        let own = |client: usize| (0..PREFIX).chain(PREFIX + client * TILE..).take(PREFIX + TILE);
        let cells: Vec<i32> = (0..4).flat_map(own).map(|cell| cell as i32).collect();
        let kv_rows = Some(Rows { data: cells.as_ptr().cast(), strides: [4 * (PREFIX + TILE), 0, 0] });
        let problem = Problem { sequences: 4, kv_heads: 4, kv_rows, ..problem(1, PREFIX + TILE) };
        let positions: Vec<u64> = (0..4).flat_map(|_| 0..problem.columns as u64).map(|at| at << 32).collect();
        // SAFETY: there is no mask, and `kv_rows` was made for this shape.
        let order = unsafe { Order::by_positions(&problem, &positions, &[0, 1, 2, 3]) };
        for threads in [2, 8, 32] {
            let schedule = Schedule::new(Limits::new(&problem, Split::Columns, threads), &order);
            let tiles = |item: &Item<'_>| item.run.ranges[item.ranges.clone()].iter().map(Range::len).sum::<usize>();
            let reads = (0..schedule.items())
                .map(|index| schedule.item(index))
                .map(|item| tiles(&item) * item.heads.len().div_ceil(8));
            assert_eq!(reads.sum::<usize>(), 4 * (PREFIX / TILE + 4), "{threads} threads");
        }
    }

    #[test]
    fn unequal_threads_stay_busy_on_a_single_kv_head() {
        for threads in [8, 12, 24, 64, 128] {
            for (tokens, split) in [(1, Split::Columns), (8, Split::Columns), (512, Split::Rows)] {
                // A few rows have too little work to cut finely for more threads.
                let least = if threads <= 24 || split == Split::Rows { 0.8 } else { 0.5 };
                let busy = busy(tokens, 32768, split, threads);
                assert!(busy >= least, "{busy:.2} for {tokens} tokens and {threads} threads");
            }
        }
    }
}
