//! Batches as they are stored between a checkpoint and their delivery.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array, cast::AsArray, types::UInt64Type};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use pipeline_data::{Classification, Column, Masking, Notation, Tag};

use crate::{Batch, Result, RunError};

const VERSION: &str = "1";

/// Writes batches as Arrow IPC: one stream after another, a new one whenever the fields or the source change.
pub struct ChunkWriter {
    path: PathBuf,
    stream: Option<(SchemaRef, StreamWriter<BufWriter<File>>)>,
    rows: u64,
}

impl ChunkWriter {
    pub fn new(path: PathBuf) -> Self {
        Self { path, stream: None, rows: 0 }
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        self.rows += batch.len() as u64;
        self.try_write(batch).map_err(|error| self.failed(&error))
    }

    fn try_write(&mut self, batch: &Batch) -> Result<(), ArrowError> {
        let record_batch = to_arrow(batch)?;
        let schema = record_batch.schema();
        let mut writer = match self.stream.take() {
            Some((current, writer)) if current == schema => writer,
            Some((_, writer)) => StreamWriter::try_new(writer.into_inner()?, &schema)?,
            None => StreamWriter::try_new(
                BufWriter::with_capacity(1 << 18, File::create_new(&self.path)?),
                &schema,
            )?,
        };
        writer.write(&record_batch)?;
        self.stream = Some((schema, writer));
        Ok(())
    }

    pub fn finish(mut self, stage: &str) -> Result<crate::Chunk> {
        let close = |(_, writer): (_, StreamWriter<BufWriter<File>>)| Ok(writer.into_inner()?.flush()?);
        self.stream.take().map_or(Ok(()), close).map_err(|error| self.failed(&error))?;
        Ok(crate::Chunk {
            stage: stage.to_owned(),
            rows: self.rows,
            files: vec![self.path],
            ..Default::default()
        })
    }

    fn failed(&self, error: &ArrowError) -> RunError {
        let cause: &dyn std::fmt::Display =
            if let ArrowError::IoError(_, cause) = error { cause } else { error };
        RunError::new(format!("cannot write {}: {cause}", self.path.display()))
    }
}

/// Appends one batch as a stream of its own. A [`ChunkReader`] reads any number of them.
pub fn encode_batch(batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
    let record_batch = to_arrow(batch)?;
    let mut writer = StreamWriter::try_new(out, record_batch.schema_ref())?;
    writer.write(&record_batch)?;
    Ok(writer.finish()?)
}

/// Reads back one batch of [`encode_batch`].
pub fn decode_batch(bytes: &[u8]) -> Result<Batch> {
    let record_batch = StreamReader::try_new(bytes, None)?.next().transpose()?;
    record_batch.as_ref().and_then(from_arrow).ok_or_else(|| RunError::internal("a spilled batch is damaged"))
}

/// Each Arrow column is named by its role, a colon, and the field's name.
fn to_arrow(batch: &Batch) -> Result<RecordBatch, ArrowError> {
    let mut fields = vec![Field::new("position:", arrow_schema::DataType::UInt64, false)];
    let mut arrays: Vec<ArrayRef> = vec![Arc::new(UInt64Array::new(batch.positions().clone(), None))];
    for (role, columns) in [("field", &batch.columns), ("attribute", &batch.attributes)] {
        for column in columns {
            let field =
                Field::new(format!("{role}:{}", column.name), column.values.data_type().clone(), true);
            let entry = column.declared.as_deref().and_then(Classification::label);
            let sources = column.tag.as_ref().map(|tag| tag.sources().collect::<Vec<_>>().join("\0"));
            let names = [
                ("tag", sources.as_deref()),
                ("computed keys", column.tag.as_ref().is_some_and(Tag::has_computed_keys).then_some("true")),
                ("entry", entry),
                ("qualifier", column.qualifier.as_deref()),
                ("notation", column.notation.label()),
            ];
            let names = names.into_iter().filter_map(|(key, name)| Some((key.to_owned(), name?.to_owned())));
            let masking = column.masking.iter().flat_map(|masking| {
                let fingerprints: Vec<&str> = masking.fingerprints.iter().map(String::as_str).collect();
                [
                    ("can merge", masking.may_collide.to_string()),
                    ("keeps shape", masking.fits_source_type.to_string()),
                    ("masks", fingerprints.join(" ")),
                ]
                .map(|(key, text)| (key.to_owned(), text))
            });
            fields.push(field.with_metadata(names.chain(masking).collect::<HashMap<_, _>>()));
            arrays.push(column.values.clone());
            if let Some(absent) = &column.absent {
                fields.push(Field::new(
                    format!("absent {role}:{}", column.name),
                    arrow_schema::DataType::Boolean,
                    false,
                ));
                arrays.push(Arc::new(BooleanArray::new(absent.clone(), None)));
            }
        }
    }
    let source =
        serde_json::to_string(&*batch.source).map_err(|error| ArrowError::JsonError(error.to_string()))?;
    let metadata =
        [("version", VERSION.to_owned()), ("source", source), ("sparse", batch.is_sparse.to_string())];
    let metadata = HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value)));
    RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, metadata)), arrays)
}

fn from_arrow(record_batch: &RecordBatch) -> Option<Batch> {
    let schema = record_batch.schema_ref();
    (schema.metadata().get("version")? == VERSION).then_some(())?;
    let source = serde_json::from_str(schema.metadata().get("source")?).ok()?;
    let positions = record_batch.columns().first()?.as_primitive_opt::<UInt64Type>()?.values().clone();
    let mut batch = Batch::new(Vec::new(), Arc::new(source), positions);
    batch.is_sparse = schema.metadata().get("sparse")? == "true";
    for (field, array) in schema.fields().iter().zip(record_batch.columns()).skip(1) {
        let (role, name) = field.name().split_once(':')?;
        let columns = if role.ends_with("field") { &mut batch.columns } else { &mut batch.attributes };
        if role.starts_with("absent") {
            columns.last_mut()?.absent = Some(array.as_boolean_opt()?.values().clone());
        } else {
            let flag = |key| field.metadata().get(key).map(|flag| flag == "true");
            let masks = field.metadata().get("masks").map_or("", String::as_str);
            let masking =
                flag("can merge").zip(flag("keeps shape")).map(|(may_collide, fits_source_type)| Masking {
                    may_collide,
                    fits_source_type,
                    original_tag: None,
                    fingerprints: masks.split_whitespace().map(str::to_owned).collect(),
                });
            let [tag, entry, qualifier] =
                ["tag", "entry", "qualifier"].map(|key| field.metadata().get(key).map(String::as_str));
            let tag = tag.and_then(|sources| Tag::of(sources.split('\0')));
            let tag = tag.map(|tag| tag.with_computed_keys(flag("computed keys") == Some(true)));
            let (declared, qualifier) = (entry.map(Classification::from_label), qualifier.map(Into::into));
            let notation = field.metadata().get("notation").map(|label| Notation::from_label(label));
            let column = Column::new(name, array.clone()).with_notation(notation.unwrap_or_default());
            columns.push(Column { tag, declared, qualifier, masking, ..column });
        }
    }
    Some(batch)
}

/// Reads back what a [`ChunkWriter`] wrote. Reading fails unless it finds as many rows as the chunk was saved with.
pub struct ChunkReader {
    path: PathBuf,
    later: std::vec::IntoIter<PathBuf>,
    /// Each stream reads through a clone of this file, and the clones share one offset.
    file: Option<File>,
    stream: Option<StreamReader<File>>,
    rows_left: u64,
}

impl ChunkReader {
    pub fn open(chunk: &crate::Chunk) -> Self {
        Self::open_files(chunk.files.clone(), chunk.rows)
    }

    pub fn open_files(paths: Vec<PathBuf>, rows: u64) -> Self {
        Self { path: PathBuf::new(), later: paths.into_iter(), file: None, stream: None, rows_left: rows }
    }

    fn read(&mut self) -> Result<Option<Batch>, ArrowError> {
        loop {
            if let Some(record_batch) = self.stream.as_mut().and_then(Iterator::next) {
                let record_batch = record_batch?;
                if let Some(newer) =
                    record_batch.schema_ref().metadata().get("version").filter(|found| *found != VERSION)
                {
                    return Err(ArrowError::NotYetImplemented(newer.clone()));
                }
                let batch =
                    from_arrow(&record_batch).ok_or_else(|| ArrowError::IpcError("it is damaged".into()))?;
                self.rows_left = self.rows_left.saturating_sub(batch.len() as u64);
                return Ok(Some(batch));
            }
            self.stream = None;
            if let Some(file) = &mut self.file
                && file.stream_position()? < file.metadata()?.len()
            {
                self.stream = Some(StreamReader::try_new(file.try_clone()?, None)?);
                continue;
            }
            match self.later.next() {
                Some(path) => self.path = path,
                None if self.rows_left == 0 => return Ok(None),
                None => return Err(ArrowError::IpcError("rows are missing".into())),
            }
            self.file = Some(File::open(&self.path)?);
        }
    }
}

fn unreadable(path: &Path, error: ArrowError) -> RunError {
    match error {
        ArrowError::NotYetImplemented(version) => {
            RunError::newer_format(format!("the sealed chunk {}", path.display()), version)
        }
        cause => RunError::new(format!("cannot read the sealed chunk {}: {cause}", path.display()))
            .advise("restore the state folder, or give the interrupted run up with --restart"),
    }
}

impl Iterator for ChunkReader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.read().map_err(|error| unreadable(&self.path, error)).transpose()
    }
}
