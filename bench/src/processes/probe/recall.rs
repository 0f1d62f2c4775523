//! Exact recall: numbers and identifiers are planted in a long prompt, and the model is asked for each at its end.
//!
//! Few tokens of ordinary text depend on one distant place, so a kernel can lose that and still keep its KLD.

use ggml_sys::{Context, Model, llama_token};
use serde::{Deserialize, Serialize};

const NAMES: [&str; 16] = [
    "walrus", "copper", "violin", "meadow", "rocket", "pepper", "glacier", "lantern", "falcon", "marble", "cactus",
    "harbor", "tunnel", "orchid", "saddle", "comet",
];
pub const FACTS: usize = NAMES.len();

/// Above the tokens of all facts and of the questions for them.
pub const MOST_EXTRA_TOKENS: usize = 64 * FACTS;

/// A token that leads the next best by this much, in logits, stays ahead under any harmless change of rounding.
const SURE_LEAD: f32 = 1.0;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Recall {
    /// The facts of which greedy decoding would give every token.
    pub copied: usize,
    /// Those of them in which no token was a close call.
    pub surely_copied: usize,
}

/// A fact's line as tokens, and where in them its value starts.
fn fact(model: &Model<'_>, index: usize) -> Result<(Vec<llama_token>, usize), String> {
    // Fibonacci hashing gives values that look random, and that are the same in every run.
    let number = (index as u32 + 1).wrapping_mul(0x9e37_79b9);
    let value = if index.is_multiple_of(2) {
        format!("{}", 100_000 + number % 900_000)
    } else {
        format!("{:06x}", number >> 8)
    };
    let question = format!("\n{0}_key = {0}-", NAMES[index]);
    let [question, line] = [question.clone(), question + &value].map(|text| model.tokenize_fragment(&text));
    let (question, line) = (question?, line?);
    let start = question.iter().zip(&line).take_while(|(a, b)| a == b).count().max(1);
    Ok((line, start))
}

/// `filler` is ordinary text, which is repeated if it is shorter than `length`.
pub fn measure(
    model: &Model<'_>,
    context: &mut Context<'_>,
    filler: &[llama_token],
    length: usize,
    batch: usize,
) -> Result<Recall, String> {
    let facts: Vec<_> = (0..FACTS).map(|index| fact(model, index)).collect::<Result<_, _>>()?;
    let (line_end, mut filler) = (model.tokenize_fragment("\n")?, filler.iter().cycle());
    let mut prompt: Vec<llama_token> = Vec::new();
    for (index, (line, _)) in facts.iter().enumerate() {
        let gap = ((index + 1) * length / FACTS).saturating_sub(prompt.len() + line.len() + line_end.len());
        prompt.extend(filler.by_ref().take(gap).chain(line).chain(&line_end));
    }
    prompt.chunks(batch).try_for_each(|tokens| context.decode(tokens, 1).map(drop))?;
    let mut recall = Recall::default();
    // In another order than they were planted in. The right tokens are fed, so one miss does not spoil the next question.
    for (line, start) in (0..FACTS).map(|turn| &facts[turn * 7 % FACTS]) {
        let mut least_lead = f32::INFINITY;
        for (first, tokens) in (0..).step_by(batch).zip(line.chunks(batch)) {
            for (next, logits) in (first + 1..).zip(context.decode(tokens, tokens.len())?) {
                let wanted = line.get(next).filter(|_| next >= *start);
                least_lead = wanted.map_or(least_lead, |wanted| least_lead.min(lead(logits, *wanted as usize)));
            }
        }
        recall.copied += usize::from(least_lead > 0.0);
        recall.surely_copied += usize::from(least_lead > SURE_LEAD);
    }
    Ok(recall)
}

/// How far `wanted` is ahead of the best other token. A NaN is behind everything.
fn lead(logits: &[f32], wanted: usize) -> f32 {
    let best_other = logits[..wanted].iter().chain(&logits[wanted + 1..]).copied().fold(f32::NEG_INFINITY, f32::max);
    (logits[wanted] - best_other).max(f32::NEG_INFINITY)
}
