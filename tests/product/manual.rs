//! The manual's generated pages are current, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

const GENERATED: [(&str, &[&str]); 4] = [
    ("docs/patches.md", &["list", "--markdown", "patches"]),
    ("docs/fixes.md", &["list", "--markdown"]),
    ("docs/contributing/faults.md", &["list", "--markdown", "faults"]),
    ("docs/switches.md", &["switches", "--markdown"]),
];

#[test]
fn the_generated_pages_are_current() {
    for (page, command) in GENERATED {
        let text = tool(command).ok();
        if std::env::var_os("UPDATE").is_some() {
            fs::write(checkout(page), &text).unwrap();
        }
        let is_current = fs::read_to_string(checkout(page)).unwrap() == text;
        assert!(is_current, "{page} is stale; run: UPDATE=1 cargo test --workspace --test product generated_pages");
    }
}

#[test]
fn every_switch_is_on_exactly_one_line_of_reference() {
    let pages = tool(&["switches", "--markdown"]).ok() + &tool(&["list", "--markdown"]).ok();
    for name in tool(&["switches", "--json", "--assume-gpu", "none"]).json()["switches"].as_object().unwrap().keys() {
        let (row, item, quoted) = (format!("| `{name}` |"), format!(" `{name}`: "), format!("`{name}`"));
        let describes = |line: &&str| {
            line.starts_with(&row) || line.contains(&item) || line.contains(&quoted) && line.ends_with("no effect.")
        };
        assert_eq!(pages.lines().filter(describes).count(), 1, "{name}");
    }
}

/// The checkout's text files, without what builds and tools leave there.
fn sources() -> Vec<(PathBuf, String)> {
    let is_source = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "target" || name == "shared")
    };
    let entries = walkdir::WalkDir::new(checkout("")).into_iter().filter_entry(is_source);
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter_map(|path| fs::read_to_string(&path).ok().map(|text| (path, text))).collect()
}

fn outside_code_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = outside_code_blocks(page).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    headings.map(anchor).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_anchor = || fs::read_to_string(&target).is_ok_and(|text| anchors(&text).iter().any(|it| it == anchor));
    if anchor.is_empty() { target.exists() } else { has_anchor() }
}

#[test]
fn links_and_the_pages_that_code_names_exist() {
    let mut links = Vec::new();
    for (path, text) in sources() {
        if path.extension().is_some_and(|extension| extension == "md") {
            let targets = outside_code_blocks(&text).flat_map(|prose| prose.split("](").skip(1));
            let targets = targets.filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"));
            links.extend(targets.map(|link| (path.clone(), path.clone(), link.to_owned())));
        }
        // A path that opens a string is data, and may be one in llama.cpp's tree.
        let paths = text.split(|c: char| !(c.is_alphanumeric() || "/.-_#\"".contains(c)));
        let pages = paths.filter(|word| word.starts_with("docs/") && word.contains(".md"));
        let root = checkout("README.md");
        links.extend(pages.map(|page| (path.clone(), root.clone(), page.trim_end_matches(['.', '"']).to_owned())));
    }
    assert!(links.len() > 50, "only {} links were found", links.len());
    let broken: Vec<_> = (links.iter().filter(|(_, from, link)| !leads_somewhere(from, link)))
        .map(|(file, _, link)| format!("{}: {link}", file.display()))
        .collect();
    assert!(broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
}
