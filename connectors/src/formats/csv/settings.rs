//! How to read CSV, where the defaults won't do.

use pipeline_api::Builder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tokenizer::Dialect;

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct CsvSettings {
    /// The character between cells. The default is whichever of comma, semicolon, tab and pipe the file uses.
    delimiter: Option<String>,
    /// Whether the first row names the fields. Without one they are `0`, `1` and so on, or `columns`.
    header: Option<bool>,
    /// Lines to pass over at the top of each file.
    skip_lines: Option<u64>,
    /// The fields' names, by position. The file then has no header, unless `header` is true or its first row
    /// is these names.
    columns: Option<Vec<String>>,
    /// The character around a cell that holds a delimiter or a line break; empty for none. The default is `"`.
    quote: Option<String>,
    /// A character, such as `\`, that makes the next one ordinary. By default only a doubled quote does.
    escape: Option<String>,
    /// Lines that start with this character are passed over.
    comment: Option<String>,
    /// An unquoted cell with just this text, such as `NULL` or `\N`, is null.
    null: Option<String>,
}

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
    pub(super) fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect {
            delimiter,
            quote: self.quote,
            escape: self.escape,
            comment: self.comment,
            numbers_rows: self.numbers_rows,
            is_spaced: false,
        }
    }
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            header: None,
            skip_lines: None,
            columns: None,
            quote: Some(b'"'),
            escape: None,
            comment: None,
            null: None,
            numbers_rows: false,
        }
    }
}

/// A setting that is one ASCII character. A tab can be spelled out.
pub(crate) fn single_byte(key: &str, text: Option<&str>, builder: &mut Builder<'_>) -> Option<u8> {
    match text?.as_bytes() {
        b"tab" | br"\t" => Some(b'\t'),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => builder.error(&[key], format!("`{key}` is one ASCII character, other than a line break")),
    }
}

impl CsvSettings {
    pub(crate) fn build(self, builder: &mut Builder<'_>) -> CsvOptions {
        let quote = single_byte(
            "quote",
            Some(self.quote.as_deref().unwrap_or("\"")).filter(|quote| !quote.is_empty()),
            builder,
        );
        let delimiter = single_byte("delimiter", self.delimiter.as_deref(), builder);
        // A quote that escapes itself is what happens anyway.
        let escape =
            single_byte("escape", self.escape.as_deref(), builder).filter(|escape| Some(*escape) != quote);
        let comment = single_byte("comment", self.comment.as_deref(), builder);
        if delimiter.is_some() && [quote, escape, comment].contains(&delimiter) {
            builder.complain(&["delimiter"], "`delimiter` must differ from `quote`, `escape` and `comment`");
        }
        if let Some(names) = &self.columns
            && (names.is_empty() || super::layout::repeated(names).is_some())
        {
            builder.complain(&["columns"], "`columns` must name each field once");
        }
        CsvOptions {
            delimiter,
            header: self.header,
            skip_lines: self.skip_lines,
            columns: self.columns,
            quote,
            escape,
            comment,
            null: self.null,
            numbers_rows: false,
        }
    }
}
