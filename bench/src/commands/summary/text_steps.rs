//! The steps of a text model's summary: what each does, and how long it will take.

use lf_overlay::Result;

use crate::commands::summary::advice::{self, Advice};
use crate::commands::summary::pace::{Pace, Rates, SMALLEST_BATCH};
use crate::commands::summary::schedule::{Line, Step, Steps};
use crate::commands::summary::tasks::{STOCK_DRAFTERS, Task};
use crate::measurements::accuracy::Accuracy;
use crate::measurements::contest::{Contest, Entry};
use crate::measurements::meter::Meter;
use crate::measurements::setup::{GENERATION, PROMPT, Setup};
use crate::processes::options::{Attention, QUANTIZED_CACHE, Sizes};
use crate::processes::probe::job::FEWEST_GENERATED;
use crate::processes::rig::Rig;

/// Where an agent's conversation starts.
const AGENT_DEPTH: usize = 6144;
/// What the timings at depth add to the cache.
const TIMED_TOKENS: usize = 576;

/// A search runs stock once for each option, and as a rule one of them stays for three more rounds.
const RUNS_AFTER_A_SEARCH: usize = 3;

const STOCK: usize = 0;
const OURS: usize = 1;

/// What the user chose. Other sizes follow the model and the machine.
#[derive(Clone, Copy)]
pub struct Request {
    pub depth: Option<usize>,
    pub batch: Option<usize>,
    pub bits_per_weight: f64,
}

/// The prompt and generation at one depth.
#[derive(Clone)]
pub struct Timing<'a> {
    pub contest: Contest<Setup<'a>>,
    pub depth: usize,
    pub batch: usize,
    /// Stock with its defaults, as it was before a search. It may lose there, and the estimates still need it.
    stock_before_search: Option<Entry<Setup<'a>>>,
}

/// A conversation through both servers.
pub struct Served<'a> {
    pub contest: Contest<Setup<'a>>,
    pub task: Task,
}

pub struct TextSteps<'a> {
    meter: Meter<'a, 'a>,
    cores: usize,
    /// A small batch, which any machine gets through, and from which all else is sized.
    first_look: Timing<'a>,
    pub empty: Timing<'a>,
    pub deep: Timing<'a>,
    pub accuracy: Option<Accuracy>,
    pub accuracy_with_q8_0: Option<Accuracy>,
    pub advice: Option<Advice>,
    pub repeating: Served<'a>,
    pub agent: Served<'a>,
}

fn rates(entry: &Entry<Setup<'_>>) -> Rates {
    [PROMPT, GENERATION].map(|kind| entry.speed(kind))
}

impl<'a> Timing<'a> {
    fn entry(&self, side: usize) -> Option<&Entry<Setup<'a>>> {
        let stock = self.stock_before_search.as_ref().unwrap_or(&self.contest.rivals[0]);
        Some([stock, &self.contest.ours][side]).filter(|entry| !entry.runs.is_empty())
    }

    fn round(&mut self, meter: &Meter<'_, '_>) -> Result<()> {
        self.contest.round(|setup| setup.time(meter, self.depth, self.batch))
    }

    fn search(&mut self, meter: &Meter<'a, 'a>) -> Result<()> {
        let rig = meter.rig;
        self.stock_before_search = Some(self.contest.rivals[0].clone());
        let others = rig.stocks_other_attentions().into_iter().map(|it| Setup::stock(rig, it, "")).collect();
        self.contest.search(others, |setup| rig.if_it_runs(setup.time(meter, self.depth, self.batch)))?;
        self.contest.drop_losers();
        Ok(())
    }
}

impl<'a> TextSteps<'a> {
    pub fn after_first_look(rig: &'a Rig<'a>, request: Request, cores: usize) -> Result<Self> {
        let (meter, options) = (Meter::new(rig), &rig.options);
        let contest = Contest::new(Setup::served(rig), [Setup::stock(rig, Attention::STOCK, "")]);
        let served = |task| Served { contest: contest.clone(), task };
        let (repeating, agent) = (served(Task::repeating(rig)?), served(Task::agent(rig)?));
        // The GPU kernels take only large batches.
        let fixed_batch = request.batch.or(options.has_gpu.then_some(options.sizes.batch));
        let timing = |depth| Timing {
            contest: contest.clone(),
            depth,
            batch: fixed_batch.unwrap_or(SMALLEST_BATCH),
            stock_before_search: None,
        };
        let deepest = options.context_length.map_or(AGENT_DEPTH, |tokens| tokens.saturating_sub(TIMED_TOKENS));
        let (mut first_look, empty) = (timing(0), timing(0));
        let deep = timing(request.depth.unwrap_or(deepest.clamp(1, AGENT_DEPTH)));
        first_look.round(&meter)?;
        let (accuracy, accuracy_with_q8_0, advice) = (None, None, None);
        let mut steps =
            Self { meter, cores, first_look, empty, deep, accuracy, accuracy_with_q8_0, advice, repeating, agent };
        if fixed_batch.is_none() {
            let (stock, budget) = (steps.pace(STOCK), rig.budget_seconds());
            (steps.empty.batch, steps.deep.batch) = (stock.batch(0, budget), stock.batch(steps.deep.depth, budget));
        }
        if steps.empty.batch == steps.first_look.batch {
            steps.empty = steps.first_look.clone();
        }
        Ok(steps)
    }

    /// The speeds with an empty cache.
    pub fn best_look(&self) -> &Timing<'a> {
        if self.empty.contest.rounds() > 0 { &self.empty } else { &self.first_look }
    }

    fn pace(&self, side: usize) -> Pace {
        // The shortest, since the first run may have had to read the model from the disk.
        let entries = [&self.first_look, &self.empty, &self.deep].map(|timing| timing.entry(side));
        let samples = entries.iter().flatten().flat_map(|entry| &entry.runs).map(|run| &run.sample);
        Pace {
            start_seconds: samples.map(|it| it.traces.seconds - it.timed_seconds).fold(f64::INFINITY, f64::min),
            empty: rates(self.best_look().entry(side).expect("the first look has a round")),
            deep: self.deep.entry(side).map(|entry| (self.deep.depth, rates(entry))),
        }
    }

    fn timing_seconds(&self, timing: &Timing<'_>, side: usize) -> f64 {
        let least = 2.0 * self.meter.rig.options.sizes.seconds;
        let seen = timing.entry(side).and_then(Entry::seconds);
        seen.unwrap_or_else(|| least + self.pace(side).seconds(timing.depth, timing.batch, FEWEST_GENERATED))
    }

    /// To fill and save one cache.
    fn filling_seconds(&self) -> f64 {
        let read = if self.meter.rig.options.has_gpu { self.deep.depth } else { 0 };
        self.pace(OURS).start_seconds + self.pace(OURS).seconds(0, read, 0)
    }

    fn logits_seconds(&self, side: usize) -> f64 {
        let Sizes { depth, kld_positions, .. } = self.meter.rig.options.sizes;
        // A third of the positions goes one by one, and the rest in small batches, at about half the prompt's speed.
        self.pace(side).seconds(0, depth + 4 * kld_positions / 3, kld_positions / 3)
    }

    /// It counts on no gain from drafts.
    fn task_seconds(&self, Served { contest, task }: &Served<'_>, side: usize) -> f64 {
        let seen = [&contest.rivals[0], &contest.ours][side].seconds();
        seen.unwrap_or_else(|| self.pace(side).seconds(0, task.read, task.most_generated))
    }

    fn round_seconds(&self, line: Line) -> Option<f64> {
        let rig = self.meter.rig;
        let of_timing = |timing: &Timing<'_>| {
            let seen = timing.contest.round_seconds();
            seen.unwrap_or_else(|| self.timing_seconds(timing, STOCK) + self.timing_seconds(timing, OURS))
        };
        let of_task = |served: &Served<'_>| {
            let seen = served.contest.round_seconds();
            let seconds = seen.unwrap_or_else(|| self.task_seconds(served, STOCK) + self.task_seconds(served, OURS));
            rig.options.holds(served.task.context()).then_some(seconds)
        };
        match line {
            Line::Speeds => Some(of_timing(&self.empty)),
            Line::Depth => Some(of_timing(&self.deep)),
            // Stock runs twice, for the floor.
            Line::Accuracy => Some(2.0 * self.logits_seconds(STOCK) + self.logits_seconds(OURS)),
            Line::Advice => {
                let trials = advice::trials(rig, self.cores, self.may_try_q8_0()).len();
                let timings = (advice::ROUNDS * (trials + 1)) as f64 * self.timing_seconds(&self.deep, OURS);
                (trials > 0).then(|| self.logits_seconds(OURS) + self.filling_seconds() + timings)
            }
            Line::Repeating => of_task(&self.repeating),
            Line::Agent => of_task(&self.agent),
        }
    }

    fn search_seconds(&self, line: Line) -> Option<f64> {
        let attentions = self.meter.rig.stocks_other_attentions().len();
        if attentions == 0 || self.round_seconds(line).is_none() {
            return None;
        }
        let of_timing = |timing| (attentions + RUNS_AFTER_A_SEARCH) as f64 * self.timing_seconds(timing, STOCK);
        match line {
            Line::Speeds => Some(of_timing(&self.empty)),
            Line::Depth => Some(of_timing(&self.deep) + attentions as f64 * self.filling_seconds()),
            // A drafter that wins takes the place of stock's defaults, and is quicker.
            Line::Repeating => Some(STOCK_DRAFTERS.len() as f64 * self.task_seconds(&self.repeating, STOCK)),
            Line::Agent => Some(self.task_seconds(&self.agent, STOCK)),
            Line::Accuracy | Line::Advice => None,
        }
    }

    fn may_try_q8_0(&self) -> bool {
        self.meter.rig.served_cache() == "f16" && self.meter.rig.other_cache() == Some(QUANTIZED_CACHE)
    }

    fn try_other_options(&mut self) -> Result<()> {
        let (meter, rig) = (&self.meter, self.meter.rig);
        // A cache that the model cannot run with is merely not advised.
        let with_q8_0 = match self.may_try_q8_0() {
            true => rig.if_it_runs(Accuracy::measure(meter, QUANTIZED_CACHE))?,
            false => None,
        };
        let trials = advice::trials(rig, self.cores, with_q8_0.as_ref().is_some_and(|it| it.over_budget.is_none()));
        let time = |setup: &Setup<'_>| setup.time(meter, self.deep.depth, self.deep.batch);
        (self.advice, self.accuracy_with_q8_0) = (advice::best_trial(Setup::served(rig), &trials, time)?, with_q8_0);
        Ok(())
    }

    /// The drafter that won the edit, with the attention that would get through this conversation soonest.
    fn stocks_best_for_the_agent(&self) -> Setup<'a> {
        let Task { read, most_generated, .. } = self.agent.task;
        let seconds = |it: &Entry<_>| read as f64 / it.speed(PROMPT) + most_generated as f64 / it.speed(GENERATION);
        let best = self.deep.contest.rivals.iter().min_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        let attention = best.map_or(Attention::STOCK, |entry| entry.setup.attention);
        Setup::stock(self.meter.rig, attention, &self.repeating.contest.fastest(0).setup.args)
    }
}

impl Steps for TextSteps<'_> {
    fn seconds_left(&self) -> f64 {
        self.meter.rig.seconds_left()
    }

    fn estimate(&self, step: Step, count: usize) -> Option<f64> {
        let is_unfilled = step == Step::Round(Line::Depth) && self.deep.contest.rounds() == 0;
        let each = match step {
            Step::Round(line) => self.round_seconds(line),
            Step::Search(line) => self.search_seconds(line),
        };
        Some(count as f64 * each? + if is_unfilled { self.filling_seconds() } else { 0.0 })
    }

    fn run(&mut self, step: Step) -> Result<()> {
        let rig = self.meter.rig;
        match step {
            Step::Round(Line::Speeds) => self.empty.round(&self.meter),
            Step::Search(Line::Speeds) => self.empty.search(&self.meter),
            Step::Round(Line::Depth) => self.deep.round(&self.meter),
            Step::Search(Line::Depth) => self.deep.search(&self.meter),
            Step::Round(Line::Accuracy) => {
                Accuracy::measure(&self.meter, rig.served_cache()).map(|found| self.accuracy = Some(found))
            }
            Step::Round(Line::Advice) => self.try_other_options(),
            Step::Round(Line::Repeating) => {
                self.repeating.contest.round(|setup| self.repeating.task.time_generation(rig, setup))
            }
            Step::Search(Line::Repeating) => {
                let Served { contest, task } = &mut self.repeating;
                let drafters = STOCK_DRAFTERS.map(|drafter| Setup::stock(rig, Attention::STOCK, drafter));
                contest.search(drafters.into(), |setup| rig.if_it_runs(task.time_generation(rig, setup)))?;
                contest.drop_losers();
                Ok(())
            }
            Step::Round(Line::Agent) => self.agent.contest.round(|setup| self.agent.task.time_whole(rig, setup)),
            Step::Search(Line::Agent) => {
                let best = Some(self.stocks_best_for_the_agent());
                let best = best.filter(|it| it.attention != Attention::STOCK || !it.args.is_empty());
                let Served { contest, task } = &mut self.agent;
                contest.search(best.into_iter().collect(), |setup| rig.if_it_runs(task.time_whole(rig, setup)))
            }
            Step::Search(Line::Accuracy | Line::Advice) => unreachable!("it has no estimate"),
        }
    }
}
