//! Cuts one panel into the strips or slabs that its microkernels take, on one thread.

use super::operands::Member;
use super::routing::MOST_IN_PASS;
use crate::arena::Arena;
use crate::formats::block::GROUP_ROWS;
use crate::formats::format::{SPAN_COLUMNS, SUPERBLOCK_COLUMNS};
use crate::formats::weights::{InputType, Layout};
use crate::microkernels::floats::BLOCK_COLUMNS;
use crate::microkernels::floats_many;
use crate::microkernels::packing::{self, PackedSuperblock, Source};
use crate::microkernels::panel::{PANEL_GROUPS, Panel, Slab, totals_of_slab};
use crate::microkernels::prefetcher::Prefetcher;
use crate::microkernels::quantized::few::{Products, Strip, lines_of_span};
use crate::microkernels::quantized::many::unpacking_prefetches;
use crate::microkernels::unpacked::{Totals, Unpacked};
use crate::table::{Method, MultiplyPacked, MultiplySlab, Pack, Unpack};
use crate::vector::{Baseline, outlined};

/// One thread's own.
pub struct Scratch {
    packed: *mut PackedSuperblock,
    unpacked: *mut Unpacked,
    /// For float weights.
    transposed: *mut f32,
    totals: *mut Totals,
}

impl Scratch {
    pub fn new(arena: &mut Arena, input: InputType, products: usize) -> Self {
        let transposes = input == InputType::Int16 || input == InputType::F32 && products >= floats_many::FEWEST_TOKENS;
        let transposed = arena.take(if transposes { floats_many::SLAB_FLOATS } else { 0 });
        let totals = arena.take(totals_of_slab(products.min(MOST_IN_PASS)));
        Self { packed: arena.take(1), unpacked: arena.take(PANEL_GROUPS), transposed, totals }
    }
}

/// The most rows of a panel. Few tokens stay in the cache anyway, so they take one group, whose weights come in one stream.
/// Up to 64 tokens the weights' way from memory still counts, and a smaller panel has a smaller one to prefetch.
pub fn most_rows(method: Method, tokens: usize) -> usize {
    match method {
        Method::Packed(_) => GROUP_ROWS,
        Method::Whole(_) if tokens <= 32 => GROUP_ROWS,
        Method::Unpacked(..) if tokens <= 64 => 2 * GROUP_ROWS,
        _ => PANEL_GROUPS * GROUP_ROWS,
    }
}

pub unsafe fn multiply(method: Method, pack: Option<Pack>, member: &Member, panel: &Panel<'_>, scratch: &Scratch) {
    let groups = || Groups { panel, member, pack: pack.expect("the type is quantized"), scratch };
    match method {
        Method::Whole(multiply) => multiply(panel),
        Method::Transposed(transpose, multiply) => {
            let slabs = panel.columns.div_ceil(BLOCK_COLUMNS);
            let mut prefetcher = panel.prefetcher(slabs * floats_many::prefetches(panel.input_rows.len()));
            for slab in slabs_of(panel, BLOCK_COLUMNS, scratch.transposed, scratch.totals) {
                transpose(&slab);
                multiply(&slab, &mut prefetcher);
            }
        }
        Method::Packed(multiply) => outlined!(Baseline, groups().multiply_packed(multiply)),
        Method::Unpacked(unpack, multiply) => groups().multiply_unpacked(unpack, multiply),
    }
}

fn slabs_of<'a, W>(
    panel: &'a Panel<'a>,
    width: usize,
    weights: *mut W,
    totals: *mut Totals,
) -> impl Iterator<Item = Slab<'a, W>> {
    (0..panel.columns).step_by(width).map(move |first_column| Slab {
        panel,
        first_column,
        columns: width.min(panel.columns - first_column),
        weights,
        totals,
    })
}

/// A panel of quantized weights, as packed groups of rows.
struct Groups<'a> {
    panel: &'a Panel<'a>,
    member: &'a Member,
    pack: Pack,
    scratch: &'a Scratch,
}

impl Groups<'_> {
    fn is_packed(&self, first_row: usize) -> bool {
        self.member.layout == Layout::Packed && first_row + GROUP_ROWS <= self.panel.matrix_rows
    }

    /// For kernels that make that many prefetches for each span of a group, beside those of packing.
    fn prefetcher(&self, for_a_span: usize) -> Prefetcher {
        let Member { layout, kind, .. } = *self.member;
        let packing = if layout == Layout::Packed { 0 } else { packing::prefetches(kind.block()) };
        self.panel.prefetcher(self.panel.groups() * self.panel.columns / SPAN_COLUMNS * (for_a_span + packing))
    }

    /// Those `columns` of a group, from `first_column` on. They are at most a superblock unless the group is packed.
    unsafe fn strip(
        &self,
        first_row: usize,
        first_column: usize,
        columns: usize,
        prefetcher: &mut Prefetcher,
    ) -> Strip<'_> {
        let (Panel { weights, row_bytes, matrix_rows, .. }, kind) = (self.panel, self.member.kind);
        let (start, spans, codebook) = (weights.add(first_row * row_bytes), columns / SPAN_COLUMNS, kind.table());
        if self.is_packed(first_row) {
            return Strip { start: start.add(GROUP_ROWS * kind.row_bytes(first_column)), spans, codebook };
        }
        let [first_block, blocks] = [first_column, columns].map(|count| count >> kind.block().0.trailing_zeros());
        let rows = GROUP_ROWS.min(matrix_rows - first_row);
        let source = Source { start, row_bytes: *row_bytes, rows, first_block, blocks };
        (self.pack)(&source, self.scratch.packed.cast(), prefetcher);
        Strip { start: self.scratch.packed.cast(), spans, codebook }
    }

    #[inline(always)]
    unsafe fn multiply_packed(&self, by_tokens: &[MultiplyPacked]) {
        let (panel, totals, count) = (self.panel, self.scratch.totals, self.panel.input_rows.len());
        let turns = count.div_ceil(by_tokens.len());
        let mut prefetcher = self.prefetcher(turns * lines_of_span(self.member.kind.block()));
        // Later turns should find the weights in the first-level cache.
        let (packed_width, in_turn) =
            (if turns == 1 { panel.columns } else { 2 * SUPERBLOCK_COLUMNS }, count.div_ceil(turns));
        for first_row in panel.rows.clone().step_by(GROUP_ROWS) {
            totals.write_bytes(0, count);
            let (width, mut first_column) =
                (if self.is_packed(first_row) { packed_width } else { SUPERBLOCK_COLUMNS }, 0);
            while first_column < panel.columns {
                let strip =
                    self.strip(first_row, first_column, width.min(panel.columns - first_column), &mut prefetcher);
                let tokens = panel.tokens_of(first_column / SUPERBLOCK_COLUMNS);
                for (turn, picks) in panel.input_rows.chunks(in_turn).enumerate() {
                    let products =
                        Products { tokens, stride: panel.token_count, picks, totals: totals.add(turn * in_turn) };
                    by_tokens[picks.len() - 1](strip, &products, &mut prefetcher);
                }
                first_column += width;
            }
            (0..count).for_each(|product| panel.write(product, first_row, &(*totals.add(product)).0));
        }
    }

    unsafe fn multiply_unpacked(&self, unpack: Unpack, multiply: MultiplySlab<Unpacked>) {
        let Self { panel, member, scratch, .. } = self;
        let mut prefetcher = self.prefetcher(unpacking_prefetches(member.kind.block()) + panel.input_rows.len());
        for slab in slabs_of(panel, SUPERBLOCK_COLUMNS, scratch.unpacked, scratch.totals) {
            for (group, first_row) in panel.rows.clone().step_by(GROUP_ROWS).enumerate() {
                let strip = self.strip(first_row, slab.first_column, slab.columns, &mut prefetcher);
                unpack(strip, slab.weights.add(group), &mut prefetcher);
            }
            multiply(&slab, &mut prefetcher);
        }
    }
}
