//! Cuts a group of matmuls into items for the threads: a panel of rows times a pass of tokens.

use std::ops::Range;

use super::routing::{FEWEST_IN_PASS, MOST_IN_PASS, Pass};
use super::tile::ROWS;
use super::{Input, Member};

/// The most tiles that lie in the first-level cache while the tokens pass.
pub const PANEL_TILES: usize = 3;

/// With this many items each, threads of unequal speed still end together.
const ITEMS_PER_THREAD: usize = 8;

fn panels(members: &[Member], panel_rows: usize) -> usize {
    members.iter().map(|member| member.rows.div_ceil(panel_rows)).sum()
}

/// A narrow matrix has too few rows to share, so its tokens are shared too.
pub fn longest_pass(members: &[Member], input: &Input, threads: usize) -> usize {
    let even = input.products() * panels(members, ROWS) / (ITEMS_PER_THREAD * threads);
    even.next_multiple_of(FEWEST_IN_PASS).clamp(FEWEST_IN_PASS, MOST_IN_PASS)
}

pub struct Schedule<'a> {
    members: &'a [Member],
    passes: &'a [Pass],
    panel_rows: usize,
    /// Of one pass.
    panels: usize,
}

impl<'a> Schedule<'a> {
    pub fn new(members: &'a [Member], input: &Input, passes: &'a [Pass], threads: usize) -> Self {
        // Few tokens stay in the cache anyway, and a small matrix needs small panels to keep every thread busy.
        let is_narrow = input.products() <= 32 * passes.len();
        let tiles = if is_narrow { 1 } else { panels(members, ROWS) * passes.len() / (ITEMS_PER_THREAD * threads) };
        let panel_rows = ROWS * tiles.clamp(1, PANEL_TILES);
        Self { members, passes, panel_rows, panels: panels(members, panel_rows) }
    }

    pub fn items(&self) -> usize {
        self.passes.len() * self.panels
    }

    pub fn item(&self, index: usize) -> Option<(&'a Pass, &'a Member, Range<usize>)> {
        let (pass, mut first) = (self.passes.get(index / self.panels)?, index % self.panels * self.panel_rows);
        for member in self.members {
            if first < member.rows {
                return Some((pass, member, first..member.rows.min(first + self.panel_rows)));
            }
            first -= member.rows.next_multiple_of(self.panel_rows);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::{null, null_mut};

    use super::*;
    use crate::matmul::routing::Sorted;
    use crate::matmul::{Layout, Routing, WeightType};
    use crate::team::{Carver, busy_share};

    fn busy(rows: usize, input: &Input, threads: usize) -> f64 {
        let members = [Member { weights: null(), kind: WeightType::Q4_K, layout: Layout::Rows, rows, out: null_mut() }];
        let mut room = vec![0; Carver::measure(|carver| Sorted::carve(carver, input))];
        let sorted = Sorted::carve(&mut Carver::new(room.as_mut_ptr()), input);
        // SAFETY: the room was measured for this input, whose ids name experts.
        let passes = unsafe {
            sorted.fill(input, longest_pass(&members, input, threads));
            sorted.passes()
        };
        let schedule = Schedule::new(&members, input, passes, threads);
        let items = (0..schedule.items()).map(|index| schedule.item(index).unwrap());
        let costs: Vec<usize> = items.map(|(pass, _, rows)| pass.count * rows.len()).collect();
        assert_eq!(costs.iter().sum::<usize>(), rows * input.products());
        busy_share(&costs, threads)
    }

    #[test]
    fn unequal_threads_stay_busy_on_wide_narrow_and_expert_matmuls() {
        // Every token chooses expert 0.
        let ids: Vec<i32> = (0..512 * 8).map(|at| if at % 8 == 0 { 0 } else { 1 + at * 7 % 255 }).collect();
        let experts = |tokens: usize| Input {
            counts: [1, tokens, 1],
            routing: Routing::Experts { ids: ids.as_ptr(), stride: 32, used: 8, experts: 256 },
            ..Input::dense(null(), 2048, 1)
        };
        let dense = |tokens: usize| Input::dense(null(), 2048, tokens);
        let cases =
            [(16384, dense(1)), (4096, dense(512)), (128, dense(2048)), (2048, experts(1)), (512, experts(512))];
        for threads in [8, 12, 24, 64, 128] {
            for (rows, input) in &cases {
                let busy = busy(*rows, input, threads);
                assert!(busy >= 0.8, "{busy:.2} for {rows} rows, {} products and {threads} threads", input.products());
            }
        }
    }
}
