//! Cuts an attention call into items for the threads.

use std::ops::Range;

use super::{Problem, Split};

/// The columns that are unpacked and scored at once.
pub const TILE: usize = 128;

/// The query rows that share an unpacked tile. More would spread its cost further, but waste work at a causal edge.
const SHARED_ROWS: usize = 192;

/// Columns are split into ranges of this length up to 8 such ranges, then into 4 ranges for each doubling. The bounds
/// are the same for every call, and the partial results stay few on a long cache.
const SHORTEST_RANGE: usize = 2 * TILE;

fn range_start(index: usize) -> usize {
    if index < 4 { index * SHORTEST_RANGE } else { (4 + index % 4) * (SHORTEST_RANGE << (index / 4 - 1)) }
}

pub struct Plan<'a> {
    pub problem: &'a Problem,
    pub threads: usize,
    /// Query heads for each KV head.
    pub group: usize,
    pub ranges: usize,
    pub tokens_per_item: usize,
    pub kv_heads_per_item: usize,
}

pub struct Item {
    pub sequence: usize,
    pub kv_heads: Range<usize>,
    pub tokens: Range<usize>,
    pub range: usize,
    pub columns: Range<usize>,
}

impl<'a> Plan<'a> {
    pub fn new(problem: &'a Problem, split: Split, threads: usize) -> Self {
        let group = problem.heads / problem.kv_heads;
        let ranges = match split {
            Split::Rows => 1,
            Split::Columns => (1..).find(|&count| range_start(count) >= problem.columns).unwrap_or(1),
        };
        let wanted_items = 4 * threads;
        let head_items = problem.sequences * problem.kv_heads * ranges;
        let mut token_blocks = problem.tokens.div_ceil((SHARED_ROWS / group).max(1));
        if split == Split::Rows {
            token_blocks = token_blocks.max(wanted_items.div_ceil(head_items).min(problem.tokens * group / 32));
        }
        let tokens_per_item = problem.tokens.div_ceil(token_blocks);
        // A cell's heads lie side by side in the cache, so an item that takes several reads whole cache lines.
        let most_heads = (SHARED_ROWS / (tokens_per_item * group)).min(head_items / wanted_items);
        let head_blocks = problem.kv_heads.div_ceil(most_heads.clamp(1, problem.kv_heads));
        Self {
            problem,
            threads,
            group,
            ranges,
            tokens_per_item,
            kv_heads_per_item: problem.kv_heads.div_ceil(head_blocks),
        }
    }

    pub fn rows_per_item(&self) -> usize {
        self.kv_heads_per_item * self.tokens_per_item * self.group
    }

    pub fn output_rows(&self) -> usize {
        self.problem.sequences * self.problem.tokens * self.problem.heads
    }

    pub fn output_row(&self, sequence: usize, token: usize, head: usize) -> usize {
        (sequence * self.problem.tokens + token) * self.problem.heads + head
    }

    fn token_blocks(&self) -> usize {
        self.problem.tokens.div_ceil(self.tokens_per_item)
    }

    fn head_blocks(&self) -> usize {
        self.problem.kv_heads.div_ceil(self.kv_heads_per_item)
    }

    pub fn items(&self) -> usize {
        self.problem.sequences * self.head_blocks() * self.token_blocks() * self.ranges
    }

    /// Late tokens and far ranges hold the most work, so they come first and the small items fill the gaps.
    pub fn item(&self, index: usize) -> Item {
        let mut rest = self.items() - 1 - index;
        let mut digit = |base: usize| {
            let digit = rest % base;
            rest /= base;
            digit
        };
        let (token_block, range, head_block) =
            (digit(self.token_blocks()), digit(self.ranges), digit(self.head_blocks()));
        let block = |index: usize, size: usize, end: usize| index * size..end.min((index + 1) * size);
        let last_column = if range + 1 == self.ranges { self.problem.columns } else { range_start(range + 1) };
        Item {
            sequence: rest,
            kv_heads: block(head_block, self.kv_heads_per_item, self.problem.kv_heads),
            tokens: block(token_block, self.tokens_per_item, self.problem.tokens),
            range,
            columns: range_start(range)..last_column,
        }
    }
}
