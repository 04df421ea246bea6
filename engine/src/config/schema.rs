//! The JSON Schemas of the pipeline file, made from the settings' structs.

use pipeline_api::StageType;
use pipeline_config::{as_written, schema_of};
use serde_json::{Map, Value as Json, json};

use crate::config::{
    catalog::Catalog,
    settings::{CommonSettings, PipelineFile},
};

/// The file's top level, in which a stage is any JSON.
pub fn file_schema() -> Json {
    schema_of::<PipelineFile>()
}

/// The settings that every stage has.
pub fn common_schema() -> Json {
    schema_of::<CommonSettings>()
}

/// A stage type's own settings, and the common ones.
pub(crate) fn stage_schema(kind: &StageType) -> Json {
    let (common, mut schema) = (common_schema(), (kind.schema)());
    let properties =
        [&common, &schema].map(|part| part["properties"].as_object().cloned().unwrap_or_default());
    let required = [&common, &schema].map(|part| part["required"].as_array().cloned().unwrap_or_default());
    schema["properties"] = properties.into_iter().flatten().collect::<Map<_, _>>().into();
    schema["required"] = required.concat().into();
    schema
}

/// The schema of the whole file before its `${...}` are evaluated, for an editor to complete and check.
pub fn editor_schema(catalog: &Catalog) -> Json {
    with_stages(file_schema(), catalog)
}

pub(crate) fn with_stages(top_level: Json, catalog: &Catalog) -> Json {
    let branch = |kind: &StageType| {
        let is_this_type = json!({"properties": {"type": {"const": kind.name}}, "required": ["type"]});
        json!({"if": is_this_type, "then": as_written(stage_schema(kind))})
    };
    let mut schema = as_written(top_level);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["properties"]["stages"]["items"] = json!({
        "type": "object",
        "required": ["name", "type"],
        "properties": {"type": {"enum": catalog.stages().map(|kind| kind.name).collect::<Vec<_>>()}},
        "allOf": catalog.stages().map(branch).collect::<Vec<_>>(),
    });
    schema
}
