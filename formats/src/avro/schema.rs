//! Parses a schema. Its types lie in one list and refer to each other by index, so that they may be recursive.

use std::collections::{HashMap, HashSet};

use pipeline_api::MAX_FIELDS;
use pipeline_data::{Decimal, Type};
use serde_json::Value as Json;

pub(super) const ROOT: usize = 0;

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub default: Option<Json>,
    pub node: usize,
}

#[derive(Clone)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum { symbols: Vec<String>, default: Option<usize> },
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
}

/// A time is a count of units, each of so many nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Logical {
    Decimal { precision: u64, scale: u64 },
    Date,
    Time(i64),
    Instant(i64),
    LocalTimestamp(i64),
    Uuid,
    Duration,
}

impl Logical {
    /// The specification has a logical type ignored if it is unknown, or is on the wrong kind of type.
    fn of(json: &Json, shape: &Shape) -> Option<Self> {
        let name = json.get("logicalType")?.as_str()?;
        let (stem, unit) = match name.rsplit_once('-') {
            Some((stem, "millis")) => (stem, 1_000_000),
            Some((stem, "micros")) => (stem, 1000),
            Some((stem, "nanos")) => (stem, 1),
            _ => (name, 0),
        };
        Some(match (stem, shape, unit) {
            ("decimal", Shape::Bytes | Shape::Fixed(_), _) => {
                let (precision, scale) = (json["precision"].as_u64()?, json["scale"].as_u64().unwrap_or(0));
                (scale <= precision && precision > 0).then_some(Self::Decimal { precision, scale })?
            }
            ("date", Shape::Int, _) => Self::Date,
            ("time", Shape::Int | Shape::Long, 1..) => Self::Time(unit),
            ("timestamp", Shape::Long, 1..) => Self::Instant(unit),
            ("local-timestamp", Shape::Long, 1..) => Self::LocalTimestamp(unit),
            ("uuid", Shape::Fixed(16), _) => Self::Uuid,
            ("duration", Shape::Fixed(12), _) => Self::Duration,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub shape: Shape,
    pub logical: Option<Logical>,
}

pub(super) struct Schema {
    pub nodes: Vec<Node>,
    pub json: Json,
}

fn texts(json: &Json) -> Vec<String> {
    json.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.to_owned())).collect()
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    named: HashMap<String, usize>,
}

impl Parser {
    fn fields(&mut self, json: &Json, namespace: &str) -> Result<Vec<Field>, String> {
        let list = json["fields"].as_array().filter(|list| list.len() <= MAX_FIELDS);
        let mut names = HashSet::new();
        let field = |json| -> Result<Field, String> {
            let json: &Json = json;
            let name = json["name"].as_str().filter(|name| names.insert((*name).to_owned()));
            Ok(Field {
                name: name.ok_or("each field needs a name of its own")?.into(),
                aliases: texts(&json["aliases"]),
                default: json.get("default").cloned(),
                node: self.add(&json["type"], namespace)?,
            })
        };
        list.ok_or(format!("a record needs a list of up to {MAX_FIELDS} fields"))?.iter().map(field).collect()
    }

    /// Makes the type known by its name, and returns the namespace of what is inside it.
    fn define(&mut self, json: &Json, outer: &str, index: usize) -> Result<String, String> {
        let name = json["name"].as_str().ok_or("a record, an enum or a fixed needs a name")?;
        let (namespace, name) =
            name.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(outer), name));
        self.named.insert(format!("{namespace}.{name}"), index);
        Ok(namespace.into())
    }

    fn add(&mut self, json: &Json, namespace: &str) -> Result<usize, String> {
        let kind = json.get("type").unwrap_or(json);
        if json.is_object() && (kind.is_object() || kind.is_array()) && json.get("type").is_some() {
            return self.add(kind, namespace);
        }
        let index = self.nodes.len();
        self.nodes.push(Node { shape: Shape::Null, logical: None });
        let shape = match kind.as_str() {
            Some("null") => Shape::Null,
            Some("boolean") => Shape::Boolean,
            Some("int") => Shape::Int,
            Some("long") => Shape::Long,
            Some("float") => Shape::Float,
            Some("double") => Shape::Double,
            Some("bytes") => Shape::Bytes,
            Some("string") => Shape::String,
            Some("array") if json.is_object() => Shape::Array(self.add(&json["items"], namespace)?),
            Some("map") if json.is_object() => Shape::Map(self.add(&json["values"], namespace)?),
            Some("record" | "error") if json.is_object() => {
                let inner = self.define(json, namespace, index)?;
                Shape::Record(self.fields(json, &inner)?)
            }
            Some("enum") if json.is_object() => {
                self.define(json, namespace, index)?;
                let symbols = texts(&json["symbols"]);
                Shape::Enum {
                    default: symbols.iter().position(|symbol| json["default"] == **symbol),
                    symbols,
                }
            }
            Some("fixed") if json.is_object() => {
                self.define(json, namespace, index)?;
                Shape::Fixed(
                    json["size"]
                        .as_u64()
                        .and_then(|size| size.try_into().ok())
                        .ok_or("a fixed needs a size")?,
                )
            }
            Some(name) => {
                self.nodes.pop();
                let spellings = [format!("{namespace}.{name}"), name.to_owned(), format!(".{name}")];
                return spellings
                    .iter()
                    .find_map(|full| self.named.get(full).copied())
                    .ok_or(format!("there is no type `{name}`"));
            }
            None => {
                let branches =
                    kind.as_array().ok_or("a type is a name, an object with a `type`, or a list")?;
                Shape::Union(
                    branches.iter().map(|branch| self.add(branch, namespace)).collect::<Result<_, _>>()?,
                )
            }
        };
        self.nodes[index] = Node { logical: Logical::of(json, &shape), shape };
        Ok(index)
    }
}

impl Schema {
    pub(super) fn parse_text(text: &[u8]) -> Result<Self, String> {
        Self::parse(serde_json::from_slice(text).map_err(|error| format!("the schema is not JSON: {error}"))?)
    }

    pub(super) fn parse(json: Json) -> Result<Self, String> {
        Self::parse_after(&[], json)
    }

    /// `json` may name the types that the `earlier` schemas define.
    pub(super) fn parse_after(earlier: &[Json], json: Json) -> Result<Self, String> {
        let mut parser =
            Parser { nodes: vec![Node { shape: Shape::Null, logical: None }], ..Parser::default() };
        for json in earlier.iter().chain([&json]) {
            let node = parser.add(json, "").map_err(|cause| format!("in the schema, {cause}"))?;
            parser.nodes[ROOT] = parser.nodes[node].clone();
        }
        Ok(Self { nodes: parser.nodes, json })
    }

    /// `None` if the schema is not that of a record.
    pub(super) fn fields(&self) -> Option<&[Field]> {
        if let Shape::Record(fields) = &self.nodes[ROOT].shape { Some(fields) } else { None }
    }

    /// The one scalar type of all of a node's values that are not null, if there is one.
    pub(super) fn kind(&self, node: usize) -> Option<Type> {
        let Node { shape, logical } = &self.nodes[node];
        Some(match (logical, shape) {
            (Some(Logical::Decimal { precision, scale }), _) => Type::Decimal(
                (*precision <= Decimal::MAX_DIGITS.into()).then_some((*precision as u8, *scale as u8)),
            ),
            (Some(Logical::Date), _) => Type::Date,
            (Some(Logical::Time(_)), _) => Type::Time,
            (Some(Logical::Instant(_)), _) => Type::Zoned,
            (Some(Logical::LocalTimestamp(_)), _) => Type::DateTime,
            (Some(Logical::Uuid | Logical::Duration), _) | (_, Shape::String | Shape::Enum { .. }) => {
                Type::String
            }
            (_, Shape::Boolean) => Type::Boolean,
            (_, Shape::Int) => Type::Integer,
            (_, Shape::Long) => Type::Long,
            (_, Shape::Float | Shape::Double) => Type::Double,
            (_, Shape::Bytes | Shape::Fixed(_)) => Type::Bytes,
            (_, Shape::Union(branches)) => {
                let mut filled =
                    branches.iter().filter(|branch| !matches!(self.nodes[**branch].shape, Shape::Null));
                self.kind(*filled.next().filter(|_| filled.next().is_none())?)?
            }
            (_, Shape::Null | Shape::Array(_) | Shape::Map(_) | Shape::Record(_)) => return None,
        })
    }
}
