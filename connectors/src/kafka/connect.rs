//! Kafka Connect's types, with Debezium's own. A date travels as a number and a decimal as bytes, and only the schema
//! says so.

use std::collections::HashMap;

use jiff::SignedDuration;
use pipeline_data::{Conversion, Decimal, Fault, Notation, Type, Value, epoch};
use serde_json::{Value as Json, json};

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const MILLI: i64 = 1_000_000;
const MICRO: i64 = 1000;

#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    /// A value that stands for itself. A time is text.
    Plain(Type),
    /// A decimal's precision and scale.
    Decimal(u8, u8),
    VariableDecimal,
    Date,
    /// A count of units, each of so many nanoseconds.
    Time(i64),
    Timestamp(i64),
    /// A JSON document as text.
    Document,
    Array(Box<Shape>),
    /// Its name, and its fields.
    Struct(String, Vec<(String, Shape)>),
    /// A type that is left as it comes.
    Other,
}

/// The named types, each with the type that it travels as. Where two have one shape, the first is written.
const NAMED: [(&str, &str, Shape); 13] = [
    ("io.debezium.time.Date", "int32", Shape::Date),
    ("io.debezium.time.MicroTime", "int64", Shape::Time(MICRO)),
    ("io.debezium.time.MicroTimestamp", "int64", Shape::Timestamp(MICRO)),
    ("io.debezium.time.ZonedTimestamp", "string", Shape::Plain(Type::Zoned)),
    ("io.debezium.data.Json", "string", Shape::Document),
    ("io.debezium.data.VariableScaleDecimal", "struct", Shape::VariableDecimal),
    ("io.debezium.time.Time", "int32", Shape::Time(MILLI)),
    ("io.debezium.time.NanoTime", "int64", Shape::Time(1)),
    ("io.debezium.time.Timestamp", "int64", Shape::Timestamp(MILLI)),
    ("io.debezium.time.NanoTimestamp", "int64", Shape::Timestamp(1)),
    ("org.apache.kafka.connect.data.Date", "int32", Shape::Date),
    ("org.apache.kafka.connect.data.Time", "int32", Shape::Time(MILLI)),
    ("org.apache.kafka.connect.data.Timestamp", "int64", Shape::Timestamp(MILLI)),
];

/// The primitive types, by their names in Connect and in Avro.
const PRIMITIVES: [(&str, &str, Type); 9] = [
    ("string", "string", Type::String),
    ("boolean", "boolean", Type::Boolean),
    ("int32", "int", Type::Integer),
    ("int64", "long", Type::Long),
    ("double", "double", Type::Double),
    ("bytes", "bytes", Type::Bytes),
    ("int8", "int", Type::Integer),
    ("int16", "int", Type::Integer),
    ("float", "float", Type::Double),
];

fn unreadable() -> Fault {
    Fault::conversion("the value does not fit the type that the message's schema gives it")
}

fn decimal_of(bytes: Value<'_>, scale: u8) -> Option<Value<'static>> {
    let Value::Bytes(bytes) = from_base64(bytes)? else { return None };
    let sign = -i128::from(*bytes.first()? >= 0x80);
    let units = bytes.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()))?;
    Decimal::new(units, scale).map(Value::Decimal)
}

/// The units in two's complement, in as few bytes as Java gives them.
fn bytes_of(number: Decimal) -> Value<'static> {
    let units = number.units();
    let spare = (if units < 0 { !units } else { units }.leading_zeros() as usize - 1) / 8;
    Value::Bytes(units.to_be_bytes()[spare..].to_vec().into())
}

fn from_base64(value: Value<'_>) -> Option<Value<'_>> {
    use base64::Engine;
    let Value::String(text) = value else { return Some(value) };
    Some(Value::Bytes(base64::prelude::BASE64_STANDARD.decode(&*text).ok()?.into()))
}

pub(super) fn take<'v>(entries: &mut [(String, Value<'v>)], name: &str) -> Value<'v> {
    entries
        .iter_mut()
        .find(|(own, _)| own == name)
        .map(|(_, value)| std::mem::take(value))
        .unwrap_or_default()
}

impl Shape {
    /// Reads a schema of Connect's JSON, or an Avro schema that Connect has written.
    pub(super) fn parse(schema: &Json) -> Self {
        Self::parse_in(schema, &mut HashMap::new())
    }

    /// `records` has the Avro records that have been defined, by the last part of their names.
    fn parse_in(schema: &Json, records: &mut HashMap<String, Self>) -> Self {
        if let Some(branches) = schema.as_array() {
            let shapes: Vec<Self> =
                branches.iter().filter(|it| **it != "null").map(|it| Self::parse_in(it, records)).collect();
            return <[Self; 1]>::try_from(shapes).map_or(Self::Other, |[only]| only);
        }
        let kind = schema.get("type").unwrap_or(schema).as_str().unwrap_or_default();
        let name = schema.get("connect.name").unwrap_or(&schema["name"]).as_str().unwrap_or_default();
        let parameters = schema.get("connect.parameters").unwrap_or(&schema["parameters"]);
        let digits = |key: &str| parameters[key].as_str().and_then(|text| text.parse::<u8>().ok());
        let short = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let named = NAMED.iter().find(|(known, ..)| *known == name).map(|(.., shape)| shape.clone());
        let shape = match (named, kind) {
            (Some(shape), _) => shape,
            _ if name == DECIMAL => {
                let precision = digits("connect.decimal.precision").unwrap_or(Decimal::MAX_DIGITS);
                digits("scale").map_or(Self::Decimal(0, u8::MAX), |scale| Self::Decimal(precision, scale))
            }
            // Avro's own logical types have been decoded already.
            _ if schema.get("logicalType").is_some() => Self::Other,
            (_, "array") => Self::Array(Self::parse_in(&schema["items"], records).into()),
            (_, "struct" | "record") => {
                let field = |field: &Json| {
                    let (name, own) = if kind == "struct" {
                        (&field["field"], field)
                    } else {
                        (&field["name"], &field["type"])
                    };
                    (name.as_str().unwrap_or_default().to_owned(), Self::parse_in(own, records))
                };
                Self::Struct(
                    name.into(),
                    schema["fields"].as_array().into_iter().flatten().map(field).collect(),
                )
            }
            _ => match PRIMITIVES.iter().find(|(connect, avro, _)| [*connect, *avro].contains(&kind)) {
                Some((.., kind)) => Self::Plain(*kind),
                None => records.get(&short(kind)).cloned().unwrap_or(Self::Other),
            },
        };
        if kind == "record" {
            records.insert(short(schema["name"].as_str().unwrap_or_default()), shape.clone());
        }
        shape
    }

    /// The shape in which values of a type are written. `None` stands for lists and maps.
    pub(super) fn of(kind: Option<Type>, notation: Notation) -> Self {
        match kind {
            None => Self::Document,
            Some(Type::String) if notation == Notation::JsonText => Self::Document,
            Some(Type::Decimal(size)) => {
                size.map_or(Self::VariableDecimal, |(digits, scale)| Self::Decimal(digits, scale))
            }
            Some(Type::Date) => Self::Date,
            Some(Type::Time) => Self::Time(MICRO),
            Some(Type::DateTime) => Self::Timestamp(MICRO),
            Some(kind) => Self::Plain(kind),
        }
    }

    /// The type of the values that [`Self::restore`] gives, if they have one.
    pub(super) fn kind(&self) -> Option<Type> {
        Some(match self {
            Self::Plain(kind) => *kind,
            Self::Decimal(precision, scale) => Type::Decimal(
                (scale <= precision && *precision <= Decimal::MAX_DIGITS).then_some((*precision, *scale)),
            ),
            Self::VariableDecimal => Type::Decimal(None),
            Self::Date => Type::Date,
            Self::Time(_) => Type::Time,
            Self::Timestamp(_) => Type::DateTime,
            Self::Document => Type::String,
            Self::Array(_) | Self::Struct(..) | Self::Other => return None,
        })
    }

    pub(super) fn fields(&self) -> &[(String, Self)] {
        if let Self::Struct(_, fields) = self { fields } else { &[] }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        self.fields().iter().find(|(own, _)| own == name).map(|(_, shape)| shape)
    }

    /// Turns a value as it has travelled into the value that it stands for.
    pub(super) fn restore(&self, value: &mut Value<'static>) -> Result<(), Fault> {
        let count = match value {
            Value::Integer(count) => Some(i64::from(*count)),
            Value::Long(count) => Some(*count),
            _ => None,
        };
        let moment = |unit: &i64| {
            let nanos = SignedDuration::try_from_nanos_i128(i128::from(count?) * i128::from(*unit))?;
            epoch::from_micros(0)?.checked_add(nanos).ok()
        };
        let restored = match (self, &mut *value) {
            (_, Value::Null) | (Self::Other | Self::Document, _) => return Ok(()),
            (Self::Struct(_, fields), Value::Map(entries)) => {
                for (index, (name, value)) in entries.iter_mut().enumerate() {
                    let usual = fields.get(index).filter(|(own, _)| own == name).map(|(_, shape)| shape);
                    let restored =
                        usual.or_else(|| self.field(name)).map_or(Ok(()), |shape| shape.restore(value));
                    restored.map_err(|fault| Fault::conversion(format!("`{name}`: {}", fault.cause())))?;
                }
                return Ok(());
            }
            (Self::Array(item), Value::List(items)) => {
                return items.iter_mut().try_for_each(|value| item.restore(value));
            }
            (_, own) if own.scalar_type().is_some() && own.scalar_type() == self.kind() => return Ok(()),
            (Self::Plain(Type::Bytes), own) => from_base64(std::mem::take(own)),
            (Self::Decimal(_, scale), own @ (Value::String(_) | Value::Bytes(_))) => {
                decimal_of(std::mem::take(own), *scale)
            }
            (Self::VariableDecimal, Value::Map(entries)) => {
                let scale = take(entries, "scale").into_text().parse().ok();
                scale.and_then(|scale| decimal_of(take(entries, "value"), scale))
            }
            (Self::Date, _) => {
                count.and_then(|days| epoch::from_days(days.try_into().ok()?)).map(Value::Date)
            }
            (Self::Time(unit), Value::Integer(_) | Value::Long(_)) => {
                moment(unit).filter(|it| epoch::to_days(it.date()) == 0).map(|it| Value::Time(it.time()))
            }
            (Self::Timestamp(unit), Value::Integer(_) | Value::Long(_)) => moment(unit).map(Value::DateTime),
            (_, own) => self.kind().and_then(|kind| Conversion::to(kind).value(std::mem::take(own)).ok()),
        };
        *value = restored.ok_or_else(unreadable)?;
        Ok(())
    }

    /// The opposite of [`Self::restore`], for a shape that [`Self::of`] has given.
    pub(super) fn store<'v>(&self, value: Value<'v>) -> Result<Value<'v>, Fault> {
        let stored = match (self, value) {
            (Self::Decimal(_, scale), Value::Decimal(number)) => number.rescale(*scale, None).map(bytes_of),
            (Self::VariableDecimal, Value::Decimal(number)) => Some(Value::Map(vec![
                ("scale".into(), Value::Integer(number.scale().into())),
                ("value".into(), bytes_of(number)),
            ])),
            (_, Value::Date(date)) => Some(Value::Integer(epoch::to_days(date))),
            (_, Value::Time(time)) => epoch::time_to_micros(time).map(Value::Long),
            (_, Value::DateTime(moment)) => epoch::to_micros(moment).map(Value::Long),
            (_, time @ Value::Zoned(_)) => Some(time.into_text().replacen(' ', "T", 1).into()),
            (_, value @ (Value::List(_) | Value::Map(_))) => Some(Value::String(value.into_text())),
            (_, value) => Some(value),
        };
        stored.ok_or_else(|| {
            Fault::conversion("the value is finer than Kafka Connect's type for it; round it first")
        })
    }

    /// The type's name, if it has one, and the type that it travels as.
    fn names(&self) -> (Option<&str>, &str) {
        match (self, NAMED.iter().find(|(.., shape)| shape == self)) {
            (_, Some((name, literal, _))) => (Some(name), literal),
            (Self::Decimal(..), _) => (Some(DECIMAL), "bytes"),
            (Self::Struct(name, _), _) => (Some(name), "struct"),
            _ => (
                None,
                PRIMITIVES.iter().find(|(.., kind)| Some(*kind) == self.kind()).map_or("string", |it| it.0),
            ),
        }
    }

    fn written_fields(&self) -> Vec<(String, Self)> {
        match self {
            Self::VariableDecimal => {
                vec![("scale".into(), Self::Plain(Type::Integer)), ("value".into(), Self::Plain(Type::Bytes))]
            }
            _ => self.fields().to_vec(),
        }
    }

    fn parameters(&self) -> Option<Json> {
        let Self::Decimal(precision, scale) = self else { return None };
        Some(json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()}))
    }

    /// The schema in Connect's JSON. The fields are optional unless `is_required`, which is for a key.
    pub(super) fn to_json(&self, is_required: bool) -> Json {
        let (name, literal) = self.names();
        let mut schema = json!({"type": literal, "optional": !is_required});
        name.into_iter().for_each(|name| schema["name"] = name.into());
        self.parameters().into_iter().for_each(|parameters| schema["parameters"] = parameters);
        let field = |(name, shape): (String, Self)| {
            let mut field = shape.to_json(is_required || *self == Self::VariableDecimal);
            field["field"] = name.into();
            field
        };
        if literal == "struct" {
            schema["fields"] = self.written_fields().into_iter().map(field).collect();
        }
        schema
    }

    /// The schema in Avro, as Confluent's converter writes it. `defined` has the records that may only be named again.
    pub(super) fn to_avro(&self, is_required: bool, defined: &mut Vec<String>) -> Json {
        let (name, literal) = self.names();
        let Some(name) = name.map(str::to_owned) else {
            return PRIMITIVES.iter().find(|(own, ..)| *own == literal).map_or("string", |it| it.1).into();
        };
        if let Some((_, avro, _)) = PRIMITIVES.iter().find(|(own, ..)| *own == literal) {
            let mut schema = json!({"type": avro, "connect.name": name});
            if let (Self::Decimal(precision, scale), Some(parameters)) = (self, self.parameters()) {
                schema["connect.parameters"] = parameters;
                (schema["logicalType"], schema["precision"], schema["scale"]) =
                    (json!("decimal"), json!(precision), json!(scale));
            }
            return schema;
        } else if defined.contains(&name) {
            return name.into();
        }
        defined.push(name.clone());
        let field = |(name, shape): (String, Self)| match is_required || *self == Self::VariableDecimal {
            true => json!({"name": name, "type": shape.to_avro(true, defined)}),
            false => json!({"name": name, "type": ["null", shape.to_avro(false, defined)], "default": null}),
        };
        let fields: Vec<Json> = self.written_fields().into_iter().map(field).collect();
        json!({"type": "record", "name": name, "fields": fields, "connect.name": name})
    }
}
