//! The sides of a comparison: a build, and the switches that it runs with.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use lf_overlay::build::Build;
use lf_overlay::manifest::Scenario;
use lf_switches::{ALL, Registry, STATS, Settings};

use crate::processes::os::LIBRARY_PATH;

pub type Env = BTreeMap<String, String>;

#[derive(Debug, Clone)]
pub struct Side<'a> {
    /// For messages.
    pub label: String,
    pub build: &'a Build,
    pub env: Env,
}

pub struct Sides<'a> {
    pub registry: &'a Registry,
    pub build: &'a Build,
    /// The user's tuning variables. They reach only sides that have patches on; main switches reach none.
    pub tuning: Env,
}

impl<'a> Sides<'a> {
    pub fn new(registry: &'a Registry, build: &'a Build, user: &Settings) -> Self {
        let is_tuning = |name: &str, off: Option<&str>| off.is_none() && name != ALL.name && name != STATS.name;
        let tuning = user.iter().filter(|(switch, _)| user.is_set(switch) && is_tuning(switch.name, switch.off));
        Self {
            registry,
            build,
            tuning: tuning.map(|(switch, setting)| (switch.name.to_owned(), setting.value.clone())).collect(),
        }
    }

    fn side(&self, label: String, layers: &[&Env]) -> Side<'a> {
        Side { label, build: self.build, env: layers.iter().flat_map(|layer| (*layer).clone()).collect() }
    }

    fn everything_off() -> Env {
        [(ALL.name.to_owned(), "0".to_owned())].into()
    }

    /// A package has only its patched build, which stands in with every switch off.
    pub fn stock(stock: &'a Build) -> Side<'a> {
        if !stock.record.stock {
            return Side { label: "GGML_LF_ALL=0, for stock".to_owned(), build: stock, env: Self::everything_off() };
        }
        Side { label: "stock".to_owned(), build: stock, env: Env::new() }
    }

    pub fn all_off(&self) -> Side<'a> {
        self.side("GGML_LF_ALL=0".to_owned(), &[&Self::everything_off()])
    }

    pub fn defaults(&self) -> Side<'a> {
        self.defaults_with("the defaults", &Env::new())
    }

    pub fn defaults_with(&self, label: &str, changes: &Env) -> Side<'a> {
        self.side(label.to_owned(), &[&self.tuning, changes])
    }

    /// The reference and the patch alone. A patch with no switch is always on, so its reference is `stock`.
    pub fn alone(&self, id: &str, scenario: &Scenario, stock: &'a Build) -> [Side<'a>; 2] {
        let off = Self::everything_off();
        let reference = if scenario.on.is_empty() {
            Self::stock(stock)
        } else {
            self.side(format!("the reference of {id}"), &[&off, &scenario.with])
        };
        [reference, self.side(format!("{id} alone"), &[&self.tuning, &off, &scenario.with, &scenario.on])]
    }

    /// The switches of `on` at their off values.
    pub fn switched_off(&self, on: &Env) -> Env {
        on.keys().filter_map(|name| Some((name.clone(), self.registry.switch(name)?.off?.to_owned()))).collect()
    }

    /// The defaults without the patch, and with it; `None` if it has no switch.
    pub fn without(&self, id: &str, scenario: &Scenario) -> Option<[Side<'a>; 2]> {
        let off = self.switched_off(&scenario.on);
        let side = |label: String, own: &Env| self.side(label, &[&self.tuning, &scenario.with, own]);
        (!off.is_empty()).then(|| {
            [side(format!("the defaults without {id}"), &off), side(format!("the defaults with {id}"), &scenario.on)]
        })
    }

    /// Gives `command` exactly `env`, whatever the user has set.
    pub fn apply(&self, env: &Env, bin: &Path, command: &mut Command) {
        for name in lf_switches::environment().into_keys() {
            if self.registry.switch(&name).is_some() || name.starts_with("LLAMA_ARG_") || name == "LLAMA_API_KEY" {
                command.env_remove(name);
            }
        }
        // Another llama.cpp on the library path must not stand in for the build's own.
        let inherited = std::env::var_os(LIBRARY_PATH).filter(|path| !path.is_empty());
        if let Some(Ok(path)) =
            inherited.map(|path| std::env::join_paths([bin.to_owned()].into_iter().chain(std::env::split_paths(&path))))
        {
            command.env(LIBRARY_PATH, path);
        }
        command.envs(env);
    }
}
