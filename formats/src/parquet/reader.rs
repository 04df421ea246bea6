//! Reads Parquet into batches.

use std::{hash::Hasher, sync::Arc};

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
    Batch, Limits, MAX_FIELDS, Output, Rejects, Result, RunError, Source,
    format::{BatchReader, Decoder, Input, InputDigest, InputPosition, OPENING_BYTES, Payload},
    read_error,
};
use pipeline_data::Column;
use twox_hash::XxHash3_64;

use super::{
    raw::{self, RawType, RawTypes},
    values::import,
};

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
    Ok((metadata, raw_types))
}

impl<B: ParquetBytes + 'static> ParquetReader<B> {
    fn open(file: B, whole: B, source: Source) -> Result<Self> {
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
        let rows = groups.iter().map(|group| group.num_rows().unsigned_abs()).sum();
        let bytes = groups.iter().map(|group| group.total_byte_size().unsigned_abs()).sum();
        let checksum = crc32fast::hash(format!("{rows} {bytes}").as_bytes());
        Ok(Self {
            builder: Some(builder),
            batches: None,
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
            let rows_in_budget = (limits.batch_bytes as u64).saturating_mul(self.rows) / self.bytes.max(1);
            empty = Some(arrow_array::RecordBatch::new_empty(builder.schema().clone()));
            let builder = builder
                .with_batch_size(limits.batch_rows.min(rows_in_budget as usize).max(1))
                .with_offset(self.rows_read as usize);
            self.batches = Some(builder.build().map_err(|error| unreadable(&self.source, error))?);
        }
        let next = self
            .batches
            .as_mut()
            .and_then(Iterator::next)
            .transpose()
            .map_err(|error| unreadable(&self.source, error))?;
        let Some(read) = next.or(empty) else {
            return if self.rows_read == self.rows {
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
