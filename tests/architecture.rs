//! Holds the code to what `docs/architecture.md` says of it.

use std::collections::BTreeSet;

use crate::harness::repository;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// The workspace's crates that a crate depends on, directly or through others.
fn dependencies_of(folder: &str) -> BTreeSet<String> {
    let manifest = read(&format!("{folder}/Cargo.toml"));
    let direct = manifest.lines().filter_map(|line| line.strip_prefix("pipeline-")?.split(['.', ' ']).next());
    direct.flat_map(|name| dependencies_of(name).into_iter().chain([name.to_owned()])).collect()
}

#[test]
fn the_stages_and_the_engine_meet_only_in_the_api() {
    let engine = dependencies_of("engine");
    assert!(engine.contains("api"));
    for folder in ["connectors", "processors", "formats", "storage", "table"] {
        let own = dependencies_of(folder);
        assert!(own.contains("api") && !own.contains("engine"), "{folder} depends on {own:?}");
        assert!(!engine.contains(folder), "the engine depends on {folder}");
    }
    assert!(!dependencies_of("table").contains("connectors"));
}

#[test]
fn the_worked_examples_are_the_ones_that_compile() {
    let page = read("docs/architecture.md");
    for path in ["connectors/src/example.rs", "formats/src/example.rs"] {
        assert!(page.contains(&read(path)), "copy {path} into docs/architecture.md");
    }
}
