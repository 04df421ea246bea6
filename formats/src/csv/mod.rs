//! CSV. An empty cell is null, and `""` is empty text, on the way in and out.
//!
//! The tokenizer is our own because the usual ones cannot tell null from empty text, give no line for a bad row,
//! and read on past a broken quote. Property tests hold it to `csv-core` on all sound input.

mod encoder;
mod layout;
mod named_columns;
mod options;
mod reader;
mod settings;
#[cfg(test)]
mod tests;
mod tokenizer;
mod writer;

use pipeline_api::format::{Decoder, Encoder, Format, FormatProperties, SettingFaults};

use self::settings::{CsvWriteSettings, MISPLACED_SETTING};
pub(crate) use self::{options::CsvOptions, settings::CsvReadSettings};

/// Cells are copied in one fixed-size move, which the compiler makes a pair of vector instructions,
/// and the next cell overwrites the excess. Buffers have this much room to spare.
const STRIDE: usize = 32;

pub(crate) struct Csv;

impl Format for Csv {
    const PROPERTIES: FormatProperties = FormatProperties {
        may_have_header: true,
        is_appendable: true,
        ..FormatProperties::new("csv", "Delimited text.", &["csv", "txt", "psv"])
    };
    const MISPLACED_SETTING: Option<&'static str> = Some(MISPLACED_SETTING);

    type ReadSettings = CsvReadSettings;
    type WriteSettings = CsvWriteSettings;

    fn decoder(settings: CsvReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(settings.build(faults)))
    }

    fn encoder(settings: CsvWriteSettings, faults: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(settings.build(b',', faults)))
    }
}

pub(crate) struct Tsv;

impl Format for Tsv {
    const PROPERTIES: FormatProperties = FormatProperties {
        name: "tsv",
        description: "CSV with tabs.",
        extensions: &["tsv", "tab"],
        ..Csv::PROPERTIES
    };

    type ReadSettings = CsvReadSettings;
    type WriteSettings = CsvWriteSettings;

    fn decoder(settings: CsvReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        let options = settings.build(faults);
        Ok(Box::new(CsvOptions { delimiter: options.delimiter.or(Some(b'\t')), ..options }))
    }

    fn encoder(settings: CsvWriteSettings, faults: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(settings.build(b'\t', faults)))
    }
}
