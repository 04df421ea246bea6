//! What a draft may preview: only what the saved file reads, under at least the same protection.
//! So a half-typed query never runs, and no unsaved edit opens another file or drops a sensitive tag.

use pipeline_config::input_settings;
use serde_json::Value as Json;

use super::{
    draft::evaluate,
    opened::Opened,
    problem::{Answer, Refusal},
};
use crate::catalog::CATALOG;

/// Any source may depend on these.
const SHARED: [&str; 5] = ["name", "parameters", "environments", "connections", "policy"];

fn stages(file: &Json) -> impl Iterator<Item = &Json> {
    file["stages"].as_array().into_iter().flatten()
}

fn sensitive(stage: &Json) -> &[Json] {
    match &stage["sensitive"] {
        Json::Null => &[],
        Json::Array(fields) => fields,
        field => std::slice::from_ref(field),
    }
}

/// For a stage that reads from outside: all its own settings, and those of them that say what it reads.
/// If it declares none of the latter, any setting may.
fn settings_of_reader(stage: &Json) -> Option<(Vec<String>, Vec<String>)> {
    let schema = (CATALOG.type_of(stage).filter(|kind| kind.reads_outside)?.schema)();
    let settings: Vec<String> = schema["properties"].as_object()?.keys().cloned().collect();
    let inputs = Some(input_settings(&schema)).filter(|inputs| !inputs.is_empty());
    Some((settings.clone(), inputs.unwrap_or(settings)))
}

/// The edit that must be saved before the draft can be previewed, if there is one.
pub(super) fn unsaved_change(saved: &Json, draft: &Json) -> Option<String> {
    // Equal maps may still differ in order, on which parameters depend.
    let text = |file: &Json, key: &str| file[key].to_string();
    let differs = |key: &&str| text(saved, key) != text(draft, key);
    if let Some(key) = SHARED.into_iter().find(differs) {
        return Some(format!("the change to the pipeline's `{key}`"));
    }
    stages(draft).find_map(|stage| {
        let name = stage["name"].as_str().unwrap_or_default();
        let connection = &stage["connection"];
        let is_named = connection.as_str().is_none_or(|name| saved["connections"].get(name).is_some());
        if !is_named && stages(saved).all(|known| known["connection"] != *connection) {
            return Some(format!("the new connection of `{name}`"));
        }
        let (settings, inputs) = settings_of_reader(stage)?;
        let reads_alike = |known: &Json| {
            // Even a delimiter can move a sensitive value into another field.
            let is_protected = !sensitive(known).is_empty() || !saved["policy"].is_null();
            let matters = |key: &&String| inputs.contains(key) || (is_protected && *key != "sensitive");
            known["type"] == stage["type"]
                && settings.iter().filter(matters).all(|key| known[key] == stage[key])
                && sensitive(known).iter().all(|field| sensitive(stage).contains(field))
        };
        (!stages(saved).any(reads_alike)).then(|| format!("the change to what `{name}` reads"))
    })
}

/// The console's own standard input is a terminal, on which a preview or a run would wait for ever.
pub(super) fn refuse_standard_input(file: &Opened<'_>) -> Answer<()> {
    let scope = file.invocation.bind(&file.path, &file.source.json).0.into();
    let mut origins = stages(&file.source.json).filter(|stage| stage["type"] == "file_origin");
    match origins.any(|origin| evaluate(&origin["path"], &scope).as_deref() == Some("-")) {
        true => {
            Err(Refusal::new("this pipeline reads standard input; use `pipeline preview` or `pipeline run`"))
        }
        false => Ok(()),
    }
}
