//! Reads Parquet into our columns.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
};

use arrow_array::{Array, ArrayRef, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use parquet::{
    arrow::{
        arrow_reader::{
            ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
            ParquetRecordBatchReaderBuilder,
        },
        parquet_to_arrow_schema,
    },
    schema::types::SchemaDescriptor,
};
use pipeline_api::{Batch, Limits, MOST_FIELDS, Output, Reason, Rejects, Result, RunError, Source};
use pipeline_data::{Column, ColumnBuilder, Decimal, Fault, Type, Value, Zoned, column_type};

use super::raw::{self, RawType, RawTypes, since_1970};
use crate::formats::{Position, Reader};

const TAIL_BYTES: u64 = 64 << 10;

pub(crate) struct ParquetReader {
    builder: Option<ParquetRecordBatchReaderBuilder<File>>,
    batches: Option<ParquetRecordBatchReader>,
    /// For each column.
    raw_types: Vec<RawTypes>,
    source: Arc<Source>,
    rows: u64,
    bytes: u64,
    /// Of the file's description of itself, which stands for its content.
    checksum: u32,
    /// Of the end of the file, which has the statistics of every column.
    tail_checksum: u32,
    done: u64,
}

fn unreadable(source: &Source, cause: impl std::fmt::Display) -> RunError {
    RunError::new(format!("cannot read {} as Parquet: {cause}", source.name))
        .advise("check that the file is whole, then run again")
}

fn tail_checksum(mut file: &File) -> io::Result<u32> {
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.read_to_end(&mut tail).map(|_| crc32fast::hash(&tail))
}

/// The file's description of itself, with the types that we decode declared as bytes, and those types by column.
fn describe(file: &File) -> parquet::errors::Result<(ArrowReaderMetadata, Vec<RawTypes>)> {
    // Without the writer's Arrow hints, each Parquet type always comes as the same Arrow type.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut metadata = ArrowReaderMetadata::load(file, options.clone())?;
    let declared = metadata.metadata().file_metadata().schema_descr_ptr();
    let schema = raw::as_bytes(&declared.root_schema_ptr())?;
    if *schema != *declared.root_schema() {
        metadata = ArrowReaderMetadata::load(
            file,
            options.with_parquet_schema(Arc::new(SchemaDescriptor::new(schema))),
        )?;
    }
    // Hints that cannot be read say nothing.
    let hints = parquet_to_arrow_schema(&declared, metadata.metadata().file_metadata().key_value_metadata());
    let mut durations = Vec::new();
    hints
        .iter()
        .flat_map(|hints| hints.fields())
        .for_each(|field| raw::find_durations(field.data_type(), &mut durations));
    let mut leaves = (declared.columns().iter().enumerate())
        .map(|(index, leaf)| RawType::of(leaf.self_type()).or(durations.get(index).copied().flatten()));
    let raw_types =
        metadata.schema().fields().iter().map(|field| RawTypes::of(field.data_type(), &mut leaves)).collect();
    Ok((metadata, raw_types))
}

impl ParquetReader {
    pub(crate) fn open(file: File, source: Source) -> Result<Self> {
        let (metadata, raw_types) = describe(&file).map_err(|error| unreadable(&source, error))?;
        let tail_checksum = tail_checksum(&file).map_err(|error| unreadable(&source, error))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let names: std::collections::HashSet<&String> =
            builder.schema().fields().iter().map(|field| field.name()).collect();
        if names.len() > MOST_FIELDS || names.len() < builder.schema().fields().len() {
            return Err(RunError::new(format!(
                "{} has more than {MOST_FIELDS} columns, or two of one name",
                source.name
            )));
        }
        let groups = builder.metadata().row_groups();
        let (rows, bytes) = (
            groups.iter().map(|group| group.num_rows().unsigned_abs()).sum(),
            groups.iter().map(|group| group.total_byte_size().unsigned_abs()).sum(),
        );
        let checksum = crc32fast::hash(format!("{rows} {bytes}").as_bytes());
        Ok(Self {
            builder: Some(builder),
            batches: None,
            raw_types,
            source: Arc::new(source),
            rows,
            bytes,
            checksum,
            tail_checksum,
            done: 0,
        })
    }
}

impl Reader for ParquetReader {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let mut empty = None;
        if let Some(builder) = self.builder.take() {
            let rows_in_budget = (limits.batch_bytes as u64).saturating_mul(self.rows) / self.bytes.max(1);
            empty = Some(arrow_array::RecordBatch::new_empty(builder.schema().clone()));
            let builder = builder
                .with_batch_size(limits.batch_rows.min(rows_in_budget as usize).max(1))
                .with_offset(self.done as usize);
            self.batches = Some(builder.build().map_err(|error| unreadable(&self.source, error))?);
        }
        let next = self
            .batches
            .as_mut()
            .and_then(Iterator::next)
            .transpose()
            .map_err(|error| unreadable(&self.source, error))?;
        let Some(read) = next.or(empty) else {
            return if self.done == self.rows {
                Ok(None)
            } else {
                Err(unreadable(&self.source, "rows are missing"))
            };
        };
        let mut rejects = Rejects::default();
        let columns = read.schema_ref().fields().iter().zip(read.columns()).zip(&self.raw_types);
        let columns = columns
            .map(|((field, array), raw)| {
                Column::new(field.name().as_str(), import(array, raw, field.name(), &mut rejects))
            })
            .collect();
        let batch = Batch::new(
            columns,
            self.source.clone(),
            (self.done + 1..).take(read.num_rows()).collect::<Vec<u64>>(),
        );
        self.done += batch.len() as u64;
        let survivors = batch.filter(&rejects.survivors(batch.len()))?;
        // The batch has no tags yet, so a reject gives its place and not its values.
        for (row, reason) in rejects.into_reasons() {
            output.reject_unparsed(&self.source, batch.positions()[row], reason);
        }
        Ok(Some(survivors))
    }

    fn is_exhausted(&self) -> bool {
        self.builder.is_none() && self.done >= self.rows
    }

    fn position(&self) -> Position {
        let offset = u128::from(self.bytes) * u128::from(self.done) / u128::from(self.rows.max(1));
        Position { offset: offset as u64, line: self.done + 1, checksum: self.checksum }
    }

    fn resume(&mut self, position: Position) -> Result<bool> {
        self.done = position.line - 1;
        Ok(self.position() == position)
    }

    fn checksum(&mut self) -> Result<u32> {
        Ok(self.tail_checksum)
    }
}

fn import(array: &ArrayRef, raw: &RawTypes, name: &str, rejects: &mut Rejects) -> ArrayRef {
    use DataType::*;
    if raw.own.is_none()
        && matches!(array.data_type(), Null | Boolean | Int32 | Int64 | Float64 | Utf8 | Binary)
    {
        return array.clone();
    }
    let is_too_wide = |kind: &Type| matches!(kind, Type::Decimal(Some((precision, scale))) if *precision > 38 || scale > precision);
    let expected = match raw.own {
        Some(RawType::Int96) => Some(Type::DateTime),
        Some(_) => Some(Type::String),
        None => column_type(array).filter(|kind| !is_too_wide(kind)),
    };
    let value = |row| {
        value_at(array, raw, row)
            .map_err(|fault| rejects.add(row, Reason::new(fault, Some(name))))
            .unwrap_or_default()
    };
    ColumnBuilder::collect(expected, (0..array.len()).map(value))
}

fn value_at(array: &ArrayRef, raw: &RawTypes, row: usize) -> Result<Value<'static>, Fault> {
    use DataType::*;
    macro_rules! at {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    let moment = |count: i64, unit: &TimeUnit| since_1970(raw::duration(count, *unit));
    // Some writers allow 24:00:00, which must not pass for midnight.
    let time = |count: i64, unit: &TimeUnit| match moment(count, unit) {
        Ok(moment) if moment.date() == jiff::civil::date(1970, 1, 1) => Ok(Value::Time(moment.time())),
        _ => Err(Fault::new("conversion", "the time is not within a day")),
    };
    let bytes = |bytes: &[u8]| {
        raw.own.map_or_else(|| Ok(Value::Bytes(bytes.to_vec().into())), |own| own.decode(bytes))
    };
    // One too wide for our decimals comes as its exact text.
    let decimal = |text: String| Decimal::parse(&text).map_or_else(|| text.into(), Value::Decimal);
    let items = |items: &ArrayRef, raw: &RawTypes| {
        (0..items.len()).map(|index| value_at(items, raw, index)).collect::<Result<Vec<_>, _>>()
    };
    Ok(match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        Null => Value::Null,
        Boolean => array.as_boolean().value(row).into(),
        Int8 => i32::from(at!(Int8Type)).into(),
        Int16 => i32::from(at!(Int16Type)).into(),
        Int32 => at!(Int32Type).into(),
        Int64 if let Some(own) = raw.own => own.decode(&at!(Int64Type).to_le_bytes())?,
        Int64 => at!(Int64Type).into(),
        UInt8 => i32::from(at!(UInt8Type)).into(),
        UInt16 => i32::from(at!(UInt16Type)).into(),
        UInt32 => i64::from(at!(UInt32Type)).into(),
        UInt64 => Decimal::new(at!(UInt64Type).into(), 0).into(),
        Float16 => at!(Float16Type).to_f64().into(),
        // By way of text, so that 0.1 stays 0.1.
        Float32 => at!(Float32Type).to_string().parse::<f64>().ok().into(),
        Float64 => at!(Float64Type).into(),
        Decimal128(_, scale @ 0..) if let Some(number) = Decimal::new(at!(Decimal128Type), *scale as u8) => {
            number.into()
        }
        Decimal256(..) => decimal(array.as_primitive::<Decimal256Type>().value_as_string(row)),
        Utf8 => array.as_string::<i32>().value(row).to_owned().into(),
        Binary => bytes(array.as_binary::<i32>().value(row))?,
        FixedSizeBinary(_) => bytes(array.as_fixed_size_binary().value(row))?,
        Date32 => Value::Date(moment(i64::from(at!(Date32Type)) * 86_400, &TimeUnit::Second)?.date()),
        Time32(unit @ TimeUnit::Millisecond) => time(at!(Time32MillisecondType).into(), unit)?,
        Time64(unit @ TimeUnit::Microsecond) => time(at!(Time64MicrosecondType), unit)?,
        Time64(unit) => time(at!(Time64NanosecondType), unit)?,
        Timestamp(unit, zone) => {
            let count = match unit {
                TimeUnit::Second => at!(TimestampSecondType),
                TimeUnit::Millisecond => at!(TimestampMillisecondType),
                TimeUnit::Microsecond => at!(TimestampMicrosecondType),
                TimeUnit::Nanosecond => at!(TimestampNanosecondType),
            };
            let utc = moment(count, unit)?;
            if zone.is_some() { Value::Zoned(Zoned::from_utc(utc)) } else { utc.into() }
        }
        List(_) => Value::List(items(&array.as_list::<i32>().value(row), &raw.inner[0])?),
        Struct(fields) => {
            let entries = fields
                .iter()
                .zip(array.as_struct().columns())
                .zip(&raw.inner)
                .map(|((field, inner), raw)| Ok((field.name().clone(), value_at(inner, raw, row)?)));
            Value::Map(entries.collect::<Result<_, Fault>>()?)
        }
        Map(..) => {
            let (entries, raw) = (array.as_map().value(row), &raw.inner[0].inner);
            let keys = items(entries.column(0), &raw[0])?.into_iter().map(|key| key.into_text().into_owned());
            Value::Map(keys.zip(items(entries.column(1), &raw[1])?).collect())
        }
        other => return Err(Fault::new("conversion", format!("the type {other} cannot be read"))),
    })
}
