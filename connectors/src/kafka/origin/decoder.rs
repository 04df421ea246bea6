//! Makes a record of a message.

use std::{collections::HashMap, sync::Arc};

use jiff::{Timestamp, tz::Offset};
use pipeline_api::{Result, RunError};
use pipeline_data::{Fault, Value, Zoned};
use pipeline_formats::AvroSchema;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::{
    http::json,
    kafka::{
        connect::{Shape, take},
        format::{Encoding, Envelope, Format, UNAVAILABLE},
        registry::unframed,
    },
};

/// The schemas that are remembered, of each kind.
const MAX_SCHEMAS: usize = 1000;
const PAYLOAD: &[u8] = br#","payload":"#;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Tombstones {
    /// A record that has only the key, and the `operation` `delete`. Other records then have the `operation` `upsert`.
    Delete,
    /// It is counted, and left out.
    Skip,
}

type Fields = Vec<(String, Value<'static>)>;

#[derive(Default)]
pub(super) struct Record {
    pub fields: Fields,
    pub key: Value<'static>,
    pub operation: Option<&'static str>,
    pub commit_time: Value<'static>,
    pub heading: Heading,
}

/// What the records of one batch have in common.
#[derive(Clone, Default)]
pub(super) struct Heading {
    /// A field that such a record lacks is unknown.
    pub is_change: bool,
    /// For a change in Debezium's envelope: its schema and table, and the names of the key's fields.
    pub table: Option<(String, String, Vec<String>)>,
    /// The schema of the message's value, if it has one of Connect's.
    pub shape: Option<Arc<Shape>>,
}

impl PartialEq for Heading {
    fn eq(&self, other: &Self) -> bool {
        (self.is_change, &self.table, self.shape.as_ref().map(Arc::as_ptr))
            == (other.is_change, &other.table, other.shape.as_ref().map(Arc::as_ptr))
    }
}

/// Why a message gives no record.
pub(super) enum Failure {
    /// The message is a bad record.
    Bad(Fault),
    Run(RunError),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Bad(fault)
    }
}

type Decoded = (Value<'static>, Option<Arc<Shape>>);
type Registered = Result<(Arc<AvroSchema>, Arc<Shape>), String>;

pub(super) struct Decoder {
    pub encoding: Encoding,
    tombstones: Option<Tombstones>,
    key_field: Option<String>,
    by_id: HashMap<u32, Registered>,
    /// By the text of a message up to its payload. Each message repeats its schema, which is most of its size.
    by_text: HashMap<Vec<u8>, Arc<Shape>>,
}

impl Decoder {
    pub(super) fn new(encoding: Encoding, tombstones: Option<Tombstones>, key_field: Option<String>) -> Self {
        Self { encoding, tombstones, key_field, by_id: HashMap::new(), by_text: HashMap::new() }
    }

    pub(super) fn gives_changes(&self) -> bool {
        self.tombstones == Some(Tombstones::Delete) || self.encoding.envelope == Some(Envelope::Debezium)
    }

    fn avro(&mut self, bytes: &[u8]) -> Result<Decoded, Failure> {
        let unframed = unframed(bytes).zip(self.encoding.registry.as_ref());
        let ((id, data), registry) = unframed
            .ok_or_else(|| Fault::new("avro", "the message does not start with the id of a schema"))?;
        if !self.by_id.contains_key(&id) {
            let found = registry.schema(id).map_err(Failure::Run)?;
            if self.by_id.len() >= MAX_SCHEMAS {
                self.by_id.clear();
            }
            self.by_id.insert(id, found.map(|schema| (schema.clone(), Shape::parse(schema.json()).into())));
        }
        let (schema, shape) = self.by_id[&id].as_ref().map_err(|cause| Fault::new("avro", cause))?;
        Ok((schema.decode(data)?, self.encoding.envelope.map(|_| shape.clone())))
    }

    fn json(&mut self, bytes: &[u8]) -> Result<Decoded, Fault> {
        // A serializer for JSON Schema puts the registry's frame before the text.
        let text = unframed(bytes).map_or(bytes, |(_, text)| text);
        if self.encoding.envelope.is_none() {
            return Ok((json::parse(text)?, None));
        }
        let parts = memchr::memmem::find(text, PAYLOAD)
            .map(|at| (&text[..at], text[at + PAYLOAD.len()..].strip_suffix(b"}")));
        let payload = || json::parse(parts?.1?).ok();
        if let Some(shape) = parts.and_then(|(head, _)| self.by_text.get(head))
            && let Some(payload) = payload()
        {
            return Ok((payload, Some(shape.clone())));
        }
        let mut whole = json::parse(text)?;
        let entries = match &mut whole {
            Value::Map(entries)
                if entries.len() == 2
                    && entries.iter().all(|(key, _)| key == "schema" || key == "payload") =>
            {
                entries
            }
            _ => return Ok((whole, None)),
        };
        let schema = serde_json::from_str::<Json>(&take(entries, "schema").into_text()).unwrap_or_default();
        let (shape, value) = (Arc::new(Shape::parse(&schema)), take(entries, "payload"));
        if let Some((head, _)) = parts.filter(|_| payload().as_ref() == Some(&value)) {
            if self.by_text.len() >= MAX_SCHEMAS {
                self.by_text.clear();
            }
            self.by_text.insert(head.to_vec(), shape.clone());
        }
        Ok((value, schema.is_object().then_some(shape)))
    }

    fn decode(&mut self, format: Format, bytes: &[u8]) -> Result<Decoded, Failure> {
        let not_text =
            |_| Fault::new("encoding", "the message is not UTF-8; the format `bytes` takes anything");
        Ok(match format {
            Format::Json => self.json(bytes)?,
            Format::Avro => self.avro(bytes)?,
            Format::Text => (String::from_utf8(bytes.to_vec()).map_err(not_text)?.into(), None),
            Format::Bytes => (Value::Bytes(bytes.to_vec().into()), None),
        })
    }

    /// A key that is meant as text and is none stays bytes, since many pipelines never look at it.
    fn key(&mut self, bytes: Option<&[u8]>) -> Result<Value<'static>, Failure> {
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        match self.decode(self.encoding.key, bytes) {
            Ok((mut key, shape)) => {
                Ok(shape.map_or(Ok(()), |shape| shape.restore(&mut key)).map(|()| key)?)
            }
            Err(Failure::Bad(_)) if self.encoding.key == Format::Text => {
                Ok(Value::Bytes(bytes.to_vec().into()))
            }
            Err(Failure::Bad(_)) if self.encoding.envelope == Some(Envelope::Connect) => {
                Ok(text_or_bytes(bytes))
            }
            Err(Failure::Bad(fault)) => {
                Err(Fault::new(fault.code(), format!("its key: {}; check `key_format`", fault.cause()))
                    .into())
            }
            Err(error) => Err(error),
        }
    }

    fn tombstone(&self, key: Value<'static>) -> Result<Option<Record>, Fault> {
        let fault = |cause| Fault::new("tombstone", cause);
        let is_quoted = key.as_str().is_some_and(|text| text.starts_with('"') && text.ends_with('"'));
        let as_object = || json::parse(key.as_str()?.as_bytes()).ok();
        let fields = match (self.tombstones, &self.key_field, as_object().unwrap_or_else(|| key.clone())) {
            (None, ..) => {
                return Err(fault("the message has no value; set `tombstones` to `delete` or `skip`"));
            }
            (Some(Tombstones::Skip), ..) => return Ok(None),
            _ if key.is_null() => return Err(fault("the message has neither a value nor a key")),
            (_, _, Value::Map(fields)) => fields,
            _ if is_quoted && !self.encoding.is_key_format_given => {
                return Err(fault(
                    "the tombstone's key is in quotes; set `key_format` to `json`, or to `text` if they are part of it",
                ));
            }
            (_, Some(name), _) => vec![(name.clone(), key.clone())],
            _ => {
                return Err(fault(
                    "the tombstone's key has no fields; set `key_field` to the field that it stands for",
                ));
            }
        };
        let heading = Heading { is_change: true, ..Heading::default() };
        Ok(Some(Record { fields, key, operation: Some("delete"), heading, ..Record::default() }))
    }

    /// `None` for a message that is left out. `correction` is text that takes the place of the value.
    pub(super) fn record(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        correction: Option<&str>,
    ) -> Result<Option<Record>, Failure> {
        let (key, format) = (self.key(key)?, self.encoding.value);
        let (mut value, shape) = match (correction, value) {
            (Some(text), _) => {
                self.decode(if format == Format::Avro { Format::Json } else { format }, text.as_bytes())?
            }
            (None, Some(bytes)) => self.decode(format, bytes)?,
            (None, None) => (Value::Null, None),
        };
        if value.is_null() {
            return Ok(self.tombstone(key)?);
        } else if self.encoding.envelope == Some(Envelope::Debezium) {
            return Ok(change(key, value, shape)?);
        }
        shape.as_ref().map_or(Ok(()), |shape| shape.restore(&mut value))?;
        let fields = match (format, value) {
            (_, Value::Map(fields)) => fields,
            (Format::Text, text) => vec![("text".into(), text)],
            (Format::Bytes, bytes) => vec![("bytes".into(), bytes)],
            (Format::Avro, value) => vec![("value".into(), value)],
            (Format::Json, other) => {
                return Err(Fault::new(
                    "json",
                    format!("a record must be a JSON object, not a {}", other.kind()),
                )
                .into());
            }
        };
        let operation = (self.tombstones == Some(Tombstones::Delete)).then_some("upsert");
        Ok(Some(Record {
            fields,
            key,
            operation,
            heading: Heading { shape, ..Heading::default() },
            ..Record::default()
        }))
    }
}

pub(super) fn text_or_bytes(bytes: &[u8]) -> Value<'static> {
    String::from_utf8(bytes.to_vec())
        .map_or_else(|error| Value::Bytes(error.into_bytes().into()), Value::from)
}

/// Milliseconds since 1970 as a time, or else null.
pub(super) fn time_of(millisecond: i64) -> Value<'static> {
    let time = Timestamp::from_millisecond(millisecond).ok().filter(|_| millisecond >= 0);
    time.map_or(Value::Null, |time| Value::Zoned(Zoned::from_utc(Offset::UTC.to_datetime(time))))
}

/// Debezium's placeholder takes the form of the column's type.
fn is_unavailable(value: &Value<'_>) -> bool {
    const IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let code = |item: &Value<'_>| item.borrowed().into_text().parse::<u8>().ok();
    match value {
        Value::String(text) => text == UNAVAILABLE || text == IN_BASE64,
        Value::Bytes(bytes) => *bytes == UNAVAILABLE.as_bytes(),
        Value::List(items) if items.len() == UNAVAILABLE.len() => {
            items.iter().map(code).eq(UNAVAILABLE.bytes().map(Some))
        }
        Value::List(items) => matches!(&items[..], [only] if is_unavailable(only)),
        Value::Map(entries) => matches!(&entries[..], [(only, _)] if only == UNAVAILABLE),
        _ => false,
    }
}

/// Takes a change out of Debezium's envelope.
fn change(
    key: Value<'static>,
    envelope: Value<'static>,
    shape: Option<Arc<Shape>>,
) -> Result<Option<Record>, Fault> {
    let no_change = || Fault::new("debezium", "the message is no change in Debezium's envelope");
    let Value::Map(mut envelope) = envelope else { return Err(no_change()) };
    let (operation, side) = match take(&mut envelope, "op").as_str() {
        Some("c" | "r") => ("insert", "after"),
        Some("u") => ("update", "after"),
        Some("d") => ("delete", "before"),
        Some("t") => ("truncate", ""),
        // This is a message that an application has put into the log.
        Some("m") => return Ok(None),
        _ => return Err(no_change()),
    };
    let key_fields = if let Value::Map(fields) = &key { &fields[..] } else { &[] };
    let mut row = take(&mut envelope, side);
    if let Value::Map(fields) = &mut row {
        // Unless the table logs its whole rows, the other fields of a delete hold nulls and zeros.
        let is_meant = |name: &str| {
            operation != "delete" || key_fields.is_empty() || key_fields.iter().any(|(own, _)| own == name)
        };
        fields.retain(|(name, value)| is_meant(name) && !is_unavailable(value));
    }
    shape.as_ref().and_then(|shape| shape.field(side)).map_or(Ok(()), |shape| shape.restore(&mut row))?;
    let fields = match (row, operation) {
        (Value::Map(fields), _) => fields,
        (_, "truncate") => Vec::new(),
        (Value::Null, "delete") if !key_fields.is_empty() => key_fields.to_vec(),
        _ => return Err(no_change()),
    };
    let Value::Map(mut source) = take(&mut envelope, "source") else { return Err(no_change()) };
    let mut text = |name: &str| take(&mut source, name).as_str().map(str::to_owned);
    let (schema, table) =
        (text("schema").or_else(|| text("db")).unwrap_or_default(), text("table").unwrap_or_default());
    let commit_time =
        if let Value::Long(time) = take(&mut source, "ts_ms") { time_of(time) } else { Value::Null };
    let table = Some((schema, table, key_fields.iter().map(|(name, _)| name.clone()).collect()));
    Ok(Some(Record {
        fields,
        key,
        operation: Some(operation),
        commit_time,
        heading: Heading { is_change: true, table, shape },
    }))
}
