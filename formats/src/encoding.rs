//! Writing in any format: the settings that a stage flattens into its own, and the encoder that they make.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use pipeline_api::format::{Compression, Draft, Encoder, FormatProperties, Header, SettingFaults};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::{
    FORMATS,
    compression::{compress, suffix},
    registry::{FormatId, merged_schema, read_named_files, settings_in},
};

/// The write settings of every format, from which the chosen format takes its own.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct WriteSettings(Map<String, Json>);

impl JsonSchema for WriteSettings {
    fn schema_name() -> Cow<'static, str> {
        "WriteSettings".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        merged_schema(|format| (format.write_schema)())
    }
}

impl WriteSettings {
    /// Called before [`Self::build`].
    pub fn read_files(&mut self, builder: &mut pipeline_api::Builder<'_>) {
        read_named_files(&mut self.0, builder);
    }

    /// A `compression` of `None` leaves the choice to the format. An error says why the format cannot be written.
    pub fn build(
        self,
        format: FormatId,
        compression: Option<Compression>,
        faults: &mut SettingFaults,
    ) -> Result<OutputFormat, String> {
        let encoder = (format.format_type().encoder)(&Json::Object(self.0.clone()), faults)?;
        self.refuse_misplaced(format, faults);
        Ok(OutputFormat { properties: format.properties(), encoder, compression })
    }

    /// Reports each setting of another format that is given a value other than its default.
    fn refuse_misplaced(mut self, chosen: FormatId, faults: &mut SettingFaults) {
        let own = settings_in(&(chosen.format_type().write_schema)());
        self.0.retain(|key, value| !own.contains_key(key) && !value.is_null());
        for format in FORMATS {
            for (key, schema) in settings_in(&(format.write_schema)()) {
                if self.0.remove(&key).is_some_and(|value| value != schema["default"]) {
                    let usual = || format!("`{key}` is for the format `{}`", format.properties.name);
                    faults.add("format", format.misplaced_setting.map_or_else(usual, Into::into));
                }
            }
        }
    }
}

/// A format's encoder with one stage's settings and compression.
pub struct OutputFormat {
    pub properties: &'static FormatProperties,
    pub encoder: Box<dyn Encoder>,
    compression: Option<Compression>,
}

impl OutputFormat {
    /// The compression that is applied to the whole of what the encoder writes.
    fn outer_compression(&self) -> Compression {
        if self.properties.compresses_itself {
            Compression::None
        } else {
            self.compression.unwrap_or(Compression::None)
        }
    }

    /// The end of a file's name, such as `csv.gz`.
    pub fn extension(&self) -> String {
        let FormatProperties { extensions, name, .. } = self.properties;
        format!("{}{}", extensions.first().unwrap_or(name), suffix(self.outer_compression()))
    }

    /// Whether a draft can be sent on piece by piece, as long as its header does not widen.
    pub fn is_streamable(&self) -> bool {
        self.properties.is_appendable && self.compression.is_none_or(|chosen| chosen == Compression::None)
    }

    /// False if the draft with this header is already what [`Self::finish`] would write.
    pub fn needs_finishing(&self, header: &Header) -> bool {
        !self.is_streamable() || header.has_widened()
    }

    /// Writes the finished and compressed output. The error may wrap a [`pipeline_api::RunError`].
    pub fn finish(&self, draft: Draft<'_>, out: impl Write + Send) -> io::Result<()> {
        compress(self.outer_compression(), out, |out| self.encoder.finish(draft, self.compression, out))
    }
}
