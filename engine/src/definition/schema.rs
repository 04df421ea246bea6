//! The JSON Schemas of the pipeline file, made from the settings' structs.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value as Json, json};

use super::{
    Catalog, StageType,
    job_settings::{JobFile, StepSettings},
    settings::{CommonSettings, PipelineFile},
};

/// Keys that any group of settings may have.
pub(super) const REMARKS: [&str; 2] = ["$schema", "description"];

pub(super) fn schema_of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The file's top level, in which a stage is any JSON.
pub fn file_schema() -> Json {
    schema_of::<PipelineFile>()
}

/// The settings of a job's step.
pub fn step_schema() -> Json {
    schema_of::<StepSettings>()
}

/// The top level of a job file, in which a step is any JSON.
pub fn job_schema() -> Json {
    schema_of::<JobFile>()
}

/// A whole job file as it is written.
pub fn job_editor_schema() -> Json {
    let mut schema = as_written(job_schema());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["properties"]["steps"]["items"] = as_written(step_schema());
    schema
}

/// The settings that every stage has.
pub fn common_schema() -> Json {
    schema_of::<CommonSettings>()
}

/// A stage type's own settings, and the common ones.
pub(super) fn stage_schema(kind: &StageType) -> Json {
    let (common, mut schema) = (common_schema(), (kind.schema)());
    let properties =
        [&common, &schema].map(|part| part["properties"].as_object().cloned().unwrap_or_default());
    let required = [&common, &schema].map(|part| part["required"].as_array().cloned().unwrap_or_default());
    schema["properties"] = properties.into_iter().flatten().collect::<Map<_, _>>().into();
    schema["required"] = required.concat().into();
    schema
}

/// The whole file as it is written, for an editor to complete and check.
pub fn editor_schema(catalog: &Catalog) -> Json {
    let branch = |kind: &StageType| {
        let is_this_type = json!({"properties": {"type": {"const": kind.name}}, "required": ["type"]});
        json!({"if": is_this_type, "then": as_written(stage_schema(kind))})
    };
    let mut schema = as_written(file_schema());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["properties"]["stages"]["items"] = json!({
        "type": "object",
        "required": ["name", "type"],
        "properties": {"type": {"enum": catalog.stages.iter().map(|kind| kind.name).collect::<Vec<_>>()}},
        "allOf": catalog.stages.iter().map(branch).collect::<Vec<_>>(),
    });
    schema
}

/// Allows remarks, and a `${...}` in the place of any setting. Drops our own formats, which editors don't know.
fn as_written(schema: Json) -> Json {
    let Json::Object(mut schema) = schema else { return schema };
    schema.retain(|key, _| !matches!(key.as_str(), "$schema" | "format" | "title"));
    for (key, value) in &mut schema {
        match (key.as_str(), value) {
            ("items" | "additionalProperties", inner) => *inner = as_written(inner.take()),
            ("anyOf" | "oneOf" | "allOf", Json::Array(options)) => {
                options.iter_mut().for_each(|option| *option = as_written(option.take()))
            }
            ("properties", Json::Object(settings)) => {
                for setting in settings.values_mut() {
                    let description = setting["description"].clone();
                    *setting = json!({"anyOf": [as_written(setting.take()), {"type": "string", "pattern": r"\$\{"}]});
                    if description.is_string() {
                        setting["description"] = description;
                    }
                }
                for remark in REMARKS {
                    settings.entry(remark).or_insert(json!({"type": "string"}));
                }
            }
            _ => {}
        }
    }
    schema.into()
}
