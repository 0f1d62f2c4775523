//! Rounds the input to int8, a superblock at a time. What each span needs once is computed for all eight in one vector.

use super::unpacked::Token;
use crate::formats::format::{Rounding, SPAN_COLUMNS, SUPERBLOCK_COLUMNS, SUPERBLOCK_SPANS};
use crate::vector::{Floats, Floats8, Ints, Ints8, LANES, Simd, each, outlined};

/// Fills `token` from a superblock's `values`, or from the fewer that a row ends with.
pub unsafe fn round<S: Simd>(values: &[f32], rounding: Rounding, token: &mut Token) {
    let Ok(values) = <&[f32; SUPERBLOCK_COLUMNS]>::try_from(values) else {
        let mut padded = [0.0; SUPERBLOCK_COLUMNS];
        padded[..values.len()].copy_from_slice(values);
        return round::<S>(&padded, rounding, token);
    };
    outlined!(S, {
        let (bounds, mut factors) = (bounds::<S>(values, rounding), [0.0; SUPERBLOCK_SPANS]);
        let (most, none) = (bounds.constant(127.0), bounds.constant(0.0));
        bounds.divided_by(most).store(token.scales.as_mut_ptr());
        bounds.constant(1e-35).if_less(bounds, most.divided_by(bounds), none).store(factors.as_mut_ptr());
        for (span, factor) in factors.into_iter().enumerate() {
            let [first, second] = span_of::<S>(values, span);
            let codes = [first.scaled(factor).round(), second.scaled(factor).round()];
            S::store_bytes(token.codes.as_mut_ptr().add(SPAN_COLUMNS * span), codes);
        }
        write_sums(rounding, token);
    })
}

#[inline(always)]
unsafe fn span_of<S: Simd>(values: &[f32; SUPERBLOCK_COLUMNS], span: usize) -> [S::Floats; 2] {
    each!(half in [0, 1] => S::Floats::load(values.as_ptr().add(SPAN_COLUMNS * span + LANES * half)))
}

/// For each span, the magnitude that its code 127 stands for.
#[inline(always)]
unsafe fn bounds<S: Simd>(values: &[f32; SUPERBLOCK_COLUMNS], rounding: Rounding) -> Floats8 {
    const NEIGHBOURS: [u8; 16] = [4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11];
    let mut of_spans = [Ints8::splat(0); SUPERBLOCK_SPANS];
    for (span, of_span) in of_spans.iter_mut().enumerate() {
        let mut most = S::Ints::splat(0);
        for values in span_of::<S>(values, span) {
            most = most.larger(magnitudes(values));
            if rounding == Rounding::SpanInPairs {
                let neighbours = values.bits().pick(Ints::load_table(NEIGHBOURS.as_ptr()));
                most = most.larger(magnitudes(values.plus(neighbours.bits_as_floats())));
            }
        }
        let [low, high] = S::halves(most.bits_as_floats());
        *of_span = low.bits().larger(high.bits());
    }
    let bounds = largest_of_each(of_spans);
    if rounding == Rounding::Superblock { largest_of_each([bounds; 8]) } else { bounds }.bits_as_floats()
}

/// As bits a NaN is the largest of all, so it reaches the scale and the result.
#[inline(always)]
fn magnitudes<V: Floats>(values: V) -> V::Ints {
    values.bits().and(0x7fff_ffff)
}

#[inline(always)]
fn largest_of_each(vectors: [Ints8; 8]) -> Ints8 {
    let [a, b, c, d, e, f, g, h] = Ints8::transpose(vectors);
    a.larger(b).larger(c.larger(d)).larger(e.larger(f).larger(g.larger(h)))
}

/// The loops are written for the compiler to vectorize.
#[inline(always)]
unsafe fn write_sums(rounding: Rounding, token: &mut Token) {
    let (mut of_16, mut of_32) = ([0i16; 2 * SUPERBLOCK_SPANS], [0i16; SUPERBLOCK_SPANS]);
    for (sum, codes) in of_16.iter_mut().zip(token.codes.as_chunks::<16>().0) {
        // Unsigned bytes add up in one instruction.
        *sum = (codes.iter().map(|code| i32::from(*code as u8 ^ 0x80)).sum::<i32>() - 16 * 128) as i16;
    }
    for (sum, halves) in of_32.iter_mut().zip(of_16.as_chunks::<2>().0) {
        *sum = halves[0] + halves[1];
    }
    let bytes = std::ptr::from_mut(token).cast::<u8>();
    let (as_shorts, as_ints) =
        (bytes.add(Token::SUMS_OF_16).cast::<[i16; 16]>(), bytes.add(Token::SUMS_OF_16).cast::<[i32; 8]>());
    match rounding {
        Rounding::Superblock => {
            as_shorts.write(of_16);
            bytes.add(Token::SUMS_OF_32).cast::<[i16; 8]>().write(of_32);
        }
        Rounding::HalfSpans { zero_code } => as_shorts.write(of_16.map(|sum| sum.wrapping_mul(-zero_code))),
        Rounding::Span { zero_code } => as_ints.write(of_32.map(|sum| -zero_code * i32::from(sum))),
        Rounding::SpanInPairs => as_ints.write(of_32.map(|sum| -128 * i32::from(sum))),
    }
}
