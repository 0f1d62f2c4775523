//! Turns `series` into modules. A folder without `code.rs` gives only its switches: the patch is not in this build.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    println!("cargo::rerun-if-changed=.");
    let (mut modules, mut patches, mut states) = (String::new(), String::new(), String::new());
    for folder in fs::read_to_string(root.join("series"))?.lines().map(str::trim) {
        let Some((id, name)) = folder.split_once('-').filter(|(id, _)| !id.starts_with('#') && *id != "0000") else {
            continue;
        };
        let (switches, code) = (root.join(folder).join("switches.rs"), root.join(folder).join("code.rs"));
        let (code_module, code) = if code.exists() {
            (format!("#[path = {code:?}] pub mod code;"), "Some(&code::CODE)")
        } else {
            (String::new(), "None")
        };
        writeln!(
            modules,
            "pub mod p{id} {{
                #[path = {switches:?}] pub mod switches;
                {code_module}
                pub static PATCH: lf_switches::Patch = lf_switches::Patch {{
                    id: {id:?}, name: {name:?}, switches: switches::SWITCHES,
                    devices: switches::DEVICES, rule: switches::rule,
                }};
                pub static STATE: crate::State = crate::State::new(&PATCH, {code});
            }}"
        )?;
        write!(patches, "&p{id}::PATCH, ")?;
        write!(states, "&p{id}::STATE, ")?;
    }
    // The engine writes this file into a tree whose base did not take the whole series.
    let left_out = fs::read_to_string(root.join("left-out.txt")).unwrap_or_default();
    let tables = format!(
        "static PATCHES: &[&lf_switches::Patch] = &[{patches}];
        pub static STATES: &[&State] = &[{states}];
        const LEFT_OUT: &str = {left_out:?};"
    );
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("series.rs"), modules + &tables)?)
}
