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
use pipeline_data::Column;

use crate::inference::{InferredType, infer_types};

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
