//! Whether a sequence's logits depend on its tokens alone, and if not, which op is the first to differ.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::hash::{DefaultHasher, Hasher};

use ggml_sys::{Entry, Model, Replay, Row, ggml_type, llama_token};

/// Enough to cross the bounds of attention's tiles and ranges.
pub const TOKENS: usize = 288;

/// A way to feed the same tokens.
struct Way {
    name: &'static str,
    /// They repeat until the tokens end.
    batch_sizes: &'static [usize],
    has_neighbour: bool,
    has_other_threads: bool,
}

const LONE: Way = Way { name: "in one batch", batch_sizes: &[TOKENS], has_neighbour: false, has_other_threads: false };

const OTHER_WAYS: [Way; 3] = [
    Way { name: "in small batches", batch_sizes: &[1, 2, 5, 16, 31, 32, 67], ..LONE },
    Way { name: "beside another client", batch_sizes: &[3, 40, 1, 90], has_neighbour: true, ..LONE },
    Way { name: "with another number of threads", has_other_threads: true, ..LONE },
];

impl Way {
    fn replay(&self, tokens: &[llama_token], threads: usize, cache: ggml_type) -> Replay {
        let entry = |position: usize, sequence: i32| {
            let token = tokens[if sequence == 0 { position } else { tokens.len() - 1 - position }];
            Entry { token, position: position as i32, sequence }
        };
        let (mut batches, mut first) = (Vec::new(), 0);
        for size in self.batch_sizes.iter().cycle() {
            let positions = first..tokens.len().min(first + size);
            if positions.is_empty() {
                break;
            }
            let sequences: &[i32] = if self.has_neighbour { &[1, 0] } else { &[0] };
            first = positions.end;
            batches.push(sequences.iter().flat_map(|&id| positions.clone().map(move |at| entry(at, id))).collect());
        }
        let other_threads = if threads > 1 { threads - 1 } else { 2 };
        Replay { batches, threads: if self.has_other_threads { other_threads } else { threads }, cache }
    }
}

fn digest(values: &[f32]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytemuck::cast_slice(values));
    hasher.finish()
}

/// The first difference from a lone run, in words.
pub fn find_difference(
    model: &Model<'_>,
    tokens: &[llama_token],
    threads: usize,
    cache: ggml_type,
) -> Result<Option<String>, String> {
    let logits = |replay: &Replay| {
        let mut digests = Vec::new();
        replay.run(model, |logits| digests.push(digest(logits)), None).map(|()| digests)
    };
    let lone = LONE.replay(tokens, threads, cache);
    let wanted = logits(&lone)?;
    for way in OTHER_WAYS {
        let other = way.replay(tokens, threads, cache);
        if let Some(position) = logits(&other)?.iter().zip(&wanted).position(|(found, wanted)| found != wanted) {
            let cause = first_differing_op(model, &lone, &other)?
                .map_or("no op differs when it runs unfused".to_owned(), |op| {
                    format!("the first op that differs is {op}")
                });
            return Ok(Some(format!("{}, the logits differ from token {position} on; {cause}", way.name)));
        }
    }
    Ok(None)
}

/// Each batch puts a token's rows at other places. So this looks for the first row of `lone` that `other` has nowhere
/// among the rows of that op and length.
fn first_differing_op(model: &Model<'_>, lone: &Replay, other: &Replay) -> Result<Option<String>, String> {
    let kind = |row: &Row<'_>| (row.op.to_owned(), row.values.len());
    let mut seen = HashMap::<(CString, usize), HashSet<u64>>::new();
    let mut collect = |row: Row<'_>| _ = seen.entry(kind(&row)).or_default().insert(digest(row.values));
    other.run(model, |_| (), Some(&mut collect))?;
    let mut first = None;
    let mut search = |row: Row<'_>| {
        if first.is_none() && seen.get(&kind(&row)).is_some_and(|rows| !rows.contains(&digest(row.values))) {
            first = Some(format!("{} ({})", row.op.to_string_lossy(), row.tensor.to_string_lossy()));
        }
    };
    lone.run(model, |_| (), Some(&mut search))?;
    Ok(first)
}
