//! Writes a container file. The draft holds the batches, from which a schema is inferred unless one is given.

use std::{
    io::{self, Write},
    sync::Arc,
};

use pipeline_api::{
    Batch, Reason, Rejects, Result, RunError,
    format::{Compression, Draft, Encoder, Header, stage_batch, staged_batches},
};
use pipeline_data::{Decimal, Fault, Type};
use serde_json::{Value as Json, json};

use super::{
    container::{Codec, Container},
    encode::{Fitter, place_of},
    schema::Schema,
};
use crate::inference::{InferredType, infer_types};

const BLOCK_BYTES: usize = 64 << 10;

fn is_name(name: &str) -> bool {
    regex::regex!(r"^[A-Za-z_][A-Za-z0-9_]*$").is_match(name)
}

pub(super) fn scalar_schema(kind: Type) -> Json {
    let logical = |stored: &str, name: &str| json!({"type": stored, "logicalType": name});
    match kind {
        Type::Integer => "int".into(),
        Type::Decimal(size) => {
            let (precision, scale) = size.unwrap_or((Decimal::MAX_DIGITS, 0));
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::Date => logical("int", "date"),
        Type::Time => logical("long", "time-micros"),
        Type::DateTime => logical("long", "local-timestamp-micros"),
        Type::Zoned => logical("long", "timestamp-micros"),
        Type::String | Type::Boolean | Type::Long | Type::Double | Type::Bytes => kind.name().into(),
    }
}

/// `records` counts those that have been named.
fn record_schema<'a>(
    fields: impl Iterator<Item = (&'a String, &'a InferredType)>,
    records: &mut usize,
) -> Json {
    *records += 1;
    let name = if *records == 1 { "Record".into() } else { format!("Record{records}") };
    let field = |(name, own)| json!({"name": name, "type": nullable_schema(own, records), "default": null});
    json!({"type": "record", "name": name, "fields": fields.map(field).collect::<Vec<_>>()})
}

fn nullable_schema(inferred: &InferredType, records: &mut usize) -> Json {
    let own = match inferred {
        InferredType::Scalar(scalar) => scalar_schema(scalar.settled()),
        InferredType::List(item) => json!({"type": "array", "items": nullable_schema(item, records)}),
        InferredType::Struct(fields) if fields.keys().all(|name| is_name(name)) => {
            record_schema(fields.iter(), records)
        }
        InferredType::Struct(_) | InferredType::Unknown => "string".into(),
    };
    json!(["null", own])
}

/// Calls `visit` with each row, and with its bytes or the reason why it has none.
fn encode(
    schema: &Schema,
    batch: &Batch,
    mut visit: impl FnMut(usize, Result<&[u8], Fault>) -> Result<()>,
) -> Result<()> {
    let names: Vec<&str> = batch.field_names().collect();
    let column = |field| {
        place_of(field, names.iter().copied())
            .map(|place| (&batch.columns[place], batch.columns[place].cells()))
    };
    let fields: Vec<_> =
        schema.fields().unwrap_or_default().iter().map(|field| (field, column(field))).collect();
    let mut bytes = Vec::new();
    (0..batch.len()).try_for_each(|row| {
        bytes.clear();
        let encoded = fields.iter().try_for_each(|(field, column)| {
            let value =
                column.as_ref().filter(|(column, _)| !column.is_absent(row)).map(|(_, cells)| cells.get(row));
            Fitter::new(schema, false).field(field, value.as_ref(), &mut bytes)
        });
        visit(row, encoded.map(|()| &bytes[..]))
    })
}

pub(super) struct AvroEncoder(pub Option<Arc<Schema>>);

impl AvroEncoder {
    fn write(&self, mut draft: Draft<'_>, codec: Codec, out: &mut dyn Write) -> Result<()> {
        let schema = match &self.0 {
            Some(given) => given.clone(),
            None => {
                let (header, types) = infer_types(&mut draft)?;
                Schema::parse(record_schema(header.fields.iter().zip(&types), &mut 0))
                    .map_err(RunError::new)?
                    .into()
            }
        };
        let failed = |cause: &dyn std::fmt::Display| RunError::new(format!("cannot write Avro: {cause}"));
        let container = Container::write_header(&schema, codec, out).map_err(|error| failed(&error))?;
        let (mut block, mut count, mut left) = (Vec::new(), 0, draft.rows);
        staged_batches(&mut draft, |batch| {
            encode(&schema, &batch, |_, bytes| {
                block.extend_from_slice(bytes.map_err(|fault| failed(&fault))?);
                (count, left) = (count + 1, left.saturating_sub(1));
                if block.len() >= BLOCK_BYTES || count >= BLOCK_BYTES || left == 0 {
                    container
                        .write_block(std::mem::take(&mut count), &block, out)
                        .map_err(|error| failed(&error))?;
                    block.clear();
                }
                Ok(())
            })
        })
    }
}

impl Encoder for AvroEncoder {
    fn reject_unwritable(&self, batch: &Batch, rejects: &mut Rejects) {
        let Some(schema) = &self.0 else { return };
        _ = encode(schema, batch, |row, bytes| {
            bytes.err().into_iter().for_each(|fault| rejects.add(row, Reason::new(fault, None)));
            Ok(())
        });
    }

    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        let names: Vec<&str> = batch.field_names().collect();
        let fields = self.0.as_ref().and_then(|schema| schema.fields());
        let places: Vec<_> =
            fields.into_iter().flatten().filter_map(|field| place_of(field, names.iter().copied())).collect();
        for (place, name) in names.iter().enumerate() {
            if fields.is_some() && !places.contains(&place) {
                return Err(RunError::new(format!("`schema` has no field `{name}`"))
                    .advise("add it there, or remove it from the records"));
            } else if fields.is_none() && !is_name(name) {
                return Err(RunError::new(format!("the field `{name}` has no name that Avro allows"))
                    .advise(
                        "rename it: a name has ASCII letters, digits and `_`, and starts with no digit",
                    ));
            }
        }
        stage_batch(batch, out)
    }

    fn finish(
        &self,
        draft: Draft<'_>,
        compression: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        self.write(draft, Codec::of(compression), out).map_err(io::Error::other)
    }
}
