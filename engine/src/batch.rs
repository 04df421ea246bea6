//! A batch of records: columns, and beside them each row's position and header attributes.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, UInt64Array, cast::AsArray, new_null_array};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType};
use arrow_select::{concat::concat, filter::FilterBuilder, take::take};
use pipeline_expression::{
    Cells, Column, ColumnBuilder, Declared, Failure, Fault, FieldPath, Masking, Records, Tag, Template,
    Value, did_you_mean, wildcard_match,
};
use serde::{Deserialize, Serialize};

use crate::{Result, RunError};

/// Where a batch's records were read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    /// Differs if the same name and position may be another record.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// Positions are line numbers in a file, and row numbers in anything else.
    pub is_file: bool,
    /// Header attributes that all its records share.
    pub attributes: Vec<(String, String)>,
    /// Its records come from a change log, so a field that one lacks is not null, but unknown.
    pub is_changes: bool,
    /// How the table that it read is declared, in the connectors' own terms.
    pub layout: Option<String>,
    /// Where the origin reads several tables, the columns of them all, as `column` and as `table.column`.
    /// A setting may name one that this table lacks.
    #[serde(skip)]
    pub all_fields: Arc<[String]>,
    /// Where records have been sorted or joined, the sources that [`Batch::ORIGIN`] refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Arc<Source>>,
}

impl Source {
    pub fn file(location: &str) -> Self {
        let filename = location.rsplit('/').next().unwrap_or(location);
        let attributes = vec![("file".into(), location.into()), ("filename".into(), filename.into())];
        Self { name: location.into(), is_file: true, attributes, ..Self::default() }
    }

    pub fn rows(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// All that is true of the records of both.
    pub fn in_common(self: Arc<Self>, other: &Arc<Self>) -> Arc<Self> {
        if Arc::ptr_eq(&self, other) {
            return self;
        }
        let is_one = self.name == other.name;
        Arc::new(Self {
            name: if is_one { self.name.clone() } else { String::new() },
            is_file: is_one && self.is_file,
            attributes: self
                .attributes
                .iter()
                .filter(|own| other.attributes.contains(own))
                .cloned()
                .collect(),
            layout: self.layout.clone().filter(|_| self.layout == other.layout),
            // Without its `table`, a `table.column` must be an error, not a rule that matches nothing.
            all_fields: if is_one { self.all_fields.clone() } else { Arc::default() },
            ..Self::default()
        })
    }

    /// Whether it is no mistake to name this field although the records lack it.
    pub fn may_lack(&self, path: &FieldPath) -> bool {
        self.all_fields.iter().any(|field| wildcard_match(path.name(), field))
    }

    pub fn place(&self, position: u64) -> String {
        format!("{}, {} {position}", self.name, if self.is_file { "line" } else { "row" })
    }
}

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
    /// Never decreasing, so they also give the order in which branches are merged.
    positions: ScalarBuffer<u64>,
    /// The fields by which the origin could find its records again, as it read them.
    key: Option<Arc<Batch>>,
}

/// The bits of a position in [`Batch::ORIGIN`]; the number of a source comes above them.
const POSITION_BITS: u32 = 40;

impl Batch {
    /// An attribute that no pipeline can name. It says where a record was read, once its position no longer does.
    pub const ORIGIN: &str = "\0origin";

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

    pub(crate) fn is_nothing(&self) -> bool {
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

    pub(crate) fn has_origins(&self) -> bool {
        self.origins().is_some()
    }

    pub(crate) fn with_origins(mut self, source: usize) -> Self {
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

    /// For an origin whose positions don't last: the columns that tell its records apart.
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

    pub fn field_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| &*column.name)
    }

    /// The position of a field that a setting names, which is an error to lack.
    pub fn require(&self, path: &FieldPath) -> Result<usize> {
        path.position(&self.columns).ok_or_else(|| {
            let hint = did_you_mean(path.name(), self.field_names());
            RunError::new(format!(
                "the records of {} have no field `{}`{hint}",
                self.source.name,
                path.name()
            ))
        })
    }

    /// A field or a part of one, as a column. It is absent from the rows that lack that part.
    pub fn field(&self, path: &FieldPath) -> Result<Column> {
        if path.position(&self.columns).is_none() && (self.is_sparse || self.source.may_lack(path)) {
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
        Ok(Column::new(path.to_string(), values).with_tag(column.tag.clone()).with_absent(absent))
    }

    /// The changes that don't say what is in a field that the expression reads, if there are any.
    pub fn undecided(&self, expression: &Template) -> Option<BooleanBuffer> {
        let needed = expression.fields().iter().filter(|field| self.source.is_changes && !field.optional);
        needed
            .filter_map(|field| field.path.column(&self.columns)?.absent.clone())
            .reduce(|some, more| &some | &more)
    }

    /// Stores a column at a path. A nested one fails in the rows that lack its parent.
    pub fn put(&mut self, path: &FieldPath, column: Column) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        if !path.is_nested() {
            self.set(Column { name: path.name().into(), ..column });
            return Ok(failures);
        }
        let top = self.field(&FieldPath::named(path.name()))?;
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
        let changed =
            top.with_values(ColumnBuilder::collect(None, values)).with_tag(top.tag.clone().or(column.tag));
        self.set(changed);
        Ok(failures)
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

    /// One batch of all the rows, by position, with ties in the order given.
    /// A field that some parts lack is absent from their rows; one that any part tags is tagged.
    pub fn merge(mut parts: Vec<Self>) -> Result<Self> {
        if parts.iter().all(Self::is_empty) {
            return Ok(parts.into_iter().find(|part| !part.is_nothing()).unwrap_or_default());
        }
        // An empty lane has no say in the fields or their tags.
        parts.retain(|part| !part.is_empty());
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let joined = Self {
            columns: stack(&parts, |part| &part.columns)?,
            attributes: stack(&parts, |part| &part.attributes)?,
            source: parts[0].source.clone(),
            is_sparse: parts.iter().any(|part| part.is_sparse),
            positions: parts.iter().flat_map(|part| part.positions.iter().copied()).collect(),
            key: parts[0].key.clone(),
        };
        if joined.positions.is_sorted() {
            return Ok(joined);
        }
        let mut order: Vec<usize> = (0..joined.len()).collect();
        order.sort_by_key(|&row| joined.positions[row]);
        joined.take(order)
    }
}

fn set_column(columns: &mut Vec<Column>, column: Column) {
    match FieldPath::named(&column.name).position(columns) {
        Some(index) => columns[index] = Column { name: columns[index].name.clone(), ..column },
        None => columns.push(column),
    }
}

fn stack(parts: &[Batch], columns_of: fn(&Batch) -> &Vec<Column>) -> Result<Vec<Column>> {
    let mut stacks: indexmap::IndexMap<&Arc<str>, Vec<Option<&Column>>> = indexmap::IndexMap::new();
    for (index, part) in parts.iter().enumerate() {
        for column in columns_of(part) {
            stacks.entry(&column.name).or_insert_with(|| vec![None; parts.len()])[index] = Some(column);
        }
    }
    let stacked = stacks.into_iter().map(|(name, found)| {
        let pieces: Vec<Column> = (found.into_iter().zip(parts))
            .map(|(column, part)| {
                column.cloned().unwrap_or_else(|| Column::lacking(name.clone(), part.len()))
            })
            .collect();
        let present =
            || pieces.iter().filter(|piece| piece.declared.is_some() || !piece.values.data_type().is_null());
        let column = Column::new(name.clone(), stack_values(&pieces)?)
            .with_tag(pieces.iter().find_map(|piece| piece.tag.clone()));
        let declared = present().map(|piece| piece.declared.clone()).reduce(Declared::in_common).flatten();
        let masking = pieces.iter().filter_map(|piece| piece.masking.clone()).reduce(Masking::and);
        let column = Column { declared, masking, qualifier: pieces[0].qualifier.clone(), ..column };
        if pieces.iter().all(|piece| piece.absent.is_none()) {
            return Ok(column);
        }
        let absent = pieces.iter().flat_map(|piece| (0..piece.values.len()).map(|row| piece.is_absent(row)));
        Ok(column.with_absent(absent.collect()))
    });
    stacked.collect()
}

fn stack_values(pieces: &[Column]) -> Result<ArrayRef> {
    let mut types = pieces.iter().map(|piece| piece.values.data_type()).filter(|found| !found.is_null());
    let shared = types.next().unwrap_or(&DataType::Null);
    if types.any(|other| other != shared) {
        let values = pieces.iter().flat_map(|piece| {
            let cells = Cells::new(&piece.values);
            (0..piece.values.len()).map(move |row| cells.get(row))
        });
        return Ok(ColumnBuilder::collect(None, values));
    }
    let typed = |piece: &Column| match piece.values.data_type() {
        DataType::Null => new_null_array(shared, piece.values.len()),
        _ => piece.values.clone(),
    };
    let arrays: Vec<ArrayRef> = pieces.iter().map(typed).collect();
    Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn part(name: &str, values: &[Value<'_>], positions: &[u64]) -> Batch {
        let column = Column::new(name, ColumnBuilder::collect(None, values.iter().cloned()));
        Batch::new(vec![column], Arc::default(), positions.to_vec())
    }

    #[test]
    fn merging_restores_order_and_keeps_absent_apart_from_null() {
        let parts = vec![
            part("a", &[1.into(), Value::Null], &[1, 4]),
            part("b", &["x".into()], &[2]),
            part("a", &["y".into()], &[3]),
        ];
        let merged = Batch::merge(parts).unwrap();
        let a = &merged.columns[0];
        assert_eq!(&merged.positions[..], [1, 2, 3, 4]);
        assert_eq!(
            [0, 1, 2, 3].map(|row| a.cells().get(row)),
            [1.into(), Value::Null, "y".into(), Value::Null]
        );
        assert_eq!([0, 1, 2, 3].map(|row| a.is_absent(row)), [false, true, false, false]);
    }

    #[test]
    fn only_a_lane_with_rows_lends_its_tag() {
        let tagged = |rows: &[u64]| {
            let mut batch = part("ssn", &vec!["1".into(); rows.len()], rows);
            batch.columns[0].tag = Some("ssn".into());
            Batch::merge(vec![batch, part("ssn", &["x".into()], &[9])]).unwrap().columns[0].tag.is_some()
        };
        assert_eq!([tagged(&[]), tagged(&[1])], [false, true]);
    }
}
