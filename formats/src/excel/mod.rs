//! Excel workbooks. A sheet that is read is copied out as CSV, so that the same rules find its titles and its header.
//! Its cells then get their types back.
//! Without the cargo feature `excel`, the format is still known, so that using it gives a clear error.

#[cfg(feature = "excel")]
mod cell;
#[cfg(feature = "excel")]
mod reader;
#[cfg(feature = "excel")]
mod types;
#[cfg(feature = "excel")]
mod workbook;
#[cfg(feature = "excel")]
mod writer;

use pipeline_api::format::{Decoder, Encoder, Format, FormatProperties, SettingFaults, Typing};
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

#[derive(Deserialize, JsonSchema)]
#[cfg_attr(not(feature = "excel"), expect(dead_code, reason = "the settings stay in the schema"))]
pub(crate) struct ExcelWriteSettings {
    /// For Excel, the sheet's name. The default is `Sheet1`.
    sheet: Option<String>,
    /// For Excel, a field whose value names each record's sheet. Where it is null, `sheet` applies.
    sheet_by: Option<String>,
}

#[cfg(not(feature = "excel"))]
const LEFT_OUT: &str = "this build cannot use workbooks; build it with the cargo feature `excel`";

pub(crate) struct Excel;

impl Format for Excel {
    const PROPERTIES: FormatProperties = FormatProperties {
        typing: Typing::ByCell,
        may_have_header: true,
        needs_seekable_input: true,
        compresses_itself: true,
        unwritten_extensions: 2,
        ..FormatProperties::new(
            "excel",
            "A sheet of an `.xlsx` workbook. `.xls` is read too.",
            &["xlsx", "xlsm", "xls"],
        )
    };

    type ReadSettings = ExcelReadSettings;
    type WriteSettings = ExcelWriteSettings;

    #[cfg(feature = "excel")]
    fn decoder(settings: ExcelReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(reader::ExcelDecoder::new(settings.sheet, settings.csv.build(faults))))
    }

    #[cfg(not(feature = "excel"))]
    fn decoder(_: ExcelReadSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Err(LEFT_OUT.into())
    }

    #[cfg(feature = "excel")]
    fn encoder(settings: ExcelWriteSettings, faults: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        let sheet = settings.sheet.unwrap_or("Sheet1".into());
        if !writer::is_sheet_name(&sheet) {
            faults.add("sheet", writer::SHEET_NAMES);
        }
        Ok(Box::new(writer::ExcelEncoder { sheet, sheet_by: settings.sheet_by }))
    }

    #[cfg(not(feature = "excel"))]
    fn encoder(_: ExcelWriteSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Err(LEFT_OUT.into())
    }
}
