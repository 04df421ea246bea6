//! A change of key, which a change log gives as a delete and then an update. Applying the two as they are would lose
//! the values that the update leaves out, and the rows that refer to the old key.

use pipeline_api::Result;
use pipeline_data::{Column, Value, repeat};

use crate::{
    load::ResolvedTable,
    operation::Operation,
    rows::{RowBatch, select_columns},
    store::RowWriter,
};

pub struct KeyChanger<'a> {
    resolved: &'a ResolvedTable,
    /// Whether a foreign key refers to the table. `None` until that has been asked. It is false from the start where
    /// deleted rows are kept, since the old key then stays.
    is_parent: Option<bool>,
}

impl<'a> KeyChanger<'a> {
    pub fn new(resolved: &'a ResolvedTable) -> Self {
        let keeps_old_rows = resolved.dimension.is_some() || resolved.marker.is_some();
        Self { resolved, is_parent: keeps_old_rows.then_some(false) }
    }

    fn is_parent<S: RowWriter>(&mut self, store: &mut S) -> Result<bool, S::Error> {
        match self.is_parent {
            Some(known) => Ok(known),
            None => Ok(*self.is_parent.insert(store.is_referenced(&self.resolved.table)?)),
        }
    }

    /// Whether the pair that begins at this row needs more than a delete and an insert.
    pub fn is_needed<S: RowWriter>(
        &mut self,
        store: &mut S,
        row_batch: &RowBatch,
        row: usize,
    ) -> Result<bool, S::Error> {
        let positions = row_batch.inserts.positions();
        // The update may have been refused, and is then missing from the batch.
        Ok(positions.get(row + 1) == Some(&(positions[row] + 1))
            && (row_batch.operations[row + 1] == Operation::Change || self.is_parent(store)?))
    }

    /// Takes a delete and its update. If other rows may refer to the old key, tries to change the key in place;
    /// otherwise fills the update's missing fields from the old row. Returns whether the key was changed in place, and
    /// the records that are left to apply.
    pub fn prepare<S: RowWriter>(
        &mut self,
        store: &mut S,
        mut pair: RowBatch,
    ) -> Result<(bool, RowBatch), S::Error> {
        let ResolvedTable { table, key, dimension, .. } = self.resolved;
        let keys = select_columns(&pair.inserts, key);
        let (old, new) = (keys.slice(0, 1)?, keys.slice(1, 1)?);
        if self.is_parent(store)? {
            let moved = store.undo_if_refused(|store| store.update(table, &old, &new, None))?;
            if moved.is_some_and(|rows| rows > 0) {
                return Ok((true, pair.window(1, 1)?));
            }
        }
        pair.operations[0] = Operation::Delete;
        let lacking: Vec<_> = pair
            .inserts
            .columns
            .iter()
            .filter(|field| field.is_absent(1))
            .map(|field| field.name.clone())
            .collect();
        let indicator =
            dimension.as_ref().and_then(|dimension| Some((dimension.current_indicator()?, dimension)));
        let wanted: Vec<&str> =
            lacking.iter().map(|name| &**name).chain(indicator.map(|(name, _)| name)).collect();
        let mut stored: Option<Vec<Value<'static>>> = None;
        store.find(table, &old, &wanted, &mut |_, row| {
            if indicator.zip(row.last()).is_none_or(|((_, dimension), found)| dimension.means_current(found))
            {
                stored = Some(row[key.len()..].iter().map(|value| value.clone().into_owned()).collect());
            }
        })?;
        if let Some(values) = stored {
            for rows in pair.forms_mut() {
                for field in &mut rows.columns {
                    if let Some((name, value)) =
                        lacking.iter().zip(&values).find(|(name, _)| **name == field.name)
                    {
                        *field = field.or(&Column::new(name.clone(), repeat(value, 2)));
                    }
                }
            }
            pair.operations[1] = Operation::Upsert;
        }
        Ok((false, pair))
    }
}
