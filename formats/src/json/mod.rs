//! JSON: an object for each record, on lines of their own or in an array.

mod reader;
mod record;
mod writer;

use pipeline_api::{
    DuplicateKeys,
    format::{Decoder, Encoder, FieldSet, Format, FormatProperties, NoSettings, SettingFaults, Typing},
};
use pipeline_data::Notation;
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    reader::{Framing, JsonDecoder},
    writer::{ArrayEncoder, LinesEncoder},
};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct JsonReadSettings {
    /// For JSON, what becomes of an object that has the same key twice. The default is `error`.
    duplicate_keys: Option<DuplicateKeys>,
}

impl JsonReadSettings {
    fn decoder(self, framing: Framing) -> Box<dyn Decoder> {
        Box::new(JsonDecoder { framing, duplicate_keys: self.duplicate_keys.unwrap_or(DuplicateKeys::Error) })
    }
}

pub(crate) struct JsonLines;

impl Format for JsonLines {
    const PROPERTIES: FormatProperties = FormatProperties {
        typing: Typing::ByValue,
        fields: FieldSet::Sparse(Notation::JsonValue),
        is_appendable: true,
        ..FormatProperties::new("jsonl", "JSON Lines: an object on each line.", &["jsonl", "ndjson"])
    };
    const MAY_CHANGE: &'static [&'static str] = &["duplicate_keys"];

    type ReadSettings = JsonReadSettings;
    type WriteSettings = NoSettings;

    fn decoder(settings: JsonReadSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(settings.decoder(Framing::Lines))
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(LinesEncoder))
    }
}

pub(crate) struct JsonArray;

impl Format for JsonArray {
    const PROPERTIES: FormatProperties = FormatProperties {
        typing: Typing::ByValue,
        fields: FieldSet::Sparse(Notation::JsonValue),
        ..FormatProperties::new(
            "json",
            "An array of objects. Objects one after another are read too.",
            &["json"],
        )
    };
    const MAY_CHANGE: &'static [&'static str] = JsonLines::MAY_CHANGE;

    type ReadSettings = JsonReadSettings;
    type WriteSettings = NoSettings;

    fn decoder(settings: JsonReadSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(settings.decoder(Framing::Sequence))
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(ArrayEncoder))
    }
}
