//! Excel workbooks. A sheet is copied out as CSV, so that the same rules find its titles and its header.
//! Without the cargo feature `excel`, the format is still known, so that using it gives a clear error.

#[cfg(feature = "excel")]
mod cell;
#[cfg(feature = "excel")]
mod reader;
#[cfg(feature = "excel")]
mod workbook;

use pipeline_api::format::{Decoder, Encoder, Format, FormatProperties, NoSettings, SettingFaults};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::csv::CsvReadSettings;

#[derive(Deserialize, JsonSchema)]
#[cfg_attr(not(feature = "excel"), expect(dead_code, reason = "the settings stay in the schema"))]
pub(crate) struct ExcelReadSettings {
    /// For Excel, the sheet's name. It is needed if several hold data.
    sheet: Option<String>,
    #[serde(flatten)]
    csv: CsvReadSettings,
}

pub(crate) struct Excel;

impl Format for Excel {
    const PROPERTIES: FormatProperties = FormatProperties {
        may_have_header: true,
        needs_seekable_input: true,
        ..FormatProperties::new(
            "excel",
            "A sheet of an `.xlsx` or `.xls` workbook. It is read, not written.",
            &["xlsx", "xlsm", "xls"],
        )
    };

    type ReadSettings = ExcelReadSettings;
    type WriteSettings = NoSettings;

    #[cfg(feature = "excel")]
    fn decoder(settings: ExcelReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(reader::ExcelDecoder::new(settings.sheet, settings.csv.build(faults))))
    }

    #[cfg(not(feature = "excel"))]
    fn decoder(_: ExcelReadSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Err("this build cannot read workbooks; build it with the cargo feature `excel`".into())
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Err("workbooks cannot be written; write CSV with \"defuse_formulas\": true".into())
    }
}
