//! Avro's object container files, and its single values.
//!
//! The codec is our own because the usual ones cannot set one bad record aside, bound the memory of a small file, or
//! read a recursive schema into columns.

mod container;
mod datum;
mod decode;
mod encode;
mod reader;
mod schema;
mod writer;

use std::sync::Arc;

use pipeline_api::format::{Decoder, Encoder, Format, FormatProperties, SettingFaults, Typing};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

pub use self::datum::AvroSchema;
use self::{reader::AvroDecoder, schema::Schema, writer::AvroEncoder};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct AvroSettings {
    /// For Avro, a record's schema, or its `.avsc` file relative to the pipeline. By default a file is read with its own
    /// schema, and is written with the one that holds all its records.
    schema: Option<Json>,
}

impl AvroSettings {
    fn build(self, faults: &mut SettingFaults) -> Result<Option<Arc<Schema>>, String> {
        let parse = |given| {
            let schema = match given {
                Json::String(text) => Schema::parse_text(text.trim_start_matches('\u{feff}').as_bytes())?,
                json => Schema::parse(json)?,
            };
            if schema.fields().is_some() {
                Ok(schema.into())
            } else {
                Err("`schema` must be that of a record".to_owned())
            }
        };
        self.schema.map(parse).transpose().inspect_err(|cause| faults.add("schema", cause))
    }
}

pub(crate) struct Avro;

impl Format for Avro {
    const PROPERTIES: FormatProperties = FormatProperties {
        typing: Typing::Declared,
        compresses_itself: true,
        ..FormatProperties::new("avro", "Apache Avro.", &["avro"])
    };
    const FILE_SETTINGS: &'static [&'static str] = &["schema"];

    type ReadSettings = AvroSettings;
    type WriteSettings = AvroSettings;

    fn decoder(settings: AvroSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(AvroDecoder(settings.build(faults)?)))
    }

    fn encoder(settings: AvroSettings, faults: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(AvroEncoder(settings.build(faults)?)))
    }
}
