//! Counters for `/metrics`.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

const MOST_LABEL_VALUES: usize = 8;

/// One counter, or with a label one for each of its values.
pub struct Total {
    name: &'static str,
    help: &'static str,
    label: Option<(&'static str, &'static [&'static str])>,
    counts: [AtomicU64; MOST_LABEL_VALUES],
}

impl Total {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, label: None, counts: [const { AtomicU64::new(0) }; MOST_LABEL_VALUES] }
    }

    pub const fn by(self, label: &'static str, values: &'static [&'static str]) -> Self {
        assert!(values.len() <= MOST_LABEL_VALUES);
        Self { label: Some((label, values)), ..self }
    }

    pub fn add(&self, count: u64) {
        self.counts[0].fetch_add(count, Ordering::Relaxed);
    }

    /// `value` is one of the label's.
    pub fn add_to(&self, value: &str, count: u64) {
        let at = self.label.and_then(|(_, values)| values.iter().position(|known| *known == value));
        self.counts[at.expect("the label has this value")].fetch_add(count, Ordering::Relaxed);
    }
}

/// In Prometheus's text format.
impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, help) = (format!("ggml_lf_{}", self.name), self.help);
        let count = |at: usize| self.counts[at].load(Ordering::Relaxed);
        writeln!(f, "# HELP {name} {help}\n# TYPE {name} counter")?;
        let Some((label, values)) = self.label else { return writeln!(f, "{name} {}", count(0)) };
        values.iter().enumerate().try_for_each(|(at, value)| writeln!(f, "{name}{{{label}=\"{value}\"}} {}", count(at)))
    }
}
