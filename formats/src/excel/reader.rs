//! Reads a sheet through the decoder of CSV.

use std::io::Cursor;

use pipeline_api::{
    Result, RunError,
    format::{BatchAdapter, BatchReader, Decoder, Input, Payload},
    read_error,
};

use super::workbook::sheet_as_csv;
use crate::csv::CsvOptions;

pub(super) struct ExcelDecoder {
    sheet: Option<String>,
    csv: CsvOptions,
}

impl ExcelDecoder {
    pub(super) fn new(sheet: Option<String>, csv: CsvOptions) -> Self {
        // These options describe the copy of the sheet, so the pipeline's settings for them do not apply.
        let csv =
            CsvOptions { delimiter: Some(b','), quote: Some(b'"'), escape: None, numbers_rows: true, ..csv };
        Self { sheet, csv }
    }
}

impl Decoder for ExcelDecoder {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        let name = &input.source.name;
        let copy = match input.payload {
            Payload::File(file) => sheet_as_csv(Box::new(file), self.sheet.as_deref()),
            stream => {
                let bytes = stream.into_bytes().map_err(|error| read_error(name, error))?;
                sheet_as_csv(Box::new(Cursor::new(bytes)), self.sheet.as_deref())
            }
        };
        let (copy, types) = copy.map_err(|cause| RunError::new(format!("cannot read {name}: {cause}")))?;
        Ok(types.over(self.csv.open(Input {
            payload: Payload::Stream(Box::new(copy)),
            encoding: None,
            ..input
        })?))
    }

    fn is_header_settled(&self) -> bool {
        self.csv.is_header_settled()
    }
}
