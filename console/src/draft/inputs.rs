//! What a draft may preview: only what the saved file reads, under at least the same protection. So a half-typed query
//! never runs, and no unsaved edit opens another file, sends a secret elsewhere or drops a sensitive tag.

use std::sync::Arc;

use pipeline_config::{SettingType, input_settings};
use pipeline_engine::Catalog;
use pipeline_expression::Scope;
use serde_json::Value as Json;

use crate::schemas::{Schemas, Setting, evaluate};

/// The pipeline's settings on which any stage's input may depend.
const SHARED_SETTINGS: [&str; 5] = ["name", "parameters", "environments", "connections", "policy"];
const STANDARD_INPUT: &str = "-";

fn stages(file: &Json) -> impl Iterator<Item = &Json> {
    file["stages"].as_array().into_iter().flatten()
}

fn sensitive_fields(stage: &Json) -> &[Json] {
    match &stage["sensitive"] {
        Json::Null => &[],
        Json::Array(fields) => fields,
        field => std::slice::from_ref(field),
    }
}

/// Describes the edit that must be saved before the draft can be previewed, if there is one.
pub(crate) fn unsaved_change(
    saved: &Json,
    draft: &Json,
    catalog: &Catalog,
    schemas: &Schemas,
) -> Option<String> {
    // They are compared as text, since equal maps may differ in order, and a parameter can use only those before it.
    let text = |file: &Json, key: &str| file[key].to_string();
    if let Some(key) = SHARED_SETTINGS.into_iter().find(|key| text(saved, key) != text(draft, key)) {
        return Some(format!("the change to the pipeline's `{key}`"));
    }
    let saved_settings = schemas.settings(saved);
    let is_new_connection = |setting: &Setting<'_>| {
        let is_same =
            |known: &Setting<'_>| known.kind == SettingType::Connection && known.value == setting.value;
        setting.kind == SettingType::Connection
            && setting.value.as_str().is_some_and(|name| saved["connections"].get(name).is_none())
            && !saved_settings.iter().any(|known| known.stage_index().is_some() && is_same(known))
    };
    let draft_settings = schemas.settings(draft);
    stages(draft).enumerate().find_map(|(index, stage)| {
        let name = stage["name"].as_str().unwrap_or_default();
        let settings = || draft_settings.iter().filter(|setting| setting.stage_index() == Some(index));
        if settings().any(is_new_connection) {
            return Some(format!("the new connection of `{name}`"));
        }
        let is_guarded = catalog.type_of(stage)?.reads_outside
            || settings().any(|setting| setting.kind == SettingType::Secret);
        let is_unsaved = is_guarded && !reads_as_saved(stage, schemas.of_stage(stage)?, saved);
        is_unsaved.then(|| format!("the change to what `{name}` reads"))
    })
}

/// Whether a stage of the saved file reads the same input as this one, and calls no further field sensitive.
fn reads_as_saved(stage: &Json, schema: &Json, saved: &Json) -> bool {
    let inputs = input_settings(schema);
    stages(saved).any(|known| {
        // Even a delimiter can move a sensitive value into another field, so then every setting matters.
        let is_protected = !sensitive_fields(known).is_empty() || !saved["policy"].is_null();
        // If the stage declares no input settings, any setting may be one.
        let matters = |key: &&String| {
            inputs.is_empty() || inputs.contains(key) || (is_protected && *key != "sensitive")
        };
        let keys = schema["properties"].as_object().into_iter().flat_map(|settings| settings.keys());
        known["type"] == stage["type"]
            && keys.filter(matters).all(|key| known[key] == stage[key])
            && sensitive_fields(known).iter().all(|field| sensitive_fields(stage).contains(field))
    })
}

/// Whether any setting that selects a stage's input names standard input.
pub(crate) fn reads_standard_input(file: &Json, scope: &Arc<Scope>, schemas: &Schemas) -> bool {
    schemas.settings(file).iter().any(|setting| {
        setting.kind == SettingType::InputSelector
            && evaluate(setting.value, scope).as_deref() == Some(STANDARD_INPUT)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schemas::made_up::{CATALOG, schemas};

    fn edited(pointer: &str, value: &str) -> Json {
        let stage = json!({"name": "q", "type": "queue", "brokers": [{"address": "a"}], "topic": "t", "token_field": "id"});
        let mut file = json!({"connections": {"named": "b"}, "stages": [stage]});
        *file["stages"][0].pointer_mut(pointer).unwrap() = value.into();
        file
    }

    #[test]
    fn a_new_stage_type_previews_only_the_input_that_was_saved() {
        let saved = edited("/topic", "t");
        for (pointer, value, expected) in [
            ("/token_field", "other", None),
            ("/topic", "other", Some("the change to what `q` reads")),
            ("/brokers/0/address", "named", Some("the change to what `q` reads")),
            ("/brokers/0/address", "other", Some("the new connection of `q`")),
        ] {
            let change = unsaved_change(&saved, &edited(pointer, value), &CATALOG, &schemas());
            assert_eq!(change.as_deref(), expected, "{pointer}");
        }
    }

    #[test]
    fn only_a_setting_that_selects_input_can_name_standard_input() {
        let reads = |pointer| reads_standard_input(&edited(pointer, "${'-'}"), &Arc::default(), &schemas());
        assert!(reads("/topic"));
        assert!(!reads("/token_field"));
    }
}
