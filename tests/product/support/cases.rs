use std::fs;
use std::process::Command;

use serde_json::Value;

use super::{Run, checkout};

/// Runs each of the specified switch cases through `tool`.
pub fn check(tool: impl Fn(&[&str]) -> Command) {
    let cases: Vec<Value> = serde_json::from_slice(&fs::read(checkout("tests/cases/switches.json")).unwrap()).unwrap();
    for case in &cases {
        let entries = |field: &str| case[field].as_object().into_iter().flatten();
        let names = |field: &str| case[field].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let mut switches = tool(&["switches", "--json", "--assume-gpu", case["gpu"].as_str().unwrap_or("none")]);
        switches.args((case["drafts"] == true).then_some("--assume-drafts"));
        switches.envs(entries("env").map(|(name, value)| (name, value.as_str().unwrap())));
        let [errors, warnings]: [Vec<_>; 2] = ["error_names", "warning_names"].map(names);
        if !errors.is_empty() {
            switches.fails(2, &errors);
            continue;
        }
        let found: Value = serde_json::from_str(&switches.fails(0, &warnings).out).unwrap();
        for (wanted, group, field) in [("values", "switches", "value"), ("on", "patches", "on")] {
            for (key, value) in entries(wanted) {
                assert_eq!(&found[group][key][field], value, "{key} in {}", case["name"]);
            }
        }
    }
}
