//! Slowly changing dimensions. A key's versions are read, changed in memory record by record, and written back.

mod history;
mod replay;
mod roles;

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Action, Batch};
use pipeline_data::{Column, ColumnBuilder, Value};
use pipeline_table::schema::{ColumnSchema, Filling};

use self::history::{History, Input, Record, Row};
use super::{
    admit::Admitted,
    conform::fit,
    keys::Groups,
    load::Load,
    operation::changed_at,
    slices::{Slice, only, take},
    spellings::Spellings,
    statements::Statements,
    windows::{Applied, Method, Verdict},
};
use crate::sql::{
    database::{SqlError, SqlResult},
    dialect::Savepoint,
};

pub(super) use self::roles::{Dimension, RoleSettings, Roles, Scope};

pub(super) struct Versioner<'a> {
    admitted: &'a Admitted,
    dimension: &'a Dimension,
    input: Input,
    /// In a full read, the positions of the slice's records that are the last of their keys.
    last_records: Arc<HashSet<u64>>,
    /// Once it is known, where the database doesn't number the rows itself.
    last_surrogate: Option<i64>,
}

/// A window's records, and the histories of their keys.
struct Reading<'a> {
    window: Slice,
    groups: Groups,
    keys: Batch,
    spellings: Spellings,
    histories: Vec<History<'a>>,
}

impl<'a> Versioner<'a> {
    pub(super) fn new(
        load: &'a Load,
        admitted: &'a Admitted,
        dimension: &'a Dimension,
        is_full_read: bool,
    ) -> Self {
        let input = match is_full_read {
            true if load.delete_missing => Input::Snapshot,
            true => Input::Full,
            false => Input::Incremental,
        };
        Self { admitted, dimension, input, last_records: Arc::default(), last_surrogate: None }
    }

    fn read(&self, sql: &mut Statements<'_>, window: &Slice) -> SqlResult<Reading<'a>> {
        let Admitted { table, key, .. } = self.admitted;
        let all_keys = only(&window.inserts, key);
        let groups = Groups::new(&all_keys, false);
        let (keys, mut spellings) = (take(&all_keys, &groups.first_rows)?, Spellings::default());
        let mut versions: Vec<Vec<Row>> = vec![Vec::new(); groups.count()];
        let wanted: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        sql.find(table, &keys, &wanted, &mut |group, row| {
            spellings.note(group, &keys, row);
            versions[group]
                .push(row[key.len()..].iter().map(|value| Some(value.clone().into_owned())).collect());
        })?;
        let mut window = window.clone();
        for rows in window.images_mut() {
            *rows = sql.as_stored(table, rows, key)?;
        }
        let histories = versions.into_iter().map(|versions| History::new(self.dimension, versions)).collect();
        Ok(Reading { window, groups, keys: spellings.apply(&keys), spellings, histories })
    }

    /// The window's records, each made when it is asked for.
    fn records<'w>(&self, window: &'w Slice) -> impl Fn(usize) -> Record<'w> + use<'w, 'a> {
        let columns = &self.admitted.table.columns;
        let fields = |batch: &'w Batch| -> Vec<Option<&'w Column>> {
            columns
                .iter()
                .map(|column| batch.columns.iter().find(|field| *field.name == column.name))
                .collect()
        };
        let (dimension, inserts, updates) =
            (self.dimension, fields(&window.inserts), window.updates.as_ref().map(fields));
        let (input, last_records) = (self.input, self.last_records.clone());
        move |row| {
            let values = |fields: &Vec<Option<&'w Column>>| -> Vec<Option<Value<'w>>> {
                fields
                    .iter()
                    .map(|field| {
                        field.filter(|field| !field.is_absent(row)).map(|field| field.cells().get(row))
                    })
                    .collect()
            };
            let inserted = values(&inserts);
            let is_dated = dimension.effective.is_some_and(|effective| inserts[effective].is_some());
            let time = dimension.time(&inserted, dimension.effective);
            Record {
                operation: window.operations[row],
                is_dated,
                input,
                is_last: last_records.contains(&window.inserts.positions()[row]),
                time,
                now: changed_at(&window.inserts, row).unwrap_or(dimension.started),
                updated: updates.as_ref().map(values),
                inserted,
            }
        }
    }

    /// Rows of the table as a batch, in which `None` is absent.
    fn batch(&self, rows: &[&Row]) -> SqlResult<Batch> {
        let column = |(index, column): (usize, &ColumnSchema)| {
            let values = rows.iter().map(|row| row[index].as_ref().map_or(Value::Null, Value::borrowed));
            let fitted = fit(&ColumnBuilder::collect(None, values), column);
            match fitted.failures.into_iter().next() {
                Some(failure) => Err(SqlError::Refused(failure.fault, Some(column.name.clone()))),
                None => Ok(Column::new(column.name.as_str(), fitted.values)
                    .with_absent(rows.iter().map(|row| row[index].is_none()).collect())),
            }
        };
        let used = self
            .admitted
            .table
            .columns
            .iter()
            .enumerate()
            .filter(|(index, _)| rows.iter().any(|row| row[*index].is_some()));
        Ok(Batch::new(used.map(column).collect::<SqlResult<_>>()?, Arc::default(), vec![0; rows.len()]))
    }

    /// Each change is an address and new values. False unless they reach `expected` rows.
    fn update(
        &self,
        sql: &mut Statements<'_>,
        changes: &[(Row, Row)],
        open: Option<&str>,
        expected: usize,
    ) -> SqlResult<bool> {
        let (addresses, values): (Vec<&Row>, Vec<&Row>) =
            changes.iter().map(|(address, values)| (address, values)).unzip();
        Ok(sql.update(&self.admitted.table, &self.batch(&addresses)?, &self.batch(&values)?, open)?
            == expected as u64)
    }

    /// `versions` are in the order in which they are to be numbered.
    fn insert(&mut self, sql: &mut Statements<'_>, mut versions: Vec<Row>) -> SqlResult<()> {
        let table = &self.admitted.table;
        let ours = self
            .dimension
            .surrogate
            .filter(|index| table.columns[*index].filling == Filling::Null && !versions.is_empty());
        let mut last = self.last_surrogate;
        if let Some(index) = ours {
            let highest = last.map_or_else(|| sql.highest(table, &table.columns[index].name), Ok)?;
            versions
                .iter_mut()
                .zip(1..)
                .for_each(|(version, step)| version[index] = Some(highest.saturating_add(step).into()));
            last = Some(highest.saturating_add(versions.len() as i64));
        }
        sql.insert(table, &self.batch(&versions.iter().collect::<Vec<_>>())?)?;
        self.last_surrogate = last;
        Ok(())
    }

    /// The records of keys with several that the table has taken in before, by their place in the slice.
    fn replayed(&self, sql: &mut Statements<'_>, slice: &Slice) -> SqlResult<Vec<(usize, Verdict)>> {
        let members = Groups::new(&only(&slice.inserts, &self.admitted.key), true).members();
        let mut pending = vec![members.into_iter().filter(|rows| rows.len() > 1).collect::<Vec<_>>()];
        let mut settled = Vec::new();
        while let Some(mut keys) = pending.pop() {
            let rows = keys.concat();
            if rows.is_empty() {
                continue;
            }
            sql.database.savepoint(Savepoint::Set)?;
            match self.read(sql, &slice.take(&rows)?) {
                Ok(Reading { window, groups, keys, histories, .. }) => {
                    // Keys that the table spells alike are one.
                    let (record, spelt) = (self.records(&window), Groups::new(&keys, false));
                    let of_row = groups.of_row.iter().map(|group| spelt.of_row[*group]).collect();
                    let merged = Groups { of_row, first_rows: spelt.first_rows };
                    for (history, members) in
                        merged.first_rows.iter().map(|group| &histories[*group]).zip(merged.members())
                    {
                        let verdicts =
                            history.replayed(&members.iter().map(|row| record(*row)).collect::<Vec<_>>());
                        settled.extend(members.iter().map(|row| rows[*row]).zip(verdicts));
                    }
                }
                // A key with a value that the database refuses is left to be applied record by record.
                Err(SqlError::Refused(..)) if sql.database.savepoint(Savepoint::RollBack)? => {
                    if keys.len() > 1 {
                        pending.extend([keys.split_off(keys.len() / 2), keys]);
                    }
                }
                Err(error) => return Err(error),
            }
            sql.database.savepoint(Savepoint::Release)?;
        }
        Ok(settled)
    }
}

impl Method for Versioner<'_> {
    fn arrange(&mut self, sql: &mut Statements<'_>, slice: &mut Slice) -> SqlResult<Vec<(u64, Verdict)>> {
        let (mut order, mut settled): (Vec<usize>, _) = ((0..slice.len()).collect(), Vec::new());
        let (record, keys) = (self.records(slice), only(&slice.inserts, &self.admitted.key));
        let groups = Groups::new(&keys, false);
        if slice.len() > 0 && record(0).is_dated {
            // A delete without a time stays after the record that it followed.
            let mut latest = vec![None; groups.count()];
            let time = |(row, &group): (usize, &usize)| {
                latest[group] = record(row).time.or(latest[group]);
                latest[group]
            };
            let times: Vec<_> = groups.of_row.iter().enumerate().map(time).collect();
            order.sort_by_key(|row| times[*row]);
        } else if self.input != Input::Incremental {
            settled = self.replayed(sql, slice)?;
            settled.sort_by_key(|(row, _)| *row);
            order.retain(|row| settled.binary_search_by_key(row, |(row, _)| *row).is_err());
        }
        drop(record);
        if self.input != Input::Incremental {
            // So that one window sees all of a key's records, and can tell that together they change nothing.
            let folded = Groups::new(&keys, true);
            order.sort_by_key(|row| folded.of_row[*row]);
            let mut last = vec![None; groups.count()];
            order.iter().for_each(|row| last[groups.of_row[*row]] = Some(keys.positions()[*row]));
            self.last_records = Arc::new(last.into_iter().flatten().collect());
        }
        let settled =
            settled.into_iter().map(|(row, verdict)| (slice.inserts.positions()[row], verdict)).collect();
        *slice = slice.take(&order)?;
        Ok(settled)
    }

    fn is_good_end(&self, position: u64) -> bool {
        self.input == Input::Incremental || self.last_records.contains(&position)
    }

    fn apply(&mut self, sql: &mut Statements<'_>, window: &Slice) -> SqlResult<Option<Applied>> {
        let Reading { window, groups, keys, spellings, mut histories } = self.read(sql, window)?;
        if !sql.are_distinct(&self.admitted.table, &keys)? {
            return Ok(None);
        }
        let (record, mut verdicts) = (self.records(&window), vec![Verdict::SKIPPED; window.len()]);
        let (mut everywhere, mut reached, mut current, mut added) = (Vec::new(), 0, Vec::new(), Vec::new());
        for (history, members) in histories.iter_mut().zip(groups.members()) {
            for &row in &members {
                verdicts[row] = history.apply(&record(row), row);
            }
            let changes = history.changes();
            if changes.is_empty() {
                for &row in &members {
                    if matches!(verdicts[row], Verdict::Did(Action::Update, _)) {
                        verdicts[row] = Verdict::SKIPPED;
                    }
                }
            }
            reached += changes.everywhere.as_ref().map_or(0, |_| history.stored_versions());
            everywhere.extend(changes.everywhere);
            current.extend(changes.current);
            added.extend(changes.added);
        }
        let open = self.dimension.expiration.map(|index| self.admitted.table.columns[index].name.as_str());
        if !self.update(sql, &everywhere, None, reached)?
            || !self.update(sql, &current, open, current.len())?
        {
            return Ok(None);
        }
        added.sort_by_key(|(record, _)| *record);
        self.insert(sql, added.into_iter().map(|(_, version)| version).collect())?;
        Ok(Some(Applied { verdicts, respelt: spellings.rows(&groups), keys }))
    }
}
