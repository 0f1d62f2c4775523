//! The package's files import only from their own layer and those under it, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const LAYERS: [&str; 4] = ["stats", "processes", "measurements", "commands"];

/// Adds the source of each module in `folder`, by its path.
fn read_modules(folder: &Path, prefix: &str, modules: &mut BTreeMap<String, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = format!("{prefix}{}", path.file_stem().unwrap().display());
        if path.is_dir() {
            read_modules(&path, &format!("{name}::"), modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "lib" {
            modules.insert(name.trim_end_matches("::mod").to_owned(), fs::read_to_string(path).unwrap());
        }
    }
}

/// The paths that `source` names, with each group such as `a::{b, c}` spelled out.
fn paths_in(module: &str, source: &str) -> Vec<String> {
    assert!(!source.replace("use super::*;", "").contains("super::"), "{module} should import through `crate::`");
    let mut paths = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let (path, rest) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
        let group = rest.strip_prefix('{').map_or("", |rest| rest.split_once('}').unwrap().0);
        paths.extend(group.split(',').map(|member| format!("{path}{}::", member.trim())));
    }
    let children = source.lines().filter_map(|line| line.strip_suffix(';')?.split_once("mod ")).map(|(_, it)| it);
    paths.extend(children.map(|child| format!("{module}::{child}::")));
    paths
}

#[test]
fn imports_go_down_and_never_in_a_circle() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut modules);
    let module_of = |path: &String| modules.keys().rfind(|name| path.starts_with(&format!("{name}::"))).unwrap();
    let layer = |module: &str| LAYERS.iter().position(|layer| module.starts_with(layer)).unwrap();
    let mut imports = BTreeMap::<&String, BTreeSet<&String>>::new();
    for (module, source) in &modules {
        // A module that has a file for each system resolves to its parent, which does not import it.
        let paths = paths_in(module, source).into_iter().filter(|path| !path.starts_with("processes::os::"));
        let used: BTreeSet<_> = paths.map(|path| module_of(&path)).collect();
        assert!(used.iter().all(|used| layer(used) <= layer(module)), "{module} imports from above: {used:?}");
        imports.insert(module, used);
    }
    assert!(imports.values().flatten().count() > modules.len());
    while let Some(leaf) = imports.iter().find(|(_, used)| used.iter().all(|it| !imports.contains_key(it))) {
        let leaf = *leaf.0;
        imports.remove(leaf);
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {:?}", imports.keys());
}
