//! Writes the changes of a window's histories, in a few sets.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{Batch, Result};
use pipeline_data::{Column, ColumnBuilder, Converted, Value};

use super::{DimensionApplier, changes::RowUpdate, record::Row};
use crate::{
    apply::convert_or_refuse,
    conversion::convert_field,
    schema::{ColumnSchema, Filling},
    store::{RowWriter, StoreError},
};

impl DimensionApplier<'_> {
    /// Rows of the table as a batch, in which `None` is absent.
    fn batch<E: StoreError>(&self, rows: &[&Row]) -> Result<Batch, E> {
        let column = |(index, column): (usize, &ColumnSchema)| {
            let values = rows.iter().map(|row| row[index].as_ref().map_or(Value::Null, Value::borrowed));
            let mut field = Column::new(column.name.as_str(), ColumnBuilder::collect(None, values));
            if ![self.dimension.effective, self.dimension.expiration].contains(&Some(index)) {
                field = convert_or_refuse::<E>(&field.values, column)?;
            } else if !column.bounds.compares_as_text {
                // An open end may be the database's own `infinity`. A time that is stored as text keeps its spelling.
                let Converted { values, failures } = convert_field(&field, column, true);
                if let Some(failure) = failures.into_iter().next() {
                    return Err(E::refusal(failure.fault, Some(column.name.clone())));
                }
                field.values = values;
            }
            Ok(field.with_absent(rows.iter().map(|row| row[index].is_none()).collect()))
        };
        let columns = self.resolved.table.columns.iter().enumerate();
        let used = columns.filter(|(index, _)| rows.iter().any(|row| row[*index].is_some()));
        Ok(Batch::new(used.map(column).collect::<Result<_, E>>()?, Arc::default(), vec![0; rows.len()]))
    }

    /// Returns false unless each update reached just its own rows.
    pub(super) fn update<S: RowWriter>(
        &self,
        store: &mut S,
        updates: &[RowUpdate],
    ) -> Result<bool, S::Error> {
        let table = &self.resolved.table;
        let mut sets: BTreeMap<_, Vec<&RowUpdate>> = BTreeMap::new();
        for update in updates {
            let columns: Vec<bool> = update.address.iter().map(Option::is_some).collect();
            sets.entry((update.turn, update.has_null_end, columns)).or_default().push(update);
        }
        for ((_, has_null_end, _), set) in sets {
            let (addresses, values): (Vec<&Row>, Vec<&Row>) =
                set.iter().map(|update| (&update.address, &update.values)).unzip();
            let null_column = self.dimension.expiration.filter(|_| has_null_end);
            let reached = store.update(
                table,
                &self.batch::<S::Error>(&addresses)?,
                &self.batch::<S::Error>(&values)?,
                null_column.map(|index| table.columns[index].name.as_str()),
            )?;
            if reached != set.iter().map(|update| update.rows as u64).sum::<u64>() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Inserts new versions, and gives them surrogate keys in their order unless the database does.
    pub(super) fn insert<S: RowWriter>(&mut self, store: &mut S, mut rows: Vec<Row>) -> Result<(), S::Error> {
        let table = &self.resolved.table;
        let mut last = self.last_surrogate;
        if let Some(index) = self.dimension.surrogate
            && table.columns[index].filling == Filling::Null
            && !rows.is_empty()
        {
            // The numbers below 1 are those of unknown members.
            let highest = last.map_or_else(|| store.highest(table, &table.columns[index].name), Ok)?.max(0);
            let mut numbers = (1..).map(|step| highest.saturating_add(step));
            for row in &mut rows {
                last = numbers.find(|number| !self.dimension.unknown_members.contains(number));
                row[index] = last.map(Value::Long);
            }
        }
        store.insert(table, &self.batch::<S::Error>(&rows.iter().collect::<Vec<_>>())?)?;
        self.last_surrogate = last;
        Ok(())
    }
}
