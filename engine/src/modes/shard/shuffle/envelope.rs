//! Records as Spark shuffles them: rows of five columns, whatever the fields, so that Spark converts no value.
//!
//! A row holds a record, or else a *prototype*: an empty batch that gives later records their fields, tags and source.

use std::sync::{Arc, LazyLock};

use arrow_array::{
    BinaryArray, Int32Array, Int64Array, RecordBatch,
    builder::{BinaryBuilder, Int32Builder, Int64Builder},
    cast::AsArray,
    new_empty_array,
};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use pipeline_api::{Batch, Result, RunError, Source};
use pipeline_data::{Cells, Column, ColumnBuilder, Value, column_type};

pub(super) const ORDER_ATTRIBUTE: &str = Batch::SHUFFLE_ORDER;

/// The first byte of `order`, by which prototypes sort before records.
pub(super) const PROTOTYPE_ROW: u8 = 0;
pub(super) const RECORD_ROW: u8 = Batch::SHUFFLED_RECORD;

/// The Spark driver, `driver.py`, declares the same columns.
pub(crate) static ENVELOPE_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    use DataType::{Binary, Int32, Int64};
    let fields =
        [("part", Int32), ("shuffle", Int32), ("place", Binary), ("shape", Int64), ("payload", Binary)];
    Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
});

pub(super) struct Envelope<'a> {
    pub partition: usize,
    pub shuffle: usize,
    /// Spark sorts the rows of a partition and a shuffle by these bytes.
    pub order: &'a [u8],
    /// The hash of the prototype that the row is, or that its record has.
    pub prototype: i64,
    pub payload: &'a [u8],
}

#[derive(Default)]
pub(super) struct Packer {
    partition: Int32Builder,
    shuffle: Int32Builder,
    order: BinaryBuilder,
    prototype: Int64Builder,
    payload: BinaryBuilder,
}

impl Packer {
    pub(super) fn push(&mut self, envelope: &Envelope<'_>) {
        self.partition.append_value(envelope.partition as i32);
        self.shuffle.append_value(envelope.shuffle as i32);
        self.order.append_value(envelope.order);
        self.prototype.append_value(envelope.prototype);
        self.payload.append_value(envelope.payload);
    }

    pub(super) fn finish(mut self) -> Result<RecordBatch> {
        let Self { partition, shuffle, order, prototype, payload } = &mut self;
        let columns: Vec<arrow_array::ArrayRef> = vec![
            Arc::new(partition.finish()),
            Arc::new(shuffle.finish()),
            Arc::new(order.finish()),
            Arc::new(prototype.finish()),
            Arc::new(payload.finish()),
        ];
        Ok(RecordBatch::try_new(ENVELOPE_SCHEMA.clone(), columns)?)
    }
}

pub(crate) fn damaged() -> RunError {
    RunError::new("the shuffled records are damaged").advise("submit the run again")
}

pub(super) fn unpack(batch: &RecordBatch) -> Result<impl Iterator<Item = Envelope<'_>>> {
    let columns = || {
        let [partition, shuffle, order, prototype, payload] = batch.columns() else { return None };
        let (partition, shuffle): (&Int32Array, &Int32Array) =
            (partition.as_primitive_opt()?, shuffle.as_primitive_opt()?);
        let (order, payload): (&BinaryArray, &BinaryArray) =
            (order.as_binary_opt()?, payload.as_binary_opt()?);
        Some((
            partition,
            shuffle,
            order,
            prototype.as_primitive_opt().map(|prototype: &Int64Array| prototype)?,
            payload,
        ))
    };
    let (partition, shuffle, order, prototype, payload) = columns().ok_or_else(damaged)?;
    Ok((0..batch.num_rows()).map(move |row| Envelope {
        partition: partition.value(row) as usize,
        shuffle: shuffle.value(row) as usize,
        order: order.value(row),
        prototype: prototype.value(row),
        payload: payload.value(row),
    }))
}

/// The fields, and then the attributes, except the engine's hidden ones.
pub(super) fn shuffled_columns(batch: &Batch) -> impl Iterator<Item = &Column> {
    batch.columns.iter().chain(batch.attributes.iter().filter(|column| !column.name.starts_with('\0')))
}

/// The prototype of the batch's records that were read from `source`.
pub(super) fn prototype_of(batch: &Batch, source: &Source) -> Batch {
    let blank = |column: &Column| Column {
        absent: None,
        ..column.with_values(new_empty_array(column.values.data_type()))
    };
    let mut columns: Vec<Column> = shuffled_columns(batch).map(blank).collect();
    let attributes = columns.split_off(batch.columns.len());
    let source = Source { layout: batch.source.layout.clone(), parts: Vec::new(), ..source.clone() };
    let mut prototype = Batch::new(columns, Arc::new(source), Vec::new());
    prototype.attributes = attributes;
    prototype.is_sparse = batch.is_sparse;
    prototype
}

/// Appends a record's payload. That is a list of the position, a byte for each value that says whether it is absent,
/// and the values.
pub(super) fn encode_record(columns: &[(&Column, Cells<'_>)], row: usize, position: u64, out: &mut Vec<u8>) {
    let absent: Vec<u8> = columns.iter().map(|(column, _)| column.is_absent(row).into()).collect();
    let head = [Value::Long(position as i64), Value::Bytes(absent.into())];
    Value::List(head.into_iter().chain(columns.iter().map(|(_, cells)| cells.get(row))).collect())
        .encode(out);
}

/// Collects records of one prototype into a batch.
pub(super) struct Unpacker<'a> {
    prototype: &'a Batch,
    columns: Vec<(ColumnBuilder, Vec<bool>)>,
    orders: ColumnBuilder,
    pub positions: Vec<u64>,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(prototype: &'a Batch) -> Self {
        let columns = shuffled_columns(prototype)
            .map(|column| (ColumnBuilder::new(column_type(&column.values), 0), Vec::new()));
        Self {
            prototype,
            columns: columns.collect(),
            orders: ColumnBuilder::new(None, 0),
            positions: Vec::new(),
        }
    }

    /// Returns false, and takes nothing, if the record's position is too low to follow the others in a batch.
    pub(super) fn push(&mut self, envelope: &Envelope<'_>) -> Result<bool> {
        let Some(Value::List(items)) = Value::decode(envelope.payload) else { return Err(damaged()) };
        let [Value::Long(position), Value::Bytes(absent), values @ ..] = &items[..] else {
            return Err(damaged());
        };
        if [absent.len(), values.len()] != [self.columns.len(); 2] {
            return Err(damaged());
        }
        if self.positions.last() > Some(&position.unsigned_abs()) {
            return Ok(false);
        }
        for (((builder, absences), value), absent) in self.columns.iter_mut().zip(values).zip(absent.iter()) {
            builder.push(value);
            absences.push(*absent != 0);
        }
        self.orders.push(&Value::Bytes(envelope.order.into()));
        self.positions.push(position.unsigned_abs());
        Ok(true)
    }

    pub(super) fn finish(self) -> Batch {
        let filled = |(column, (builder, absences)): (&Column, (ColumnBuilder, Vec<bool>))| {
            column.with_values(builder.finish()).with_absent(BooleanBuffer::from(absences))
        };
        let mut columns: Vec<Column> =
            shuffled_columns(self.prototype).zip(self.columns).map(filled).collect();
        let mut attributes = columns.split_off(self.prototype.columns.len());
        attributes.push(Column::new(ORDER_ATTRIBUTE, self.orders.finish()));
        let mut batch = Batch::new(columns, self.prototype.source.clone(), self.positions);
        batch.attributes = attributes;
        batch.is_sparse = self.prototype.is_sparse;
        batch
    }
}
