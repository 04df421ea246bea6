//! Writes spooled batches as one Parquet file. They are read twice: first for the schema that fits them all.

use std::{fs::File, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use parquet::{arrow::ArrowWriter, basic, file::properties::WriterProperties};
use pipeline_api::{ChunkReader, Result, RunError};
use pipeline_data::{Column, Value, column_type};

use super::shape::Shape;
use crate::formats::{Compression, arrange};

const ROW_GROUP_BYTES: usize = 32 << 20;

/// With no `compression` it uses Snappy.
pub(crate) fn write(
    batches: impl Fn() -> Result<ChunkReader>,
    compression: Option<Compression>,
    out: File,
) -> Result<()> {
    let (mut names, mut shapes) = (Vec::new(), Vec::<Shape>::new());
    for batch in batches()? {
        let columns = arrange(&batch?, &mut names);
        shapes.resize_with(columns.len(), Shape::default);
        for (column, shape) in columns.iter().zip(&mut shapes) {
            let declared = column_type(&column.values);
            shape.learn(&Value::Null, declared);
            (0..column.values.len()).for_each(|row| shape.learn(&column.cells().get(row), declared));
        }
    }
    let failed = |error| RunError::new(format!("cannot write Parquet: {error}"));
    let fields = names
        .iter()
        .zip(&shapes)
        .map(|(name, shape)| Ok(Field::new(name, shape.build(Vec::new())?.data_type().clone(), true)));
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
    let codec = match compression {
        None => basic::Compression::SNAPPY,
        Some(Compression::None) => basic::Compression::UNCOMPRESSED,
        Some(Compression::Gzip) => basic::Compression::GZIP(Default::default()),
        Some(Compression::Zstd) => basic::Compression::ZSTD(Default::default()),
    };
    let mut writer = ArrowWriter::try_new(
        out,
        schema.clone(),
        Some(WriterProperties::builder().set_compression(codec).build()),
    )
    .map_err(failed)?;
    for batch in batches()? {
        let batch = batch?;
        if names.is_empty() && !batch.is_empty() {
            return Err(RunError::new("records with no fields cannot be written as Parquet"));
        }
        let build = |(column, shape): (&Column, &Shape)| {
            shape.build((0..batch.len()).map(|row| column.cells().get(row)).collect())
        };
        let arrays = arrange(&batch, &mut names).iter().zip(&shapes).map(build).collect::<Result<_>>()?;
        if !batch.is_empty() {
            writer.write(&RecordBatch::try_new(schema.clone(), arrays)?).map_err(failed)?;
        }
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(failed)?;
        }
    }
    writer.close().map(drop).map_err(failed)
}
