//! The first-use check: a path and stock compute the same input, and both are timed.

use super::abi::FAILED;
use crate::Decline;

/// The most squared error, as a share of the squared size of stock's result.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tolerance(f64);

impl Tolerance {
    pub const EXACT: Self = Self(0.0);
    /// For a path that rounds to int8 or f16, as stock does in its own way.
    pub const FINE: Self = Self(2.5e-3);
    /// Rounding both operands to e4m3 gives about 1.4e-3, and more where the terms cancel.
    pub const FP8: Self = Self(2e-2);
}

/// The most squared error of one token, which the whole result's would hide.
const TOKEN_TOLERANCE: f64 = 0.25;

/// What `erase` leaves.
const UNWRITTEN: u32 = u32::MAX;

const INCONCLUSIVE: Decline = Decline::because(
    "input",
    "stock's result is all zero or not finite, which proves nothing; the first-use check waits for other input",
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Stock,
    Ours,
}

pub trait Trial {
    fn run(&self, side: Side) -> Result<(), Decline>;
    /// Milliseconds, or NaN.
    fn time(&self, side: Side) -> f32;
    /// Sets every bit of the results, so that one side cannot pass with what the other wrote.
    fn erase(&self);
    /// For each node, the length of a token's result, and all its values.
    fn results(&self) -> Vec<(usize, Vec<f32>)>;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Wrong,
    Right { error: f64, stock_ms: f64, ours_ms: f64 },
}

/// A difference of times within this is noise.
pub const LEAST_GAIN: f64 = 1.03;

pub fn first_use(trial: &impl Trial, tolerance: Tolerance) -> Result<Verdict, Decline> {
    let results = |side| {
        trial.erase();
        trial.run(side).map(|()| trial.results())
    };
    // Ours goes first, so that a path that cannot run costs no more than the asking.
    let (ours, stock) = (results(Side::Ours)?, results(Side::Stock)?);
    let mut error = 0.0f64;
    for ((token, stock), (_, ours)) in stock.iter().zip(&ours) {
        error = error.max(difference(stock, ours, *token).ok_or(INCONCLUSIVE)?);
    }
    if error > tolerance.0 {
        return Ok(Verdict::Wrong);
    }
    let [stock_ms, ours_ms] = race(|side| trial.time([Side::Stock, Side::Ours][side])).ok_or(FAILED)?;
    Ok(Verdict::Right { error, stock_ms, ours_ms })
}

/// The median times of sides 0 and 1, in ABBA order; `None` if one failed.
pub fn race(time: impl Fn(usize) -> f32) -> Option<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for side in [0, 1, 1, 0].repeat(3) {
        times[side].push(Some(time(side)).filter(|time| time.is_finite())?);
    }
    Some(times.map(|mut times| {
        times.sort_by(f32::total_cmp);
        f64::from(times[2] + times[3]) / 2.0
    }))
}

/// The relative squared error, infinite if one token is far off; `None` if stock's result can show nothing.
fn difference(stock: &[f32], ours: &[f32], token: usize) -> Option<f64> {
    let squares = |(stock, ours): (&[f32], &[f32])| {
        let written = stock.iter().zip(ours).filter(|(a, b)| a.to_bits() != UNWRITTEN || b.to_bits() != UNWRITTEN);
        written.fold([0.0, 0.0], |[size, error], (a, b)| {
            [size + f64::from(*a).powi(2), error + (f64::from(*a) - f64::from(*b)).powi(2)]
        })
    };
    let tokens: Vec<[f64; 2]> = stock.chunks(token).zip(ours.chunks(token)).map(squares).collect();
    let [size, error] = [0, 1].map(|part| tokens.iter().map(|token| token[part]).sum::<f64>());
    // A token whose result is next to nothing is judged against a small part of the usual one.
    let least = 1e-3 * size / tokens.len() as f64;
    let is_close = tokens.iter().all(|[size, error]| *error <= TOKEN_TOLERANCE * (size + least));
    (size.is_finite() && size > 0.0).then_some(if is_close { error / size } else { f64::INFINITY })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_token_or_value_among_many_is_seen() {
        let stock: Vec<f32> = (0..64_000).map(|index| (index as f32).sin()).collect();
        let spoiled = |range: std::ops::Range<usize>, value: f32| {
            let mut ours = stock.clone();
            ours[range].fill(value);
            difference(&stock, &ours, 64)
        };
        assert_eq!(spoiled(0..0, 0.0), Some(0.0));
        assert_eq!(spoiled(63_936..64_000, 0.0), Some(f64::INFINITY));
        assert_eq!(spoiled(7..8, f32::from_bits(UNWRITTEN)), Some(f64::INFINITY));
    }

    #[test]
    fn what_neither_side_writes_is_left_out_and_a_useless_result_proves_nothing() {
        let unwritten = f32::from_bits(UNWRITTEN);
        assert_eq!(difference(&[1.0, unwritten], &[1.0, unwritten], 2), Some(0.0));
        for stock in [[0.0, 0.0], [1.0, f32::INFINITY], [f32::NAN, 1.0], [unwritten; 2]] {
            assert_eq!(difference(&stock, &stock, 2), None);
        }
    }
}
