//! Cuts a group of matmuls into items for the threads: some rows times a pass of tokens.

use std::ops::Range;

use super::operands::{Input, Member};
use super::routing::{FEWEST_IN_PASS, MOST_IN_PASS, Pass};
use crate::drivers::queue::Stealing;
use crate::drivers::team::Team;
use crate::formats::block::GROUP_ROWS;
use crate::microkernels::panel::PANEL_GROUPS;

/// With this many items each, threads of unequal speed still end together.
const ITEMS_PER_THREAD: usize = 8;

/// From this many tokens on, unpacking or transposing the weights is a small part of a panel's work.
fn long_pass(member: &Member) -> usize {
    if member.kind.is_quantized() { 64 } else { 256 }
}

fn parts(members: &[Member], rows: usize) -> usize {
    members.iter().map(|member| member.rows.div_ceil(rows)).sum()
}

/// A narrow matrix has too few rows to share, so its tokens are shared too. Whole panels are faster than long passes.
pub fn longest_pass(members: &[Member], input: &Input, threads: usize) -> usize {
    let for_items_of = |groups| input.products() * parts(members, groups * GROUP_ROWS) / (ITEMS_PER_THREAD * threads);
    let even = for_items_of(PANEL_GROUPS).max(for_items_of(1).min(long_pass(&members[0])));
    even.next_multiple_of(FEWEST_IN_PASS).clamp(FEWEST_IN_PASS, MOST_IN_PASS)
}

pub struct Item<'a> {
    pub pass: &'a Pass,
    /// One, or all.
    pub members: &'a [Member],
    pub rows: Range<usize>,
}

pub struct Schedule<'a> {
    members: &'a [Member],
    passes: &'a [Pass],
    /// How many members an item has: one, or all.
    item_members: usize,
    item_rows: usize,
    items_of_pass: usize,
    stealing: Stealing,
}

impl<'a> Schedule<'a> {
    /// With `joins_members`, all have as many rows, and an item takes the same rows of each.
    pub fn new(members: &'a [Member], passes: &'a [Pass], joins_members: bool, threads: usize) -> Self {
        let products: usize = passes.iter().map(|pass| pass.count).sum();
        let item_members = if joins_members { members.len() } else { 1 };
        let groups = parts(members, GROUP_ROWS) / item_members * passes.len() / (ITEMS_PER_THREAD * threads);
        let is_narrow = products <= 32 * passes.len();
        // One expert may have far more tokens than the others, and its items must not hold up the team.
        let longest = passes.iter().map(|pass| pass.count).max().unwrap_or(1);
        let even_groups = groups * products / (passes.len() * longest);
        // The widest kernels take two groups at a time.
        let item_rows = GROUP_ROWS * (even_groups.min(PANEL_GROUPS) & !1).max(1);
        let is_even = passes.iter().all(|pass| pass.count == passes[0].count);
        Self {
            members,
            passes,
            item_members,
            item_rows,
            items_of_pass: parts(members, item_rows) / item_members,
            stealing: if is_narrow && is_even { Stealing::FromFew } else { Stealing::FromAll },
        }
    }

    fn items(&self) -> usize {
        self.passes.len() * self.items_of_pass
    }

    fn item(&self, index: usize) -> Option<Item<'a>> {
        let (pass, mut part) = (self.passes.get(index / self.items_of_pass)?, index % self.items_of_pass);
        for members in self.members.chunks(self.item_members) {
            let (first, rows) = (part * self.item_rows, members[0].rows);
            if first < rows {
                return Some(Item { pass, members, rows: first..rows.min(first + self.item_rows) });
            }
            part -= rows.div_ceil(self.item_rows);
        }
        None
    }

    /// The items of a thread that [keeps its rows](Team::keeps_rows). They depend on neither the batch nor the other members.
    fn own_items(&self, team: &Team<'_>) -> impl Iterator<Item = Item<'a>> {
        let of_pass = move |pass| {
            self.members.chunks(self.item_members).filter_map(move |members| {
                let groups = team.share(members[0].rows.div_ceil(GROUP_ROWS));
                let rows = GROUP_ROWS * groups.start..members[0].rows.min(GROUP_ROWS * groups.end);
                (!rows.is_empty()).then_some(Item { pass, members, rows })
            })
        };
        self.passes.iter().flat_map(of_pass)
    }

    pub fn first_item(&self, team: &Team<'_>) -> Option<Item<'a>> {
        if team.keeps_rows { self.own_items(team).next() } else { self.item(team.share(self.items()).start) }
    }

    /// Calls `visit` with each of this thread's items, and the one that most likely follows it. Every thread calls this.
    pub fn for_each_item(&self, team: &Team<'_>, mut visit: impl FnMut(Item<'a>, Option<Item<'a>>)) {
        if team.keeps_rows {
            let mut following = self.own_items(team).skip(1);
            return self.own_items(team).for_each(|item| visit(item, following.next()));
        }
        for index in team.items(self.items(), self.stealing) {
            self.item(index).into_iter().for_each(|item| visit(item, self.item(index + 1)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::{null, null_mut};

    use super::*;
    use crate::arena::Arena;
    use crate::drivers::matmul::operands::Routing;
    use crate::drivers::matmul::routing::Sorted;
    use crate::drivers::queue::{Queue, busy_share};
    use crate::formats::weights::{Layout, WeightType};

    fn member(rows: usize) -> Member {
        Member { weights: null(), kind: WeightType::Q4_K, layout: Layout::Rows, rows, out: null_mut() }
    }

    fn busy(rows: usize, input: &Input, threads: usize) -> f64 {
        let (members, mut buffer) = ([member(rows)], vec![0; Arena::measure(|arena| Sorted::new(arena, input))]);
        let sorted = Sorted::new(&mut Arena::new(buffer.as_mut_ptr()), input);
        // SAFETY: the buffer was measured for this input, whose ids name experts.
        let passes = unsafe {
            sorted.fill(input, longest_pass(&members, input, threads));
            sorted.passes()
        };
        let schedule = Schedule::new(&members, passes, false, threads);
        let items = (0..schedule.items()).map(|index| schedule.item(index).unwrap());
        let costs: Vec<usize> = items.map(|item| item.pass.count * item.rows.len()).collect();
        assert_eq!(costs.iter().sum::<usize>(), rows * input.products());
        busy_share(&costs, threads, schedule.stealing)
    }

    #[test]
    fn a_thread_that_keeps_its_rows_has_the_same_in_any_batch() {
        let (members, queue) = ([member(1000), member(1000)], Queue::new(3));
        for (tokens, joins_members) in [(1, true), (8, false), (512, false)] {
            let passes = [Pass::whole(tokens)];
            let schedule = Schedule::new(&members, &passes, joins_members, 3);
            for (index, wanted) in [0..336, 336..672, 672..1000].into_iter().enumerate() {
                let team = Team { index, size: 3, work: null_mut(), barrier: &|| (), queue: &queue, keeps_rows: true };
                let mut found = Vec::new();
                schedule.for_each_item(&team, |item, _| found.extend(item.members.iter().map(|_| item.rows.clone())));
                assert_eq!(found, [wanted.clone(), wanted]);
            }
        }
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
