//! A record that a stage could not handle, and its line in the error output.

use std::sync::Arc;

use pipeline_data::{Classification, Fault, Value};

use crate::{Batch, Environment, ProcessorProperties, Source};

/// Text that may hold field values, so it goes to the error output and never to a log.
#[derive(Clone, Debug)]
pub struct Withheld {
    pub text: String,
    /// Outside PROD, sensitive text is left out of the error output too.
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

#[derive(Clone)]
pub struct Rejection {
    pub reason: Reason,
    pub source: Arc<Source>,
    pub position: u64,
    /// The batch as the stage received it, and the row. `None` for input that never became a record.
    pub record: Option<(Arc<Batch>, usize)>,
}

impl Rejection {
    pub fn of(batch: &Arc<Batch>, row: usize, reason: Reason) -> Self {
        let (source, position) = batch.origin_of(row);
        Self { reason, source: source.clone(), position, record: Some((batch.clone(), row)) }
    }

    pub fn place(&self) -> String {
        self.source.place(self.position)
    }

    pub fn write_json_line(&self, stage: &str, environment: Environment, out: &mut Vec<u8>) {
        let (source, position) = (if self.source.is_file { "file" } else { "source" }, self.source.unit());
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
        let mut extras = Extras::default();
        if let Some((batch, row)) = &self.record {
            let [fields, attributes] =
                [(&batch.columns, ""), (&batch.attributes, "@")].map(|(columns, prefix)| {
                    let mut values = Vec::new();
                    // Attributes that start with a NUL are the engine's own.
                    for column in columns.iter().filter(|column| {
                        !column.is_absent(*row) && (prefix.is_empty() || !column.name.starts_with('\0'))
                    }) {
                        let name = || format!("{prefix}{}", column.name);
                        if hides(column.tag.is_some()) {
                            withheld.push(name().into());
                            continue;
                        }
                        let value = column.cells().get(*row);
                        extras.types.extend(type_lost_in_json(&value).map(|kind| (name(), kind.into())));
                        let entry = column.declared.as_deref().and_then(Classification::label);
                        extras.sensitive.extend(column.tag.as_ref().map(|_| (name(), entry.into())));
                        let notation = value.as_str().and(column.notation.label());
                        extras.notations.extend(notation.map(|label| (name(), label.into())));
                        let rules = column.masking.iter().flat_map(|masking| &masking.fingerprints);
                        let rules = rules.map(String::as_str).collect::<Vec<_>>().join(" ");
                        extras.masks.extend((!rules.is_empty()).then(|| (name(), rules.into())));
                        values.push((column.name.to_string(), value));
                    }
                    values
                });
            entries.push(("record", Value::Map(fields)));
            let numbers =
                batch.attributes.iter().filter(|column| !column.is_absent(*row)).filter_map(|column| {
                    let stage = column.name.strip_prefix(ProcessorProperties::NUMBER_ATTRIBUTE)?;
                    Some((stage.to_owned(), column.cells().get(*row))).filter(|(_, number)| !number.is_null())
                });
            extras = Extras {
                attributes,
                numbers: numbers.collect(),
                key: batch.intact_key(*row).unwrap_or_default(),
                is_sparse: batch.is_sparse,
                ..extras
            };
        } else {
            extras.lines =
                self.reason.detail.as_ref().map_or(0, |detail| detail.text.trim_end().lines().count());
        }
        // The error output cannot hold a whole file, so a replay reads that again.
        withheld.extend(self.source.whole_file.as_ref().map(|_| "@content".into()));
        entries.extend((!withheld.is_empty()).then_some(("withheld", Value::List(withheld))));
        entries.extend(extras.into_value().map(|extras| ("replay", extras)));
        map_of(entries).write_json(out);
        out.push(b'\n');
    }
}

fn map_of<'a>(entries: impl IntoIterator<Item = (&'static str, Value<'a>)>) -> Value<'a> {
    Value::Map(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

/// What a replay needs besides the record.
#[derive(Default)]
struct Extras<'a> {
    lines: usize,
    key: Vec<&'a str>,
    types: Vec<(String, Value<'a>)>,
    notations: Vec<(String, Value<'a>)>,
    masks: Vec<(String, Value<'a>)>,
    sensitive: Vec<(String, Value<'a>)>,
    attributes: Vec<(String, Value<'a>)>,
    numbers: Vec<(String, Value<'a>)>,
    is_sparse: bool,
}

impl<'a> Extras<'a> {
    fn into_value(self) -> Option<Value<'a>> {
        let map = |entries: Vec<_>| (!entries.is_empty()).then_some(Value::Map(entries));
        let entries = [
            ("lines", (self.lines > 1).then_some(Value::Long(self.lines as i64))),
            (
                "key",
                (!self.key.is_empty()).then(|| Value::List(self.key.into_iter().map(Value::from).collect())),
            ),
            ("types", map(self.types)),
            ("notations", map(self.notations)),
            ("masks", map(self.masks)),
            ("sensitive", map(self.sensitive)),
            ("attributes", map(self.attributes)),
            ("numbers", map(self.numbers)),
            ("sparse", self.is_sparse.then_some(true.into())),
        ];
        let given: Vec<_> = entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        (!given.is_empty()).then(|| map_of(given))
    }
}

/// A type's name, or for a nested value its encoding in hex.
fn type_lost_in_json(value: &Value<'_>) -> Option<String> {
    let mut bytes = Vec::new();
    match value {
        Value::Null | Value::String(_) | Value::Boolean(_) | Value::Long(_) => None,
        Value::List(_) | Value::Map(_) => {
            value.write_json(&mut bytes);
            Value::parse_json(&bytes).ok().is_none_or(|read| read != *value).then(|| {
                bytes.clear();
                value.encode(&mut bytes);
                hex::encode(bytes)
            })
        }
        scalar => Some(scalar.kind().into()),
    }
}
