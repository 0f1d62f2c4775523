//! Many tokens. One superblock of a panel's rows is unpacked, and stays in the first-level cache while they pass.
//!
//! A turn multiplies `G` groups by `T` tokens in registers, so a load of codes serves `T` dot products, and a broadcast
//! serves `G`. Tokens and totals come from the outer caches, so each turn prefetches those of the next.

use super::few::{Packed, Strip, lines_of_span};
use super::{Codes, Span, multiply_superblock};
use crate::formats::block::{GROUP_ROWS, Slot};
use crate::formats::format::{Format, SPAN_COLUMNS, SPAN_STEPS, SUPERBLOCK_COLUMNS, Scheme};
use crate::microkernels::panel::{MOST_REPEATED_TOKENS, Slab};
use crate::microkernels::prefetcher::{LINE, Prefetcher};
use crate::microkernels::unpacked::{Token, Totals, Unpacked};
use crate::vector::{Ints, Simd, outlined, prefetch, unrolled};

/// The prefetches of [`unpack`] for each span of a group. Each token then adds at least one.
pub const fn unpacking_prefetches(block: (usize, usize)) -> usize {
    lines_of_span(block).div_ceil(3)
}

/// Neighbouring groups.
impl<V: Ints> Codes<V> for *const Unpacked {
    const PERIOD: usize = 1;
    const IS_UNPACKED: bool = true;

    #[inline(always)]
    unsafe fn at_span(self, group: usize, index: usize) -> impl Span<V> {
        self.add(group).cast::<Slot>().add(SPAN_STEPS * index)
    }
}

impl<V: Ints> Span<V> for *const Slot {
    #[inline(always)]
    unsafe fn pair_of_steps(self, pair: usize) -> [V; 2] {
        [(*self.add(2 * pair)).get(), (*self.add(2 * pair + 1)).get()]
    }
}

/// For a strip of at most one superblock.
pub unsafe fn unpack<S: Simd, F: Format>(strip: Strip<'_>, to: *mut Unpacked, prefetcher: &mut Prefetcher) {
    outlined!(S, {
        let (codes, mut ahead) = (Packed::<F>::superblock(strip, 0), *prefetcher);
        codes.decode_scales::<S::Ints>(&mut (*to).scales);
        for turn in 0..codes.0.spans / F::PERIOD {
            unrolled!(offset in 0..F::PERIOD => {
                ahead.advance(const { unpacking_prefetches(F::BLOCK) });
                let index = turn * F::PERIOD + offset;
                store_span::<S>(codes.at_span(0, index), to.cast::<Slot>().add(SPAN_STEPS * index));
            });
        }
        *prefetcher = ahead;
    })
}

#[inline(always)]
unsafe fn store_span<S: Simd>(span: impl Span<S::Ints>, to: *mut Slot) {
    unrolled!(pair in 0..4 => {
        let steps = span.pair_of_steps(pair);
        let [first, second] = if const { S::HAS_MATRIX_PRODUCT } { S::in_matrix_order(steps) } else { steps };
        first.store(to.add(2 * pair).cast());
        second.store(to.add(2 * pair + 1).cast());
    });
}

/// Adds the slab's products to the totals. After the last slab it writes them.
pub unsafe fn multiply<S: Simd, C: Scheme>(slab: &Slab<'_, Unpacked>, prefetcher: &mut Prefetcher) {
    let (groups, mut done) = (slab.panel.groups(), 0);
    // Each group of each token has a run and a sum in registers.
    if const { S::REGISTERS > 16 && S::HAS_32_BIT_RUNS } {
        while groups - done >= 2 {
            outlined!(S, all_tokens::<S, C, 2, 6, 4>(slab, done, prefetcher));
            done += 2;
        }
    }
    for group in done..groups {
        if const { S::REGISTERS > 16 } {
            outlined!(S, all_tokens::<S, C, 1, 6, 4>(slab, group, prefetcher));
        } else if const { S::HAS_MATRIX_PRODUCT } {
            outlined!(S, all_tokens::<S, C, 1, 4, 2>(slab, group, prefetcher));
        } else {
            outlined!(S, all_tokens::<S, C, 1, 4, 3>(slab, group, prefetcher));
        }
    }
}

/// Takes `MOST` tokens in a turn, and `FEWEST` in the last turns if that repeats fewer.
#[inline(always)]
unsafe fn all_tokens<S: Simd, C: Scheme, const G: usize, const MOST: usize, const FEWEST: usize>(
    slab: &Slab<'_, Unpacked>,
    first_group: usize,
    prefetcher: &mut Prefetcher,
) {
    const { assert!(FEWEST <= MOST_REPEATED_TOKENS + 1 && MOST <= 2 * FEWEST) };
    let (count, mut done, mut ahead) = (slab.panel.input_rows.len(), 0, *prefetcher);
    while done < count {
        let left = count - done;
        if left > 2 * FEWEST || left > FEWEST && left <= MOST {
            turn::<S, C, G, MOST>(slab, first_group, done, &mut ahead);
            done += MOST;
        } else {
            turn::<S, C, G, FEWEST>(slab, first_group, done, &mut ahead);
            done += FEWEST;
        }
    }
    *prefetcher = ahead;
}

/// For the products from `first` on. Those past the last repeat it.
#[inline(always)]
unsafe fn turn<S: Simd, C: Scheme, const G: usize, const T: usize>(
    slab: &Slab<'_, Unpacked>,
    first_group: usize,
    first: usize,
    prefetcher: &mut Prefetcher,
) {
    let (panel, weights) = (slab.panel, slab.weights.add(first_group).cast_const());
    let (count, first_row) = (panel.input_rows.len(), panel.rows.start + first_group * GROUP_ROWS);
    let superblock = panel.tokens_of(slab.first_column / SUPERBLOCK_COLUMNS);
    let totals = slab.totals.add(first_group * (count + MOST_REPEATED_TOKENS) + first * G).cast::<[[Totals; G]; T]>();
    let (mut tokens, mut scales) = ([superblock; T], [&(*weights).scales; G]);
    for token in 0..T {
        tokens[token] = superblock.add(*panel.input_rows.get_unchecked((first + token).min(count - 1)) as usize);
    }
    for group in 0..G {
        scales[group] = &(*weights.add(group)).scales;
    }
    if slab.first_column == 0 {
        totals.write([[Totals([0.0; GROUP_ROWS]); G]; T]);
    }
    // Float scales are added after each span, so their totals stay in registers if there are enough.
    let holds_totals = const { !C::HAS_INTEGER_SCALES && S::REGISTERS > 16 };
    let mut held = std::mem::MaybeUninit::<[[Totals; G]; T]>::uninit();
    let sums = if holds_totals { held.write(*totals) } else { &mut *totals };
    multiply_superblock::<S, C, _, G, T>(
        weights,
        scales,
        slab.columns / SPAN_COLUMNS,
        tokens,
        sums,
        #[inline(always)]
        |span| {
            prefetcher.advance(G * T);
            if span < T {
                prefetch_product::<G>(
                    slab,
                    superblock,
                    first + T + span,
                    first_row,
                    totals.add(1).cast::<[Totals; G]>().wrapping_add(span),
                );
            }
        },
    );
    if holds_totals {
        totals.write(held.assume_init());
    }
    if slab.is_last() {
        for (product, totals) in (first..count).zip(&*totals) {
            for group in 0..G {
                panel.write(product, first_row + group * GROUP_ROWS, &totals[group].0);
            }
        }
    }
}

/// Asks for what a later turn needs of `product`. Past the last one, that is the first tokens of the next superblock.
#[inline(always)]
unsafe fn prefetch_product<const G: usize>(
    slab: &Slab<'_, Unpacked>,
    superblock: *const Token,
    product: usize,
    first_row: usize,
    totals: *const [Totals; G],
) {
    let lines =
        |start: *const u8, bytes: usize| (0..bytes / LINE).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
    let (panel, count) = (slab.panel, slab.panel.input_rows.len());
    let Some(row) = panel.input_rows.get(product) else {
        let row = *panel.input_rows.get_unchecked((product - count).min(count - 1));
        return lines(superblock.wrapping_add(panel.token_count + row as usize).cast(), size_of::<Token>());
    };
    lines(superblock.add(*row as usize).cast(), size_of::<Token>());
    lines(totals.cast(), size_of::<[Totals; G]>());
    if slab.is_last() {
        lines(panel.output(product, first_row).cast(), size_of::<[Totals; G]>());
    }
}
