//! The JSON Schemas of settings, made from their structs.

use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde_json::{Value as Json, json};

/// Keys that any group of settings may have.
pub(crate) const REMARKS: [&str; 2] = ["$schema", "description"];
const SELECTS_INPUT: &str = "x-selects-input";

pub fn schema_of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Declares that a setting says which file, table or rows a stage reads: `#[schemars(transform = selects_input)]`.
pub fn selects_input(schema: &mut Schema) {
    schema.insert(SELECTS_INPUT.into(), true.into());
}

fn keys_where(schema: &Json, test: impl Fn(&Json) -> bool) -> Vec<String> {
    let settings = schema["properties"].as_object().into_iter().flatten();
    settings.filter(|(_, setting)| test(setting)).map(|(key, _)| key.clone()).collect()
}

/// The names of the schema's settings whose type is [`crate::ConnectionRef`].
pub fn connection_settings(schema: &Json) -> Vec<String> {
    keys_where(schema, |setting| setting["format"] == "connection")
}

/// The names of the schema's settings that are connections, or are declared with [`selects_input`].
pub fn input_settings(schema: &Json) -> Vec<String> {
    keys_where(schema, |setting| setting["format"] == "connection" || setting[SELECTS_INPUT] == true)
}

/// Allows remarks, and a `${...}` in the place of any setting. Drops our own formats, which editors don't know.
pub fn as_written(schema: Json) -> Json {
    let Json::Object(mut schema) = schema else { return schema };
    schema.retain(|key, _| !matches!(key.as_str(), "$schema" | "format" | "title" | SELECTS_INPUT));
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
