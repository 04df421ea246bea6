//! A change of key, which comes as a delete and then an update. Applied as such, it would lose the values that the
//! update leaves out, and the rows that refer to the old key.

use pipeline_data::{Column, Value, repeat};

use super::{
    admit::Admitted,
    keys::same,
    operation::Operation,
    slices::{Slice, only},
    statements::Statements,
};
use crate::sql::{
    database::{SqlError, SqlResult, owned},
    dialect::Savepoint,
    foreign_key::ForeignKeys,
};

pub(super) struct Rekeyer<'a> {
    admitted: &'a Admitted,
    /// Whether a foreign key refers to the table, once that has been asked.
    is_parent: Option<bool>,
}

impl<'a> Rekeyer<'a> {
    pub(super) fn new(admitted: &'a Admitted) -> Self {
        let keeps_old_rows = admitted.dimension.is_some() || admitted.marker.is_some();
        Self { admitted, is_parent: keeps_old_rows.then_some(false) }
    }

    fn is_parent(&mut self, sql: &mut Statements<'_>) -> SqlResult<bool> {
        let name = &self.admitted.table.name;
        let ask = || Ok(ForeignKeys::around(sql.database, [name])?.0.iter().any(|key| key.parent == *name));
        self.is_parent.map_or_else(ask, Ok).inspect(|answer| self.is_parent = Some(*answer))
    }

    /// Whether the pair that begins at this row needs more than a delete and an insert.
    pub(super) fn is_needed(
        &mut self,
        sql: &mut Statements<'_>,
        slice: &Slice,
        row: usize,
    ) -> SqlResult<bool> {
        let positions = slice.inserts.positions();
        // The second of the pair may have been refused.
        Ok(positions.get(row + 1) == Some(&(positions[row] + 1))
            && (slice.operations[row + 1] == Operation::Change || self.is_parent(sql)?))
    }

    /// Returns whether the row has been given its new key, and what is left to apply.
    pub(super) fn prepare(&mut self, sql: &mut Statements<'_>, mut pair: Slice) -> SqlResult<(bool, Slice)> {
        let Admitted { table, key, dimension, .. } = self.admitted;
        let keys = only(&pair.inserts, key);
        let (old, new) = (keys.slice(0, 1)?, keys.slice(1, 1)?);
        if self.is_parent(sql)? {
            sql.database.savepoint(Savepoint::Set)?;
            let moved = match sql.update(table, &old, &new, None) {
                Err(SqlError::Refused(..)) if sql.database.savepoint(Savepoint::RollBack)? => 0,
                other => other?,
            };
            sql.database.savepoint(Savepoint::Release)?;
            if moved > 0 {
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
        let sign = dimension.as_ref().and_then(|dimension| dimension.current_sign());
        let wanted: Vec<&str> =
            lacking.iter().map(|name| &**name).chain(sign.as_ref().map(|(name, _)| *name)).collect();
        let mut stored: Option<Vec<Value<'static>>> = None;
        sql.find(table, &old, &wanted, &mut |_, row| {
            if sign.as_ref().zip(row.last()).is_none_or(|((_, current), found)| same(current, found)) {
                stored = Some(owned(&row[key.len()..]));
            }
        })?;
        if let Some(values) = stored {
            for rows in pair.images_mut() {
                for field in &mut rows.columns {
                    let value = lacking.iter().zip(&values).find(|(name, _)| **name == field.name);
                    value.into_iter().for_each(|(name, value)| {
                        *field = field.or(&Column::new(name.clone(), repeat(value, 2)))
                    });
                }
            }
            pair.operations[1] = Operation::Upsert;
        }
        Ok((false, pair))
    }
}
