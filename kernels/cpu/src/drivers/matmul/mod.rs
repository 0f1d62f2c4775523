//! Weights of any type times f32 tokens: dense matmuls, stacks of them, and the experts of a mixture.
//!
//! 1. `routing` sorts the products by the matrix that they use, and each token is converted once, to int8 for quantized weights.
//! 2. `schedule` cuts the rows into items, which the threads take from the queue.
//! 3. `panels` sends an item's rows through the microkernels that the table chooses.
//!
//! Integer sums are exact and floats are added in one fixed order, so a token's bits depend on neither the batch, the
//! threads, the weights' layout nor the instruction set.

mod operands;
mod panels;
mod routing;
mod schedule;

use std::cell::Cell;
use std::ops::Range;

pub use self::operands::{Input, Member, Routing, Supply};
use self::panels::Scratch;
use self::routing::{Pass, Sorted};
use self::schedule::{Item, Schedule};
use super::team::Team;
use crate::arena::Arena;
pub use crate::formats::block::GROUP_ROWS;
use crate::formats::format::SUPERBLOCK_COLUMNS;
use crate::formats::weights::InputType;
pub use crate::formats::weights::{Layout, WeightType};
use crate::isa::Isa;
use crate::microkernels::floats;
use crate::microkernels::packing::{self, Source};
use crate::microkernels::panel::Panel;
use crate::microkernels::prefetcher::{LINE, Prefetcher};
use crate::microkernels::unpacked::Token;
use crate::table::{Method, Table};
use crate::vector::prefetch_far;

/// How far ahead of its work a thread prefetches packed weights, which it reads in one stream. A kernel starts a
/// superblock with its scales, which may lie at its end, so this is well over the largest of those.
const PREFETCH_BYTES: usize = 8192;

/// Follows a matmul on the thread that computed some of its results: the given rows of the matrices, for the given products.
pub type Epilogue<'a> = &'a dyn Fn(Range<usize>, &[u32]);

#[derive(Clone, Copy)]
pub struct Matmul(&'static Table);

struct Work {
    /// By superblock of columns, then row of the input. For float weights, the space for whole rows.
    tokens: *mut Token,
    sorted: Sorted,
    scratch: Scratch,
}

impl Work {
    fn new(arena: &mut Arena, kind: WeightType, input: &Input, thread: usize, threads: usize) -> Self {
        let for_a_row = match input.converted_for(kind) {
            InputType::Int8(_) => input.columns.div_ceil(SUPERBLOCK_COLUMNS),
            _ => (4 * floats::token_floats(input.columns)).div_ceil(size_of::<Token>()),
        };
        let converted = |arena: &mut Arena| (arena.take(for_a_row * input.rows()), Sorted::new(arena, input));
        let (tokens, sorted) =
            if input.is_small() { arena.per_thread(thread, threads, converted) } else { converted(arena) };
        Self {
            tokens,
            sorted,
            scratch: arena
                .per_thread(thread, threads, |arena| Scratch::new(arena, input.converted_for(kind), input.products())),
        }
    }
}

struct Operands<'a, Locate> {
    members: &'a [Member],
    input: &'a Input,
    work: &'a Work,
    /// Gives the start of one of a member's matrices.
    locate: Locate,
}

impl Matmul {
    pub fn new(isa: Isa) -> Option<Self> {
        Table::of(isa).map(Self)
    }

    pub fn work_size(self, kind: WeightType, input: &Input, threads: usize) -> usize {
        Arena::measure(|arena| Work::new(arena, kind, input, 0, threads))
    }

    /// Whether [`Layout::Packed`] makes this type faster.
    pub fn prefers_packed(self, kind: WeightType) -> bool {
        matches!(self.0.weights(kind).method(Layout::Rows, 1), Method::Packed(_))
    }

    /// Copies rows of one matrix into [`Layout::Packed`]. They start with a group, and end with a group or the matrix.
    ///
    /// # Panics
    /// If the type is not quantized, or the sizes do not agree.
    pub fn pack(self, kind: WeightType, columns: usize, from: &[u8], to: &mut [u8]) {
        let (pack, row_bytes) =
            (self.0.weights(kind).packer(Layout::Rows).expect("the type is quantized"), kind.row_bytes(columns));
        assert!(kind.takes(Layout::Packed, GROUP_ROWS, columns) && from.len() == to.len());
        let (group_bytes, (block_columns, block_bytes)) = (GROUP_ROWS * row_bytes, kind.block());
        let (blocks, superblock_blocks) = (columns / block_columns, SUPERBLOCK_COLUMNS / block_columns);
        for (from, to) in from.chunks(group_bytes).zip(to.chunks_mut(group_bytes)) {
            if from.len() < group_bytes {
                return to.copy_from_slice(from);
            }
            let prefetches = packing::prefetches(kind.block()) * columns / 32;
            let mut prefetcher = Prefetcher::new(from.as_ptr_range().end, group_bytes, prefetches);
            for first_block in (0..blocks).step_by(superblock_blocks) {
                let blocks = superblock_blocks.min(blocks - first_block);
                let source = Source { start: from.as_ptr(), row_bytes, rows: GROUP_ROWS, first_block, blocks };
                // SAFETY: both slices hold a whole group, and the table's functions suit this CPU.
                unsafe { pack(&source, to.as_mut_ptr().add(GROUP_ROWS * block_bytes * first_block), &mut prefetcher) };
            }
        }
    }

    /// Prefetches the first weights that this thread will read in a dense matmul, so that they arrive while it waits for others.
    pub fn prefetch(self, members: &[Member], input: &Input, has_epilogue: bool, team: &Team<'_>) {
        if input.routing != Routing::DENSE {
            return;
        }
        let passes = [Pass::whole(input.products())];
        let schedule = Schedule::new(members, &passes, has_epilogue, team.size);
        if let Some(Item { members: [member, ..], rows, .. }) = schedule.first_item(team) {
            let start = member.weights.wrapping_add(rows.start * member.kind.row_bytes(input.columns));
            (0..PREFETCH_BYTES).step_by(LINE).for_each(|offset| prefetch_far(start.wrapping_add(offset)));
        }
    }

    /// Multiplies each member by `input`, which is converted once. With an `epilogue`, a thread takes the same rows of all members.
    ///
    /// Each thread converts a [small](Input::is_small) input for itself, and so may bring its own copy of the values.
    ///
    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the buffer holds [`Self::work_size`] bytes.
    /// The pointers cover their shapes and no count is 0. Each member's type [shares its input](WeightType::shares_input)
    /// with the first's, and [takes](WeightType::takes) its layout and shape. With an epilogue, all have as many rows.
    pub unsafe fn run(self, members: &[Member], input: &Input, epilogue: Option<Epilogue<'_>>, team: &Team<'_>) {
        let work = self.prepare(members, input, team);
        let locate = |member: &Member, matrix| {
            member.weights.wrapping_add(matrix * member.rows * member.kind.row_bytes(input.columns))
        };
        self.multiply_passes(Operands { members, input, work: &work, locate }, work.sorted.passes(), epilogue, team);
    }

    /// As [`Self::run`], for experts that are not all in memory at once.
    ///
    /// # Safety
    /// As for that, but each member's `weights` are a table with an address for each expert, which holds during its wave.
    pub unsafe fn run_supplied(
        self,
        members: &[Member],
        input: &Input,
        supply: &dyn Supply,
        epilogue: Option<Epilogue<'_>>,
        team: &Team<'_>,
    ) {
        let (work, no_expert) = (self.prepare(members, input, team), input.routing.matrices());
        let by_expert =
            work.sorted.passes().chunk_by(|a, b| a.matrix == b.matrix).filter(|it| it[0].matrix != no_expert);
        let uses: Vec<_> = by_expert.map(|it| (it[0].matrix, it.iter().map(|pass| pass.count).sum())).collect();
        let locate = |member: &Member, matrix| match matrix == no_expert {
            true => std::ptr::null(),
            false => member.weights.cast::<*const u8>().add(matrix).read(),
        };
        let is_first = Cell::new(true);
        supply.for_each_wave(&uses, input.counts[1], team, &|experts| {
            let has_zeros = is_first.replace(false);
            let is_in_wave =
                |it: &&Pass| experts.binary_search(&it.matrix).is_ok() || has_zeros && it.matrix == no_expert;
            let passes: Vec<_> = work.sorted.passes().iter().filter(is_in_wave).copied().collect();
            self.multiply_passes(Operands { members, input, work: &work, locate }, &passes, epilogue, team);
        });
    }

    /// Sorts the products and converts the input.
    unsafe fn prepare(self, members: &[Member], input: &Input, team: &Team<'_>) -> Work {
        let work = Work::new(&mut Arena::new(team.work), members[0].kind, input, team.index, team.size);
        if team.index == 0 || input.is_small() {
            work.sorted.fill(input, schedule::longest_pass(members, input, team.size));
        }
        self.convert(members[0].kind, input, work.tokens, team);
        if !input.is_small() {
            (team.barrier)();
        }
        work
    }

    unsafe fn multiply_passes(
        self,
        operands: Operands<'_, impl Fn(&Member, usize) -> *const u8>,
        passes: &[Pass],
        epilogue: Option<Epilogue<'_>>,
        team: &Team<'_>,
    ) {
        let (schedule, work) = (Schedule::new(operands.members, passes, epilogue.is_some(), team.size), operands.work);
        // Neighbouring items share one call of the epilogue.
        let mut finished: Option<(&Pass, Range<usize>)> = None;
        let flush = |finished: Option<(&Pass, Range<usize>)>| {
            if let Some((epilogue, (pass, rows))) = epilogue.zip(finished) {
                epilogue(rows, work.sorted.rows(pass)[1]);
            }
        };
        schedule.for_each_item(team, |item, next| {
            self.multiply_item(&item, next, &operands);
            match &mut finished {
                Some((pass, rows)) if std::ptr::eq(*pass, item.pass) && rows.end == item.rows.start => {
                    rows.end = item.rows.end
                }
                _ => flush(finished.replace((item.pass, item.rows))),
            }
        });
        flush(finished);
    }

    /// Converts this thread's share of the input, or all of a small one.
    unsafe fn convert(self, kind: WeightType, input: &Input, tokens: *mut Token, team: &Team<'_>) {
        let share = |count: usize| if input.is_small() { 0..count } else { team.share(count) };
        let (rows, values) = (input.rows(), |row: usize| std::slice::from_raw_parts(input.row(row), input.columns));
        let converted = input.converted_for(kind);
        let InputType::Int8(rounding) = converted else {
            for row in share(rows) {
                let token = tokens.cast::<f32>().add(row * floats::token_floats(input.columns));
                let padded = input.columns.next_multiple_of(floats::STEP);
                if converted == InputType::Int16 {
                    (self.0.round_to_int16)(values(row), token);
                    continue;
                }
                if converted == InputType::Bf16 {
                    (self.0.round_to_bf16)(values(row), std::slice::from_raw_parts_mut(token.cast(), padded));
                    continue;
                }
                if input.is_f16 {
                    floats::widen_f16(input.row(row).cast(), token, input.columns);
                } else {
                    token.copy_from_nonoverlapping(input.row(row), input.columns);
                }
                token.add(input.columns).write_bytes(0, padded - input.columns);
            }
            return;
        };
        let superblocks = input.columns.div_ceil(SUPERBLOCK_COLUMNS);
        let parts = share(rows * superblocks);
        for row in parts.start / superblocks..parts.end.div_ceil(superblocks) {
            for (superblock, values) in values(row).chunks(SUPERBLOCK_COLUMNS).enumerate() {
                if parts.contains(&(row * superblocks + superblock)) {
                    (self.0.round_to_int8)(values, rounding, &mut *tokens.add(superblock * rows + row));
                }
            }
        }
    }

    /// `next` is the item that this thread most likely takes after it.
    unsafe fn multiply_item(
        self,
        item: &Item<'_>,
        next: Option<Item<'_>>,
        Operands { input, work, locate, .. }: &Operands<'_, impl Fn(&Member, usize) -> *const u8>,
    ) {
        let start_of = |pass: &Pass, member: &Member, row: usize| {
            locate(member, pass.matrix).wrapping_add(row * member.kind.row_bytes(input.columns))
        };
        let (pass, [input_rows, output_rows]) = (item.pass, work.sorted.rows(item.pass));
        for (index, member) in item.members.iter().enumerate() {
            if pass.matrix == input.routing.matrices() {
                for output_row in output_rows {
                    member
                        .out
                        .add(*output_row as usize * member.rows + item.rows.start)
                        .write_bytes(0, item.rows.len());
                }
                continue;
            }
            let kernels = self.0.weights_for(member.kind, input.converted_for(member.kind));
            let (method, pack) = (kernels.method(member.layout, pass.count), kernels.packer(member.layout));
            let panel_rows = panels::most_rows(method, pass.count);
            for first_row in item.rows.clone().step_by(panel_rows) {
                let rows = first_row..item.rows.end.min(first_row + panel_rows);
                let next = match (item.members.get(index + 1), &next) {
                    _ if member.layout == Layout::Packed && matches!(method, Method::Packed(_)) => {
                        start_of(pass, member, rows.start).wrapping_add(PREFETCH_BYTES)
                    }
                    _ if rows.end < item.rows.end => start_of(pass, member, rows.end),
                    (Some(other), _) => start_of(pass, other, item.rows.start),
                    (None, Some(next)) => start_of(next.pass, &next.members[0], next.rows.start),
                    (None, None) => start_of(pass, member, rows.start),
                };
                let panel = Panel {
                    weights: start_of(pass, member, 0),
                    matrix_rows: member.rows,
                    row_bytes: member.kind.row_bytes(input.columns),
                    next,
                    rows,
                    columns: input.columns,
                    tokens: work.tokens,
                    token_count: input.rows(),
                    input_rows,
                    output_rows,
                    out: member.out,
                };
                panels::multiply(method, pack, member, &panel, &work.scratch);
            }
        }
    }
}
