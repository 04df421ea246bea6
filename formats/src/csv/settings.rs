//! The settings of CSV, and their checks.

use pipeline_api::format::SettingFaults;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{encoder::CsvEncoder, layout::repeated, options::CsvOptions, writer::CsvWriter};

pub(super) const MISPLACED_SETTING: &str =
    "`delimiter`, `header`, `null` and `defuse_formulas` are for CSV, whose delimiter cannot be a quote";

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct CsvReadSettings {
    /// The character between cells. The default is whichever of comma, semicolon, tab and pipe the file uses.
    delimiter: Option<String>,
    /// Whether the first row names the fields. Without one they are `0`, `1` and so on, or `columns`.
    header: Option<bool>,
    /// Lines to pass over at the top of each file.
    skip_lines: Option<u64>,
    /// The fields' names, by position. The file then has no header, unless `header` is true or its first row
    /// is these names. A header that has them in other places, or has more or fewer, stops the run.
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

#[derive(Deserialize, JsonSchema)]
pub(crate) struct CsvWriteSettings {
    /// For CSV, the character between cells.
    delimiter: Option<String>,
    /// For CSV, whether to write a header. The default is true.
    header: Option<bool>,
    /// For CSV, the text that stands for null, such as `\N`. By default null is an empty cell, and a record with
    /// nothing but nulls is a bad record, since readers skip its blank row. `""` writes that row all the same.
    null: Option<String>,
    /// For CSV that people will open in a spreadsheet: puts `'` before text that would run as a formula.
    #[serde(default)]
    defuse_formulas: bool,
}

/// A setting that is one ASCII character. A tab can be spelled out.
fn single_byte(key: &str, text: Option<&str>, faults: &mut SettingFaults) -> Option<u8> {
    match text?.as_bytes() {
        b"tab" | br"\t" => Some(b'\t'),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => {
            faults.add(key, format!("`{key}` is one ASCII character, other than a line break"));
            None
        }
    }
}

impl CsvReadSettings {
    pub(crate) fn build(self, faults: &mut SettingFaults) -> CsvOptions {
        let quote = single_byte(
            "quote",
            Some(self.quote.as_deref().unwrap_or("\"")).filter(|quote| !quote.is_empty()),
            faults,
        );
        let delimiter = single_byte("delimiter", self.delimiter.as_deref(), faults);
        // A doubled quote always stands for a quote, so naming the quote as `escape` adds nothing.
        let escape =
            single_byte("escape", self.escape.as_deref(), faults).filter(|escape| Some(*escape) != quote);
        let comment = single_byte("comment", self.comment.as_deref(), faults);
        if delimiter.is_some() && [quote, escape, comment].contains(&delimiter) {
            faults.add("delimiter", "`delimiter` must differ from `quote`, `escape` and `comment`");
        }
        if let Some(names) = &self.columns
            && (names.is_empty() || repeated(names).is_some())
        {
            faults.add("columns", "`columns` must name each field once");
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

impl CsvWriteSettings {
    pub(super) fn build(self, default_delimiter: u8, faults: &mut SettingFaults) -> CsvEncoder {
        let delimiter =
            single_byte("delimiter", self.delimiter.as_deref(), faults).unwrap_or(default_delimiter);
        if delimiter == b'"' {
            faults.add("format", MISPLACED_SETTING);
        }
        let is_special = |byte| [delimiter, b'"', b'\n', b'\r'].contains(&byte);
        if self.null.as_ref().is_some_and(|null| null.bytes().any(is_special)) {
            faults.add("null", "`null` cannot hold the delimiter, a quote or a line break");
        }
        CsvEncoder {
            writer: CsvWriter::new(delimiter, self.defuse_formulas, self.null),
            writes_header: self.header.unwrap_or(true),
        }
    }
}
