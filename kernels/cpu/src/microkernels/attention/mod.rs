//! One tile of attention: scores, `softmax` and values. A quantized cache is multiplied in `integers`. A cache of floats
//! is multiplied in `floats`, unless it may be `rounded` to integers too.
//!
//! # Safety
//! The problem is one that `Attention::run` may be given, and rows, states and tiles were allocated for its head sizes.

mod floats;
mod integers;
pub mod lookahead;
pub mod mask;
mod problem;
pub(super) mod products;
mod rounded;
pub(super) mod rounding;
pub(super) mod softmax;
mod transposed;

use self::floats::{FloatReader, FloatTile};
use self::integers::{BlockReader, IntegerTile};
use self::lookahead::Lookahead;
use self::mask::Cells;
pub use self::problem::{Cache, Problem, Rows, TILE};
use self::rounded::{RoundedKeys, RoundedValues, Rounder};
use self::softmax::{BATCH, Scores, with_count};
pub use self::softmax::{Row, State};
use crate::arena::Arena;
use crate::formats::caches::Blocks;
use crate::formats::elements::Element;
use crate::vector::{Baseline, Floats, Floats8, Simd, outlined};

/// One instruction set's.
pub struct Kernels {
    /// Takes some rows through the cells of K and of V.
    pub attend_tile: unsafe fn(&Problem, &[Row], &Cells, &Cells, &mut Tiles),
    /// Adds a later range's state to a total, for a head of this size, and empties that state.
    pub absorb: unsafe fn(State, State, usize),
    /// Writes a total as that row of the output.
    pub finish: unsafe fn(&Problem, State, usize, &Tiles),
}

impl Kernels {
    pub fn of<S: Simd>() -> Self {
        Self { attend_tile: attend_tile::<S>, absorb: absorb::<S::Plain>, finish: finish::<S::Plain> }
    }
}

/// One cache type's microkernels.
pub struct Reader {
    unpacker: Unpacker,
    /// For a row of this many values.
    pub is_finite: unsafe fn(*const u8, usize) -> bool,
}

enum Unpacker {
    Blocks(BlockReader),
    /// An f32 cache has no rounder, since one chooses it for its precision.
    Floats(FloatReader, Option<Rounder>),
}

impl Reader {
    pub fn of_blocks<B: Blocks>() -> Self {
        let (keys, values) = (IntegerTile::read_keys::<B>, IntegerTile::read_values::<B>);
        Self {
            unpacker: Unpacker::Blocks(BlockReader { has_mins: B::HAS_MINS, keys, values }),
            is_finite: blocks_are_finite::<B>,
        }
    }

    pub fn of_floats<S: Simd, E: Element>() -> Self {
        let reader =
            FloatReader { is_f16: E::IS_F16, widen: FloatTile::widen::<E>, transpose: transposed::transpose::<E> };
        let rounder = if const { E::BYTES <= 2 } { Some(Rounder::of::<S, E>()) } else { None };
        Self { unpacker: Unpacker::Floats(reader, rounder), is_finite: floats_are_finite::<E> }
    }
}

/// A tile of K or V, as its type is multiplied.
enum CacheTile<R> {
    Integers(IntegerTile),
    Rounded(R),
    Floats(FloatTile),
}

impl<R> CacheTile<R> {
    fn new(
        arena: &mut Arena,
        problem: &Problem,
        (reader, size): (&'static Reader, usize),
        rounded: fn(&mut Arena, &'static Rounder, usize) -> R,
    ) -> Self {
        match &reader.unpacker {
            Unpacker::Blocks(reader) => Self::Integers(IntegerTile::new(arena, reader, size)),
            Unpacker::Floats(_, Some(rounder)) if problem.may_round => Self::Rounded(rounded(arena, rounder, size)),
            Unpacker::Floats(reader, _) => Self::Floats(FloatTile::new(arena, reader, size)),
        }
    }
}

/// One thread's space for a tile of keys, one of values, and their scores.
pub struct Tiles {
    keys: CacheTile<RoundedKeys>,
    values: CacheTile<RoundedValues>,
    scores: *mut Scores,
    pub lookahead: Lookahead,
}

impl Tiles {
    /// The readers are K's and V's.
    pub fn new(arena: &mut Arena, problem: &Problem, readers: [&'static Reader; 2]) -> Self {
        let keys = CacheTile::new(arena, problem, (readers[0], problem.k.head_size), RoundedKeys::new);
        let values = CacheTile::new(arena, problem, (readers[1], problem.v.head_size), RoundedValues::new);
        Self { keys, values, scores: arena.take(BATCH), lookahead: Lookahead::IDLE }
    }

    /// The space that [`Self::convert_query`] needs.
    pub fn query_floats(problem: &Problem) -> usize {
        problem.k.head_size.next_multiple_of(rounding::PAIRED)
    }

    /// Writes a query as the keys need it, and returns the unit of its dot products.
    pub unsafe fn convert_query(&self, query: &[f32], to: *mut f32) -> f32 {
        match &self.keys {
            CacheTile::Integers(keys) => keys.pack_query(query, to.cast()),
            CacheTile::Rounded(keys) => keys.pack_query(query, to),
            CacheTile::Floats(_) => {
                to.copy_from_nonoverlapping(query.as_ptr(), query.len());
                1.0
            }
        }
    }
}

unsafe fn attend_tile<S: Simd>(problem: &Problem, rows: &[Row], keys: &Cells, values: &Cells, tiles: &mut Tiles) {
    let lookahead = &mut tiles.lookahead;
    match &mut tiles.keys {
        CacheTile::Integers(tile) => tile.unpack_keys(keys, lookahead),
        CacheTile::Rounded(tile) => tile.unpack(keys, rows.len(), lookahead),
        CacheTile::Floats(tile) => tile.unpack_keys(keys, rows.len(), lookahead),
    }
    match &mut tiles.values {
        CacheTile::Integers(tile) => tile.unpack_values(values, lookahead),
        CacheTile::Rounded(tile) => tile.unpack(values, rows.len(), lookahead),
        CacheTile::Floats(tile) => tile.unpack(values, rows.len(), lookahead),
    }
    for rows in rows.split(|row| (*row.mask).count == 0).flat_map(|seeing| seeing.chunks(BATCH)) {
        let scores = tiles.scores;
        let count = rows.iter().fold(0, |count, row| (*row.mask).count.max(count));
        match &tiles.keys {
            CacheTile::Integers(tile) => tile.score::<S>(rows, count, scores, lookahead),
            CacheTile::Rounded(tile) => tile.score::<S>(rows, count, scores, lookahead),
            CacheTile::Floats(tile) => tile.score::<S::Plain>(rows, keys, count, scores, lookahead),
        }
        let mut fades = [0.0; BATCH];
        with_count!(count => {
            outlined!(S::Plain, softmax::update::<S::Plain>(rows, count(), problem.softcap, scores, &mut fades))
        });
        match &tiles.values {
            CacheTile::Integers(tile) => tile.accumulate::<S>(rows, count, scores, &fades, lookahead),
            CacheTile::Rounded(tile) => tile.accumulate::<S>(rows, count, scores, &fades, lookahead),
            CacheTile::Floats(tile) => tile.accumulate::<S::Plain>(rows, values, count, scores, &fades, lookahead),
        }
    }
}

unsafe fn absorb<S: Simd>(total: State, later: State, head_size: usize) {
    outlined!(S, total.absorb::<S>(later, head_size));
}

unsafe fn finish<S: Simd>(problem: &Problem, total: State, output_row: usize, tiles: &Tiles) {
    let (size, sink) = (problem.v.head_size, problem.sinks.map(|sinks| *sinks.add(output_row % problem.heads)));
    let out = problem.out.add(output_row * size);
    outlined!(S, {
        total.normalize::<S>(sink, size);
        match tiles.values {
            CacheTile::Integers(_) => integers::restore_order(total.values(), size, out),
            CacheTile::Rounded(_) | CacheTile::Floats(_) => out.copy_from_nonoverlapping(total.values(), size),
        }
    });
}

unsafe fn blocks_are_finite<B: Blocks>(row: *const u8, size: usize) -> bool {
    const EXPONENT: u16 = 0x7c00;
    let is_finite = |at: usize| row.add(at).cast::<u16>().read_unaligned() & EXPONENT != EXPONENT;
    (0..size / 32).all(|block| is_finite(block * B::BYTES) && (!B::HAS_MINS || is_finite(block * B::BYTES + 2)))
}

unsafe fn floats_are_finite<E: Element>(row: *const u8, size: usize) -> bool {
    outlined!(Baseline, {
        let mut zeros = Floats8::splat(0.0);
        for at in (0..size).step_by(8) {
            zeros = zeros.plus(E::load::<Floats8>(row.add(at * E::BYTES)).times(Floats8::splat(0.0)));
        }
        zeros.sum() == 0.0
    })
}
