//! Reads Parquet into batches.

use std::{hash::Hasher, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema};
use bytes::Bytes;
use parquet::{
    arrow::{
        arrow_reader::{
            ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
            ParquetRecordBatchReaderBuilder,
        },
        parquet_to_arrow_schema,
    },
    file::reader::ChunkReader as ParquetBytes,
    schema::types::SchemaDescriptor,
};
use pipeline_api::{
    Batch, Limits, MAX_FIELDS, Output, Reason, Rejects, Result, RunError, Source,
    format::{BatchReader, Decoder, Input, InputDigest, InputPosition, OPENING_BYTES, Payload},
    read_error,
};
use pipeline_data::{Column, Fault};
use twox_hash::XxHash3_64;

use super::{
    footer::schema_depth,
    raw::{self, RawType, RawTypes},
    sizes::{MAX_ROW_BYTES, decoded_row_bytes, first_rows, with_views},
    values::import,
};

/// A list takes two levels of a schema.
const MAX_DEPTH: usize = 200;
const TAIL_BYTES: u64 = 64 << 10;
const HASHED_AT_ONCE: u64 = 1 << 20;

pub(super) struct ParquetDecoder;

impl Decoder for ParquetDecoder {
    fn open(&self, Input { payload, source, .. }: Input) -> Result<Box<dyn BatchReader>> {
        Ok(match payload {
            Payload::File(file) => {
                let whole = file.try_clone().map_err(|error| read_error(&source.name, error))?;
                Box::new(ParquetReader::open(file, whole, source)?)
            }
            stream => {
                let bytes =
                    Bytes::from(stream.into_bytes().map_err(|error| read_error(&source.name, error))?);
                Box::new(ParquetReader::open(bytes.clone(), bytes, source)?)
            }
        })
    }
}

struct ParquetReader<B: ParquetBytes> {
    /// Becomes `batches` at the first read, when the batch size and the first row are known.
    builder: Option<ParquetRecordBatchReaderBuilder<B>>,
    batches: Option<ParquetRecordBatchReader>,
    /// Rows that have been decoded, and did not fit in the last batch.
    rest: Option<RecordBatch>,
    /// The same file again, for its digest. Pages are read in no fixed order, so they cannot be hashed on the way.
    whole: B,
    /// One entry for each column.
    raw_types: Vec<RawTypes>,
    source: Arc<Source>,
    /// The file's rows and uncompressed bytes, as its metadata gives them.
    rows: u64,
    bytes: u64,
    /// The checksum of those two numbers, which stands for the file's content in a position.
    checksum: u32,
    /// The checksum of the end of the file, which has the statistics of every column.
    tail_checksum: u32,
    rows_read: u64,
}

fn unreadable(source: &Source, cause: impl std::fmt::Display) -> RunError {
    RunError::new(format!("cannot read {} as Parquet: {cause}", source.name))
        .advise("check that the file is whole, then run again")
}

fn tail_checksum(file: &impl ParquetBytes) -> parquet::errors::Result<u32> {
    let length = file.len().min(TAIL_BYTES);
    Ok(crc32fast::hash(&file.get_bytes(file.len() - length, length as usize)?))
}

/// Loads the file's metadata, with each [`RawType`] declared as plain bytes. Also returns the raw types of each column.
fn describe(file: &impl ParquetBytes) -> parquet::errors::Result<(ArrowReaderMetadata, Vec<RawTypes>)> {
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
    // Only the writer's Arrow hints tell a duration from a number. Hints that cannot be read are ignored.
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
    let viewed = Schema::new(metadata.schema().fields().iter().map(with_views).collect::<Fields>());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(viewed));
    Ok((ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)?, raw_types))
}

impl<B: ParquetBytes + 'static> ParquetReader<B> {
    fn open(file: B, whole: B, source: Source) -> Result<Self> {
        let past_limit =
            |limit: String| Err(RunError::new(format!("{} has {limit}, the most that is read", source.name)));
        if schema_depth(&file).map_err(|error| unreadable(&source, error))? > Some(MAX_DEPTH) {
            return past_limit(format!("a schema of more than {MAX_DEPTH} levels"));
        }
        let (metadata, raw_types) = describe(&file).map_err(|error| unreadable(&source, error))?;
        let tail_checksum = tail_checksum(&file).map_err(|error| unreadable(&source, error))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let names: std::collections::HashSet<&String> =
            builder.schema().fields().iter().map(|field| field.name()).collect();
        if names.len() > MAX_FIELDS || names.len() < builder.schema().fields().len() {
            return Err(RunError::new(format!(
                "{} has more than {MAX_FIELDS} columns, or two of one name",
                source.name
            )));
        }
        let groups = builder.metadata().row_groups();
        if groups.iter().any(|group| decoded_row_bytes(group) > MAX_ROW_BYTES) {
            return past_limit(format!("rows of more than {} MiB", MAX_ROW_BYTES >> 20));
        }
        let rows = groups.iter().map(|group| group.num_rows().unsigned_abs()).sum();
        let bytes = groups.iter().map(|group| group.total_byte_size().unsigned_abs()).sum();
        let checksum = crc32fast::hash(format!("{rows} {bytes}").as_bytes());
        Ok(Self {
            builder: Some(builder),
            batches: None,
            rest: None,
            whole,
            raw_types,
            source: Arc::new(source),
            rows,
            bytes,
            checksum,
            tail_checksum,
            rows_read: 0,
        })
    }
}

impl<B: ParquetBytes + 'static> BatchReader for ParquetReader<B> {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        // A file with no rows still gives one batch, for its fields.
        let mut empty = None;
        if let Some(builder) = self.builder.take() {
            let widest = builder.metadata().row_groups().iter().map(decoded_row_bytes).max();
            let rows_in_budget = limits.batch_bytes / widest.unwrap_or(0).max(1);
            empty = Some(RecordBatch::new_empty(builder.schema().clone()));
            let builder = builder
                .with_batch_size(limits.batch_rows.min(rows_in_budget).max(1))
                .with_offset(self.rows_read as usize);
            self.batches = Some(builder.build().map_err(|error| unreadable(&self.source, error))?);
        }
        let next = (self.rest.take().map(Ok))
            .or_else(|| self.batches.as_mut()?.next())
            .transpose()
            .map_err(|error| unreadable(&self.source, error))?;
        let Some(read) = next.or(empty) else {
            return if self.rows_read == self.rows {
                Ok(None)
            } else {
                Err(unreadable(&self.source, "rows are missing"))
            };
        };
        let (count, bytes) = first_rows(&read, limits.batch_bytes);
        self.rest = (count < read.num_rows()).then(|| read.slice(count, read.num_rows() - count));
        let is_too_large = bytes > MAX_ROW_BYTES;
        if is_too_large {
            self.rows_read += 1;
            let fault = Fault::new("too_large", format!("the row has more than {} MiB", MAX_ROW_BYTES >> 20));
            output.reject_unparsed(&self.source, self.rows_read, Reason::new(fault, None));
        }
        let read = read.slice(0, if is_too_large { 0 } else { count });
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
            (self.rows_read + 1..).take(read.num_rows()).collect::<Vec<u64>>(),
        );
        self.rows_read += batch.len() as u64;
        let survivors = batch.filter(&rejects.survivors(batch.len()))?;
        // The batch has no tags yet, so a reject gives its place and not its values.
        for (row, reason) in rejects.into_reasons() {
            output.reject_unparsed(&self.source, batch.positions()[row], reason);
        }
        Ok(Some(survivors))
    }

    fn is_exhausted(&self) -> bool {
        self.builder.is_none() && self.rows_read >= self.rows
    }

    fn position(&self) -> InputPosition {
        let offset = u128::from(self.bytes) * u128::from(self.rows_read) / u128::from(self.rows.max(1));
        InputPosition { offset: offset as u64, line: self.rows_read + 1, checksum: self.checksum }
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        self.rows_read = position.line - 1;
        Ok(self.position() == position)
    }

    fn opening(&mut self) -> Result<Option<u32>> {
        Ok((self.whole.len() >= OPENING_BYTES).then_some(self.tail_checksum))
    }

    fn digest(&mut self) -> Result<InputDigest> {
        let (length, mut hasher) = (self.whole.len(), XxHash3_64::new());
        for start in (0..length).step_by(HASHED_AT_ONCE as usize) {
            let bytes = self.whole.get_bytes(start, HASHED_AT_ONCE.min(length - start) as usize);
            hasher.write(&bytes.map_err(|error| unreadable(&self.source, error))?);
        }
        Ok(InputDigest { hash: hasher.finish(), checksum: self.tail_checksum, length, end: None })
    }
}
