//! Writes Parquet. The draft holds the batches, and is read twice: first to find the schema that fits them all.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use parquet::{arrow::ArrowWriter, basic, file::properties::WriterProperties};
use pipeline_api::{
    Batch, Result, RunError,
    format::{Compression, Draft, Encoder, Header, stage_batch, staged_batches},
};
use pipeline_data::{Column, Value, column_type};

use super::inference::InferredType;

const ROW_GROUP_BYTES: usize = 32 << 20;

pub(super) struct ParquetEncoder;

impl Encoder for ParquetEncoder {
    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        stage_batch(batch, out)
    }

    fn finish(
        &self,
        draft: Draft<'_>,
        compression: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let codec = match compression {
            None => basic::Compression::SNAPPY,
            Some(Compression::None) => basic::Compression::UNCOMPRESSED,
            Some(Compression::Gzip) => basic::Compression::GZIP(Default::default()),
            Some(Compression::Zstd) => basic::Compression::ZSTD(Default::default()),
        };
        write(draft, codec, out).map_err(io::Error::other)
    }
}

/// The fields of all the draft's batches, and the type of each.
fn infer_types(draft: &mut Draft<'_>) -> Result<(Header, Vec<InferredType>)> {
    let mut header = Header::default();
    let mut types = Vec::new();
    staged_batches(draft, |batch| {
        let columns = header.arrange(&batch)?;
        types.resize_with(columns.len(), InferredType::default);
        for (column, inferred) in columns.iter().zip(&mut types) {
            let declared = column_type(&column.values);
            // A column with no rows still has its declared type.
            inferred.learn(&Value::Null, declared);
            (0..column.values.len()).for_each(|row| inferred.learn(&column.cells().get(row), declared));
        }
        Ok(())
    })?;
    Ok((header, types))
}

fn write(mut draft: Draft<'_>, codec: basic::Compression, out: impl Write + Send) -> Result<()> {
    let (mut header, types) = infer_types(&mut draft)?;
    if header.fields.is_empty() && draft.rows > 0 {
        return Err(RunError::new("records with no fields cannot be written as Parquet"));
    }
    let field = |(name, inferred): (&String, &InferredType)| {
        Ok(Field::new(name, inferred.build(Vec::new())?.data_type().clone(), true))
    };
    let schema =
        Arc::new(Schema::new(header.fields.iter().zip(&types).map(field).collect::<Result<Vec<_>>>()?));
    let failed = |error| RunError::new(format!("cannot write Parquet: {error}"));
    let properties = WriterProperties::builder().set_compression(codec).build();
    let mut writer = ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(failed)?;
    staged_batches(&mut draft, |batch| {
        let build = |(column, inferred): (&Column, &InferredType)| {
            inferred.build((0..batch.len()).map(|row| column.cells().get(row)).collect())
        };
        let arrays = header.arrange(&batch)?.iter().zip(&types).map(build).collect::<Result<_>>()?;
        if !batch.is_empty() {
            writer.write(&RecordBatch::try_new(schema.clone(), arrays)?).map_err(failed)?;
        }
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(failed)?;
        }
        Ok(())
    })?;
    writer.close().map(drop).map_err(failed)
}
