//! For `pipeline verify`: a hash of each row that a table should have, compared with the rows that it has.

use std::{collections::HashMap, sync::Arc};

use indexmap::{IndexMap, IndexSet};
use pipeline_api::{Action, Batch, Comparison, Difference, Discrepancy, Result, RunError};
use pipeline_data::{Value, same_name};
use pipeline_table::schema::TableSchema;
use twox_hash::XxHash3_64;

use super::{
    admit::Admitted,
    keys::{canonical, encode, same},
    load::{Load, Strategy},
    operation::Operation,
    statements::Statements,
};
use crate::sql::{
    database::{Database, SqlError, SqlResult},
    link::{Link, Purpose},
};

/// By table, since several destinations may share one.
#[derive(Default)]
pub(super) struct Expectations(IndexMap<String, Expected>);

struct Expected {
    load: Arc<Load>,
    table: TableSchema,
    /// Empty if the table has none. Rows are then known by their hashes.
    key: Vec<usize>,
    is_key_sensitive: bool,
    /// The column and the value by which a row is known to count, or not to.
    sign: Option<(usize, Value<'static>, bool)>,
    /// Whether a row that no record has is out of place.
    is_owned: bool,
    /// The lists of columns that hashes cover.
    shapes: IndexSet<Vec<usize>>,
    rows: HashMap<Box<[u8]>, Row>,
    comparison: Comparison,
}

struct Row {
    shape: u32,
    hash: u64,
    /// Of equal rows, in a table with no key.
    count: u32,
    /// It need not be there.
    is_optional: bool,
}

fn hash<'a>(values: impl Iterator<Item = Value<'a>>, scratch: &mut Vec<u8>) -> u64 {
    scratch.clear();
    values.for_each(|value| encode(&value, scratch));
    XxHash3_64::oneshot(scratch)
}

fn key_bytes(values: &[Value<'_>]) -> Box<[u8]> {
    let mut bytes = Vec::new();
    Value::List(values.iter().map(canonical).collect()).encode(&mut bytes);
    bytes.into()
}

/// The rows as the table would spell them. Only temporary tables are written, and rolled back.
fn as_stored(
    database: &mut dyn Database,
    load: &Load,
    table: &TableSchema,
    rows: &Batch,
) -> SqlResult<Batch> {
    loop {
        database.begin()?;
        match Statements::of(database, load).as_stored(table, rows, &[]) {
            Err(SqlError::Restart) => {}
            Err(SqlError::Refused(..)) => return database.roll_back().map(|()| rows.clone()),
            stored => return stored.and_then(|stored| database.roll_back().map(|()| stored)),
        }
    }
}

impl Expectations {
    pub(super) fn add(
        &mut self,
        link: &mut Link,
        load: &Arc<Load>,
        admitted: Option<&Admitted>,
        records: &Batch,
        volatile: &[&str],
    ) -> Result<()> {
        let Some(admitted) = admitted else {
            let error =
                RunError::new(format!("there is no table {}, so every record is missing", load.table));
            return if records.is_empty() { Ok(()) } else { Err(error.advise("run the pipeline first")) };
        };
        let table = &admitted.table;
        let expected = self.0.entry(table.name.to_string()).or_insert_with(|| Expected::new(load, admitted));
        expected.is_owned |= !matches!(load.strategy, Strategy::Update | Strategy::Delete);
        if records.is_empty() {
            let source = |index: &usize| records.field(&load.key_source(&table.columns[*index].name)).ok();
            expected.is_key_sensitive |=
                expected.key.iter().filter_map(source).any(|field| field.tag.is_some());
            return Ok(());
        }
        let (slice, _) = load.slice(records, admitted)?;
        let mut rows = slice.inserts;
        if table.columns.iter().any(|column| column.respells) && !rows.is_empty() {
            rows = link.with(Purpose::Read, |database| as_stored(database, load, table, &rows))?;
        }
        // A column that an insert and an update fill differently depends on which of them came last.
        let source = |action, name: &str| match load.mappings.0.get(&action) {
            Some(fields) => fields
                .iter()
                .find(|(target, _)| same_name(target, name))
                .map(|(_, from)| from.name().to_owned()),
            None => Some(name.to_owned()),
        };
        let is_steady = |index: usize, name: &str| {
            let from = source(Action::Insert, name)
                .filter(|from| !load.is_keyed() || source(Action::Update, name).as_ref() == Some(from));
            from.is_some_and(|from| !volatile.iter().any(|field| same_name(field, &from)))
                && !admitted.ignore_changes.iter().any(|ignored| ignored == name)
                && admitted.dimension.as_ref().is_none_or(|dimension| dimension.follows(index))
        };
        let mut fields = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let Some(field) = rows.columns.iter().find(|field| *field.name == column.name) else { continue };
            let is_key = expected.key.contains(&index);
            expected.is_key_sensitive |= is_key && field.tag.is_some();
            if is_steady(index, &column.name) || (is_key && load.is_keyed()) {
                fields.push((index, field));
            } else {
                expected.comparison.left_out.insert(column.name.clone());
            }
        }
        // The database may number the rows itself.
        if expected.rows.is_empty()
            && !expected.key.iter().all(|index| fields.iter().any(|(known, _)| known == index))
        {
            expected.key.clear();
        }
        let (mut scratch, mut shape) = (Vec::new(), Vec::new());
        for (row, operation) in slice.operations.into_iter().enumerate() {
            let given = || fields.iter().filter(|(_, field)| !field.is_absent(row));
            shape.clear();
            shape.extend(given().map(|(index, _)| *index));
            let number = expected
                .shapes
                .get_index_of(&shape)
                .unwrap_or_else(|| expected.shapes.insert_full(shape.clone()).0);
            let hash = hash(given().map(|(_, field)| field.cells().get(row)), &mut scratch);
            let part = |index: &usize| {
                fields
                    .iter()
                    .find(|(known, _)| known == index)
                    .map_or(Value::Null, |(_, field)| field.cells().get(row))
            };
            let key = if expected.key.is_empty() {
                hash.to_le_bytes().into()
            } else {
                key_bytes(&expected.key.iter().map(part).collect::<Vec<_>>())
            };
            expected.apply(
                operation,
                key,
                Row { shape: number as u32, hash, count: 1, is_optional: operation == Operation::Update },
            );
        }
        Ok(())
    }

    pub(super) fn compare(
        self,
        link: &mut Link,
        report: &mut dyn FnMut(Difference<'_>),
    ) -> Result<Vec<Comparison>> {
        self.0.into_values().map(|expected| expected.compare(link, report)).collect()
    }
}

impl Expected {
    fn new(load: &Arc<Load>, admitted: &Admitted) -> Self {
        let table = admitted.table.clone();
        let place = |name: &str| table.columns.iter().position(|column| column.name == name);
        let key = if admitted.key.is_empty() { &table.primary_key } else { &admitted.key };
        let current = admitted
            .dimension
            .as_ref()
            .and_then(|dimension| dimension.current_sign())
            .map(|(name, value)| (name, value, true));
        let live = admitted.marker.as_ref().map(|marker| match marker.is_time {
            true => (marker.column.as_str(), Value::Null, true),
            false => (marker.column.as_str(), marker.deleted.clone(), false),
        });
        Self {
            key: key.iter().filter_map(|name| place(name)).collect(),
            sign: current.or(live).and_then(|(name, value, counts)| Some((place(name)?, value, counts))),
            comparison: Comparison { table: load.location.clone(), ..Comparison::default() },
            load: load.clone(),
            is_key_sensitive: false,
            is_owned: false,
            shapes: IndexSet::new(),
            rows: HashMap::new(),
            table,
        }
    }

    fn apply(&mut self, operation: Operation, key: Box<[u8]>, row: Row) {
        match (operation, self.rows.get_mut(&key)) {
            (Operation::Truncate, _) => self.rows.clear(),
            (_, Some(known)) if self.key.is_empty() => known.count += 1,
            (Operation::Insert | Operation::InsertMissing, Some(_)) => {}
            // It is to be gone, whether or not the table is ours.
            (Operation::Delete | Operation::Rekey, _) => _ = self.rows.insert(key, Row { count: 0, ..row }),
            (_, known) => {
                let is_optional =
                    row.is_optional && known.is_none_or(|known| known.is_optional || known.count == 0);
                self.rows.insert(key, Row { is_optional, ..row });
            }
        }
    }

    fn describe(&self, key: &[u8]) -> String {
        match Value::decode(key) {
            _ if self.key.is_empty() => "(a row; the table has no key)".into(),
            Some(Value::List(values)) if !self.is_key_sensitive => {
                let part = |(index, value): (&usize, Value<'_>)| {
                    format!("{}={}", self.table.columns[*index].name, value.into_text().escape_debug())
                };
                self.key.iter().zip(values).map(part).collect::<Vec<_>>().join(", ")
            }
            _ => "(the key is sensitive)".into(),
        }
    }

    /// What is wrong with a stored row, if anything, and its key.
    fn judge(&mut self, row: &[Value<'_>], scratch: &mut Vec<u8>) -> Option<(Discrepancy, Box<[u8]>)> {
        let mut hash_by = |shape: &[usize]| hash(shape.iter().map(|index| row[*index].borrowed()), scratch);
        let key = match self.key.is_empty() {
            false => key_bytes(&self.key.iter().map(|index| row[*index].borrowed()).collect::<Vec<_>>()),
            true => {
                let mut keys = self.shapes.iter().map(|shape| Box::from(hash_by(shape).to_le_bytes()));
                keys.find(|key| self.rows.get(key).is_some_and(|known| known.count > 0)).unwrap_or_default()
            }
        };
        match self.rows.get_mut(&key) {
            None => self.is_owned.then_some((Discrepancy::Extra, key)),
            Some(Row { count: 0, .. }) => Some((Discrepancy::Extra, key)),
            Some(known) => {
                known.count -= 1;
                let is_equal = known.hash == hash_by(&self.shapes[known.shape as usize]);
                self.comparison.equal += u64::from(is_equal);
                (!is_equal).then_some((Discrepancy::Different, key))
            }
        }
    }

    fn compare(mut self, link: &mut Link, report: &mut dyn FnMut(Difference<'_>)) -> Result<Comparison> {
        let mut note = |this: &mut Self, kind: Discrepancy, key: &[u8]| {
            this.comparison.unequal[kind as usize] += 1;
            report(Difference { table: &this.table.name.to_string(), kind, key: this.describe(key) });
        };
        let (table, load, mut scratch, mut has_begun) =
            (self.table.clone(), self.load.clone(), Vec::new(), false);
        let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        link.with(Purpose::Read, |database| {
            if has_begun {
                return Err(RunError::new(format!("the read of {} broke off", table.name)).into());
            }
            Statements::of(database, &load).scan(&table, &names, &mut |row| {
                has_begun = true;
                let counts = self
                    .sign
                    .as_ref()
                    .is_none_or(|(index, value, counts)| same(&row[*index], value) == *counts);
                if let Some((kind, key)) = counts.then(|| self.judge(row, &mut scratch)).flatten() {
                    note(&mut self, kind, &key);
                }
            })
        })?;
        let mut missing: Vec<_> = std::mem::take(&mut self.rows)
            .into_iter()
            .filter(|(_, row)| row.count > 0 && !row.is_optional)
            .collect();
        missing.sort_by_cached_key(|(key, _)| Some(self.describe(key)).map(|text| (text.len(), text)));
        for (key, row) in missing {
            (0..row.count).for_each(|_| note(&mut self, Discrepancy::Missing, &key));
        }
        Ok(self.comparison)
    }
}
