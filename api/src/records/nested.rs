//! All the values at a path, gathered into one column, so that a kernel can work on nested values too.

use arrow_buffer::BooleanBuffer;
use pipeline_data::{Column, ColumnBuilder, Failure, FieldPath, Tag, Value};
use pipeline_expression::{Records, Template};

use crate::{Batch, Output, Reason, Rejects, Result};

/// Expressions see one row for each value, and in that row the fields of the value's record.
pub struct NestedValues {
    pub values: Column,
    records: Batch,
    path: FieldPath,
    /// For a nested path, each value's row in the batch and its own path.
    places: Option<Vec<(usize, FieldPath)>>,
}

impl NestedValues {
    pub fn new(batch: &Batch, path: &FieldPath) -> Result<Self> {
        let top = batch.field(&path.top())?;
        if !path.is_nested() {
            return Ok(Self { values: top, records: batch.clone(), path: path.clone(), places: None });
        }
        let (mut places, mut values) = (Vec::new(), ColumnBuilder::new(None, batch.len()));
        for row in 0..batch.len() {
            for (place, value) in path.matches_in(&top.cells().get(row)) {
                values.push(value);
                places.push((row, place));
            }
        }
        let values = Column::new(path.to_string(), values.finish()).with_tag(top.tag);
        Ok(Self {
            values,
            records: batch.take(places.iter().map(|(row, _)| *row))?,
            path: path.clone(),
            places: Some(places),
        })
    }

    /// Which of the values are present in their records.
    pub fn present(&self) -> BooleanBuffer {
        self.values.absent.as_ref().map_or_else(|| BooleanBuffer::new_set(self.row_count()), |absent| !absent)
    }

    /// Rejects the records of values that failed.
    pub fn blame(&self, failures: impl IntoIterator<Item = Failure>, rejects: &mut Rejects) {
        for Failure { row, fault } in
            failures.into_iter().filter(|failure| !self.values.is_absent(failure.row))
        {
            rejects.add(
                self.places.as_ref().map_or(row, |places| places[row].0),
                Reason::new(fault, Some(&self.values.name)),
            );
        }
    }

    /// The values that are present and for which a condition holds.
    pub fn test(&self, condition: &Template, rejects: &mut Rejects, output: &mut Output) -> BooleanBuffer {
        let verdicts = condition.test(self);
        output.check_expression_reads(&verdicts.missing, &self.records);
        self.blame(verdicts.failures, rejects);
        &verdicts.holds & &self.present()
    }

    /// Puts `new` in the place of the `selected` values, or of all that are present.
    pub fn replace(&self, batch: &mut Batch, new: &Column, selected: Option<&BooleanBuffer>) -> Result<()> {
        let selected = selected.map_or_else(|| self.present(), |selected| selected & &self.present());
        let (old, cells) = (&self.values, new.cells());
        let tag = Tag::union(old.tag.iter().chain(&new.tag));
        if self.places.is_some() {
            let assign = |index, place: &FieldPath, top: &mut Value<'_>| {
                _ = place.assign(top, cells.get(index).into_owned())
            };
            let top = self.rewritten(batch, &selected, assign)?;
            batch.set(top.with_tag(tag).with_fingerprints_of(new.masking.as_ref()));
            return Ok(());
        }
        let pick = |(row, is_selected)| if is_selected { cells.get(row) } else { old.cells().get(row) };
        let is_whole = selected.count_set_bits() == selected.len();
        let values = if is_whole {
            new.values.clone()
        } else {
            ColumnBuilder::collect(None, selected.iter().enumerate().map(pick))
        };
        batch.set(old.with_values(values).with_tag(tag).with_fingerprints_of(new.masking.as_ref()));
        Ok(())
    }

    /// Takes the `selected` values out of their records.
    pub fn remove(&self, batch: &mut Batch, selected: &BooleanBuffer) -> Result<()> {
        if self.places.is_some() {
            let top = self.rewritten(batch, selected, |_, place, top| _ = place.remove(top))?;
            batch.set(top.with_tag(self.values.tag.clone()));
            return Ok(());
        }
        let kept = selected
            .iter()
            .enumerate()
            .map(|(row, goes)| if goes { Value::Null } else { self.values.cells().get(row) });
        batch.set(
            self.values
                .with_values(ColumnBuilder::collect(None, kept))
                .with_absent(selected | &!&self.present()),
        );
        Ok(())
    }

    /// Returns the top-level field, with `change` made at each of the `selected` paths.
    fn rewritten(
        &self,
        batch: &Batch,
        selected: &BooleanBuffer,
        change: impl Fn(usize, &FieldPath, &mut Value<'_>),
    ) -> Result<Column> {
        let top = batch.field(&self.path.top())?;
        let mut values: Vec<Value<'_>> = (0..batch.len()).map(|row| top.cells().get(row)).collect();
        // Backwards, so that removing an element moves none that is still to come.
        for (index, (row, place)) in self.places.iter().flat_map(|places| places.iter().enumerate().rev()) {
            if selected.value(index) {
                change(index, place, &mut values[*row]);
            }
        }
        Ok(top.with_values(ColumnBuilder::collect(None, values)))
    }
}

impl Records for NestedValues {
    fn row_count(&self) -> usize {
        self.records.len()
    }

    fn columns(&self) -> &[Column] {
        &self.records.columns
    }

    fn attribute(&self, name: &str, row: usize) -> (Value<'_>, Option<&Tag>) {
        self.records.attribute(name, row)
    }

    fn id(&self, row: usize) -> String {
        self.records.id(row)
    }

    fn visited(&self, row: usize) -> Option<(&Column, &FieldPath)> {
        Some((&self.values, self.places.as_ref().map_or(&self.path, |places| &places[row].1)))
    }
}
