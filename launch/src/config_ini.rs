//! llama.cpp's `config.ini` files, which set options under the environment and the arguments.

use std::path::PathBuf;

/// The value of the key with one of these `names`. The user's file wins over the system's.
pub fn value(names: &[&str]) -> Option<String> {
    let folder = |name| std::env::var_os(name).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folders = match cfg!(windows) {
        true => [folder("APPDATA"), folder("PROGRAMDATA")],
        false => [folder("XDG_CONFIG_HOME").or_else(|| Some(folder("HOME")?.join(".config"))), Some("/etc".into())],
    };
    folders.into_iter().flatten().find_map(|folder| {
        value_in(&String::from_utf8_lossy(&std::fs::read(folder.join("llama.cpp/config.ini")).ok()?), names)
    })
}

/// Keys before any section belong to `[default]`, which wins over `[*]`. Other sections are a router's models.
fn value_in(text: &str, names: &[&str]) -> Option<String> {
    let (mut section, mut default, mut global) = ("default", None, None);
    for line in text.split(['\r', '\n']).filter_map(|line| line.split([';', '#']).next()) {
        if let Some(name) = line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.trim();
        } else if let Some((_, value)) = line.split_once('=').filter(|(key, _)| names.contains(&key.trim())) {
            match section {
                "default" => default = Some(value),
                "*" => global = Some(value),
                _ => {}
            }
        }
    }
    default.or(global).map(|value| value.trim().to_owned())
}

#[test]
fn only_the_sections_that_every_program_reads_count() {
    let found = |text| value_in(text, &["ctk", "cache-type-k"]);
    assert_eq!(found("ctk=f16 ; why\r\n[*]\r\ncache-type-k = q4_0\r\n").as_deref(), Some("f16"));
    assert_eq!(found("[ * ]\ncache-type-k = q4_0\n[mine]\nctk = f32").as_deref(), Some("q4_0"));
    assert_eq!(found("# ctk = f16\n[mine]\nctk = f32"), None);
}
