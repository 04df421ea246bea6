//! The read settings of CSV, once they have been checked.

use super::tokenizer::CsvDialect;

/// Each field but the last has the meaning of the setting with its name.
#[derive(Clone, Debug)]
pub(crate) struct CsvOptions {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub skip_lines: Option<u64>,
    pub columns: Option<Vec<String>>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    pub null: Option<String>,
    /// A row counts as one line whatever its cells hold, as in a spreadsheet.
    pub numbers_rows: bool,
}

impl CsvOptions {
    pub(super) fn dialect(&self, delimiter: u8) -> CsvDialect {
        CsvDialect {
            delimiter,
            quote: self.quote,
            escape: self.escape,
            comment: self.comment,
            numbers_rows: self.numbers_rows,
            is_spaced: false,
        }
    }
}
