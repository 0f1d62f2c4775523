//! K·Q and P·V over a rounded tile, as outer products of its steps and the rows' pairs of factors.
//!
//! ```text
//! a step of K   | cell 0: two dimensions | cell 1: the same two | … 16 cells        times two of a query
//! a step of V   | dimension 0: two cells | dimension 1: the same two | … 16         times those cells' two weights
//! ```
//!
//! Where a CPU has as many vector adders again as multipliers, every other row of P·V uses Winograd's inner product. For
//! neighbouring steps `a` and `b` with factors `f` and `g`,
//!
//! ```text
//! a·f + b·g = (a + g)·(b + f) - a·b - f·g
//! ```
//!
//! which trades a multiplication for two additions, since `a·b` serves all rows and `f·g` all lanes. Sums wrap in 32 bits,
//! so the result is exactly the same.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::problem::TILE;
use super::softmax::{BATCH, Row, Scores, with_length};
use crate::arena::Arena;
use crate::vector::{Floats, Ints, LANES, Lanes, Simd, ZERO, each, outlined, unrolled};

/// The rows that share a load of steps.
const ROWS: usize = 4;
/// A batch with fewer rows does not repay its corrections.
const FEWEST_FOR_WINOGRAD: usize = 16;
/// The most groups that share a load of factors.
const GROUPS: usize = 4;

/// A tile's steps, in groups: of 16 cells for K, and of 16 dimensions for V.
#[derive(Clone, Copy)]
pub struct Steps {
    first: *mut Lanes<u32>,
    /// From group to group. It is odd, so that the groups' steps fill the cache evenly.
    stride: usize,
}

impl Steps {
    pub fn new(arena: &mut Arena, groups: usize, steps: usize) -> Self {
        Self { first: arena.take(groups * (steps | 1)), stride: steps | 1 }
    }

    pub unsafe fn skip(self, groups: usize) -> Self {
        Self { first: self.first.add(groups * self.stride), ..self }
    }

    #[inline(always)]
    pub unsafe fn at(self, group: usize, step: usize) -> *mut u32 {
        self.first.add(group * self.stride + step).cast()
    }

    #[inline(always)]
    unsafe fn load<S: Simd, const N: usize>(self, group: usize, step: usize) -> [S::Ints; N] {
        let mut loaded = [S::Ints::splat(0); N];
        for part in 0..N {
            loaded[part] = S::Ints::load(self.at(group + part, step).cast());
        }
        loaded
    }
}

/// The sums that Winograd's product has too much.
struct Excess<V> {
    /// `f·g`, for each row of a batch that uses it.
    of_rows: [i32; BATCH],
    /// `a·b`, for the groups that are under way.
    of_groups: [V; GROUPS],
}

/// K·Q or P·V.
pub trait Product: Sized {
    /// Whether a number of a step plus a factor fits 16 bits, which Winograd's product needs. Keys use all their bits.
    const HAS_SPARE_BIT: bool = false;

    fn rows(&self) -> usize;
    /// And how many each group has, which is a multiple of 8.
    fn steps(&self) -> (Steps, usize);
    /// A pair for each step.
    unsafe fn factors(&self, row: usize) -> *const i32;
    /// Takes the sums of the rows and the groups from these on.
    unsafe fn finish<S: Simd, const R: usize, const N: usize>(&self, row: usize, group: usize, sums: [[S::Ints; N]; R]);

    /// The steps of a few groups stay in the first-level cache while all rows pass over them.
    unsafe fn run<S: Simd>(&self, groups: usize, lookahead: &mut Lookahead) {
        let (rows, mut group) = (self.rows(), 0);
        let repays = rows >= FEWEST_FOR_WINOGRAD && self.steps().1.is_multiple_of(LANES) && S::has_spare_adders();
        let mut excess =
            if const { Self::HAS_SPARE_BIT } && repays { Some(outlined!(S, excess_of_rows::<S>(self))) } else { None };
        while group < groups {
            group += match groups - group {
                GROUPS.. if const { S::REGISTERS > 16 } => by_rows::<S, _, GROUPS>(self, group, &mut excess, lookahead),
                2.. if S::REGISTERS > 16 || rows <= 2 => by_rows::<S, _, 2>(self, group, &mut excess, lookahead),
                _ => by_rows::<S, _, 1>(self, group, &mut None, lookahead),
            };
        }
    }
}

/// Takes all rows through `N` groups, and returns `N`.
#[inline(always)]
unsafe fn by_rows<S: Simd, P: Product, const N: usize>(
    product: &P,
    group: usize,
    excess: &mut Option<Excess<S::Ints>>,
    lookahead: &mut Lookahead,
) -> usize {
    let mut row = 0;
    if const { P::HAS_SPARE_BIT && S::REGISTERS > 16 && S::HAS_32_BIT_RUNS }
        && let Some(excess) = excess
    {
        outlined!(S, {
            find_excess_of_groups::<S, N>(product, group, excess);
            while row + ROWS <= product.rows() {
                multiply::<S, ROWS, N>(product, row, group, Some(excess), lookahead);
                row += ROWS;
            }
        });
    }
    for row in (row..product.rows()).step_by(ROWS) {
        with_length!(row..product.rows().min(row + ROWS), R in [1, 2, 3, 4] => {
            outlined!(S, multiply::<S, R, N>(product, row, group, None, lookahead))
        });
    }
    N
}

#[inline(always)]
unsafe fn excess_of_rows<S: Simd>(product: &impl Product) -> Excess<S::Ints> {
    const ODD_WORDS: [u8; 16] = [4, 5, 6, 7, ZERO, ZERO, ZERO, ZERO, 12, 13, 14, 15, ZERO, ZERO, ZERO, ZERO];
    let mut excess = Excess { of_rows: [0; BATCH], of_groups: [S::Ints::splat(0); GROUPS] };
    for row in (0..product.rows()).step_by(2) {
        let (mut sums, mut lanes) = (S::Ints::splat(0), [0; LANES]);
        for step in (0..product.steps().1).step_by(LANES) {
            let factors = S::Ints::load(product.factors(row).add(step).cast());
            sums = S::add_pair_products(sums, factors, factors.pick(S::Ints::load_table(ODD_WORDS.as_ptr())));
        }
        sums.store(lanes.as_mut_ptr());
        excess.of_rows[row] = lanes.into_iter().fold(0, u32::wrapping_add) as i32;
    }
    excess
}

#[inline(always)]
unsafe fn find_excess_of_groups<S: Simd, const N: usize>(
    product: &impl Product,
    group: usize,
    excess: &mut Excess<S::Ints>,
) {
    let ((steps, count), mut sums) = (product.steps(), [S::Ints::splat(0); N]);
    for step in (0..count).step_by(2) {
        let (a, b) = (steps.load::<S, N>(group, step), steps.load::<S, N>(group, step + 1));
        for part in 0..N {
            sums[part] = S::add_pair_products(sums[part], a[part], b[part]);
        }
    }
    excess.of_groups[..N].copy_from_slice(&sums);
}

/// `R` rows times `N` groups.
#[inline(always)]
unsafe fn multiply<S: Simd, const R: usize, const N: usize>(
    product: &impl Product,
    first_row: usize,
    group: usize,
    excess: Option<&Excess<S::Ints>>,
    lookahead: &mut Lookahead,
) {
    let ((steps, count), zero) = (product.steps(), S::Ints::splat(0));
    let (factors, mut sums): ([_; R], _) =
        (std::array::from_fn(|row| product.factors(first_row + row)), [[zero; N]; R]);
    if let Some(excess) = excess {
        for row in (0..R / 2).map(|half| 2 * half) {
            let of_row = S::Ints::splat(excess.of_rows.get_unchecked(first_row + row).wrapping_neg() as u32);
            for part in 0..N {
                sums[row][part] = of_row.minus(excess.of_groups[part]);
            }
        }
    }
    let mut first = 0;
    loop {
        lookahead.advance(8 * R * N * 2 * LANES);
        for two in 0..4 {
            let step = first + 2 * two;
            if excess.is_some() {
                let (a, b) = (steps.load::<S, N>(group, step), steps.load::<S, N>(group, step + 1));
                unrolled!(row in 0..R => {
                    let [f, g] = each!(at in [0, 1] => S::Ints::splat(*factors[row].add(step + at) as u32));
                    unrolled!(part in 0..N => {
                        let (sum, a, b) = (sums[row][part], a[part], b[part]);
                        sums[row][part] = if row.is_multiple_of(2) {
                            S::add_pair_products(sum, a.plus_each_short(g), b.plus_each_short(f))
                        } else {
                            S::add_pair_products(S::add_pair_products(sum, a, f), b, g)
                        };
                    });
                });
                continue;
            }
            for step in step..step + 2 {
                let loaded = steps.load::<S, N>(group, step);
                for row in 0..R {
                    for part in 0..N {
                        sums[row][part] = S::add_pairs(sums[row][part], loaded[part], *factors[row].add(step));
                    }
                }
            }
        }
        first += 8;
        if first >= count {
            return product.finish::<S, R, N>(first_row, group, sums);
        }
    }
}

/// Each row's dot products with one section of a tile's keys. The first sets the scores, and the others add to them.
pub struct KeyProduct<'a> {
    pub keys: Steps,
    /// With their padding.
    pub dimensions: Range<usize>,
    /// What a key's numbers are multiples of.
    pub units: *const f32,
    pub rows: &'a [Row],
    pub scores: *mut Scores,
}

impl Product for KeyProduct<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn steps(&self) -> (Steps, usize) {
        (self.keys, self.dimensions.len() / 2)
    }

    unsafe fn factors(&self, row: usize) -> *const i32 {
        self.rows.get_unchecked(row).query.cast::<i32>().add(self.dimensions.start / 2)
    }

    #[inline(always)]
    unsafe fn finish<S: Simd, const R: usize, const N: usize>(
        &self,
        first_row: usize,
        group: usize,
        sums: [[S::Ints; N]; R],
    ) {
        // Zeros stand in for the earlier scores, which spares the kernel a second copy.
        static NONE: [Scores; ROWS] = [const { Scores([0.0; TILE]) }; ROWS];
        let (units, scores) = (self.units, self.scores.add(first_row));
        let earlier = if self.dimensions.start == 0 { NONE.as_ptr() } else { scores };
        for part in 0..N {
            let at = (group + part) * LANES;
            let units = S::Floats::load(units.add(at));
            for row in 0..R {
                let earlier = S::Floats::load(earlier.add(row).cast::<f32>().add(at));
                sums[row][part].to_floats().mul_add(units, earlier).store(scores.add(row).cast::<f32>().add(at));
            }
        }
    }
}

/// Fades each row's values, and adds its weighted sum of a tile's.
pub struct ValueProduct<'a> {
    pub values: Steps,
    /// Which of a row's groups the first of `values` is.
    pub first: usize,
    pub cells: usize,
    pub rows: &'a [Row],
    pub weights: *const [i16; TILE],
    /// What a row's weights are multiples of.
    pub units: &'a [f32],
    pub fades: &'a [f32],
}

impl Product for ValueProduct<'_> {
    const HAS_SPARE_BIT: bool = true;

    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn steps(&self) -> (Steps, usize) {
        (self.values, self.cells / 2)
    }

    unsafe fn factors(&self, row: usize) -> *const i32 {
        self.weights.add(row).cast()
    }

    #[inline(always)]
    unsafe fn finish<S: Simd, const R: usize, const N: usize>(
        &self,
        first_row: usize,
        group: usize,
        sums: [[S::Ints; N]; R],
    ) {
        let Self { rows, units, fades, first, .. } = *self;
        for row in 0..R {
            let values = rows.get_unchecked(first_row + row).state.values().add((first + group) * LANES);
            let unit = S::Floats::splat(*units.get_unchecked(first_row + row));
            let fade = S::Floats::splat(*fades.get_unchecked(first_row + row));
            for part in 0..N {
                let at = values.add(part * LANES);
                sums[row][part].to_floats().mul_add(unit, S::Floats::load(at).times(fade)).store(at);
            }
        }
    }
}
