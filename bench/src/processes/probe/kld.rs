//! The KL divergence between two runs' full distributions, in f64.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KldFigures {
    pub mean: f64,
    pub p99: f64,
    /// The share of positions at which both runs rank the same token first.
    pub top1: f64,
    /// Every logit has the reference's bits.
    pub identical: bool,
    /// Positions where a logit is NaN or the divergence is infinite. The other figures leave them out.
    pub broken: usize,
}

#[derive(Debug, Default)]
pub struct Kld {
    divergences: Vec<f64>,
    agreements: usize,
    differences: usize,
    broken: usize,
}

impl Kld {
    pub fn add(&mut self, reference: &[f32], logits: &[f32]) {
        self.differences += usize::from(reference.iter().zip(logits).any(|(a, b)| a.to_bits() != b.to_bits()));
        let (p, q) = (Distribution::of(reference), Distribution::of(logits));
        let term = |(a, b): (&f32, &f32)| {
            let log_p = f64::from(*a) - p.log_sum;
            // A token that the reference rules out adds nothing.
            if log_p == f64::NEG_INFINITY { 0.0 } else { log_p.exp() * (log_p - (f64::from(*b) - q.log_sum)) }
        };
        let divergence: f64 = reference.iter().zip(logits).map(term).sum();
        if divergence.is_finite() {
            self.divergences.push(divergence.max(0.0));
            self.agreements += usize::from(p.best == q.best);
        } else {
            self.broken += 1;
        }
    }

    pub fn figures(mut self) -> KldFigures {
        self.divergences.sort_by(f64::total_cmp);
        let count = self.divergences.len().max(1);
        KldFigures {
            mean: self.divergences.iter().fold(0.0, |sum, divergence| sum + divergence) / count as f64,
            p99: self.divergences.get((99 * count).div_ceil(100) - 1).copied().unwrap_or(0.0),
            top1: self.agreements as f64 / count as f64,
            identical: self.differences == 0,
            broken: self.broken,
        }
    }
}

struct Distribution {
    best: usize,
    log_sum: f64,
}

impl Distribution {
    fn of(logits: &[f32]) -> Self {
        let best = (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
        let peak = f64::from(logits[best]);
        Self { best, log_sum: peak + logits.iter().map(|logit| (f64::from(*logit) - peak).exp()).sum::<f64>().ln() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &[(&[f32], &[f32])]) -> KldFigures {
        let mut kld = Kld::default();
        pairs.iter().for_each(|(reference, logits)| kld.add(reference, logits));
        kld.figures()
    }

    #[test]
    fn it_matches_the_closed_form_and_ignores_a_shift() {
        let (reference, logits) = ([0.75f32.ln(), 0.25f32.ln()], [0.4f32.ln() + 5.0, 0.6f32.ln() + 5.0]);
        let figures = of(&[(&reference, &logits)]);
        assert!((figures.mean - (0.75 * (0.75f64 / 0.4).ln() + 0.25 * (0.25f64 / 0.6).ln())).abs() < 1e-6);
        assert_eq!((figures.top1, figures.identical), (0.0, false));
    }

    #[test]
    fn equal_logits_give_exactly_zero_even_with_banned_tokens() {
        let logits = [1.5, f32::NEG_INFINITY, -3.0];
        assert_eq!(
            of(&[(&logits, &logits)]),
            KldFigures { mean: 0.0, p99: 0.0, top1: 1.0, identical: true, broken: 0 }
        );
    }

    #[test]
    fn a_nan_or_an_infinity_on_either_side_is_counted() {
        let good = [1.0, 2.0];
        let pairs: [(&[f32], &[f32]); 4] = [
            (&good, &[f32::NAN, 2.0]),
            (&[1.0, f32::NAN], &good),
            (&good, &[f32::INFINITY, 0.0]),
            (&good, &[f32::NEG_INFINITY, 0.0]),
        ];
        assert_eq!(of(&pairs).broken, 4);
    }

    #[test]
    fn p99_passes_over_the_worst_one_in_a_hundred() {
        let mut pairs: Vec<(&[f32], &[f32])> = vec![(&[0.0, 1.0], &[0.0, 1.0]); 99];
        pairs.push((&[0.0, 1.0], &[9.0, 1.0]));
        assert_eq!(of(&pairs).p99, 0.0);
        pairs[0] = pairs[99];
        assert!(of(&pairs).p99 > 1.0);
    }
}
