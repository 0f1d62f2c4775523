//! The summary's lines that go through both real servers: work that repeats its prompt, and an agent's conversation.

use std::fmt;

use lf_overlay::Result;
use lf_overlay::manifest::Session;
use serde::Serialize;

use crate::measurements::contest::{Contest, Entry, Run};
use crate::measurements::setup::Setup;
use crate::processes::rig::Rig;
use crate::stats::median;

/// The base's drafters that need no model.
pub const STOCK_DRAFTERS: [&str; 3] = [
    "--spec-default",
    "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 8",
    "--spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 2 --spec-ngram-mod-n-max 15",
];

/// Above what a chat template adds to a turn.
const TEMPLATE_TOKENS: usize = 64;

/// A conversation, and its size with this model's tokenizer.
pub struct Task {
    session: Session,
    pub read: usize,
    pub most_generated: usize,
}

impl Task {
    pub fn repeating(rig: &Rig<'_>) -> Result<Self> {
        Self::new(rig, include_str!("repeating.toml"), None)
    }

    pub fn agent(rig: &Rig<'_>) -> Result<Self> {
        Self::new(rig, include_str!("agent.toml"), Some(include_str!("system-prompt.txt")))
    }

    fn new(rig: &Rig<'_>, turns: &str, system: Option<&str>) -> Result<Self> {
        let mut session: Session = toml::from_str(turns).expect("a test runs each task");
        session.requests[0].system = system.map(str::to_owned);
        let text: String = system.into_iter().chain(session.requests.iter().map(|turn| turn.say.as_str())).collect();
        let limits = session.requests.iter().filter_map(|turn| turn.fields["max_tokens"].as_integer());
        let mut task = Self { read: rig.count_tokens(&text)?, most_generated: limits.sum::<i64>() as usize, session };
        task.session.args = vec!["-c".to_owned(), task.context().to_string()];
        Ok(task)
    }

    /// The tokens that a model's context must hold.
    pub fn context(&self) -> usize {
        self.read + self.most_generated + TEMPLATE_TOKENS * self.session.requests.len()
    }

    /// Its speed is that of generation.
    pub fn time_generation(&self, rig: &Rig<'_>, setup: &Setup<'_>) -> Result<Run> {
        let sample = setup.converse(rig, &self.session)?;
        let waits = sample.waits.unwrap_or_default();
        Ok(Run { speeds: vec![waits.tokens_generated as f64 / waits.generation_seconds], sample })
    }

    /// Its speed is conversations per second.
    pub fn time_whole(&self, rig: &Rig<'_>, setup: &Setup<'_>) -> Result<Run> {
        let sample = setup.converse(rig, &self.session)?;
        Ok(Run { speeds: vec![sample.waits.unwrap_or_default().seconds.recip()], sample })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct AgentTask {
    pub ours: Conversation,
    pub stock: Conversation,
    /// The faster of `stock`, and stock with the options that won the summary's other lines, if those were searched for.
    pub stock_at_its_best: Option<Conversation>,
    pub stock_options: String,
}

/// One server's runs. Its replies are its own, so their lengths may differ from another's.
#[derive(Debug, Clone, Serialize)]
pub struct Conversation {
    /// The median of the runs, from the first request to the last token.
    pub seconds: f64,
    pub runs: Vec<f64>,
    /// The wait for the first reply, which is mostly for the system prompt.
    pub first_token_seconds: f64,
    pub tokens_read: u64,
    pub tokens_generated: u64,
    /// Those of them in the two edits. The rest are new text.
    pub tokens_in_edits: u64,
}

impl Conversation {
    fn of(entry: &Entry<Setup<'_>>) -> Option<Self> {
        let waits: Vec<_> = entry.runs.iter().filter_map(|run| run.sample.waits).collect();
        let (last, runs) = (waits.last()?, waits.iter().map(|waits| waits.seconds).collect::<Vec<_>>());
        Some(Self {
            seconds: median(&runs),
            runs,
            first_token_seconds: median(&waits.iter().map(|waits| waits.first_token_seconds).collect::<Vec<_>>()),
            tokens_read: last.tokens_read,
            tokens_generated: last.tokens_generated,
            tokens_in_edits: entry.runs.last()?.sample.reply_lengths.iter().step_by(2).sum(),
        })
    }
}

impl AgentTask {
    /// The contest's first rival is stock with its defaults.
    pub fn of(contest: &Contest<Setup<'_>>) -> Option<Self> {
        let (ours, stock) = (Conversation::of(&contest.ours)?, Conversation::of(&contest.rivals[0])?);
        let best = contest.fastest(0);
        let stock_at_its_best = Conversation::of(best).filter(|_| contest.has_searched);
        Some(Self { ours, stock, stock_at_its_best, stock_options: best.setup.to_string() })
    }
}

impl fmt::Display for AgentTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ours, stock, stock_at_its_best, .. } = self;
        let against = |other: &Conversation| format!("{:.1} s ({:.2}x)", other.seconds, other.seconds / ours.seconds);
        write!(f, "{:.1} s, against {} for stock with its defaults", ours.seconds, against(stock))?;
        if let Some(best) = stock_at_its_best {
            write!(f, " and {} at its best", against(best))?;
        }
        writeln!(
            f,
            "\n(a system prompt with tools, and four turns that add files: {} tokens read; the first reply starts after \
             {:.1} s, and stock's after {:.1} s)",
            ours.tokens_read, ours.first_token_seconds, stock.first_token_seconds
        )?;
        let [ours, stock] = [ours, stock].map(|it| [it.tokens_in_edits, it.tokens_generated - it.tokens_in_edits]);
        write!(
            f,
            "(tokens generated: {} in two edits and {} of new text; by stock, {} and {})",
            ours[0], ours[1], stock[0], stock[1]
        )
    }
}
