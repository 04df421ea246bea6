//! A batch of records: columns, and beside them each row's position and header attributes.

mod merge;
mod missing;
mod retractions;
mod shuffle_order;
mod source;
mod ties;

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, UInt64Array, cast::AsArray};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use arrow_schema::ArrowError;
use arrow_select::{filter::FilterBuilder, take::take};
use pipeline_data::{Column, ColumnBuilder, Failure, Fault, FieldPath, Notation, Tag, Value};
use pipeline_expression::{Records, Template};

use crate::Result;

pub use self::source::Source;

/// The default batch has no columns and stands for "nothing"; stages never see it.
/// A batch with columns but no rows is passed on, so that every stage can check its fields.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<Column>,
    pub attributes: Vec<Column>,
    pub source: Arc<Source>,
    /// Which fields there are depends on the records, as in JSON. A field that no record of this batch has
    /// is then merely absent, where otherwise it is a mistake in the pipeline.
    pub is_sparse: bool,
    /// Each record's line or row number. These never decrease, so branches are merged by them; see [`ties`] for equal ones.
    positions: ScalarBuffer<u64>,
    /// The key fields as the origin read them, by which it could find the records again.
    key: Option<Arc<Batch>>,
}

/// The bits of a position in [`Batch::ORIGIN`]; the number of a source comes above them.
const POSITION_BITS: u32 = 40;

impl Batch {
    /// An attribute that no pipeline can name. It holds a record's source and position once a sort or a join has renumbered it.
    pub const ORIGIN: &str = "\0origin";

    /// An attribute that no pipeline can name. In a run that stays open, it holds the time at which a record was read,
    /// which takes the place of the run's start.
    pub const READ_AT: &str = "\0read at";

    /// Whether a destination must spool this attribute, since the engine needs it for a row that the target refuses.
    pub fn goes_with_rejects(attribute: &Column) -> bool {
        *attribute.name == *Self::ORIGIN
            || attribute.name.starts_with(crate::ProcessorProperties::NUMBER_ATTRIBUTE)
    }

    /// Every column must have a value for each position.
    pub fn new(columns: Vec<Column>, source: Arc<Source>, positions: impl Into<ScalarBuffer<u64>>) -> Self {
        Self {
            columns,
            attributes: Vec::new(),
            source,
            is_sparse: false,
            positions: positions.into(),
            key: None,
        }
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub fn is_nothing(&self) -> bool {
        self.is_empty() && self.columns.is_empty()
    }

    pub fn sparse(self) -> Self {
        Self { is_sparse: true, ..self }
    }

    pub fn positions(&self) -> &ScalarBuffer<u64> {
        &self.positions
    }

    fn origins(&self) -> Option<&Column> {
        self.attributes.iter().find(|column| *column.name == *Self::ORIGIN)
    }

    pub fn has_origins(&self) -> bool {
        self.origins().is_some()
    }

    pub fn with_origins(mut self, source: usize) -> Self {
        let origins =
            self.positions.iter().map(|position| ((source as u64) << POSITION_BITS | position) as i64);
        self.attributes.push(Column::new(Self::ORIGIN, Arc::new(Int64Array::from_iter_values(origins))));
        self
    }

    /// Where a record was read: the source, and the position in it.
    pub fn origin_of(&self, row: usize) -> (&Arc<Source>, u64) {
        match self.origins().map(|origins| origins.cells().get(row)) {
            Some(Value::Long(origin))
                if let Some(source) = self.source.parts.get((origin >> POSITION_BITS) as usize) =>
            {
                (source, origin as u64 % (1 << POSITION_BITS))
            }
            _ => (&self.source, self.positions[row]),
        }
    }

    /// The same records, numbered from `first`.
    pub fn renumbered(self, first: u64) -> Self {
        Self { positions: (first..first + self.len() as u64).collect(), key: None, ..self }
    }

    /// Declares the columns that identify the records, for an origin whose row numbers differ from one read to the next.
    pub fn keyed_by(self, columns: &[usize]) -> Self {
        let key = self.with_columns(columns.iter().map(|index| self.columns[*index].clone()).collect());
        Self { key: (!columns.is_empty()).then(|| Arc::new(key)), ..self }
    }

    /// The fields of the origin's key, if the record still has them all, untagged and with the values that were read.
    pub(crate) fn intact_key(&self, row: usize) -> Option<Vec<&str>> {
        let key = self.key.as_ref()?;
        let read = key.positions.binary_search(&self.positions[row]).ok()?;
        let is_intact = |original: &Column| {
            let own = self.columns.iter().find(|own| own.name == original.name && own.tag.is_none());
            own.is_some_and(|own| !own.is_absent(row) && own.cells().get(row) == original.cells().get(read))
        };
        key.columns.iter().all(is_intact).then(|| key.field_names().collect())
    }

    pub fn byte_size(&self) -> usize {
        self.columns.iter().map(|column| column.values.to_data().get_slice_memory_size().unwrap_or(0)).sum()
    }

    /// Roughly the bytes of each record, with its attributes.
    pub fn row_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![size_of::<u64>(); self.len()];
        for Column { values, .. } in self.columns.iter().chain(&self.attributes) {
            let text = values.as_string_opt::<i32>().map(|text| text.offsets());
            match text.or_else(|| values.as_binary_opt::<i32>().map(|bytes| bytes.offsets())) {
                Some(offsets) => {
                    sizes.iter_mut().zip(offsets.lengths()).for_each(|(size, own)| *size += own + 4)
                }
                None => sizes
                    .iter_mut()
                    .for_each(|size| *size += values.data_type().primitive_width().unwrap_or(1)),
            }
        }
        sizes
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| &*column.name)
    }

    /// A field or a part of one, as a column. It is absent from the rows that lack that part.
    pub fn field(&self, path: &FieldPath) -> Result<Column> {
        if path.position(&self.columns).is_none() && (self.is_sparse || self.may_lack(path)) {
            return Ok(Column::lacking(path.to_string(), self.len()));
        }
        let column = &self.columns[self.require(path)?];
        if !path.is_nested() {
            return Ok(column.clone());
        }
        let parts: Vec<Option<Value<'_>>> =
            (0..self.len()).map(|row| path.descend(column.cells().get(row))).collect();
        let absent = parts.iter().map(Option::is_none).collect();
        let values = ColumnBuilder::collect(None, parts.into_iter().map(Option::unwrap_or_default));
        let part = Column::new(path.to_string(), values).with_notation(Notation::JsonValue);
        Ok(part
            .with_tag(column.tag.clone())
            .with_fingerprints_of(column.masking.as_ref())
            .with_absent(absent))
    }

    /// The change records that lack a field which the expression reads, so that its result is unknown. `None` if there are none.
    pub fn undecided(&self, expression: &Template) -> Option<BooleanBuffer> {
        let needed = expression.fields().iter().filter(|field| self.source.is_changes && !field.optional);
        // In sparse records, a field has no column if all of them lack it.
        let lacking = || self.is_sparse.then(|| BooleanBuffer::new_set(self.len()));
        needed
            .filter_map(|field| {
                field.path.column(&self.columns).map_or_else(lacking, |column| column.absent.clone())
            })
            .reduce(|some, more| &some | &more)
    }

    /// Stores a column at a path. A nested path fails in the rows that lack its parent.
    pub fn put(&mut self, path: &FieldPath, column: Column) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        if !path.is_nested() {
            // An optional path may have found a field whose name ends in `?`.
            let found = path.column(&self.columns).filter(|_| path.is_optional());
            self.set(Column { name: found.map_or(path.name(), |found| &found.name).into(), ..column });
            return Ok(failures);
        }
        let top = self.field(&path.top())?;
        let values = (0..self.len()).map(|row| {
            let mut value = top.cells().get(row);
            if !column.is_absent(row) && path.assign(&mut value, column.cells().get(row)).is_none() {
                failures.push(Failure {
                    row,
                    fault: Fault::new("missing_field", "the record lacks the field's parent"),
                });
            }
            value
        });
        let changed = top
            .with_values(ColumnBuilder::collect(None, values))
            .with_tag(Tag::union(top.tag.iter().chain(&column.tag)));
        self.set(changed.with_fingerprints_of(column.masking.as_ref()));
        Ok(failures)
    }

    /// Like [`Self::put`], for a column that was computed from other paths. If those were sensitive parts of the same field,
    /// `path` is added to the tag, so that masking those parts does not count as masking the derived value.
    pub fn put_derived(&mut self, path: &FieldPath, mut column: Column) -> Result<Vec<Failure>> {
        let own = path.column(&self.columns).and_then(|top| top.tag.as_ref()).filter(|_| path.is_nested());
        if own.zip(column.tag.as_ref()).is_some_and(|(own, tag)| own.overlaps(tag)) {
            Tag::from(&*path.to_string()).add_to(&mut column.tag);
        }
        self.put(path, column)
    }

    /// Replaces the field of that name, keeping its place and spelling, or adds it at the end.
    pub fn set(&mut self, column: Column) {
        set_column(&mut self.columns, column);
    }

    pub fn set_attribute(&mut self, column: Column) {
        set_column(&mut self.attributes, column);
    }

    /// The same rows with other fields.
    pub fn with_columns(&self, columns: Vec<Column>) -> Self {
        Self {
            columns,
            attributes: self.attributes.clone(),
            source: self.source.clone(),
            is_sparse: self.is_sparse,
            positions: self.positions.clone(),
            key: self.key.clone(),
        }
    }

    pub fn filter(&self, keep: &BooleanBuffer) -> Result<Self> {
        if keep.count_set_bits() == self.len() {
            return Ok(self.clone());
        }
        let predicate = FilterBuilder::new(&BooleanArray::new(keep.clone(), None)).optimize().build();
        self.select(|array| predicate.filter(array))
    }

    pub fn take(&self, rows: impl IntoIterator<Item = usize>) -> Result<Self> {
        let indices = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
        self.select(|array| take(array, &indices, None))
    }

    pub fn slice(&self, offset: usize, length: usize) -> Result<Self> {
        self.select(|array| Ok(array.slice(offset, length)))
    }

    /// The one place that rearranges rows, so that all that belongs to a row moves with it.
    fn select(&self, pick: impl Fn(&dyn Array) -> Result<ArrayRef, ArrowError>) -> Result<Self> {
        let columns = |columns: &[Column]| -> Result<Vec<Column>> {
            let picked = columns.iter().map(|column| {
                let picked = Column { absent: None, ..column.with_values(pick(&column.values)?) };
                let Some(absent) = column.absent.clone() else { return Ok(picked) };
                Ok(picked.with_absent(pick(&BooleanArray::new(absent, None))?.as_boolean().values().clone()))
            });
            picked.collect()
        };
        let positions = pick(&UInt64Array::new(self.positions.clone(), None))?;
        Ok(Self {
            columns: columns(&self.columns)?,
            attributes: columns(&self.attributes)?,
            source: self.source.clone(),
            is_sparse: self.is_sparse,
            positions: positions.as_primitive::<arrow_array::types::UInt64Type>().values().clone(),
            key: self.key.clone(),
        })
    }
}

fn set_column(columns: &mut Vec<Column>, column: Column) {
    match FieldPath::named(&column.name).position(columns) {
        Some(index) => columns[index] = Column { name: columns[index].name.clone(), ..column },
        None => columns.push(column),
    }
}

impl Records for Batch {
    fn row_count(&self) -> usize {
        self.len()
    }

    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn attribute(&self, name: &str, row: usize) -> (Value<'_>, Option<&Tag>) {
        let own = self.attributes.iter().find(|column| &*column.name == name && !column.is_absent(row));
        own.map_or_else(
            || (self.origin_of(row).0.attribute(name).into(), None),
            |column| (column.cells().get(row), column.tag.as_ref()),
        )
    }

    fn id(&self, row: usize) -> String {
        let (source, position) = self.origin_of(row);
        format!("{}::{position}", source.name)
    }
}
