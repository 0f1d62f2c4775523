//! The text that is measured on.

use std::path::Path;

use lf_overlay::{Error, Result, store};

/// The base's own documents and source, which its MIT licence lets us use and its pin keeps the same.
pub const PROSE: [&str; 4] = ["CONTRIBUTING.md", "SECURITY.md", "grammars/README.md", "tools/server/README-dev.md"];
pub const CODE: [&str; 3] = ["common/ngram-cache.cpp", "src/llama-grammar.cpp", "src/llama-sampler.cpp"];

/// Prose and code take turns at this length, so that the shortest run has both.
const PASSAGE_BYTES: usize = 600;

/// Text seldom has longer tokens than this on average. Nothing past it is read, so memory does not grow with the file.
const BYTES_PER_TOKEN: usize = 16;

pub struct Text {
    /// For messages.
    pub name: String,
    pub body: String,
    /// Short passages for requests to the server.
    prose: String,
    code: String,
}

/// Refuses a text that cannot be read or is empty, before anything is built for it.
pub fn check_text(path: &Path) -> Result<()> {
    if store::read_start(path, 1 << 16)?.trim().is_empty() {
        return Err(
            Error::input(format!("the text {} is empty", path.display())).then("give --text a few thousand words")
        );
    }
    Ok(())
}

impl Text {
    pub fn load(own: Option<&Path>, tree: &Path, tokens: usize) -> Result<Self> {
        let bytes = (tokens * BYTES_PER_TOKEN) as u64;
        if let Some(path) = own {
            let (name, body) = (path.display().to_string(), store::read_start(path, bytes)?);
            let mut own = passages(&body).into_iter();
            let prose = own.next().unwrap_or_default();
            return Ok(Self { name, code: own.next().unwrap_or(prose.clone()), prose, body });
        }
        let read = |files: &[&str]| {
            passages(
                &files.iter().filter_map(|file| store::read_start(&tree.join(file), bytes).ok()).collect::<String>(),
            )
        };
        let (prose, code) = (read(&PROSE), read(&CODE));
        let turns = (0..prose.len().max(code.len())).flat_map(|turn| [prose.get(turn), code.get(turn)]).flatten();
        let body = turns.take(bytes as usize / PASSAGE_BYTES + 1).map(String::as_str).collect();
        let sample = |passages: &[String]| passages.get(1).cloned().unwrap_or_default();
        Ok(Self { name: "that comes with the base".to_owned(), body, prose: sample(&prose), code: sample(&code) })
    }

    /// `message` with its placeholders filled in. A passage may itself hold one, which stays as it is.
    pub fn fill(&self, message: &str, long_characters: usize) -> String {
        let long: String = self.body.chars().take(long_characters).collect();
        let filled = |part: &str| {
            let passages = [("{prose}", &self.prose), ("{code}", &self.code), ("{long}", &long)];
            let found = passages.iter().find_map(|(name, passage)| Some(part.strip_suffix(name)?.to_owned() + passage));
            found.unwrap_or(part.to_owned())
        };
        message.split_inclusive('}').map(filled).collect()
    }
}

fn passages(text: &str) -> Vec<String> {
    let mut passages = vec![String::new()];
    for word in text.split_inclusive(['\n', ' ']) {
        let last = passages.last_mut().expect("it starts with one");
        last.push_str(word);
        if last.len() >= PASSAGE_BYTES && (word.ends_with('\n') || last.len() >= 2 * PASSAGE_BYTES) {
            passages.push(String::new());
        }
    }
    passages
}
