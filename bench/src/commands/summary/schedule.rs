//! Which measurements fit into the time that is left. It knows neither a process nor a clock.

use std::collections::{BTreeMap, BTreeSet};

use lf_overlay::Result;

use self::Line::{Accuracy, Advice, Agent, Depth, Repeating, Speeds};
use self::Step::{Round, Search};

/// A later line keeps so much more time than its estimate, so that a slow step now does not cost it its place.
const MARGIN: f64 = 1.2;

/// What the summary shows together, in the order in which it is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    Speeds,
    Depth,
    Accuracy,
    Advice,
    Repeating,
    Agent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// One run of each side.
    Round(Line),
    /// Tries stock's other options. They join a line after its first round, or never.
    Search(Line),
}

impl Step {
    fn line(self) -> Line {
        let (Self::Round(line) | Self::Search(line)) = self;
        line
    }
}

/// That a step be done `count` times in all.
pub struct Wish {
    step: Step,
    count: usize,
    needs: &'static [Step],
}

const fn wish(step: Step, count: usize, needs: &'static [Step]) -> Wish {
    Wish { step, count, needs }
}

/// The most telling comes first. A first look at the speeds precedes them all.
pub const TEXT_WISHES: &[Wish] = &[
    wish(Round(Depth), 1, &[]),
    wish(Round(Accuracy), 1, &[]),
    wish(Round(Speeds), 1, &[]),
    wish(Round(Repeating), 1, &[]),
    wish(Round(Speeds), 4, &[]),
    wish(Round(Depth), 4, &[]),
    wish(Round(Agent), 1, &[]),
    wish(Round(Repeating), 4, &[]),
    wish(Round(Advice), 1, &[Round(Depth), Round(Accuracy)]),
    wish(Search(Depth), 1, &[Round(Depth)]),
    wish(Search(Speeds), 1, &[Round(Speeds)]),
    wish(Search(Repeating), 1, &[Round(Repeating)]),
    wish(Search(Agent), 1, &[Round(Agent), Search(Depth), Search(Repeating)]),
    wish(Round(Speeds), 6, &[]),
    wish(Round(Depth), 6, &[]),
    wish(Round(Agent), 2, &[]),
];

pub const ENCODER_WISHES: &[Wish] = &[
    wish(Round(Accuracy), 1, &[]),
    wish(Round(Speeds), 4, &[]),
    wish(Round(Advice), 1, &[Round(Accuracy)]),
    wish(Search(Speeds), 1, &[Round(Speeds)]),
    wish(Round(Speeds), 6, &[]),
];

/// The measurements of one summary.
pub trait Steps {
    fn seconds_left(&self) -> f64;

    /// The seconds for `count` more of a step, by what has been seen so far. `None` if the model has no use for it.
    fn estimate(&self, step: Step, count: usize) -> Option<f64>;

    /// It fails when no time is left, and then keeps nothing of the step.
    fn run(&mut self, step: Step) -> Result<()>;
}

type Counts = BTreeMap<Step, usize>;

fn count_of(counts: &Counts, step: Step) -> usize {
    counts.get(&step).copied().unwrap_or(0)
}

pub struct Schedule {
    wishes: &'static [Wish],
    done: Counts,
    finished: BTreeSet<Line>,
}

impl Schedule {
    pub fn new(wishes: &'static [Wish]) -> Self {
        Self { wishes, done: Counts::new(), finished: BTreeSet::new() }
    }

    pub fn note_done(&mut self, step: Step) {
        *self.done.entry(step).or_default() += 1;
    }

    /// How often each step will have been done, if the wishes are granted in their order as far as they fit.
    fn grants(&self, steps: &impl Steps, current: Line) -> Counts {
        let (mut granted, mut left) = (self.done.clone(), steps.seconds_left());
        for &Wish { step, count, needs } in self.wishes {
            let is_too_late = self.finished.contains(&step.line())
                || matches!(step, Search(line) if count_of(&self.done, Round(line)) > 1);
            if is_too_late || needs.iter().any(|need| count_of(&granted, *need) == 0) {
                continue;
            }
            let margin = if step.line() == current { 1.0 } else { MARGIN };
            let seconds_until = |total: usize| match total - count_of(&self.done, step) {
                0 => Some(0.0),
                more => Some(margin * steps.estimate(step, more)?),
            };
            let so_far = count_of(&granted, step);
            let price = |total| Some((total, seconds_until(total)? - seconds_until(so_far)?));
            if let Some((total, seconds)) = (so_far + 1..=count).filter_map(price).rfind(|(_, it)| *it < left) {
                granted.insert(step, total);
                left -= seconds;
            }
        }
        granted
    }

    /// The line's next step, unless more telling ones need the time.
    pub fn next_step(&self, line: Line, steps: &impl Steps) -> Option<Step> {
        let granted = self.grants(steps, line);
        let search = (count_of(&self.done, Round(line)) == 1).then_some(Search(line));
        search.into_iter().chain([Round(line)]).find(|step| count_of(&granted, *step) > count_of(&self.done, *step))
    }

    /// Returns whether it did a step. One that meets the deadline is left out, and is no error.
    pub fn advance(&mut self, line: Line, steps: &mut impl Steps) -> Result<bool> {
        let Some(step) = self.next_step(line, steps) else { return Ok(false) };
        match steps.run(step) {
            Ok(()) => self.note_done(step),
            Err(_) if steps.seconds_left() <= 0.0 => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Does all of the line that gets time. Each step corrects the estimates, so each is decided anew.
    pub fn finish(&mut self, line: Line, steps: &mut impl Steps) -> Result<()> {
        while self.advance(line, steps)? {}
        self.finished.insert(line);
        Ok(())
    }

    pub fn has_searched(&self) -> bool {
        self.done.keys().any(|step| matches!(step, Search(_)))
    }

    /// The steps that were never done, the most telling first. Nobody misses the search of a line that is not shown.
    pub fn left_out(&self, steps: &impl Steps) -> Vec<Step> {
        let is_shown = |line| line == Speeds || count_of(&self.done, Round(line)) > 0;
        let is_missed = |step: &Step| {
            let has_use = steps.estimate(*step, 1).is_some() && !matches!(*step, Search(line) if !is_shown(line));
            has_use && count_of(&self.done, *step) == 0
        };
        self.wishes.iter().filter(|wish| wish.count == 1).map(|wish| wish.step).filter(is_missed).collect()
    }

    /// The budget that would have held `step` and all that is more telling, or else every step once.
    pub fn seconds_for(&self, step: Option<Step>, steps: &impl Steps, seconds_spent: f64) -> f64 {
        let is_last = |wish: &Wish| wish.count == 1 && step.is_none_or(|step| step == wish.step);
        let last = self.wishes.iter().rposition(is_last).unwrap_or(0);
        let wanted: Counts = self.wishes[..=last].iter().map(|wish| (wish.step, wish.count)).collect();
        let missing = wanted.iter().map(|(step, count)| (*step, count.saturating_sub(count_of(&self.done, *step))));
        let estimates = missing.filter(|(_, more)| *more > 0).filter_map(|(step, more)| steps.estimate(step, more));
        MARGIN * (seconds_spent + estimates.sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use lf_overlay::Error;

    use super::*;

    const LINES: [Line; 6] = [Speeds, Depth, Accuracy, Advice, Repeating, Agent];

    /// A machine whose clock moves only when a step runs.
    struct Fake {
        now: f64,
        limit: f64,
        slowness: f64,
        /// The true time of a step over its estimate, until the step has run once.
        surprise: f64,
        has_agent: bool,
        broken: Option<Step>,
        log: Vec<Step>,
    }

    impl Fake {
        fn new(limit: f64, slowness: f64) -> Self {
            Self { now: 0.0, limit, slowness, surprise: 1.0, has_agent: true, broken: None, log: Vec::new() }
        }

        fn true_seconds(&self, step: Step) -> f64 {
            self.slowness
                * match step {
                    Round(Speeds | Depth) => 8.0,
                    Round(Repeating) => 12.0,
                    Round(Accuracy | Advice) => 30.0,
                    Round(Agent) | Search(Agent) => 200.0,
                    Search(_) => 30.0,
                }
        }

        fn summarize(&mut self) -> Result<Schedule> {
            let mut schedule = Schedule::new(TEXT_WISHES);
            schedule.advance(Depth, self)?;
            [Accuracy].iter().chain(&LINES).try_for_each(|line| schedule.finish(*line, self))?;
            Ok(schedule)
        }

        fn rounds(&self) -> [usize; 6] {
            LINES.map(|line| self.log.iter().filter(|step| **step == Round(line)).count())
        }
    }

    impl Steps for Fake {
        fn seconds_left(&self) -> f64 {
            self.limit - self.now
        }

        fn estimate(&self, step: Step, count: usize) -> Option<f64> {
            let surprise = if self.log.contains(&step) { 1.0 } else { self.surprise };
            (self.has_agent || step.line() != Agent).then(|| count as f64 * self.true_seconds(step) / surprise)
        }

        fn run(&mut self, step: Step) -> Result<()> {
            self.now = self.limit.min(self.now + self.true_seconds(step));
            if self.now == self.limit || self.broken == Some(step) {
                return Err(Error::failed("it was stopped"));
            }
            self.log.push(step);
            Ok(())
        }
    }

    #[test]
    fn with_time_to_spare_every_wish_is_granted_and_each_search_follows_its_first_round() {
        let mut fake = Fake::new(180.0, 0.1);
        let schedule = fake.summarize().unwrap();
        assert_eq!((fake.rounds(), schedule.left_out(&fake)), ([6, 6, 1, 1, 4, 2], vec![]));
        for line in [Speeds, Depth, Repeating, Agent] {
            assert_eq!(fake.log.iter().filter(|step| step.line() == line).nth(1), Some(&Search(line)));
        }
    }

    #[test]
    fn stocks_search_is_the_first_thing_to_be_left_out() {
        let left_out = |limit: u32| {
            let mut fake = Fake::new(limit.into(), 1.0);
            fake.summarize().unwrap().left_out(&fake)
        };
        let first = (1..2000).rev().map(left_out).find(|steps| !steps.is_empty()).unwrap();
        assert!(first.iter().all(|step| matches!(step, Search(_))), "{first:?}");
    }

    #[test]
    fn an_early_line_leaves_time_for_a_more_telling_later_one() {
        let mut fake = Fake::new(62.0, 1.0);
        fake.summarize().unwrap();
        assert_eq!(fake.rounds(), [1, 1, 1, 0, 1, 0]);
    }

    #[test]
    fn a_step_that_is_too_long_gives_its_time_to_shorter_ones() {
        let mut fake = Fake::new(180.0, 1.0);
        let schedule = fake.summarize().unwrap();
        let left_out = schedule.left_out(&fake);
        assert!(left_out[0] == Round(Agent) && !left_out.contains(&Search(Agent)), "{left_out:?}");
        assert!(fake.rounds()[4] == 4 && fake.now > 160.0, "{:?}", fake.log);
    }

    #[test]
    fn with_true_estimates_no_step_is_cut_off_and_the_time_that_is_named_is_enough() {
        for slowness in (0..60).map(|power| 0.05 * 1.13f64.powi(power)) {
            let mut fake = Fake::new(180.0, slowness);
            let schedule = fake.summarize().unwrap();
            assert!(fake.now < 180.0, "{slowness}");
            let left_out_with_time_for = |step| {
                let mut again = Fake::new(schedule.seconds_for(step, &fake, fake.now), slowness);
                again.summarize().unwrap().left_out(&again)
            };
            assert_eq!(left_out_with_time_for(None), [], "{slowness}");
            for step in schedule.left_out(&fake) {
                assert!(!left_out_with_time_for(Some(step)).contains(&step), "{step:?} at {slowness}");
            }
        }
    }

    #[test]
    fn a_step_that_meets_the_deadline_is_left_out_and_earlier_ones_stay() {
        let mut fake = Fake { surprise: 4.0, ..Fake::new(180.0, 4.0) };
        let schedule = fake.summarize().unwrap();
        assert_eq!((fake.now, &fake.log[..]), (180.0, &[Round(Depth), Round(Accuracy)][..]));
        assert!(schedule.left_out(&fake).contains(&Round(Speeds)));
    }

    #[test]
    fn what_a_model_has_no_use_for_is_not_missed_and_a_real_failure_is_an_error() {
        let mut fake = Fake { has_agent: false, ..Fake::new(900.0, 1.0) };
        assert_eq!((fake.summarize().unwrap().left_out(&fake), fake.rounds()[5]), (vec![], 0));
        assert!(Fake { broken: Some(Round(Accuracy)), ..Fake::new(900.0, 1.0) }.summarize().is_err());
    }
}
