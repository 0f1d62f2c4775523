//! A base file as tokens, so that an anchor ignores whitespace and comments, and can be scoped to a function.

use std::ops::Range;

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    /// The byte offset in the file.
    pub start: usize,
    /// Inside an `#else` or `#elif` branch, whose brackets may repeat the first branch's.
    in_other_branch: bool,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// A function or a class, as indices of tokens.
#[derive(Debug, Clone, Copy)]
pub struct Scope {
    pub name: usize,
    pub open: usize,
    pub close: usize,
}

impl Scope {
    pub fn tokens(&self) -> Range<usize> {
        self.name..self.close + 1
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    /// CMake or Python, where `#` starts a comment.
    Script,
}

impl Language {
    pub fn of(path: &str) -> Self {
        if ["CMakeLists.txt", ".cmake", ".py"].iter().any(|end| path.ends_with(end)) { Self::Script } else { Self::C }
    }
}

pub struct Source<'a> {
    pub text: &'a str,
    pub language: Language,
    pub tokens: Vec<Token<'a>>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str, language: Language) -> Self {
        let mut tokens: Vec<Token<'a>> = Vec::new();
        let mut branches: Vec<bool> = Vec::new();
        let mut start = 0;
        while start < text.len() {
            let rest = &text[start..];
            let (length, is_token) = next_lexeme(rest, language);
            let lexeme = &rest[..length];
            if tokens.last().is_some_and(|last| last.text == "#") {
                match lexeme {
                    "if" | "ifdef" | "ifndef" => branches.push(false),
                    "else" | "elif" => branches.last_mut().into_iter().for_each(|other| *other = true),
                    "endif" => drop(branches.pop()),
                    _ => {}
                }
            }
            if is_token {
                tokens.push(Token { text: lexeme, start, in_other_branch: branches.contains(&true) });
            }
            start += length;
        }
        Self { text, language, tokens }
    }

    pub fn words(&self, text: &'a str) -> Vec<&'a str> {
        Source::new(text, self.language).tokens.iter().map(|token| token.text).collect()
    }

    /// Every place in `within` where the tokens of `anchor` stand.
    pub fn find(&self, anchor: &'a str, within: Range<usize>) -> Vec<Range<usize>> {
        let words = self.words(anchor);
        if words.is_empty() {
            return Vec::new();
        }
        (self.tokens[within.clone()].windows(words.len()).zip(within))
            .filter(|(window, _)| window.iter().map(|token| token.text).eq(words.iter().copied()))
            .map(|(_, first)| first..first + words.len())
            .collect()
    }

    pub fn whole(&self) -> Range<usize> {
        0..self.tokens.len()
    }

    /// The definitions of the struct or class `name`.
    pub fn classes(&self, name: &'a str) -> Vec<Scope> {
        let definition = |found: Range<usize>| {
            let keyword = self.word(found.start.checked_sub(1)?)?;
            let follows = self.word(found.end)?;
            if !matches!(keyword, "struct" | "class") || !matches!(follows, "{" | ":" | "final") {
                return None;
            }
            let open = (found.end..self.tokens.len()).find(|&index| self.word(index) == Some("{"))?;
            Some(Scope { name: found.start, open, close: self.closing(open)? })
        };
        self.find(name, self.whole()).into_iter().filter_map(definition).collect()
    }

    /// The definitions of the function `name` in `within`: one for each overload.
    pub fn functions(&self, name: &'a str, within: Range<usize>) -> Vec<Scope> {
        let definition = |found: Range<usize>| {
            let before = found.start.checked_sub(1).and_then(|index| self.word(index));
            // A destructor, or a base class in a list of initializers.
            if self.word(found.end)? != "(" || matches!(before, Some("~" | ",")) {
                return None;
            }
            let open = self.body_after(self.closing(found.end)? + 1)?;
            Some(Scope { name: found.start, open, close: self.closing(open)? })
        };
        self.find(name, within).into_iter().filter_map(definition).collect()
    }

    /// The `{` of a body that follows a parameter list, past qualifiers and a constructor's initializers.
    fn body_after(&self, mut index: usize) -> Option<usize> {
        while matches!(self.word(index)?, "const" | "override" | "final" | "noexcept" | "try") {
            index += 1;
        }
        if self.word(index)? == ":" {
            loop {
                let open = (index..self.tokens.len()).find(|&at| matches!(self.word(at), Some("(" | "{" | ";")))?;
                index = self.closing(open)? + 1;
                if self.word(index)? != "," {
                    break;
                }
            }
        }
        (self.word(index)? == "{").then_some(index)
    }

    fn closing(&self, open: usize) -> Option<usize> {
        let opener = self.tokens[open];
        let closer = match opener.text {
            "(" => ")",
            "{" => "}",
            _ => return None,
        };
        let mut depth = 0;
        for (index, token) in self.tokens.iter().enumerate().skip(open) {
            if token.in_other_branch && !opener.in_other_branch {
                continue;
            }
            depth += i32::from(token.text == opener.text) - i32::from(token.text == closer);
            if depth == 0 {
                return Some(index);
            }
        }
        None
    }

    fn word(&self, index: usize) -> Option<&'a str> {
        self.tokens.get(index).map(|token| token.text)
    }

    pub fn bytes(&self, tokens: &Range<usize>) -> Range<usize> {
        self.tokens[tokens.start].start..self.tokens[tokens.end - 1].end()
    }

    pub fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |newline| newline + 1)
    }

    pub fn line_number(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }

    pub fn indent_at(&self, offset: usize) -> &'a str {
        let line = &self.text[self.line_start(offset)..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// The start of the line after the last unconditional `#include` that precedes `limit`.
    pub fn after_includes(&self, limit: usize) -> usize {
        let mut depth = 0;
        let mut place = 0;
        for pair in self.tokens.windows(2).take_while(|pair| pair[0].start < limit).filter(|pair| pair[0].text == "#") {
            match pair[1].text {
                "if" | "ifdef" | "ifndef" => depth += 1,
                "endif" => depth -= 1,
                "include" if depth == 0 => {
                    place = self.text[pair[1].start..].find('\n').map_or(self.text.len(), |n| pair[1].start + n + 1);
                }
                _ => {}
            }
        }
        place
    }
}

/// The length of the lexeme that `rest` starts with, and whether it is a token or only space or a comment.
fn next_lexeme(rest: &str, language: Language) -> (usize, bool) {
    let through = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_c = language == Language::C;
    let first = rest.chars().next().unwrap_or(' ');
    match first {
        _ if first.is_whitespace() || first == '\u{feff}' => (first.len_utf8(), false),
        '#' if !is_c => (through("\n", 0), false),
        '/' if is_c && rest.starts_with("//") => (through("\n", 0), false),
        '/' if is_c && rest.starts_with("/*") => (through("*/", 2), false),
        'R' if is_c && rest.starts_with("R\"") => match rest.find('(') {
            Some(open) => (through(&format!("){}\"", &rest[2..open]), open), true),
            None => (1, true),
        },
        '"' => (quoted(rest, first).unwrap_or(1), true),
        '\'' if is_c => (quoted(rest, first).unwrap_or(1), true),
        // A number may hold digit separators.
        '0'..='9' => (rest.find(|c| !is_word(c) && c != '\'').unwrap_or(rest.len()), true),
        _ if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
        _ => (first.len_utf8(), true),
    }
}

/// The length of the literal that `rest` starts with, if it closes on its line.
fn quoted(rest: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    for (at, c) in rest.char_indices().skip(1) {
        match c {
            '\r' => {}
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '\n' => return None,
            _ if c == quote => return Some(at + 1),
            _ => {}
        }
    }
    None
}
