//! Makes a message of each record, and keeps it in attributes until the batch is spooled.

use std::sync::Arc;

use arrow_array::{ArrayRef, LargeBinaryArray, StringArray, UInt8Array, cast::AsArray, types::UInt8Type};
use jiff::Timestamp;
use pipeline_api::{Batch, Output, Reason, Rejects, Result, RunError, Source};
use pipeline_data::{Column, Fault, Type, Value, epoch};
use pipeline_expression::{Records, Template};
use pipeline_table::operation::COMMIT_TIME;

use super::{
    BAD_NAME,
    encoder::{Content, Encoder, Part, Struct},
    key::Key,
};
use crate::kafka::{
    cluster::is_topic_name,
    connect::Shape,
    format::{Envelope, Format},
};

/// The attributes that hold the messages start with this. No pipeline can name them.
const PREFIX: &str = "\0message ";
/// The columns of a chunk that come before those of the headers.
const PARTS: [&str; 4] = ["topic", "flags", "key", "value"];
/// What a batch of messages takes beside each one's key, value and headers.
const OVERHEAD_BYTES: usize = 100;

/// The frame of the key, or of the value, holds an index into the chunk's manifest.
pub(super) const FRAMED: [u8; 2] = [1, 2];
/// A tombstone for the same key follows the message.
pub(super) const THEN_TOMBSTONE: u8 = 4;
/// The message is a change without a key, and goes to the first partition to keep its order.
pub(super) const ORDERED: u8 = 8;

#[derive(Default)]
pub(super) struct Message<T> {
    pub flags: u8,
    pub key: Option<T>,
    pub value: Option<T>,
}

pub(super) struct Messages {
    pub topic: Template,
    pub key: Key,
    pub headers: Vec<(String, Template)>,
    pub encoder: Encoder,
    pub max_bytes: usize,
}

/// Puts a row into Debezium's envelope.
fn debezium<'v>(content: &Content<'_>, operation: &str, (row_shape, row): Struct<'v>) -> Struct<'v> {
    let attribute = |name| content.batch.attribute(name, content.row);
    let text = |name| {
        Some(attribute(name)).filter(|(_, tag)| tag.is_none()).map_or(Value::Null, |(it, _)| it.into_owned())
    };
    let now = Timestamp::now().as_millisecond();
    let committed =
        if let Value::Zoned(time) = text(COMMIT_TIME) { Some(epoch::to_millis(time.utc())) } else { None };
    let (op, before, after) = match operation {
        "delete" => ("d", row, Value::Null),
        "truncate" => ("t", Value::Null, Value::Null),
        "update" if attribute(Batch::KEY_CHANGE).0.is_null() => ("u", Value::Null, row),
        _ => (if committed.is_some() { "c" } else { "r" }, Value::Null, row),
    };
    let of = |name: &str, fields: Vec<(&str, Shape, Value<'v>)>| {
        let (shapes, values) = fields
            .into_iter()
            .map(|(name, shape, value)| ((name.into(), shape), (name.into(), value)))
            .unzip();
        (Shape::Struct(name.into(), shapes), Value::Map(values))
    };
    let [string, long] = [Type::String, Type::Long].map(Shape::Plain);
    let (source_shape, source) = of(
        "io.debezium.connector.pipeline.Source",
        vec![
            ("connector", string.clone(), "pipeline".into()),
            ("ts_ms", long.clone(), committed.unwrap_or(now).into()),
            ("snapshot", string.clone(), if op == "r" { "true" } else { "false" }.into()),
            ("schema", string.clone(), text("schema")),
            ("table", string.clone(), text("table")),
        ],
    );
    let prefix = if let Shape::Struct(name, _) = &row_shape { name.trim_end_matches("Value") } else { "" };
    let fields = vec![
        ("before", row_shape.clone(), before),
        ("after", row_shape.clone(), after),
        ("source", source_shape, source),
        ("op", string, op.into()),
        ("ts_ms", long, now.into()),
    ];
    of(&format!("{prefix}Envelope"), fields)
}

impl Messages {
    pub(super) fn expressions(&self) -> Vec<Template> {
        let key = if let Key::Expression(template) = &self.key { Some(template) } else { None };
        self.headers.iter().map(|(_, template)| template).chain(key).chain([&self.topic]).cloned().collect()
    }

    fn message(&mut self, record: &Content<'_>, keys: &[Column]) -> Result<Result<Message<Vec<u8>>, Fault>> {
        let (encoding, is_change) = (&self.encoder.encoding, record.batch.source.is_changes);
        let is_debezium = encoding.envelope == Some(Envelope::Debezium);
        let operation = if is_change || is_debezium { record.operation() } else { String::new() };
        let has_key = keys.iter().any(|key| !key.cells().is_null(record.row));
        let fault = match (&*operation, is_debezium) {
            _ if !is_topic_name(record.topic) => Some(BAD_NAME),
            ("truncate", false) => Some("a truncate has no form but in Debezium's envelope"),
            ("delete", false) if !has_key => Some("a delete is sent as a tombstone, which needs a `key`"),
            _ if !has_key && !keys.is_empty() && operation != "truncate" => {
                Some("the record has no value for `key`")
            }
            _ => None,
        };
        if let Some(cause) = fault {
            return Ok(Err(Fault::new("kafka", cause)));
        }
        let flag = |is_set: bool, flag: u8| u8::from(is_set) * flag;
        let flags = flag(encoding.key == Format::Avro, FRAMED[0])
            | flag(encoding.value == Format::Avro, FRAMED[1])
            | flag(is_debezium && has_key && operation == "delete", THEN_TOMBSTONE)
            | flag(is_change && !has_key, ORDERED);
        let key = has_key
            .then(|| self.encoder.encode(&Content { columns: keys, ..*record }, Part::Key, &|key| key));
        let value = (is_debezium || operation != "delete").then(|| match is_debezium {
            true => self.encoder.encode(record, Part::Value, &|row| debezium(record, &operation, row)),
            false => self.encoder.encode(record, Part::Value, &|row| row),
        });
        let (key, value) = (key.transpose()?.transpose(), value.transpose()?.transpose());
        Ok(key.and_then(|key| Ok(Message { flags, key, value: value? })))
    }

    /// Emits the records with their messages, and rejects those that make none.
    pub(super) fn encode(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        let keys = self.key.columns(batch, &mut rejects, output)?;
        let topics = rejects.evaluate(&self.topic, "topic", batch, output);
        let topics: StringArray =
            (0..batch.len()).map(|row| Some(topics.cells().get(row).into_text())).collect();
        let header = |(name, template): &(String, Template)| {
            let column = rejects.evaluate(template, name, batch, output);
            let bytes = |row| match column.cells().get(row) {
                Value::Null => None,
                Value::Bytes(bytes) => Some(bytes.into_owned()),
                other => Some(other.into_text().as_bytes().to_vec()),
            };
            (name.clone(), (0..batch.len()).map(bytes).collect::<LargeBinaryArray>())
        };
        let headers: Vec<(String, LargeBinaryArray)> = self.headers.iter().map(header).collect();
        let mut messages = Vec::new();
        for row in 0..batch.len() {
            let record = Content { batch, columns: &batch.columns, row, topic: topics.value(row) };
            let made =
                if rejects.contains(row) { Ok(Message::default()) } else { self.message(&record, &keys)? };
            let made = made.and_then(|message| {
                let parts = message.key.iter().chain(&message.value).map(Vec::len);
                let size: usize =
                    parts.chain(headers.iter().map(|(name, it)| name.len() + it.value(row).len() + 10)).sum();
                let too_large = || {
                    Fault::new(
                        "too_large",
                        format!("the message is larger than `max_message_bytes` ({})", self.max_bytes),
                    )
                };
                (size + OVERHEAD_BYTES <= self.max_bytes).then_some(message).ok_or_else(too_large)
            });
            messages
                .push(made.map_err(|fault| rejects.add(row, Reason::new(fault, None))).unwrap_or_default());
        }
        let parts: [ArrayRef; 4] = [
            Arc::new(topics),
            Arc::new(messages.iter().map(|message| message.flags).collect::<UInt8Array>()),
            Arc::new(messages.iter().map(|message| message.key.as_ref()).collect::<LargeBinaryArray>()),
            Arc::new(messages.iter().map(|message| message.value.as_ref()).collect::<LargeBinaryArray>()),
        ];
        let headers = headers
            .into_iter()
            .map(|(name, values)| (format!("header {name}"), Arc::new(values) as ArrayRef));
        let mut result = batch.clone();
        for (name, values) in PARTS.map(String::from).into_iter().zip(parts).chain(headers) {
            result.attributes.push(Column::new(format!("{PREFIX}{name}"), values));
        }
        output.emit_survivors(batch, &result, rejects)
    }
}

/// The messages of a batch that [`Messages::encode`] has emitted, without its records.
pub(super) fn spooled(batch: &Batch) -> Batch {
    let part = |column: &Column| Some(Column::new(column.name.strip_prefix(PREFIX)?, column.values.clone()));
    Batch::new(
        batch.attributes.iter().filter_map(part).collect(),
        Arc::new(Source::default()),
        batch.positions().clone(),
    )
}

/// A message of a chunk, with its topic and its headers.
pub(super) type Spooled<'a> = (&'a str, Message<&'a [u8]>, Vec<(&'a str, &'a [u8])>);

/// Reads one row of a batch that [`spooled`] has made.
pub(super) fn unspool(batch: &Batch, row: usize) -> Result<Spooled<'_>> {
    fn bytes(column: &Column, row: usize) -> Option<&[u8]> {
        column
            .values
            .as_binary_opt::<i64>()
            .filter(|_| column.values.is_valid(row))
            .map(|values| values.value(row))
    }
    let read = || {
        let [topic, flags, key, value, headers @ ..] = &batch.columns[..] else { return None };
        let flags = flags.values.as_primitive_opt::<UInt8Type>()?.value(row);
        let headers =
            headers.iter().filter_map(|it| Some((it.name.strip_prefix("header ")?, bytes(it, row)?)));
        let message = Message { flags, key: bytes(key, row), value: bytes(value, row) };
        Some((topic.cells().as_text()?.value(row), message, headers.collect()))
    };
    read().ok_or_else(|| RunError::internal("a chunk does not hold messages"))
}
