//! Plain text and logs: a record is a line, or the lines up to the next one that starts a record.

use pipeline_api::{
    Batch, Output, Reason, Rejects, Result, RunError,
    format::{
        BatchReader, Decoder, Encoder, FieldSet, Format, FormatProperties, Header, Input, NoSettings,
        SettingFaults,
    },
};
use pipeline_data::{Column, Fault, Notation, Value, resolve};
use regex::{CaptureLocations, Regex, bytes};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::{Fields, RecordReader, RecordSyntax, TextBuffer};

const ACCESS_LOG: &str = r#"(?<host>\S+) (?<identity>\S+) (?<user>.+?) \[(?<time>[^\]]+)\] "(?<request>(?:[^"\\]|\\.)*)" (?<status>\d{3}|-) (?<bytes>\d+|-)"#;
const BROWSER: &str = r#" "(?<referer>(?:[^"\\]|\\.)*)" "(?<agent>(?:[^"\\]|\\.)*)""#;
const SYSLOG: &str = r"(?:<(?<priority>\d+)>)?(?<time>\w{3} +\d+ [\d:]{8}|\d{4}-\S+) (?<host>\S+) (?:(?<program>[^\s\[:]+)(?:\[(?<pid>\d+)\])?: ?)?(?<message>.*)";
const SYSLOG_5424: &str = r#"<(?<priority>\d+)>1 (?<time>\S+) (?<host>\S+) (?<program>\S+) (?<pid>\S+) (?<message_id>\S+) (?<data>-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)(?: (?<message>.*))?"#;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Layout {
    ApacheCommon,
    ApacheCombined,
    Syslog,
    #[serde(rename = "syslog_5424")]
    Syslog5424,
}

impl Layout {
    fn pattern(self) -> String {
        match self {
            Self::ApacheCommon => ACCESS_LOG.into(),
            Self::ApacheCombined => [ACCESS_LOG, BROWSER].concat(),
            Self::Syslog => SYSLOG.into(),
            Self::Syslog5424 => SYSLOG_5424.into(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct TextReadSettings {
    /// For text and logs, a regular expression that matches at the start of each record's first line. Other lines
    /// continue the record before them. By default each line is a record.
    record_start: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct LogReadSettings {
    /// For a log, one of the usual layouts.
    layout: Option<Layout>,
    /// For a log, a regular expression for a whole record. Each named group, as in `(?<level>\w+)`, is a field.
    pattern: Option<String>,
    #[serde(flatten)]
    text: TextReadSettings,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct TextWriteSettings {
    /// For text, the field to write as a line. The other fields are left out.
    field: Option<String>,
}

/// Each input gets a copy.
#[derive(Clone)]
struct Lines {
    record_start: Option<bytes::Regex>,
    /// `None` for plain text.
    pattern: Option<(Regex, CaptureLocations)>,
    /// The usual layouts write `-` for a value that is missing.
    has_dashes: bool,
}

impl Lines {
    fn new(settings: TextReadSettings, faults: &mut SettingFaults) -> Self {
        let compile = |pattern| {
            bytes::Regex::new(&format!("^(?:{pattern})"))
                .map_err(|error| faults.add("record_start", error.to_string()))
                .ok()
        };
        Self { record_start: settings.record_start.and_then(compile), pattern: None, has_dashes: false }
    }

    /// The length of the record at the start of the text, with its last line break.
    fn measure(&self, buffer: &mut TextBuffer) -> Result<Option<usize>> {
        let mut length = 0;
        while let Some((line, whole)) = buffer.line_at(length)? {
            let is_next = |start: &bytes::Regex| start.is_match(&buffer.text()[length..][..line]);
            if whole == 0 || (length > 0 && self.record_start.as_ref().is_some_and(is_next)) {
                return Ok(Some(length));
            }
            length += whole;
            if self.record_start.is_none() {
                return Ok(Some(length));
            }
        }
        Ok(None)
    }
}

impl Decoder for Lines {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        Ok(RecordReader::boxed(TextBuffer::open(input)?, self.clone()))
    }
}

impl RecordSyntax for Lines {
    fn parse(&mut self, record: &str) -> Result<Fields, Fault> {
        let record = record.trim_end_matches(['\r', '\n']);
        let record =
            if record.contains('\r') { &record.replace("\r\n", "\n").replace('\r', "\n") } else { record };
        let Some((pattern, groups)) = &mut self.pattern else {
            return Ok(vec![("text".into(), record.to_owned().into())]);
        };
        let advice = "the line does not fit the layout; if it continues a record, set `record_start`";
        pattern.captures_read(groups, record).ok_or_else(|| Fault::new("log", advice))?;
        let field = |(index, name): (usize, Option<&str>)| {
            let text = groups.get(index).map(|(start, end)| &record[start..end]);
            let is_missing = self.has_dashes && text == Some("-") && name != Some("message");
            Some((name?.to_owned(), text.filter(|_| !is_missing).map(str::to_owned).into()))
        };
        Ok(pattern.capture_names().enumerate().filter_map(field).collect())
    }

    fn is_at_record(&self, buffer: &mut TextBuffer) -> Result<bool> {
        let Some(start) = self.record_start.as_ref().filter(|_| buffer.position().offset > 0) else {
            return Ok(true);
        };
        Ok(buffer
            .line_at(0)?
            .is_none_or(|(line, whole)| whole == 0 || start.is_match(&buffer.text()[..line])))
    }

    /// An empty line is a record of text, and nothing in a log.
    fn find_record(&mut self, buffer: &mut TextBuffer, output: &mut Output) -> Result<Option<usize>> {
        while buffer.skip_while(|byte| self.pattern.is_some() && matches!(byte, b'\n' | b'\r'))?.is_some() {
            match self.measure(buffer)? {
                None if self.record_start.is_some() => {
                    let error = buffer.error(format!(
                        "the record on line {} doesn't end within `max_record_bytes`",
                        buffer.line
                    ));
                    return Err(
                        error.advise("check that `record_start` matches the first line of each record")
                    );
                }
                None => _ = buffer.measure_line(output)?,
                length => return Ok(length),
            }
        }
        Ok(None)
    }
}

struct FieldEncoder(String);

impl FieldEncoder {
    fn column<'a>(&self, batch: &'a Batch) -> Option<&'a Column> {
        resolve(&self.0, batch.field_names()).map(|place| &batch.columns[place])
    }
}

impl Encoder for FieldEncoder {
    fn reject_unwritable(&self, batch: &Batch, rejects: &mut Rejects) {
        let Some(cells) = self.column(batch).map(Column::cells) else { return };
        for row in 0..batch.len() {
            let cause = match cells.get(row) {
                Value::Null => "null cannot be written as a line",
                Value::String(text) if text.contains(['\n', '\r']) => "the text has a line break",
                _ => continue,
            };
            rejects.add(row, Reason::new(Fault::new("text", cause), Some(&self.0)));
        }
    }

    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        let missing = || {
            RunError::new(format!(
                "`field` names `{}`, which the records of {} lack",
                self.0, batch.source.name
            ))
        };
        for row in 0..batch.len() {
            self.column(batch).ok_or_else(missing)?.cells().write_text(row, out);
            out.push(b'\n');
        }
        Ok(())
    }
}

pub(crate) struct Text;

impl Format for Text {
    const PROPERTIES: FormatProperties = FormatProperties {
        fields: FieldSet::Sparse(Notation::Unknown),
        is_appendable: true,
        implied_by: &["record_start"],
        ..FormatProperties::new("text", "Lines of text, each read as the field `text`.", &["text"])
    };

    type ReadSettings = TextReadSettings;
    type WriteSettings = TextWriteSettings;

    fn decoder(settings: TextReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(Lines::new(settings, faults)))
    }

    fn encoder(settings: TextWriteSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(FieldEncoder(
            settings.field.ok_or("the format `text` needs `field`, which names the field to write")?,
        )))
    }
}

pub(crate) struct Log;

impl Format for Log {
    const PROPERTIES: FormatProperties = FormatProperties {
        fields: FieldSet::Sparse(Notation::Unknown),
        implied_by: &["layout", "pattern"],
        ..FormatProperties::new(
            "log",
            "A log, split by `layout` or `pattern`. It is read, not written.",
            &["log"],
        )
    };

    type ReadSettings = LogReadSettings;
    type WriteSettings = NoSettings;

    fn decoder(settings: LogReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        let lines = Lines::new(settings.text, faults);
        let pattern = match (settings.layout, settings.pattern) {
            (Some(layout), None) => layout.pattern(),
            (None, Some(pattern)) => pattern,
            _ => return Err("a log needs either `layout` or `pattern`; for its lines as they are, set \"format\": \"text\"".into()),
        };
        let compiled = Regex::new(&format!("(?s)^(?:{pattern})$"))
            .map_err(|error| error.to_string())
            .and_then(|pattern| {
                let has_fields = pattern.capture_names().flatten().next().is_some();
                has_fields
                    .then_some(pattern)
                    .ok_or(r"`pattern` needs a named group for each field, such as (?<level>\w+)".into())
            });
        let pattern = compiled.inspect_err(|cause| faults.add("pattern", cause))?;
        let groups = pattern.capture_locations();
        Ok(Box::new(Lines {
            pattern: Some((pattern, groups)),
            has_dashes: settings.layout.is_some(),
            ..lines
        }))
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Err("a log cannot be written; compute each line as a field, and write that in the format `text`"
            .into())
    }
}
