//! A record that a stage could not handle, and its line in the error output.

use std::sync::Arc;

use pipeline_expression::{Fault, Value};

use crate::{Batch, Environment, Source};

/// Text that may hold field values, so it goes to the error output and never to a log.
#[derive(Clone, Debug)]
pub struct Withheld {
    pub text: String,
    /// Sensitive text is left out even there, outside PROD.
    pub sensitive: bool,
}

#[derive(Clone, Debug)]
pub struct Reason {
    pub fault: Fault,
    pub field: Option<String>,
    /// What a script threw, or the line that could not be parsed.
    pub detail: Option<Withheld>,
}

impl Reason {
    pub fn new(fault: Fault, field: Option<&str>) -> Self {
        Self { fault, field: field.map(str::to_owned), detail: None }
    }

    /// Safe to log, and the same for every record with this fault.
    pub fn summary(&self) -> String {
        self.field
            .as_ref()
            .map_or_else(|| self.fault.to_string(), |field| format!("field `{field}`: {}", self.fault))
    }
}

pub(crate) struct Rejection {
    pub reason: Reason,
    pub source: Arc<Source>,
    pub position: u64,
    /// The batch as the stage received it, and the row. `None` for input that never became a record.
    pub record: Option<(Arc<Batch>, usize)>,
}

impl Rejection {
    pub(crate) fn of(batch: &Arc<Batch>, row: usize, reason: Reason) -> Self {
        let (source, position) = batch.origin_of(row);
        Self { reason, source: source.clone(), position, record: Some((batch.clone(), row)) }
    }

    pub(crate) fn place(&self) -> String {
        self.source.place(self.position)
    }

    pub(crate) fn write_json_line(&self, stage: &str, environment: Environment, out: &mut Vec<u8>) {
        let (source, position) = if self.source.is_file { ("file", "line") } else { ("source", "row") };
        let mut entries: Vec<(&str, Value<'_>)> = vec![
            (source, self.source.name.as_str().into()),
            (position, (self.position as i64).into()),
            ("stage", stage.into()),
            ("field", self.reason.field.as_deref().into()),
            ("code", self.reason.fault.code().into()),
            ("cause", self.reason.fault.cause().into()),
        ];
        let hides = |sensitive: bool| sensitive && !environment.is_production();
        let mut withheld = Vec::new();
        let detail_key = if self.record.is_some() { "detail" } else { "text" };
        if let Some(detail) = self.reason.detail.as_ref().filter(|detail| !hides(detail.sensitive)) {
            entries.push((detail_key, detail.text.as_str().into()));
        }
        if let Some((batch, row)) = &self.record {
            let mut fields = Vec::new();
            for column in batch.columns.iter().filter(|column| !column.is_absent(*row)) {
                match hides(column.tag.is_some()) {
                    true => withheld.push((&*column.name).into()),
                    false => fields.push((column.name.to_string(), column.cells().get(*row))),
                }
            }
            entries.push(("record", Value::Map(fields)));
        }
        if !withheld.is_empty() {
            entries.push(("withheld", Value::List(withheld)));
        }
        Value::Map(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()).write_json(out);
        out.push(b'\n');
    }
}
