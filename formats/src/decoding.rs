//! Reading in any format: the settings that a stage flattens into its own, and the decoders that they make.

use std::borrow::Cow;

use encoding_rs::Encoding;
use pipeline_api::{
    Builder, Result, RunError, Source,
    format::{BatchReader, Decoder, Input, Payload, SettingFaults},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::{
    FORMATS,
    fixed::CodePage,
    registry::{FormatId, merged_schema, read_named_files},
};

const DEFAULT_MAX_RECORD_BYTES: usize = 16 << 20;

/// The standard name of the encoding that the setting `encoding` gives.
pub(crate) fn find_encoding(label: &str, faults: &mut SettingFaults) -> Option<&'static str> {
    let found = Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::name);
    let found = found.or_else(|| Some(CodePage::named(label)?.name));
    if found.is_none() {
        let known = format!(
            "some are utf-8, utf-16le, windows-1252 and shift_jis; for EBCDIC, {}",
            CodePage::names()
        );
        faults.add("encoding", format!("unknown encoding `{label}`; {known}"));
    }
    found
}

// A doc comment here would be added to the manual of each stage that flattens these settings.
#[derive(Default, Deserialize, JsonSchema)]
pub struct ReadSettings {
    /// The text encoding, such as `windows-1252`. The default is UTF-8, or what a byte-order mark says.
    encoding: Option<String>,
    /// A larger record of text is an error. The default is 16 MiB.
    #[schemars(range(min = 1, max = 536_870_912))]
    max_record_bytes: Option<usize>,
    #[serde(flatten)]
    by_format: FormatKeys,
}

/// The read settings of every format, from which each format takes its own.
#[derive(Default, Deserialize)]
#[serde(transparent)]
struct FormatKeys(Map<String, Json>);

impl JsonSchema for FormatKeys {
    fn schema_name() -> Cow<'static, str> {
        "FormatKeys".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        merged_schema(|format| (format.read_schema)())
    }
}

impl ReadSettings {
    /// The keys that may change while a run is interrupted.
    pub fn may_change() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().flat_map(|format| format.may_change).copied().chain(["max_record_bytes"])
    }

    /// The format that the settings are for, if they tell. A later format may build on an earlier one's settings.
    pub fn implied_format(&self) -> Option<FormatId> {
        let is_set = |key: &&str| self.by_format.0.get(*key).is_some_and(|value| !value.is_null());
        FormatId::all().filter(|format| format.properties().implied_by.iter().any(is_set)).last()
    }

    /// Called before [`Self::build`].
    pub fn read_files(&mut self, builder: &mut Builder<'_>) {
        read_named_files(&mut self.by_format.0, builder);
    }

    pub fn build(self, faults: &mut SettingFaults) -> Decoders {
        let keys = Json::Object(self.by_format.0);
        let by_format = FORMATS.iter().map(|format| (format.decoder)(&keys, faults)).collect();
        let encoding = self.encoding.and_then(|label| find_encoding(&label, faults));
        Decoders {
            by_format,
            encoding,
            max_record_bytes: self.max_record_bytes.unwrap_or(DEFAULT_MAX_RECORD_BYTES),
            has_trailer: false,
        }
    }
}

/// A decoder for each format, with one stage's settings.
pub struct Decoders {
    /// In the order of the list of formats. An error says why that format cannot be read.
    by_format: Vec<Result<Box<dyn Decoder>, String>>,
    encoding: Option<&'static str>,
    max_record_bytes: usize,
    /// See [`Input::has_trailer`].
    pub has_trailer: bool,
}

impl Decoders {
    fn decoder(&self, format: FormatId) -> Result<&dyn Decoder> {
        self.by_format[format.0].as_deref().map_err(RunError::new)
    }

    /// Fails if the format cannot be read at all, as when the build has left it out.
    pub fn check(&self, format: FormatId) -> Result<()> {
        self.decoder(format).map(drop)
    }

    /// Whether an input's first line will be taken for a header although no setting says that it is one.
    pub fn assumes_header(&self, format: FormatId) -> bool {
        format.properties().may_have_header && !self.decoder(format).is_ok_and(Decoder::is_header_settled)
    }

    /// `is_sensitive` says that the text of a bad record may hold a sensitive value.
    pub fn open(
        &self,
        format: FormatId,
        payload: Payload,
        source: Source,
        is_sensitive: bool,
    ) -> Result<Box<dyn BatchReader>> {
        let Self { encoding, max_record_bytes, has_trailer, .. } = *self;
        self.decoder(format)?.open(Input {
            payload,
            source,
            encoding,
            max_record_bytes,
            is_sensitive,
            has_trailer,
        })
    }
}
