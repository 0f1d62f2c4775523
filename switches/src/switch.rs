//! One variable: its name, its default, and how typed text becomes a canonical value.

/// What a variable accepts.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Flag,
    /// A whole number from 0 to the bound.
    UpTo(u32),
    Count,
    /// A finite number, 0 or more.
    Number,
    /// One of `names`. The on words, and `1`, mean `on` where it is given.
    Names {
        names: &'static [&'static str],
        on: Option<&'static str>,
    },
    /// Any text, with its letter case kept. It is for a variable that is accepted and has no effect.
    Text,
    /// A path, or `1` or `0`.
    Path,
    /// `parse` gets the trimmed text with its letter case kept.
    Custom {
        accepts: &'static str,
        parse: fn(&str) -> Option<String>,
        takes_on_words: bool,
    },
}

#[derive(Debug)]
pub struct Switch {
    pub name: &'static str,
    pub kind: Kind,
    /// Empty where the variable is unset by default.
    pub default: &'static str,
    /// The value that `GGML_LF_ALL=0` gives a main switch. Tuning variables have none.
    pub off: Option<&'static str>,
    pub help: &'static str,
    /// What a CPU uses while the variable is unset, where `default` is a GPU's.
    pub cpu_default: Option<&'static str>,
}

const OFF_WORDS: [&str; 3] = ["off", "false", "no"];
const ON_WORDS: [&str; 3] = ["on", "true", "yes"];

impl Switch {
    pub const fn main(name: &'static str, kind: Kind, default: &'static str, help: &'static str) -> Self {
        Self { name, kind, default, off: Some("0"), help, cpu_default: None }
    }

    pub const fn tuning(name: &'static str, kind: Kind, default: &'static str, help: &'static str) -> Self {
        Self { name, kind, default, off: None, help, cpu_default: None }
    }

    pub const fn off_at(self, off: &'static str) -> Self {
        Self { off: Some(off), ..self }
    }

    pub const fn on_cpu(self, default: &'static str) -> Self {
        Self { cpu_default: Some(default), ..self }
    }

    /// The canonical form of `text`, or `None` if the variable does not accept it.
    pub fn parse(&self, text: &str) -> Option<String> {
        let text = text.trim();
        let lower = text.to_ascii_lowercase();
        if matches!(self.kind, Kind::Text) {
            return Some(text.to_owned());
        }
        if OFF_WORDS.contains(&lower.as_str()) {
            return self.off_word();
        }
        if ON_WORDS.contains(&lower.as_str()) {
            return self.on_word();
        }
        match self.kind {
            Kind::Flag => whole_number(text, 1),
            Kind::UpTo(most) => whole_number(text, most),
            Kind::Count => whole_number(text, u32::MAX),
            // `abs` turns -0 into 0.
            Kind::Number => {
                text.parse::<f64>().ok().filter(|n| n.is_finite() && *n >= 0.0).map(|n| n.abs().to_string())
            }
            Kind::Names { on, .. } if text == "1" => on.map(str::to_owned),
            Kind::Names { names, .. } => names.contains(&lower.as_str()).then_some(lower),
            Kind::Custom { parse, .. } => parse(text),
            Kind::Path => Some(text.to_owned()),
            Kind::Text => unreachable!("handled above"),
        }
    }

    fn off_word(&self) -> Option<String> {
        match (self.off, self.kind) {
            (Some(off), _) => Some(off.to_owned()),
            (None, Kind::Flag | Kind::Path | Kind::Custom { .. }) => self.parse("0"),
            // A threshold of 0 would turn a patch on for every size, which is not what "off" asks for.
            (None, _) => None,
        }
    }

    fn on_word(&self) -> Option<String> {
        match self.kind {
            Kind::Flag | Kind::Path => Some("1".to_owned()),
            Kind::Names { on, .. } => on.map(str::to_owned),
            Kind::Custom { takes_on_words: false, .. } => None,
            _ if self.off.is_some_and(|off| off != self.default) => Some(self.default.to_owned()),
            Kind::Custom { parse, .. } => parse("1"),
            _ => None,
        }
    }

    /// What the variable accepts, in words.
    pub fn accepts(&self) -> String {
        match self.kind {
            Kind::Flag => "0 or 1".to_owned(),
            Kind::UpTo(most) => format!("0 to {most}"),
            Kind::Count => format!("a whole number from 0 to {}", u32::MAX),
            Kind::Number => "a number, 0 or more, with a decimal point".to_owned(),
            Kind::Names { names, .. } => names.join(", "),
            Kind::Text => "any text".to_owned(),
            Kind::Path => "a path, 1 or 0".to_owned(),
            Kind::Custom { accepts, .. } => accepts.to_owned(),
        }
    }
}

fn whole_number(text: &str, most: u32) -> Option<String> {
    text.parse::<u32>().ok().filter(|n| *n <= most).map(|n| n.to_string())
}
