//! Columns: one field of every record in a batch, with what is known about its sensitivity and masking.
//!
//! A column whose values share one Arrow type uses that type. Any other column (nested values, mixed types,
//! nanoseconds) is `LargeBinary` in the encoding of [`Value::encode`], so no value is ever changed to fit.

mod builder;
mod cells;
mod classification;
mod masking;
mod tag;

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, NullArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};

pub use self::{
    builder::{ColumnBuilder, repeat},
    cells::{Cells, column_type},
    classification::Classification,
    masking::Masking,
    tag::Tag,
};
use crate::{FieldPath, Notation, Value, resolve, same_name};

/// One field of every record in a batch.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: Arc<str>,
    pub values: ArrayRef,
    /// Set if the column holds sensitive values.
    pub tag: Option<Tag>,
    /// Cleared when the column gets a new tag, since values from other fields may then have joined the column.
    pub declared: Option<Arc<Classification>>,
    pub masking: Option<Masking>,
    /// The join input that the column came from, so that `input.name` finds the column whether or not its name clashed.
    pub qualifier: Option<Arc<str>>,
    /// What the column's text represents. A stage that changes the values in place keeps the notation.
    pub notation: Notation,
    /// The rows that lack the field altogether. Their values are null.
    pub absent: Option<BooleanBuffer>,
}

impl Column {
    pub fn new(name: impl Into<Arc<str>>, values: ArrayRef) -> Self {
        Self {
            name: name.into(),
            values,
            tag: None,
            declared: None,
            masking: None,
            qualifier: None,
            notation: Notation::Unknown,
            absent: None,
        }
    }

    /// A column that is absent from all of `rows` records.
    pub fn lacking(name: impl Into<Arc<str>>, rows: usize) -> Self {
        Self::new(name, Arc::new(NullArray::new(rows))).with_absent(BooleanBuffer::new_set(rows))
    }

    pub fn with_tag(self, tag: Option<Tag>) -> Self {
        Self { tag, declared: None, ..self }
    }

    pub fn with_notation(self, notation: Notation) -> Self {
        Self { notation, ..self }
    }

    /// Records the rules that masked an input of this column, and leaves the masking's two flags as they are.
    pub fn with_fingerprints_of(mut self, masking: Option<&Masking>) -> Self {
        if let Some(masking) = masking {
            let own = self.masking.take().unwrap_or_else(Masking::unchanged);
            self.masking =
                Some(own.and(Masking { may_collide: false, fits_source_type: true, ..masking.clone() }));
        }
        self
    }

    pub fn with_absent(self, absent: BooleanBuffer) -> Self {
        Self { absent: (absent.count_set_bits() > 0).then_some(absent), ..self }
    }

    pub fn with_values(&self, values: ArrayRef) -> Self {
        Self { values, ..self.clone() }
    }

    /// A copy of this column that is also absent from `rows`.
    pub fn without(&self, rows: &BooleanBuffer) -> Self {
        let cells = self.cells();
        let kept = rows
            .iter()
            .enumerate()
            .map(|(row, is_removed)| if is_removed { Value::Null } else { cells.get(row) });
        let absent = self.absent.as_ref().map_or_else(|| rows.clone(), |absent| absent | rows);
        self.with_values(ColumnBuilder::collect(column_type(&self.values), kept)).with_absent(absent)
    }

    /// A copy of this column that takes `other`'s value in each row from which this column is absent.
    pub fn or(&self, other: &Self) -> Self {
        let Some(absent) = &self.absent else { return self.clone() };
        let pick = |(row, is_absent)| {
            let source = if is_absent { other } else { self };
            source.cells().get(row)
        };
        let values = ColumnBuilder::collect(column_type(&self.values), absent.iter().enumerate().map(pick));
        let absent = other
            .absent
            .as_ref()
            .map_or_else(|| BooleanBuffer::new_unset(absent.len()), |also| absent & also);
        self.with_values(values)
            .with_tag(Tag::union(self.tag.iter().chain(&other.tag)))
            .with_fingerprints_of(other.masking.as_ref())
            .with_absent(absent)
    }

    /// The rows that aren't null.
    pub fn filled(&self) -> BooleanBuffer {
        self.values
            .logical_nulls()
            .map_or_else(|| BooleanBuffer::new_set(self.values.len()), NullBuffer::into_inner)
    }

    #[inline]
    pub fn is_absent(&self, row: usize) -> bool {
        self.absent.as_ref().is_some_and(|absent| absent.value(row))
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells::new(&self.values)
    }
}

impl FieldPath {
    /// The position of the path's top-level field among the columns. After a join, `input.name` finds a field too.
    pub fn position(&self, columns: &[Column]) -> Option<usize> {
        let is_qualified = |column: &Column| {
            let own = column
                .qualifier
                .as_deref()
                .and_then(|side| self.name().strip_prefix(side)?.strip_prefix('.'));
            own.is_some_and(|own| same_name(own, &column.name))
        };
        let names = columns.iter().map(|column| &*column.name);
        (if self.is_nested() { None } else { self.position_with_mark(names.clone()) })
            .or_else(|| resolve(self.name(), names))
            .or_else(|| columns.iter().position(is_qualified))
    }

    pub fn column<'a>(&self, columns: &'a [Column]) -> Option<&'a Column> {
        self.position(columns).map(|index| &columns[index])
    }
}
