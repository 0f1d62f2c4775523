//! One or two tokens times weights that are multiplied as they are unpacked, on x86. So few uses do not repay a tile.
//!
//! The integer sums and the order of the float steps are those of the `schemes`, so the bits are too.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::driver::Panel;
use super::formats::{Format, Sink};
use super::schemes::{Scaling, Scheme};
use super::tile::{COLUMNS, Half, Tile, Token};
use super::upcoming::Upcoming;
use crate::simd::{Simd, outlined, unrolled};
use crate::words::{Floats, Words, in_order};

pub const MOST_TOKENS: usize = 2;

/// The tile gets only scales.
pub type Direct = unsafe fn(&Panel<'_>, *mut Tile);

/// For a panel of `T` tokens.
pub unsafe fn multiply<S: Simd, F: Format, const INTERLEAVED: bool, const T: usize>(
    panel: &Panel<'_>,
    scratch: *mut Tile,
) {
    outlined!(S, multiply_rows::<S, F, INTERLEAVED, T>(panel, scratch));
}

#[inline(always)]
unsafe fn multiply_rows<S: Simd, F: Format, const INTERLEAVED: bool, const T: usize>(
    panel: &Panel<'_>,
    scratch: *mut Tile,
) {
    let zero = Floats::splat(0.0);
    let fours = panel.rows.len().div_ceil(8) * (16 * panel.columns).div_ceil(COLUMNS);
    let mut sink = Multiplier::<S, F, T> {
        tokens: [panel.tokens; T],
        sums: [Words::splat(0); T],
        totals: [zero; T],
        header: scratch,
        upcoming: panel.upcoming(fours * Multiplier::<S, F, T>::PREFETCHES),
        format: PhantomData,
    };
    for first_row in panel.rows.clone().step_by(8) {
        let mut source = panel.source(first_row);
        sink.totals = [zero; T];
        for tile in 0..panel.columns.div_ceil(COLUMNS) {
            for token in 0..T {
                sink.tokens[token] = panel.tokens_of(tile).add(panel.input_rows[token] as usize);
            }
            source.columns = COLUMNS.min(panel.columns - tile * COLUMNS);
            if INTERLEAVED {
                F::unpack_interleaved(&source, &mut sink)
            } else {
                F::unpack(&source, &mut sink)
            }
            sink.end_tile();
            source.advance(F::BLOCK.1 * COLUMNS / F::BLOCK.0 * if INTERLEAVED { 8 } else { 1 });
        }
        for token in 0..T {
            panel.write::<8>(token, first_row, &std::mem::transmute::<Floats, [f32; 8]>(sink.totals[token]));
        }
    }
}

/// Each lane is a row.
struct Multiplier<S, F, const T: usize> {
    tokens: [*const Token; T],
    sums: [Words; T],
    totals: [Floats; T],
    header: *mut Tile,
    upcoming: Upcoming,
    format: PhantomData<(S, F)>,
}

#[inline(always)]
unsafe fn add_pairs(sums: Words, a: Words, b: Words) -> Words {
    Words(in_order(_mm256_add_epi32(sums.0, _mm256_madd_epi16(a.0, b.0))))
}

impl<S: Simd, F: Format, const T: usize> Multiplier<S, F, T> {
    /// For each four steps of 8 rows: one for each cache line that they take.
    const PREFETCHES: usize = (F::BLOCK.1 * COLUMNS / F::BLOCK.0 / 2).div_ceil(64);

    #[inline(always)]
    unsafe fn accumulate(&mut self, token: usize, sums: Words, factors: Floats, scale: f32) {
        self.totals[token] = sums.to_floats().mul_add(factors.times(Floats::splat(scale)), self.totals[token]);
    }

    #[inline(always)]
    unsafe fn end_tile(&mut self) {
        if let Scaling::Groups(group) = F::Scheme::SCALING {
            for token in 0..T {
                self.end_groups(token, group);
            }
        }
    }

    #[inline(always)]
    unsafe fn end_groups(&mut self, token: usize, group: usize) {
        let (header, sums) = (&*self.header, std::mem::replace(&mut self.sums[token], Words::splat(0)));
        let group_sums = if group == 8 { Token::SUMS_OF_32 } else { Token::SUMS_OF_16 };
        let mut mins = if F::Scheme::HAS_MINS { Words::splat(0) } else { sums };
        for pair in 0..32 / group {
            let inputs = Words::splat(Token::word(self.tokens[token], group_sums + 4 * pair));
            mins = add_pairs(mins, Words::load(header.mins[pair].as_ptr().cast()), inputs);
        }
        let scale = (*self.tokens[token]).scales[0];
        self.accumulate(
            token,
            if F::Scheme::HAS_MINS { sums } else { mins },
            Floats::load(header.factors[0].as_ptr()),
            scale,
        );
        if F::Scheme::HAS_MINS {
            self.accumulate(token, mins, Floats::load(header.factors[1].as_ptr()), -scale);
        }
    }
}

impl<S: Simd, F: Format, const T: usize> Sink for Multiplier<S, F, T> {
    #[inline(always)]
    fn header(&self) -> Half {
        Half { tile: self.header, first_row: 0 }
    }

    #[inline(always)]
    unsafe fn four_steps(&mut self, index: usize, steps: [Words; 4]) {
        self.upcoming.advance(Self::PREFETCHES);
        let scales = match F::Scheme::SCALING {
            Scaling::Groups(group) => Words::load((*self.header).scales.as_ptr().add(4 * index / group).cast()),
            Scaling::Blocks => Words::splat(0x0001_0001),
        };
        let length = F::Scheme::RUN.min(4);
        for token in 0..T {
            let mut run = _mm256_setzero_si256();
            unrolled!(step in 0..4 => {
                let (weights, inputs) = (steps[step % 4], Words::splat(Token::word(self.tokens[token], 16 * index + 4 * step)));
                if const { S::ROOMY } {
                    run = _mm256_dpbusd_epi32(run, weights.0, inputs.0);
                    if step == 3 {
                        let is_scaled = const { matches!(F::Scheme::SCALING, Scaling::Groups(_)) };
                        let run = if is_scaled { _mm256_mullo_epi32(run, _mm256_srai_epi32::<16>(scales.0)) } else { run };
                        self.sums[token] = Words(in_order(_mm256_add_epi32(self.sums[token].0, run)));
                    }
                } else {
                    run = _mm256_add_epi16(run, _mm256_maddubs_epi16(weights.0, inputs.0));
                    if (step + 1).is_multiple_of(length) {
                        let run = std::mem::replace(&mut run, _mm256_setzero_si256());
                        self.sums[token] = add_pairs(self.sums[token], Words(run), scales);
                    }
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn end_block(&mut self, block: usize, factors: Floats, mins: Option<Floats>) {
        for token in 0..T {
            let (sums, input) = (std::mem::replace(&mut self.sums[token], Words::splat(0)), &*self.tokens[token]);
            let (sum, scale) =
                (Words::splat(*input.sums.get_unchecked(block) as u32), *input.scales.get_unchecked(block));
            self.accumulate(token, if mins.is_some() { sums } else { sums.plus(sum) }, factors, scale);
            if let Some(mins) = mins {
                self.accumulate(token, sum, mins, scale);
            }
        }
    }
}
