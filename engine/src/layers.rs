//! Reads the engine's own source, and checks that its imports run one way.

use std::{collections::BTreeSet, path::Path};

/// From the bottom up. A layer imports only from those before it.
const LAYERS: [&str; 10] = [
    "config",
    "state",
    "plan",
    "metrics",
    "execute",
    "attempt",
    "progress",
    "checkpoint",
    "runtime",
    "modes",
];

type ModulePath = Vec<String>;

/// Each module below `folder` with its code, less the comments and the unit tests.
fn read_modules(folder: &Path, parent: &[String], modules: &mut Vec<(ModulePath, String)>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if module != ["lib"] && module != ["layers"] {
            let text = std::fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
            modules.push((
                module,
                code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            ));
        }
    }
}

/// Parses the path or the tree of paths at the start of `text`, adds each path to `found`, and returns the rest.
fn parse_tree<'a>(text: &'a str, mut prefix: ModulePath, found: &mut Vec<ModulePath>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        while !rest.trim_start().starts_with('}') {
            rest = parse_tree(rest, prefix.clone(), found);
            rest = rest[rest.find([',', '}']).unwrap()..].trim_start_matches(',');
        }
        return &rest.trim_start()[1..];
    }
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "crate" => prefix.clear(),
        "super" => drop(prefix.pop()),
        "self" => {}
        _ => prefix.push(name.into()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => parse_tree(rest, prefix, found),
        None => {
            found.push(prefix);
            rest
        }
    }
}

/// Every path in the code that starts at `crate` or `super`, made absolute.
fn imports(module: &ModulePath, mut code: &str) -> Vec<ModulePath> {
    let mut found = Vec::new();
    while let Some(start) = ["crate::", "super::"].iter().filter_map(|root| code.find(root)).min() {
        code = parse_tree(&code[start..], module.clone(), &mut found);
    }
    found
}

fn faults(modules: &[(ModulePath, String)]) -> Vec<String> {
    let layer = |path: &[String]| LAYERS.iter().position(|name| *name == path[0]);
    let mut faults = Vec::new();
    // For each import, the two sibling modules that hold the importer and the imported.
    let mut edges = BTreeSet::new();
    for (module, code) in modules {
        if layer(module).is_none() {
            faults.push(format!("{} is in no layer", module.join("::")));
        }
        for import in imports(module, code).iter().filter(|import| !import.starts_with(module)) {
            let depth = module.iter().zip(import).take_while(|(one, other)| one == other).count();
            let fault = |what: &str| format!("{} imports {} {what}", module.join("::"), import.join("::"));
            let Some(sibling) =
                import.get(..=depth).filter(|path| modules.iter().any(|(known, _)| known == path))
            else {
                faults.push(fault("through a parent module"));
                continue;
            };
            if layer(import) > layer(module) {
                faults.push(fault("from a higher layer"));
            } else {
                edges.insert((module[..=depth].join("::"), sibling.join("::")));
            }
        }
    }
    // An edge whose start has no importer, or whose end imports nothing, is in no cycle.
    let is_loose = |(from, to): &&(String, String), edges: &BTreeSet<(String, String)>| {
        edges.iter().all(|(_, end)| end != from) || edges.iter().all(|(start, _)| start != to)
    };
    while let Some(edge) = edges.iter().find(|edge| is_loose(edge, &edges)).cloned() {
        edges.remove(&edge);
    }
    faults.extend(edges.iter().map(|(from, to)| format!("{from} imports {to} in a cycle")));
    faults
}

#[test]
fn every_module_imports_only_from_below() {
    let mut modules = Vec::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    assert!(LAYERS.iter().all(|layer| modules.iter().any(|(module, _)| module == &[*layer])));
    assert_eq!(faults(&modules), [""; 0]);
}

#[test]
fn each_kind_of_wrong_import_is_found() {
    let modules = [
        ("state", ""),
        ("state::store", "use crate::{plan::{graph::Edge, planner}, state::runs::Run as R};"),
        ("state::runs", "use super::store::Store;"),
        ("plan", ""),
        ("plan::graph", "fn f(store: crate::Store, run: crate::state::runs::Run) {}"),
        ("stray", ""),
    ];
    let modules = modules.map(|(path, code)| (path.split("::").map(Into::into).collect(), code.into()));
    let expected = [
        "state::store imports plan::graph::Edge from a higher layer",
        "state::store imports plan::planner from a higher layer",
        "plan::graph imports Store through a parent module",
        "stray is in no layer",
        "state::runs imports state::store in a cycle",
        "state::store imports state::runs in a cycle",
    ];
    assert_eq!(faults(&modules), expected);
}
