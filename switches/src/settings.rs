//! What an environment, and the saved layers under it, resolve to.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::registry::shortened;
use crate::{ALL, CPU_ISA, Registry, Switch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Default,
    All,
    Profile,
    Env,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::All => "all",
            Self::Profile => "profile",
            Self::Env => "env",
        }
    }
}

/// Saved values that the environment overrides: a profile, or a tuning result.
#[derive(Debug, Clone, Default)]
pub struct Layer {
    pub origin: String,
    pub values: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub value: String,
    pub source: Source,
    /// The [`Layer`] that gave the value.
    pub origin: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadValue {
    pub name: &'static str,
    pub text: String,
    pub problem: String,
}

impl fmt::Display for BadValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}: {}", self.name, shortened(&self.text), self.problem)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Typo {
    pub name: String,
    pub nearest: &'static str,
}

impl fmt::Display for Typo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} is no switch and is ignored; did you mean {}?",
            shortened(&self.name).escape_debug(),
            self.nearest
        )
    }
}

/// This process's variables. Windows ignores the letter case of their names, so there all are in capitals.
pub fn environment() -> BTreeMap<String, String> {
    let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
    let spelled = |name: std::ffi::OsString| if cfg!(windows) { name.to_ascii_uppercase() } else { name };
    std::env::vars_os().map(|(name, value)| (text(spelled(name)), text(value))).collect()
}

#[derive(Debug, Clone)]
pub struct Settings {
    values: Vec<(&'static Switch, Setting)>,
    pub errors: Vec<BadValue>,
    pub typos: Vec<Typo>,
}

impl Settings {
    pub fn from_env(registry: &Registry, saved: &[Layer]) -> Self {
        Self::resolve(registry, environment(), saved)
    }

    /// Resolves `env` over `saved`, whose earlier layers win. In each layer a variable wins over `GGML_LF_ALL=0`.
    pub fn resolve(registry: &Registry, env: BTreeMap<String, String>, saved: &[Layer]) -> Self {
        let typos = (env.keys())
            .filter_map(|name| Some(Typo { nearest: registry.meant_by(name)?, name: name.clone() }))
            .collect();
        let layers: Vec<_> = [(Source::Env, None, &env)]
            .into_iter()
            .chain(saved.iter().map(|layer| (Source::Profile, Some(&layer.origin), &layer.values)))
            .collect();
        let mut errors = Vec::new();
        let mut values = Vec::new();
        let mut all_off_in = None;
        // The registry lists GGML_LF_ALL first, so its layer is known before any main switch is resolved.
        for switch in registry.switches() {
            let given = layers.iter().enumerate().find_map(|(depth, (_, _, values))| {
                Some((depth, values.get(switch.name).filter(|text| !text.trim().is_empty())?))
            });
            let setting = match (given, switch.off.zip(all_off_in)) {
                (Some((depth, text)), all_off) if all_off.is_none_or(|(_, all_depth)| depth <= all_depth) => {
                    let value = registry.parse(switch, text).unwrap_or_else(|error| {
                        errors.push(error);
                        if switch.name == ALL.name { "0" } else { switch.off.unwrap_or(switch.default) }.to_owned()
                    });
                    if switch.name == ALL.name && value == "0" {
                        all_off_in = Some(depth);
                    }
                    Setting { value, source: layers[depth].0, origin: layers[depth].1.cloned() }
                }
                (_, Some((off, depth))) => {
                    Setting { value: off.to_owned(), source: Source::All, origin: layers[depth].1.cloned() }
                }
                _ => Setting { value: switch.default.to_owned(), source: Source::Default, origin: None },
            };
            values.push((switch, setting));
        }
        Self { values, errors, typos }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static Switch, &Setting)> {
        self.values.iter().map(|(switch, setting)| (*switch, setting))
    }

    /// # Panics
    /// If `switch` is not in the registry that these settings came from.
    pub fn get(&self, switch: &Switch) -> &Setting {
        let found = self.iter().find(|(known, _)| known.name == switch.name);
        found.unwrap_or_else(|| panic!("{} is missing from its patch's switches", switch.name)).1
    }

    pub fn value(&self, switch: &Switch) -> &str {
        &self.get(switch).value
    }

    pub fn flag(&self, switch: &Switch) -> bool {
        self.value(switch) != "0"
    }

    /// The value of a numeric variable; 0 where it is unset and has no default.
    pub fn number<T: FromStr + Default>(&self, switch: &Switch) -> T {
        self.value(switch).parse().unwrap_or_default()
    }

    /// The value if the user chose it, else `measured`: for thresholds whose listed default is a GPU's.
    pub fn number_or<T: FromStr + Default>(&self, switch: &Switch, measured: T) -> T {
        if self.is_set(switch) { self.number(switch) } else { measured }
    }

    /// The value that a CPU uses.
    pub fn cpu_value(&self, switch: &Switch) -> &str {
        switch.cpu_default.filter(|_| !self.is_set(switch)).unwrap_or(self.value(switch))
    }

    /// Whether the user chose the value, in the environment or a saved layer.
    pub fn is_set(&self, switch: &Switch) -> bool {
        matches!(self.get(switch).source, Source::Env | Source::Profile)
    }

    pub fn is_bad(&self, switch: &Switch) -> bool {
        self.errors.iter().any(|error| error.name == switch.name)
    }
}

impl Registry {
    /// The canonical form of `text` as a value of `switch` on this machine.
    pub fn parse(&self, switch: &'static Switch, text: &str) -> Result<String, BadValue> {
        let bad = |problem| BadValue { name: switch.name, text: text.trim().to_owned(), problem };
        let value = switch.parse(text).ok_or_else(|| bad(format!("it accepts {}", switch.accepts())))?;
        if switch.name == CPU_ISA.name && value != CPU_ISA.default && !(self.cpu_has)(&value) {
            return Err(bad("this CPU lacks those instructions; `auto` chooses among those that it has".to_owned()));
        }
        Ok(value)
    }
}
