//! Our setup against its rivals, a round at a time, so that a comparison can end after any round.

use std::fmt;

use lf_overlay::Result;
use serde::Serialize;

use crate::measurements::sample::Sample;
use crate::stats::{Ratio, median};

/// Options that one sample shows to be under this share of the best are not timed again.
pub const CONTENDING_SHARE: f64 = 0.85;

/// The interval of two pairs is so wide that it would hide any gain.
const FEWEST_ROUNDS_FOR_INTERVAL: usize = 3;

/// One process's results.
#[derive(Debug, Clone, Default)]
pub struct Run {
    /// One for each kind of work that was timed.
    pub speeds: Vec<f64>,
    pub sample: Sample,
}

#[derive(Clone)]
pub struct Entry<S> {
    pub setup: S,
    pub runs: Vec<Run>,
}

impl<S> Entry<S> {
    pub fn speeds(&self, kind: usize) -> Vec<f64> {
        self.runs.iter().map(|run| run.speeds[kind]).collect()
    }

    pub fn speed(&self, kind: usize) -> f64 {
        median(&self.speeds(kind))
    }

    /// How long its last process took.
    pub fn seconds(&self) -> Option<f64> {
        self.runs.last().map(|run| run.sample.traces.seconds)
    }
}

#[derive(Clone)]
pub struct Contest<S> {
    pub ours: Entry<S>,
    pub rivals: Vec<Entry<S>>,
    pub has_searched: bool,
}

/// Our speed against that of the fastest rival.
#[derive(Debug, Clone, Serialize)]
pub struct Gain {
    pub speedup: f64,
    /// The 95% interval, if there were enough runs for one.
    pub speedup_ci: Option<[f64; 2]>,
    /// Of each side.
    pub runs: usize,
    pub stock_options: String,
    /// Whether stock's other options were tried.
    pub stock_is_at_its_best: bool,
}

impl<S> Contest<S> {
    pub fn new(ours: S, rivals: impl IntoIterator<Item = S>) -> Self {
        let entry = |setup| Entry { setup, runs: Vec::new() };
        Self { ours: entry(ours), rivals: rivals.into_iter().map(entry).collect(), has_searched: false }
    }

    pub fn rounds(&self) -> usize {
        self.ours.runs.len()
    }

    /// How long the last round took.
    pub fn round_seconds(&self) -> Option<f64> {
        self.rivals.iter().chain([&self.ours]).map(Entry::seconds).sum()
    }

    /// Runs each setup once. Every other round goes backwards, so two make a block of ABBA. One that fails adds no run.
    pub fn round(&mut self, run: impl Fn(&S) -> Result<Run>) -> Result<()> {
        let is_backwards = self.rounds() % 2 == 1;
        let mut entries: Vec<_> = self.rivals.iter_mut().collect();
        entries.insert(1, &mut self.ours);
        if is_backwards {
            entries.reverse();
        }
        let runs = entries.iter().map(|entry| run(&entry.setup)).collect::<Result<Vec<_>>>()?;
        entries.into_iter().zip(runs).for_each(|(entry, run)| entry.runs.push(run));
        Ok(())
    }

    /// Adds `others` to the first round, but for those that cannot run.
    pub fn search(&mut self, others: Vec<S>, run: impl Fn(&S) -> Result<Option<Run>>) -> Result<()> {
        assert_eq!(self.rounds(), 1, "a rival needs a run in each round");
        let runs = others.iter().map(run).collect::<Result<Vec<_>>>()?;
        let entries = others.into_iter().zip(runs).filter_map(|(setup, run)| Some(Entry { setup, runs: vec![run?] }));
        self.rivals.extend(entries);
        self.has_searched = true;
        Ok(())
    }

    /// Keeps the rivals that may still be the fastest at some kind of work.
    pub fn drop_losers(&mut self) {
        let kinds = 0..self.ours.runs[0].speeds.len();
        let least: Vec<_> = kinds.map(|kind| CONTENDING_SHARE * self.fastest(kind).speed(kind)).collect();
        self.rivals.retain(|rival| least.iter().enumerate().any(|(kind, least)| rival.speed(kind) >= *least));
    }

    pub fn fastest(&self, kind: usize) -> &Entry<S> {
        self.rivals.iter().max_by(|a, b| a.speed(kind).total_cmp(&b.speed(kind))).expect("a contest has a rival")
    }

    /// With the medians of the fastest rival's speeds and of ours. `None` before the first round.
    pub fn gain(&self, kind: usize) -> Option<(Gain, [f64; 2])>
    where
        S: fmt::Display,
    {
        let (runs, rival) = (self.rounds(), (self.rounds() > 0).then(|| self.fastest(kind))?);
        let speeds = [rival, &self.ours].map(|entry| entry.speed(kind));
        let ratio =
            (runs >= FEWEST_ROUNDS_FOR_INTERVAL).then(|| Ratio::of(&self.ours.speeds(kind), &rival.speeds(kind)));
        let gain = Gain {
            speedup: ratio.map_or(speeds[1] / speeds[0], |ratio| ratio.speedup),
            speedup_ci: ratio.map(|ratio| ratio.speedup_ci),
            runs,
            stock_options: rival.setup.to_string(),
            stock_is_at_its_best: self.has_searched,
        };
        Some((gain, speeds))
    }
}

impl Gain {
    pub fn against(&self) -> String {
        match self.stock_is_at_its_best {
            true => format!("stock at its best ({})", self.stock_options),
            false => format!("stock with {}", self.stock_options),
        }
    }
}

impl fmt::Display for Gain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.speedup_ci.map(|speedup_ci| Ratio { speedup: self.speedup, speedup_ci }) {
            Some(ratio) => write!(f, "{}, {ratio}", ratio.verdict()),
            None if self.runs == 1 => write!(f, "about {:.1}x, from one run each", self.speedup),
            None => write!(f, "about {:.1}x, from {} runs each", self.speedup, self.runs),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use lf_overlay::Error;

    use super::*;

    fn run(setup: &char) -> Result<Run> {
        let speeds = match setup {
            'o' => [30.0, 6.0],
            'd' => [10.0, 2.0],
            'p' => [15.0, 1.0],
            'g' => [5.0, 3.0],
            _ => return Err(Error::failed("it cannot run")),
        };
        Ok(Run { speeds: speeds.into(), ..Run::default() })
    }

    #[test]
    fn rounds_are_mirrored_and_one_that_fails_adds_nothing() {
        let (mut contest, order) = (Contest::new('o', ['d']), RefCell::new(String::new()));
        assert!(contest.gain(0).is_none());
        for has_interval in [false, false, true] {
            contest.round(|setup| run(setup).inspect(|_| order.borrow_mut().push(*setup))).unwrap();
            assert_eq!(contest.gain(0).unwrap().0.speedup_ci.is_some(), has_interval);
        }
        assert!(contest.round(|setup| run(if *setup == 'd' { &'x' } else { setup })).is_err());
        assert_eq!((order.take().as_str(), contest.rounds(), contest.rivals[0].runs.len()), ("dooddo", 3, 3));
    }

    #[test]
    fn each_kind_of_work_is_compared_with_its_own_best_rival() {
        let mut contest = Contest::new('o', ['d']);
        contest.round(run).unwrap();
        assert_eq!(contest.gain(0).unwrap().0.against(), "stock with d");
        contest.search(vec!['p', 'x', 'g'], |setup| Ok(run(setup).ok())).unwrap();
        contest.drop_losers();
        let gains = [0, 1].map(|kind| contest.gain(kind).unwrap().0);
        assert_eq!(gains.each_ref().map(Gain::against), ["stock at its best (p)", "stock at its best (g)"]);
        assert_eq!((gains.map(|gain| gain.speedup), contest.rivals.len()), ([2.0; 2], 2));
    }
}
