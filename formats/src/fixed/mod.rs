//! Fixed-width records, laid out by a list of fields or by a COBOL copybook.

mod charset;
mod copybook;
mod ebcdic;
mod layout;
mod numbers;
mod occurrences;
mod reader;
mod settings;
mod writer;

use pipeline_api::format::{Decoder, Encoder, Format, FormatProperties, SettingFaults};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::ebcdic::CodePage;
use self::{charset::Charset, reader::FixedDecoder, settings::LayoutSettings, writer::FixedEncoder};
use crate::decoding::find_encoding;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct FixedReadSettings {
    /// For a copybook with `OCCURS DEPENDING ON`: whether a table takes only the room of the occurrences that it has.
    variable_occurs: Option<bool>,
    #[serde(flatten)]
    layout: LayoutSettings,
    /// For fixed width, accepts a line that ends early, as one does whose last spaces have been trimmed.
    #[serde(default)]
    short_lines: bool,
    /// Lines to pass over at the top of each file.
    skip_lines: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct FixedWriteSettings {
    #[serde(flatten)]
    layout: LayoutSettings,
    /// For fixed width, the text encoding, such as `windows-1252`, or `cp037` for EBCDIC. The default is UTF-8.
    encoding: Option<String>,
}

pub(crate) struct Fixed;

impl Format for Fixed {
    const PROPERTIES: FormatProperties = FormatProperties {
        is_appendable: true,
        implied_by: &["fields", "copybook", "record_types"],
        ..FormatProperties::new(
            "fixed",
            "Fixed-width records, laid out by `fields` or a COBOL `copybook`.",
            &["fwf"],
        )
    };
    const FILE_SETTINGS: &'static [&'static str] = &["copybook"];

    type ReadSettings = FixedReadSettings;
    type WriteSettings = FixedWriteSettings;

    fn decoder(settings: FixedReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        let FixedReadSettings { layout, short_lines, skip_lines, variable_occurs } = settings;
        let layout = layout.build(faults)?;
        if variable_occurs.is_none() && layout.types.iter().any(|own| own.has_movable_fields()) {
            let cause = "fields follow a table with DEPENDING ON; set `variable_occurs` to true if they move up when the \
                         table is short, as in IBM's COBOL, or to false if it always takes all its room";
            faults.add("copybook", cause);
        }
        Ok(Box::new(FixedDecoder {
            layout: layout.into(),
            closes_gaps: variable_occurs.unwrap_or(true),
            short_lines,
            skip_lines: skip_lines.unwrap_or(0),
        }))
    }

    fn encoder(settings: FixedWriteSettings, faults: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        let charset = Charset::named(settings.encoding.and_then(|label| find_encoding(&label, faults)));
        let layout = settings.layout.build(faults)?;
        if matches!(charset, Charset::Other(encoding) if !encoding.is_ascii_compatible()) {
            return Err("fixed width cannot be written in that encoding".into());
        }
        if layout.types.iter().any(|own| !own.occurrences.is_empty()) {
            return Err("a copybook with OCCURS DEPENDING ON can only be read".into());
        }
        Ok(Box::new(FixedEncoder { framing: layout.framing(charset)?, layout, charset }))
    }
}
