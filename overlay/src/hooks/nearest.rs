//! What a base has in place of an anchor that no longer matches.

use std::ops::Range;

use similar::TextDiff;

use super::Source;

/// A diff from `anchor` to the lines in `ranges` that resemble it most, if any shares half its tokens' text.
pub fn diff<'a>(source: &Source<'a>, anchor: &'a str, ranges: &[Range<usize>]) -> Option<String> {
    let words = Some(source.words(anchor)).filter(|words| !words.is_empty())?;
    // Long names say more than punctuation, so a shared token counts by its length.
    let shared = |window: &Range<usize>| -> usize {
        let mut unused = words.clone();
        (source.tokens[window.clone()].iter())
            .filter_map(|token| Some(unused.swap_remove(unused.iter().position(|word| *word == token.text)?).len()))
            .sum()
    };
    let windows = ranges.iter().flat_map(|range| range.clone().map(|start| start..range.end.min(start + words.len())));
    let likeness = |window: &Range<usize>| {
        let candidate: Vec<_> = source.tokens[window.clone()].iter().map(|token| token.text).collect();
        strsim::normalized_levenshtein(&candidate.concat(), &words.concat())
    };
    let mut candidates: Vec<_> = windows.map(|window| (shared(&window), window)).collect();
    candidates.sort_by_key(|(shared, _)| std::cmp::Reverse(*shared));
    // The edit distance is too slow for every window of a large file.
    let (likeness, best) =
        candidates.iter().take(200).map(|(_, window)| (likeness(window), window)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    if likeness < 0.5 {
        return None;
    }
    let bytes = source.bytes(best);
    let end = source.text[bytes.end..].find('\n').map_or(source.text.len(), |at| bytes.end + at);
    let tidy = |text: &str| text.trim().lines().map(|line| format!("{}\n", line.trim())).collect::<String>();
    let (old, new) = (tidy(anchor), tidy(&source.text[source.line_start(bytes.start)..end]));
    let lines = TextDiff::from_lines(&old, &new);
    let body: String = lines.iter_all_changes().map(|change| format!("{}{}", change.tag(), change.value())).collect();
    Some(format!("--- anchor\n+++ base, line {}\n{body}", source.line_number(bytes.start)))
}
