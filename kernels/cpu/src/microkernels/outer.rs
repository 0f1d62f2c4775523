//! Dot products of floats as outer products, for many inputs. The other operand is transposed once, so that a lane is one
//! of its rows and nothing is summed across lanes.
//!
//! ```text
//! transposed[group of 16 rows][chain][step]   | row 0 | row 1 | … | row 15 |    of column CHAINS·step + chain
//! ```
//!
//! The kernels for a few inputs give each of 8 or 16 lanes every eighth or sixteenth column, and then add up the lanes. A
//! chain here is such a lane, and the chains are added in the same order, so both kinds of kernel give the same bits.

use crate::formats::elements::Element;
use crate::vector::{Floats, Floats8, Ints, Ints8, LANES, Simd, each};

/// Where eight of a transposed's rows start. The transposed's rows have `width` columns.
#[inline(always)]
pub fn eight_rows(transposed: *mut f32, first_row: usize, width: usize) -> *mut f32 {
    transposed.wrapping_add(first_row / LANES * LANES * width + first_row % LANES)
}

/// Writes `count` columns of eight rows, a multiple of 8, to the transposed's columns from `first` on.
#[inline(always)]
pub unsafe fn transpose<E: Element, const CHAINS: usize>(
    to: *mut f32,
    width: usize,
    rows: &[*const u8; 8],
    first: usize,
    count: usize,
) {
    for at in (0..count).step_by(8) {
        let eight = each!(row in [0, 1, 2, 3, 4, 5, 6, 7] => E::load::<Floats8>(rows[row].add(at * E::BYTES)).bits());
        let (first_chain, step) = ((first + at) % CHAINS, (first + at) / CHAINS);
        let columns = Ints8::transpose(eight);
        for chain in 0..8 {
            columns[chain].store(to.add(((first_chain + chain) * (width / CHAINS) + step) * LANES).cast());
        }
    }
}

/// The chain that is multiplied in a turn. Neighbouring turns are added first, then neighbouring pairs, and so on.
const fn chain_of<const CHAINS: usize>(turn: usize) -> usize {
    // With 16 lanes the halves are added first, and then come the eight of `Floats8::sums`.
    let halves = CHAINS / 8;
    [0, 2, 1, 3, 4, 6, 5, 7][turn / halves] + 8 * (turn % halves)
}

/// The dot products of each input with `N` groups of the transposed's rows. `before_turn` may prefetch.
#[inline(always)]
pub unsafe fn products<S: Simd, const CHAINS: usize, const R: usize, const N: usize>(
    transposed: *const f32,
    width: usize,
    inputs: [*const f32; R],
    mut before_turn: impl FnMut(usize),
) -> [[S::Floats; N]; R] {
    // The sums of 1, 2, 4 and 8 chains that wait for their partners.
    let mut waiting = std::mem::MaybeUninit::<[[[S::Floats; N]; R]; 4]>::uninit();
    let waiting = waiting.as_mut_ptr().cast::<[[S::Floats; N]; R]>();
    let mut turn = 0;
    loop {
        before_turn(turn);
        let (chain, mut sums) = (chain_of::<CHAINS>(turn), [[S::Floats::splat(0.0); N]; R]);
        for step in 0..width / CHAINS {
            let mut loaded = sums[0];
            for group in 0..N {
                loaded[group] =
                    S::Floats::load(transposed.add((group * width + chain * (width / CHAINS) + step) * LANES));
            }
            for input in 0..R {
                let value = S::Floats::splat(*inputs[input].add(CHAINS * step + chain));
                for group in 0..N {
                    sums[input][group] = loaded[group].mul_add(value, sums[input][group]);
                }
            }
        }
        let partners = turn.trailing_ones() as usize;
        for level in 0..partners {
            for input in 0..R {
                for group in 0..N {
                    sums[input][group] = sums[input][group].plus((*waiting.add(level))[input][group]);
                }
            }
        }
        turn += 1;
        if turn == CHAINS {
            return sums;
        }
        for input in 0..R {
            for group in 0..N {
                (*waiting.add(partners))[input][group] = sums[input][group];
            }
        }
    }
}
