//! Gathers rows into batches.

use std::sync::Arc;

use arrow_buffer::BooleanBufferBuilder;
use pipeline_api::{Batch, Limits};
use pipeline_data::{Column, ColumnBuilder, Conversion, Value};

use super::projection::Projection;

pub(in crate::sql) struct BatchBuilder {
    pub projection: Arc<Projection>,
    builders: Vec<ColumnBuilder>,
    conversions: Vec<Option<Conversion>>,
    /// The column and the row of each value that a record lacks.
    gaps: Vec<(usize, usize)>,
    limits: Limits,
    /// How many rows have been pushed since the last batch, and about how many bytes they have.
    pub held: usize,
    pub bytes: usize,
}

impl BatchBuilder {
    pub(in crate::sql) fn new(projection: Arc<Projection>, limits: Limits) -> Self {
        let typed = if projection.converts { &projection.columns[..] } else { &[] };
        Self {
            builders: projection.columns.iter().map(|column| ColumnBuilder::new(column.kind, 0)).collect(),
            conversions: typed.iter().map(|column| column.kind.map(Conversion::to)).collect(),
            gaps: Vec::new(),
            held: 0,
            bytes: 0,
            projection,
            limits,
        }
    }

    pub(in crate::sql) fn is_full(&self) -> bool {
        self.held >= self.limits.batch_rows || self.bytes >= self.limits.batch_bytes
    }

    /// Adds a row. `None` stands for a field that the record lacks.
    #[inline]
    pub(in crate::sql) fn push<'a>(&mut self, row: impl Iterator<Item = Option<&'a Value<'a>>>) {
        for (index, (builder, value)) in self.builders.iter_mut().zip(row).enumerate() {
            match (value, self.conversions.get(index)) {
                (None, _) => {
                    self.gaps.push((index, self.held));
                    builder.push(&Value::Null);
                }
                (Some(value), Some(Some(conversion))) => {
                    builder.push(&conversion.value(value.borrowed()).unwrap_or_else(|_| value.borrowed()));
                }
                (Some(value), _) => builder.push(value),
            }
            self.bytes += match value {
                Some(Value::String(text)) => text.len(),
                Some(Value::Bytes(bytes)) => bytes.len(),
                _ => 8,
            };
        }
        self.held += 1;
    }

    /// Takes the rows so far as a batch, numbered from 1.
    pub(in crate::sql) fn take(&mut self) -> Batch {
        let (projection, rows) = (&self.projection, std::mem::take(&mut self.held));
        let fresh = projection.columns.iter().map(|column| ColumnBuilder::new(column.kind, rows)).collect();
        let builders = std::mem::replace(&mut self.builders, fresh);
        let mut columns: Vec<Column> = projection
            .fields
            .iter()
            .zip(builders)
            .map(|(field, builder)| field.with_values(builder.finish()))
            .collect();
        self.gaps.sort_unstable();
        for gaps in self.gaps.chunk_by(|left, right| left.0 == right.0) {
            let mut absent = BooleanBufferBuilder::new(rows);
            absent.append_n(rows, false);
            gaps.iter().for_each(|(_, row)| absent.set_bit(*row, true));
            columns[gaps[0].0].absent = Some(absent.finish());
        }
        self.gaps.clear();
        self.bytes = 0;
        Batch::new(columns, projection.source.clone(), (1..=rows as u64).collect::<Vec<_>>())
    }
}
