//! Encodes a message's key or value.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use pipeline_api::{Batch, Builder, Result, RunError};
use pipeline_data::{Column, Fault, Type, Value, column_type};
use pipeline_formats::AvroSchema;
use serde_json::{Value as Json, json};

use crate::{
    http::json,
    kafka::{
        connect::Shape,
        format::{Encoding, Format, UNAVAILABLE},
        registry::frame,
    },
};

/// How many schemas of Connect's JSON are remembered.
const MAX_SCHEMAS: usize = 100;

/// Where the schema of an Avro value comes from.
enum SchemaSource {
    Given(Arc<AvroSchema>),
    Latest,
    Fields,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Key,
    Value,
}

/// The fields of one record that go into a key or a value.
pub(super) struct Content<'a> {
    pub batch: &'a Batch,
    pub columns: &'a [Column],
    pub row: usize,
    pub topic: &'a str,
}

/// A row as Connect has it.
pub(super) type Struct<'a> = (Shape, Value<'a>);

/// Makes an envelope of a row.
pub(super) type Wrap<'w> = &'w dyn for<'v> Fn(Struct<'v>) -> Struct<'v>;

pub(super) struct Encoder {
    pub encoding: Encoding,
    source: SchemaSource,
    /// By subject and the fields' shapes: the number that its messages have in their frame, and the schema.
    avro: HashMap<String, Vec<(Shape, u32, Arc<AvroSchema>)>>,
    /// A schema may be registered only when its commit is delivered. Until then a frame holds an index into this list of
    /// subjects, each with a schema or with the id of one that the registry has.
    pending: Vec<(String, Json)>,
    /// Schemas of Connect's JSON, each as the start of a message.
    heads: Vec<(Shape, Vec<u8>)>,
}

/// Avro allows only these characters in a name.
fn avro_name(text: &str) -> String {
    let name = |part: &str| {
        let name: String =
            part.chars().map(|own| if own.is_ascii_alphanumeric() { own } else { '_' }).collect();
        if name.starts_with(|first: char| !first.is_ascii_digit()) { name } else { format!("_{name}") }
    };
    text.split('.').map(name).collect::<Vec<_>>().join(".")
}

impl Content<'_> {
    /// The column's type. Where the records have types of their own, it is that of this record's value.
    fn kind(&self, column: &Column) -> Option<Type> {
        let declared = || self.batch.source.layout.as_ref()?.column(&column.name)?.kind;
        let fixed = column_type(&column.values).filter(|_| !self.batch.is_sparse);
        match column.cells().get(self.row) {
            Value::Null => fixed.or_else(declared).or(Some(Type::String)),
            Value::Decimal(_) => fixed.or(Some(Type::Decimal(None))),
            value => value.scalar_type(),
        }
    }

    /// A field that an update lacks is left out, or has Debezium's placeholder if it must keep its place in an Avro schema.
    fn as_struct(&self, part: Part, is_avro: bool) -> Result<Struct<'_>, Fault> {
        let is_update = self.batch.source.is_changes && self.operation() == "update";
        let (mut shapes, mut values) = (Vec::new(), Vec::new());
        for column in self.columns {
            let shape = Shape::of(self.kind(column), column.notation);
            let named = |fault: Fault| Fault::conversion(format!("`{}`: {}", column.name, fault.cause()));
            let value = match (column.is_absent(self.row), shape.kind()) {
                (true, _) if !is_avro && (is_update || self.batch.is_sparse) => continue,
                (true, Some(Type::String)) if is_update => UNAVAILABLE.into(),
                (true, Some(Type::Bytes)) if is_update => Value::Bytes(UNAVAILABLE.as_bytes().into()),
                (true, _) if is_update => return Err(named(Fault::conversion("the update lacks its value"))),
                // Avro's own type for a decimal makes the bytes.
                _ if is_avro && matches!(shape, Shape::Decimal(..)) => column.cells().get(self.row),
                _ => shape.store(column.cells().get(self.row)).map_err(named)?,
            };
            shapes.push((column.name.to_string(), shape));
            values.push((column.name.to_string(), value));
        }
        let name = format!("{}.{}", avro_name(self.topic), if part == Part::Key { "Key" } else { "Value" });
        Ok((Shape::Struct(name, shapes), Value::Map(values)))
    }

    pub(super) fn operation(&self) -> String {
        pipeline_expression::Records::attribute(self.batch, "operation", self.row).0.into_text().into_owned()
    }

    fn as_map(&self) -> Value<'_> {
        let present = self.columns.iter().filter(|column| !column.is_absent(self.row));
        Value::Map(present.map(|column| (column.name.to_string(), column.cells().get(self.row))).collect())
    }
}

impl Encoder {
    pub(super) fn build(encoding: Encoding, schema: Option<Json>, builder: &mut Builder<'_>) -> Option<Self> {
        let source = match schema {
            None => SchemaSource::Fields,
            Some(_) if encoding.value != Format::Avro => {
                return builder.error(&["schema"], "`schema` is only for the `format` avro");
            }
            Some(word) if word == "latest" => SchemaSource::Latest,
            Some(given) => {
                let read = |path: &str| {
                    let text = builder.read_file(path)?;
                    serde_json::from_str(text.trim_start_matches('\u{feff}'))
                        .map_err(|error| format!("{path} is not JSON: {error}"))
                };
                let parsed = given
                    .as_str()
                    .map_or(Ok(given.clone()), read)
                    .and_then(|json| AvroSchema::parse(json, &[]));
                let schema = builder.check(&["schema"], parsed)?;
                builder.depends_on("schema", &schema.json().to_string());
                SchemaSource::Given(schema.into())
            }
        };
        Some(Self { encoding, source, avro: HashMap::new(), pending: Vec::new(), heads: Vec::new() })
    }

    /// What a chunk needs for its frames to be completed. See [`Self::pending`].
    pub(super) fn manifest(&self) -> Option<String> {
        (!self.pending.is_empty()).then(|| json!(self.pending).to_string())
    }

    /// The schema for fields of this shape. `make` gives the one that their types call for.
    fn avro_schema(
        &mut self,
        content: &Content<'_>,
        part: Part,
        shape: Shape,
        make: impl FnOnce(&Shape) -> Json,
    ) -> Result<(u32, Arc<AvroSchema>)> {
        let subject = format!("{}-{}", content.topic, if part == Part::Key { "key" } else { "value" });
        let source = match (&self.source, part) {
            (SchemaSource::Fields, Part::Value) if content.batch.is_sparse => &SchemaSource::Latest,
            (SchemaSource::Given(_), Part::Key) => &SchemaSource::Fields,
            (source, _) => source,
        };
        let shape = if matches!(source, SchemaSource::Fields) { shape } else { Shape::Other };
        let known = self.avro.entry(subject.clone()).or_default();
        if let Some((_, number, schema)) = known.iter().find(|(own, ..)| *own == shape) {
            return Ok((*number, schema.clone()));
        }
        let (entry, schema) = match (source, &self.encoding.registry) {
            (SchemaSource::Latest, Some(registry)) => {
                registry.latest(&subject).map(|(id, schema)| (json!(id), schema))?
            }
            (SchemaSource::Given(schema), _) => (json!(schema.json().to_string()), schema.clone()),
            _ => {
                if let Some(column) =
                    content.columns.iter().find(|it| avro_name(&it.name) != *it.name || it.name.contains('.'))
                {
                    return Err(RunError::new(format!(
                        "the field `{}` has no name that Avro allows",
                        column.name
                    ))
                    .advise(
                        "rename it: a name has ASCII letters, digits and `_`, and starts with no digit",
                    ));
                }
                let schema = AvroSchema::parse(make(&shape), &[]).map_err(RunError::internal)?;
                (json!(schema.json().to_string()), schema.into())
            }
        };
        known.push((shape, self.pending.len() as u32, schema.clone()));
        self.pending.push((subject, entry));
        Ok((self.pending.len() as u32 - 1, schema))
    }

    /// A key of one field is that field's value alone.
    fn plain_avro<'c>(
        &mut self,
        content: &'c Content<'_>,
        part: Part,
    ) -> Result<(u32, Arc<AvroSchema>, Value<'c>)> {
        let kinds: IndexMap<&str, Type> =
            content.columns.iter().map(|it| (&*it.name, content.kind(it).unwrap_or(Type::String))).collect();
        let is_bare = part == Part::Key && kinds.len() == 1;
        let shapes = kinds.iter().map(|(name, kind)| ((*name).to_owned(), Shape::Plain(*kind)));
        let make = |_: &Shape| {
            let field = |(name, kind): (&&str, &Type)| json!({"name": name, "type": ["null", AvroSchema::of_scalar(*kind)], "default": null});
            let name =
                format!("{}.{}", avro_name(content.topic), if part == Part::Key { "Key" } else { "Value" });
            let record = json!({"type": "record", "name": name, "fields": kinds.iter().map(field).collect::<Vec<_>>()});
            if is_bare { AvroSchema::of_scalar(kinds[0]) } else { record }
        };
        let (number, schema) =
            self.avro_schema(content, part, Shape::Struct(String::new(), shapes.collect()), make)?;
        let is_bare = is_bare && schema.json().get("fields").is_none();
        Ok((
            number,
            schema,
            if is_bare { content.columns[0].cells().get(content.row) } else { content.as_map() },
        ))
    }

    fn connect_json(&mut self, part: Part, (shape, value): Struct<'_>) -> Vec<u8> {
        let place = self.heads.iter().position(|(own, _)| *own == shape).unwrap_or_else(|| {
            let mut schema = shape.to_json(part == Part::Key);
            schema["optional"] = false.into();
            self.heads.truncate(MAX_SCHEMAS - 1);
            self.heads.push((shape, format!(r#"{{"schema":{schema},"payload":"#).into_bytes()));
            self.heads.len() - 1
        });
        let mut bytes = self.heads[place].1.clone();
        value.write_json(&mut bytes);
        bytes.push(b'}');
        bytes
    }

    /// The inner error makes a bad record. `wrap` is applied only in an envelope.
    pub(super) fn encode(
        &mut self,
        content: &Content<'_>,
        part: Part,
        wrap: Wrap<'_>,
    ) -> Result<Result<Vec<u8>, Fault>> {
        let format = if part == Part::Key { self.encoding.key } else { self.encoding.value };
        let (has_envelope, mut bytes) = (self.encoding.envelope.is_some(), Vec::new());
        let mut present = content.columns.iter().filter(|column| !column.is_absent(content.row));
        let only = present.next().filter(|_| present.next().is_none()).map(|it| it.cells().get(content.row));
        let (number, schema, value) = match (format, only) {
            (Format::Json | Format::Avro, _) if has_envelope => {
                let (shape, value) = match content.as_struct(part, format == Format::Avro) {
                    Ok(row) => wrap(row),
                    Err(fault) => return Ok(Err(fault)),
                };
                if format == Format::Json {
                    return Ok(Ok(self.connect_json(part, (shape, value))));
                }
                let make = |shape: &Shape| shape.to_avro(part == Part::Key, &mut Vec::new());
                self.avro_schema(content, part, shape, make)
                    .map(|(number, schema)| (number, schema, value))?
            }
            (Format::Avro, _) => self.plain_avro(content, part)?,
            (Format::Text | Format::Bytes, Some(Value::Bytes(own))) => return Ok(Ok(own.into_owned())),
            (Format::Text | Format::Bytes, Some(value)) if !value.is_null() => {
                return Ok(Ok(value.into_text().as_bytes().to_vec()));
            }
            (Format::Text | Format::Bytes, _) if part == Part::Value => {
                return Ok(Err(Fault::new(
                    "kafka",
                    "a record in this `format` has exactly one field, which is not null",
                )));
            }
            _ => return Ok(Ok(json::of_record(content.columns, content.row))),
        };
        bytes.extend(frame(number));
        Ok(schema.encode(&value, &mut bytes).map(|()| bytes))
    }
}
