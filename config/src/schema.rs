//! The JSON Schemas of settings, made from their structs.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde_json::{Value as Json, json};

/// Keys that any group of settings may have.
pub(crate) const REMARKS: [&str; 2] = ["$schema", "description"];
const SELECTS_INPUT: &str = "x-selects-input";

pub fn schema_of<T: JsonSchema>() -> Json {
    // A run plans its file several times, and making the schemas would be half of that work.
    static MADE: Mutex<BTreeMap<&str, Json>> = Mutex::new(BTreeMap::new());
    let name = std::any::type_name::<T>();
    let known = MADE.lock().get(name).cloned();
    known.unwrap_or_else(|| {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<T>().to_value();
        MADE.lock().entry(name).or_insert(schema).clone()
    })
}

/// Declares that a setting says which file, table or rows a stage reads: `#[schemars(transform = selects_input)]`.
pub fn selects_input(schema: &mut Schema) {
    schema.insert(SELECTS_INPUT.into(), true.into());
}

/// The schemas that a value may fit, with every `anyOf`, `oneOf` and `allOf` unfolded.
pub(crate) fn alternatives(schema: &Json) -> Vec<&Json> {
    match ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema.get(key)?.as_array()) {
        Some(options) => options.iter().flat_map(alternatives).collect(),
        None => vec![schema],
    }
}

/// What a schema declares of one value in a file, from the most secret to the least known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SettingType {
    /// A [`crate::Secret`]: the whole value is secret.
    Secret,
    /// A [`crate::ConnectionRef`], which may have a password in it.
    Connection,
    /// Declared with [`selects_input`].
    InputSelector,
    /// Any other setting with a type.
    Plain,
    /// The schema takes any JSON here, as it does for a parameter.
    Untyped,
    /// The schema has no such setting, so the file has an error.
    Unknown,
}

/// The type of the value that `path`, a list of keys and indices, leads to. Whatever a faulty file nests inside a
/// secret or a connection has that type too.
pub fn setting_type(schema: &Json, path: &[&str]) -> SettingType {
    let options = alternatives(schema);
    if let [step, rest @ ..] = path {
        let members = options.iter().filter_map(|option| member_schema(option, step));
        // Where alternatives disagree, the more secret type wins.
        if let Some(found) = members.map(|member| setting_type(member, rest)).min_by_key(|kind| *kind as u8) {
            return found;
        }
    }
    let has_format = |format: &str| options.iter().any(|option| option["format"] == format);
    let is_remark = matches!(path, [key] if REMARKS.contains(key));
    if is_remark && options.iter().any(|option| option["properties"].is_object()) {
        SettingType::Plain
    } else if has_format("secret") {
        SettingType::Secret
    } else if has_format("connection") {
        SettingType::Connection
    } else if has_format("formula") {
        SettingType::Plain
    } else if options.iter().any(|option| option["type"].is_null()) {
        SettingType::Untyped
    } else if !path.is_empty() {
        SettingType::Unknown
    } else if schema[SELECTS_INPUT] == true {
        SettingType::InputSelector
    } else {
        SettingType::Plain
    }
}

/// The schema of an object's member or of a list's item.
fn member_schema<'a>(schema: &'a Json, step: &str) -> Option<&'a Json> {
    if let Some(items) = schema.get("items") {
        return step.parse::<usize>().is_ok().then_some(items);
    }
    schema["properties"].get(step).or(schema.get("additionalProperties").filter(|values| **values != false))
}

/// Whether the schema, or one that is nested in it, passes the test.
fn any_nested(schema: &Json, test: &impl Fn(&Json) -> bool) -> bool {
    let has_inside = |option: &Json| {
        let settings = option["properties"].as_object().into_iter().flat_map(|settings| settings.values());
        let members = ["items", "additionalProperties"].into_iter().filter_map(|key| option.get(key));
        settings.chain(members).any(|inner| any_nested(inner, test))
    };
    test(schema) || alternatives(schema).into_iter().any(|option| test(option) || has_inside(option))
}

fn keys_where(schema: &Json, test: impl Fn(&Json) -> bool) -> Vec<String> {
    let settings = schema["properties"].as_object().into_iter().flatten();
    settings.filter(|(_, setting)| test(setting)).map(|(key, _)| key.clone()).collect()
}

/// The names of the schema's top-level settings whose type is [`crate::ConnectionRef`].
pub fn connection_settings(schema: &Json) -> Vec<String> {
    keys_where(schema, |setting| setting["format"] == "connection")
}

/// The names of the schema's top-level settings that are, or contain, a connection or a [`selects_input`] setting.
pub fn input_settings(schema: &Json) -> Vec<String> {
    let is_input = |setting: &Json| setting["format"] == "connection" || setting[SELECTS_INPUT] == true;
    keys_where(schema, |setting| any_nested(setting, &is_input))
}

/// The schema for an editor: it allows remarks, and a `${...}` in the place of any setting. This crate's own formats
/// are dropped, since editors don't know them.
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

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;

    use super::*;
    use crate::{ConnectionRef, Formula, OneOrMany, Secret};

    #[derive(JsonSchema)]
    #[schemars(deny_unknown_fields)]
    #[expect(dead_code, reason = "only the schema is used")]
    struct Settings {
        servers: Option<OneOrMany<Server>>,
        headers: IndexMap<String, Secret>,
        #[schemars(transform = selects_input)]
        topic: Option<String>,
        set: IndexMap<String, Formula>,
        extra: Json,
    }

    #[derive(JsonSchema)]
    #[schemars(deny_unknown_fields)]
    #[expect(dead_code, reason = "only the schema is used")]
    struct Server {
        address: ConnectionRef,
        login: Option<Secret>,
        port: u16,
    }

    #[test]
    fn a_setting_has_its_type_at_any_depth() {
        let schema = schema_of::<Settings>();
        for (path, expected) in [
            ("servers/address", SettingType::Connection),
            ("servers/1/address", SettingType::Connection),
            ("servers/1/login", SettingType::Secret),
            ("servers/1/login/0", SettingType::Secret),
            ("servers/1/port", SettingType::Plain),
            ("servers/1/description", SettingType::Plain),
            ("servers/1/prot", SettingType::Unknown),
            ("headers/description", SettingType::Secret),
            ("topic", SettingType::InputSelector),
            ("set/password/inner", SettingType::Plain),
            ("extra/a/0", SettingType::Untyped),
            ("other", SettingType::Unknown),
        ] {
            assert_eq!(setting_type(&schema, &Vec::from_iter(path.split('/'))), expected, "{path}");
        }
        assert_eq!(input_settings(&schema), ["servers", "topic"]);
    }
}
