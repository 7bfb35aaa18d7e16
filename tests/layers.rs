//! Keeps the modules of `src` in the order that docs/architecture.md gives, so that no cycle can form.

use std::path::{Path, PathBuf};

/// A module may use those before it, and no others.
const LAYERS: [&str; 22] = [
    "model", "text", "sys", "memory", "verbs", "host", "ssh", "endpoint", "engine", "control",
    "analysis", "load", "fabric", "session", "render", "doctor", "tune", "suite", "remote",
    "cluster", "cli", "fuzzing",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_some_and(|ending| ending == "rs") {
        vec![path.into()]
    } else {
        Vec::new()
    }
}

/// The top-level modules that follow each `crate::`, alone or in braces.
fn used_modules(code: &str) -> Vec<&str> {
    let mut modules = Vec::new();
    for after in code.split("crate::").skip(1) {
        let paths = match after.strip_prefix('{') {
            Some(list) => list.split(';').next().unwrap().split(',').collect(),
            None => vec![after],
        };
        for path in paths {
            modules.extend(
                path.trim()
                    .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                    .next(),
            );
        }
    }
    modules
}

#[test]
fn each_module_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let layer_of = |module: &str| LAYERS.iter().position(|layer| *layer == module);
    let mut faults = Vec::new();
    for file in sources(&src) {
        let name = file.strip_prefix(&src).unwrap();
        let module = name
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own_layer =
            layer_of(module).unwrap_or_else(|| panic!("`{module}` has no place in the order"));
        for used in used_modules(&std::fs::read_to_string(&file).unwrap()) {
            if layer_of(used).is_some_and(|layer| layer > own_layer) {
                faults.push(format!(
                    "{} uses `{used}`, which lies above it",
                    name.display()
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
