//! One value in Avro's binary encoding, as a message holds it.

use pipeline_data::{Fault, Type, Value};
use serde_json::Value as Json;

use super::{
    decode::Cursor,
    encode::Fitter,
    schema::{ROOT, Schema},
    writer::scalar_schema,
};

pub struct AvroSchema(Schema);

impl AvroSchema {
    /// `json` may name the types that the `references` define, and each of those the types before it.
    pub fn parse(json: Json, references: &[Json]) -> Result<Self, String> {
        Schema::parse_after(references, json).map(Self)
    }

    /// The schema that holds every value of a type.
    pub fn of_scalar(kind: Type) -> Json {
        scalar_schema(if kind == Type::Decimal(None) { Type::String } else { kind })
    }

    pub fn json(&self) -> &Json {
        &self.0.json
    }

    /// A record becomes a map.
    pub fn decode(&self, bytes: &[u8]) -> Result<Value<'static>, Fault> {
        let (mut cursor, mut row) = (Cursor::new(&self.0, bytes), Vec::new());
        let misfit = |cause| Fault::new("avro", format!("the message does not fit its schema: {cause}"));
        cursor.record(&mut row).map_err(misfit)?.map_or(Ok(()), Err)?;
        if !cursor.bytes.is_empty() {
            return Err(misfit("bytes are left over"));
        }
        let mut values = row.into_iter().map(Value::into_owned);
        Ok(match self.0.fields() {
            Some(fields) => Value::Map(fields.iter().map(|field| field.name.clone()).zip(values).collect()),
            None => values.next().unwrap_or_default(),
        })
    }

    pub fn encode(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        Fitter::new(&self.0, false).value(ROOT, value, out)
    }
}
