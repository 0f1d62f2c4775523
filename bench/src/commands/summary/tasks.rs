//! The summary's lines that go through both real servers: work that repeats its prompt, and an agent's conversation.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::manifest::Session;
use serde::Serialize;

use crate::measurements::headline::Headline;
use crate::measurements::sample::Waits;
use crate::measurements::session;
use crate::processes::options::Attention;
use crate::processes::rig::Rig;
use crate::processes::sides::{Side, Sides};
use crate::stats::{Ratio, abba, median};

/// The base's drafters that need no model, after none at all.
const STOCK_DRAFTERS: [&str; 4] = [
    "",
    "--spec-default",
    "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 8",
    "--spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 2 --spec-ngram-mod-n-max 15",
];

/// About how many tokens stock reads and generates in each line's runs, and we do, for an estimate of their time.
pub const REPEATING_TOKENS: [[f64; 2]; 2] = [[1600.0, 900.0], [800.0, 300.0]];
pub const AGENT_TOKENS: [[f64; 2]; 2] = [[3600.0, 1700.0], [1800.0, 700.0]];

/// A server, and how it is started.
#[derive(Clone)]
struct Setup<'a> {
    side: Side<'a>,
    attention: Attention<'a>,
    args: String,
}

impl<'a> Setup<'a> {
    fn served(rig: &'a Rig<'_>) -> Self {
        let args = rig.options.served_ubatch.map_or(String::new(), |size| format!("-ub {size} -b {size}"));
        Self { side: rig.sides.defaults(), attention: Attention::flash(rig.served_cache()), args }
    }

    fn stock(rig: &'a Rig<'_>, attention: Attention<'a>, drafter: &str) -> Self {
        Self { side: Sides::stock(rig.stock), attention, args: drafter.to_owned() }
    }

    fn run(&self, rig: &Rig<'_>, task: &str) -> Result<Waits> {
        let args = self.args.split_whitespace().map(str::to_owned).collect();
        let task = Session { args, ..toml::from_str(task).expect("a test runs each task") };
        Ok(session::run(rig, &self.side, &task, self.attention, false)?.waits.unwrap_or_default())
    }

    fn options(&self) -> String {
        match (self.attention == Attention::STOCK, self.args.as_str()) {
            (_, "") => self.attention.to_string(),
            (true, args) => args.to_owned(),
            (false, args) => format!("{} and {args}", self.attention),
        }
    }
}

/// The speed of generation for an edit, against stock's best drafter, which is returned too.
pub fn repeating(rig: &Rig<'_>) -> Result<(Headline, &'static str)> {
    let speed = |setup: &Setup<'_>| {
        let waits = setup.run(rig, include_str!("repeating.toml"))?;
        Ok(waits.tokens_generated as f64 / waits.generation_seconds)
    };
    let stock = |drafter| Setup::stock(rig, Attention::STOCK, drafter);
    // A drafter that the base lacks, or cannot use with this model, is not its best.
    let tried = STOCK_DRAFTERS.iter().filter_map(|drafter| Some((*drafter, speed(&stock(drafter)).ok()?)));
    let best = tried.max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(drafter, _)| drafter);
    let setups = [stock(best), Setup::served(rig)];
    let blocks = rig.options.sizes.blocks[0];
    let speeds = abba(2, blocks..=blocks, 1.0, |index| speed(&setups[index]))?;
    let headline = Headline {
        ratio: Ratio::of(&speeds[1], &speeds[0]),
        tokens_per_second: [0, 1].map(|index| median(&speeds[index])),
        stock_options: setups[0].options(),
        attention: Attention::STOCK,
        samples: Default::default(),
    };
    Ok((headline, best))
}

#[derive(Debug, Clone, Serialize)]
pub struct AgentTask {
    pub ours: Conversation,
    pub stock: Conversation,
    /// The faster of `stock`, and stock with the options that won the summary's other lines.
    pub stock_at_its_best: Conversation,
    pub stock_options: String,
}

/// One server's runs. Its replies are its own, so their lengths may differ from another's.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Conversation {
    /// The median of the runs, from the first request to the last token.
    pub seconds: f64,
    pub runs: Vec<f64>,
    pub tokens_read: u64,
    pub tokens_generated: u64,
}

pub fn agent(rig: &Rig<'_>, best_attention: Attention<'_>, best_drafter: &str) -> Result<AgentTask> {
    let mut setups = vec![Setup::stock(rig, Attention::STOCK, ""), Setup::served(rig)];
    if best_attention != Attention::STOCK || !best_drafter.is_empty() {
        setups.push(Setup::stock(rig, best_attention, best_drafter));
    }
    let mut found = vec![Conversation::default(); setups.len()];
    let blocks = rig.options.sizes.blocks[0] - 1;
    let runs = abba(setups.len(), blocks..=blocks, 1.0, |index| {
        let Waits { seconds, tokens_read, tokens_generated, .. } =
            setups[index].run(rig, include_str!("agent.toml"))?;
        found[index] = Conversation { tokens_read, tokens_generated, ..Conversation::default() };
        Ok(seconds)
    })?;
    for (conversation, runs) in found.iter_mut().zip(runs) {
        (conversation.seconds, conversation.runs) = (median(&runs), runs);
    }
    let best = if found.get(2).is_some_and(|tuned| tuned.seconds < found[0].seconds) { 2 } else { 0 };
    let [stock, ours, stock_at_its_best] = [0, 1, best].map(|index| found[index].clone());
    Ok(AgentTask { ours, stock, stock_at_its_best, stock_options: setups[best].options() })
}

impl fmt::Display for AgentTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ours, stock, stock_at_its_best: best, .. } = self;
        let against = |other: &Conversation| format!("{:.1} s ({:.2}x)", other.seconds, other.seconds / ours.seconds);
        writeln!(f, "{:.1} s, against {} for stock and {} at its best", ours.seconds, against(stock), against(best))?;
        write!(
            f,
            "(four turns, two of them edits: {} tokens read and {} generated; stock generated {})",
            ours.tokens_read, ours.tokens_generated, stock.tokens_generated
        )
    }
}
