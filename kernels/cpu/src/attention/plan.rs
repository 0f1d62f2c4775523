//! Cuts an attention call into items for the threads.

use std::ops::Range;

use super::order::{Order, Run, range_of};
use super::{Problem, Split, TILE};

/// The query rows that share an unpacked tile. More would spread its cost further, but waste work at a causal edge.
const SHARED_ROWS: usize = 192;

const ITEMS_PER_THREAD: usize = 4;

/// What the work buffer has room for. It follows from the shapes alone.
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
        Self {
            problem,
            threads,
            group,
            tokens_per_item: (SHARED_ROWS / group).clamp(1, problem.tokens),
            rows_per_item: SHARED_ROWS.max(group).min(problem.tokens * problem.heads),
            ranges: if split == Split::Columns { range_of(problem.columns / TILE) + 2 } else { 0 },
        }
    }

    pub fn output_rows(&self) -> usize {
        self.problem.sequences * self.problem.tokens * self.problem.heads
    }

    pub fn output_row(&self, sequence: usize, token: usize, head: usize) -> usize {
        (sequence * self.problem.tokens + token) * self.problem.heads + head
    }
}

pub struct Plan<'a> {
    pub limits: Limits<'a>,
    pub order: &'a Order,
    /// Whether an item takes one range, and leaves its result to be merged later.
    pub shares_ranges: bool,
    tokens_per_item: usize,
    heads_per_item: usize,
    /// For each run, the items up to and with its own.
    ends: Vec<usize>,
}

pub struct Item<'a> {
    pub run: &'a Run,
    /// Whole groups, or a part of one.
    pub heads: Range<usize>,
    pub tokens: Range<usize>,
    pub ranges: Range<usize>,
}

impl<'a> Plan<'a> {
    pub fn new(limits: Limits<'a>, order: &'a Order) -> Self {
        let (problem, group, wanted) = (limits.problem, limits.group, ITEMS_PER_THREAD * limits.threads);
        let fits = order.runs.iter().all(|run| run.ranges.len() <= limits.ranges);
        let shares_ranges = fits && limits.threads > 1 && order.runs.iter().any(|run| run.ranges.len() > 1);
        let parts: usize = order.runs.iter().map(|run| if shares_ranges { run.ranges.len() } else { 1 }).sum();
        let head_items = parts * problem.kv_heads;
        let longest = order.runs.iter().map(|run| run.tokens.len()).max().unwrap_or(1);
        let token_blocks =
            longest.div_ceil(limits.tokens_per_item).max(wanted.div_ceil(head_items).min(longest * group / 32));
        let tokens_per_item = longest.div_ceil(token_blocks);
        // A cell's heads lie side by side in the cache, so an item that takes several reads whole cache lines.
        let most_groups = (SHARED_ROWS / (tokens_per_item * group)).min(head_items / wanted).clamp(1, problem.kv_heads);
        // Where threads would else stay idle, they share even a group, and each unpacks its tiles.
        let group_parts = (1..=group).rev().find(|parts| {
            group.is_multiple_of(*parts) && parts * head_items * longest.div_ceil(tokens_per_item) <= limits.threads
        });
        let heads_per_item =
            group / group_parts.unwrap_or(1) * problem.kv_heads.div_ceil(problem.kv_heads.div_ceil(most_groups));
        let mut plan = Self { limits, order, shares_ranges, tokens_per_item, heads_per_item, ends: Vec::new() };
        for run in &order.runs {
            plan.ends.push(plan.items() + plan.counts(run).iter().product::<usize>());
        }
        plan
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
        self.ends.last().copied().unwrap_or(0)
    }

    /// Late tokens and far ranges hold the most work, so they come first and the small items fill the gaps.
    pub fn item(&self, index: usize) -> Item<'a> {
        let owner = self.ends.partition_point(|end| *end <= index);
        let (run, from_end) = (&self.order.runs[owner], self.ends[owner] - 1 - index);
        let [token_blocks, ranges, _] = self.counts(run);
        let block = |index: usize, size: usize, all: Range<usize>| {
            all.start + index * size..all.end.min(all.start + (index + 1) * size)
        };
        let range = from_end / token_blocks % ranges;
        Item {
            run,
            heads: block(from_end / token_blocks / ranges, self.heads_per_item, 0..self.limits.problem.heads),
            tokens: block(from_end % token_blocks, self.tokens_per_item, run.tokens.clone()),
            ranges: if self.shares_ranges { range..range + 1 } else { 0..run.ranges.len() },
        }
    }
}
