//! What a format implements. A format turns bytes into batches and back, and knows nothing of where the bytes live:
//! they may be a file, a message or a response.

mod adapter;
mod decoder;
mod encoder;
mod settings;
mod staged_batches;
mod whole_file;

use pipeline_config::schema_of;
use pipeline_data::Notation;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value as Json;

pub use self::{
    adapter::BatchAdapter,
    decoder::{BatchReader, Decoder, Input, InputDigest, InputPosition, OPENING_BYTES, Payload},
    encoder::{Compression, Draft, DraftBytes, Encoder, Header, PartEncoder},
    settings::{NoSettings, SettingFaults},
    staged_batches::{stage_batch, staged_batches},
    whole_file::{WholeFile, copy_hashing},
};

/// Which fields the records of one input have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldSet {
    /// Every record has the same fields.
    Fixed,
    /// Each record names its own fields, so the batches are sparse. Their columns have this notation.
    Sparse(Notation),
}

/// What a format can say of a value's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typing {
    /// Every value is text.
    Text,
    /// Each value has a type, but text often stands for another, as for a date in JSON.
    ByValue,
    /// Like `ByValue`, but how a value was entered decides its type. So that a mask gives the same for `42` as for `"42"`,
    /// origins turn sensitive values into text.
    ByCell,
    /// Each field has a type, so text is meant as text.
    Declared,
}

#[derive(Clone, Copy, Debug)]
pub struct FormatProperties {
    /// The value of the setting `format`.
    pub name: &'static str,
    /// The format's line in the manual.
    pub description: &'static str,
    /// The extensions that imply the format, in lower case and without the dot. Part files get the first.
    pub extensions: &'static [&'static str],
    /// How many of the last extensions belong to kinds of file that are only read.
    pub unwritten_extensions: usize,
    /// The read settings that imply the format whatever the extension, since they make sense for no other.
    pub implied_by: &'static [&'static str],
    pub fields: FieldSet,
    pub typing: Typing,
    /// The first line may name the fields. An input that has lost that line would have a record for its names, and so
    /// no sensitive tags, which origins guard against.
    pub may_have_header: bool,
    /// The decoder reads in any order, so it is given a [`Payload::File`] wherever there can be one.
    pub needs_seekable_input: bool,
    /// What [`Encoder::append`] gives is the finished output, so it can be streamed as it is made.
    pub is_appendable: bool,
    /// [`Encoder::finish`] applies the [`Compression`] inside the format. Otherwise its output is compressed whole.
    pub compresses_itself: bool,
    /// Other programs take a partition's field from the folder's name, and refuse to find it in the file too.
    pub omits_partition_fields: bool,
    /// Delta, Iceberg or Hudi keep their data in this format, so a folder of such files may be one of their tables.
    pub may_be_in_lake_table: bool,
    /// Each input is one record, with a [`WholeFile`]. Such a format has no encoder: a destination copies the bytes.
    pub is_whole_file: bool,
}

impl FormatProperties {
    /// The properties of a format with fixed fields and no header, which is read in order and must be finished.
    pub const fn new(
        name: &'static str,
        description: &'static str,
        extensions: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            description,
            extensions,
            unwritten_extensions: 0,
            implied_by: &[],
            fields: FieldSet::Fixed,
            typing: Typing::Text,
            may_have_header: false,
            needs_seekable_input: false,
            is_appendable: false,
            compresses_itself: false,
            omits_partition_fields: false,
            may_be_in_lake_table: false,
            is_whole_file: false,
        }
    }
}

/// The keys of a format's settings stand among a stage's own, and their doc comments are their manual. Every key must be
/// optional, and unknown keys must be ignored, since they are other formats'. Formats may share a key.
pub trait Format {
    const PROPERTIES: FormatProperties;
    /// The read settings that may change while a run is interrupted, because they move no record.
    const MAY_CHANGE: &'static [&'static str] = &[];
    /// The settings whose text names a file beside the pipeline. The format is given that file's content in its place.
    const FILE_SETTINGS: &'static [&'static str] = &[];
    /// The error for a write setting of this format on a stage that writes another. The default names the setting.
    const MISPLACED_SETTING: Option<&'static str> = None;

    type ReadSettings: DeserializeOwned + JsonSchema;
    type WriteSettings: DeserializeOwned + JsonSchema;

    /// Called for every format whenever a stage that reads is planned, since each file may be in another format.
    /// Mistakes in `settings` go to `faults`. An error says why the format cannot be read at all, and is shown only if
    /// the stage needs the format.
    fn decoder(settings: Self::ReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String>;

    /// Called whenever a stage that writes this format is planned. Mistakes in `settings` go to `faults`. An error says
    /// why the format cannot be written at all.
    fn encoder(settings: Self::WriteSettings, faults: &mut SettingFaults)
    -> Result<Box<dyn Encoder>, String>;
}

type FromSettings<T> = fn(&Json, &mut SettingFaults) -> Result<Box<T>, String>;

/// An entry in the list of formats. Each field stands for the item of [`Format`] with the like name.
pub struct FormatType {
    pub properties: FormatProperties,
    pub may_change: &'static [&'static str],
    pub file_settings: &'static [&'static str],
    pub misplaced_setting: Option<&'static str>,
    pub read_schema: fn() -> Json,
    pub write_schema: fn() -> Json,
    pub decoder: FromSettings<dyn Decoder>,
    pub encoder: FromSettings<dyn Encoder>,
}

impl FormatType {
    pub const fn of<F: Format>() -> Self {
        Self {
            properties: F::PROPERTIES,
            may_change: F::MAY_CHANGE,
            file_settings: F::FILE_SETTINGS,
            misplaced_setting: F::MISPLACED_SETTING,
            read_schema: schema_of::<F::ReadSettings>,
            write_schema: schema_of::<F::WriteSettings>,
            decoder: |settings, faults| {
                F::decoder(Deserialize::deserialize(settings).map_err(|error| error.to_string())?, faults)
            },
            encoder: |settings, faults| {
                F::encoder(Deserialize::deserialize(settings).map_err(|error| error.to_string())?, faults)
            },
        }
    }
}
