//! What is derived from the list of formats: the setting `format`, and the schema of the formats' own settings.

use std::borrow::Cow;

use pipeline_api::{
    Builder,
    format::{FormatProperties, FormatType},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value as Json, json};

use crate::{
    FORMATS,
    compression::{compression_of, suffix},
};

/// One of the formats, as the setting `format` names it. The default is the first in the list.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FormatId(pub(crate) usize);

impl FormatId {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..FORMATS.len()).map(Self)
    }

    /// The format that a file's extension implies, looking past the suffix of a compression.
    pub fn of_file(name: &str) -> Option<Self> {
        let uncompressed = &name[..name.len() - compression_of(name).map_or("", suffix).len()];
        let extension = uncompressed.rsplit_once('.')?.1.to_ascii_lowercase();
        Self::all().find(|format| format.properties().extensions.contains(&extension.as_str()))
    }

    /// The names of all formats, for a message.
    pub fn names() -> String {
        Self::all().map(|format| format.properties().name).collect::<Vec<_>>().join(", ")
    }

    pub fn properties(self) -> &'static FormatProperties {
        &self.format_type().properties
    }

    pub(crate) fn format_type(self) -> &'static FormatType {
        &FORMATS[self.0]
    }
}

impl<'de> Deserialize<'de> for FormatId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let found = Self::all().find(|format| format.properties().name == name);
        found.ok_or_else(|| D::Error::custom(format!("unknown format `{name}`")))
    }
}

impl JsonSchema for FormatId {
    fn schema_name() -> Cow<'static, str> {
        "Format".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let choice = |own: &FormatProperties| json!({"type": "string", "const": own.name, "description": own.description});
        json_schema!({"oneOf": Self::all().map(Self::properties).map(choice).collect::<Vec<_>>()})
    }
}

/// The schema of each setting in a struct's schema, by its key.
pub(crate) fn settings_in(schema: &Json) -> Map<String, Json> {
    schema["properties"].as_object().cloned().unwrap_or_default()
}

/// One schema with the settings of all formats. A shared key belongs to the first format that has it. Later formats'
/// keys come first, so that the manual gives the few settings of a rare format before the many of the default.
pub(crate) fn merged_schema(schema_of: impl Fn(&FormatType) -> Json) -> Schema {
    let mut merged = Map::new();
    for format in FORMATS {
        let mut own = settings_in(&schema_of(format));
        own.retain(|key, _| !merged.contains_key(key));
        own.append(&mut merged);
        merged = own;
    }
    json_schema!({"type": "object", "properties": merged})
}

/// Whether a setting is one of some format's [`pipeline_api::format::Format::FILE_SETTINGS`].
pub fn names_a_file(setting: &str) -> bool {
    FORMATS.iter().any(|format| format.file_settings.contains(&setting))
}

/// Puts its content in the place of each file that the settings name.
pub(crate) fn read_named_files(settings: &mut Map<String, Json>, builder: &mut Builder<'_>) {
    for key in FORMATS.iter().flat_map(|format| format.file_settings) {
        if let Some(Json::String(path)) = settings.get(*key) {
            let content = builder.read_file(path);
            settings[*key] = builder.check(&[key], content).map_or(Json::Null, Json::String);
            builder.depends_on(key, &settings[*key].to_string());
        }
    }
}
