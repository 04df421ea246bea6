//! The strategies that keep one row for each key, and plain inserts.

use pipeline_api::{Action, Batch, Reason};
use pipeline_data::{Column, ColumnBuilder, Fault, Value, repeat};

use super::{
    admit::{Admitted, Marker},
    changed::{Baseline, StoredValues},
    conform::{fit, moment_for},
    fitting::lacks_a_row,
    hashes::StoredHashes,
    keys::{Groups, same},
    load::{Load, Strategy},
    operation::{Operation, changed_at, cut_to_fit},
    slices::{Slice, only, take, without},
    spellings::Spellings,
    statements::{Statements, columns_named},
    windows::{Applied, Method, Verdict},
};
use crate::sql::database::{SqlError, SqlResult, Violation};

#[derive(Clone, Copy, PartialEq)]
enum Row {
    Absent,
    /// Marked as deleted.
    Buried,
    Present,
    /// Possible where the database doesn't say what a table is unique on.
    Several,
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Delete,
    Insert,
    /// An insert's fields, over a buried row.
    Revive,
    Update,
}

pub(super) struct Keyed<'a> {
    load: &'a Load,
    admitted: &'a Admitted,
    /// Empty for plain inserts, until one is a duplicate. They are then looked up first, which is faster than
    /// having each refused.
    key: &'a [String],
    /// What all of the last window's keys were. The next window's are taken to be the same, unasked, where the
    /// write itself shows that to be wrong.
    guess: Option<Row>,
    may_guess: bool,
}

impl<'a> Keyed<'a> {
    pub(super) fn new(load: &'a Load, admitted: &'a Admitted) -> Self {
        let may_guess = matches!(load.strategy, Strategy::Upsert | Strategy::Update | Strategy::Changes)
            && admitted.marker.is_none()
            && admitted.table.transactional
            && !admitted.table.ignores_duplicates;
        Self {
            load,
            admitted,
            key: if load.is_keyed() { &admitted.key } else { &[] },
            guess: None,
            may_guess,
        }
    }

    fn is_checked_by_the_write(&self, guess: Row, window: &Slice) -> SqlResult<bool> {
        let key = columns_named(&self.admitted.table, self.key.iter())?;
        let values = without(window.updates(), self.key).columns;
        // A match by text must be read, to see how it is spelt.
        Ok(!key.iter().any(|column| column.has_collation())
            && window.operations.iter().all(|operation| *operation == self.load.usual_operation())
            && match guess {
                Row::Present => values.iter().any(|column| column.absent.is_none()),
                _ => self.load.strategy != Strategy::Update,
            })
    }

    /// `wanted` are further columns to read, for `sink`.
    fn look_up(
        &self,
        sql: &mut Statements<'_>,
        keys: &Batch,
        wanted: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> SqlResult<(Vec<Row>, Spellings)> {
        let (mut rows, mut spellings) = (vec![Row::Absent; keys.len()], Spellings::default());
        let marker = self.admitted.marker.as_ref();
        let columns: Vec<&str> =
            wanted.iter().copied().chain(marker.map(|marker| marker.column.as_str())).collect();
        sql.find(&self.admitted.table, keys, &columns, &mut |group, stored| {
            let is_buried = marker.zip(stored.last()).is_some_and(|(marker, value)| {
                if marker.is_time { !value.is_null() } else { same(value, &marker.deleted) }
            });
            rows[group] = match rows[group] {
                Row::Absent if is_buried => Row::Buried,
                Row::Absent => Row::Present,
                _ => Row::Several,
            };
            spellings.note(group, keys, stored);
            sink(group, &stored[self.key.len()..]);
        })?;
        Ok((rows, spellings))
    }

    /// What marks each of these rows as deleted. A time is that of the change, where its log gives one.
    fn marks(&self, marker: &Marker, rows: &Batch) -> SqlResult<Column> {
        let name = marker.column.as_str();
        if !marker.is_time {
            return Ok(Column::new(name, repeat(&marker.deleted, rows.len())));
        }
        let column = self.admitted.table.column("soft_delete", name)?;
        let mark = |row| match changed_at(rows, row) {
            Some(time) => moment_for(column, cut_to_fit(time, column)),
            None => marker.deleted.clone(),
        };
        let fitted = fit(&ColumnBuilder::collect(None, (0..rows.len()).map(mark)), column);
        match fitted.failures.into_iter().next() {
            Some(failure) => Err(SqlError::Refused(failure.fault, Some(name.into()))),
            None => Ok(Column::new(name, fitted.values)),
        }
    }

    /// Runs one kind of write for some of the window's records. False if it didn't reach each one's row.
    fn write(
        &self,
        sql: &mut Statements<'_>,
        window: &Slice,
        write: Write,
        records: &[usize],
    ) -> SqlResult<bool> {
        let table = &self.admitted.table;
        let rows = take(if write == Write::Update { window.updates() } else { &window.inserts }, records)?;
        let keys = only(&rows, self.key);
        let reached = match (write, &self.admitted.marker) {
            (Write::Insert, _) => return sql.insert(table, &rows).map(|()| true),
            (Write::Delete, None) => sql.delete(table, &keys)?,
            (Write::Delete, Some(marker)) => {
                sql.update(table, &keys, &keys.with_columns(vec![self.marks(marker, &rows)?]), None)?
            }
            (Write::Revive | Write::Update, _) => {
                sql.update(table, &keys, &without(&rows, self.key), None)?
            }
        };
        Ok(reached == records.len() as u64)
    }

    /// What a record does to its key's row, and what the row is then.
    fn decide(&self, operation: Operation, row: Row) -> (Verdict, Option<(Write, Row)>) {
        let insert = if row == Row::Buried { Write::Revive } else { Write::Insert };
        let deleted = if self.admitted.marker.is_some() { Row::Buried } else { Row::Absent };
        match (operation, row == Row::Present) {
            _ if row == Row::Several => {
                (Verdict::refused("ambiguous_key", "the table has several rows with this key", None), None)
            }
            (Operation::Insert, true) => {
                (Verdict::Refused(Box::new(Reason::new(Violation::Duplicate.fault("its key"), None))), None)
            }
            (Operation::Insert | Operation::Upsert | Operation::InsertMissing, false) => {
                (Verdict::INSERTED, Some((insert, Row::Present)))
            }
            (Operation::Update | Operation::Upsert | Operation::Change, true) => {
                (Verdict::UPDATED, Some((Write::Update, Row::Present)))
            }
            (Operation::Delete | Operation::Rekey, true) => {
                (Verdict::DELETED, Some((Write::Delete, deleted)))
            }
            (Operation::Update, false) => (Verdict::Did(Action::Skip, Some("no row to update")), None),
            (Operation::Delete | Operation::Rekey, false) => {
                (Verdict::Did(Action::Skip, Some("no row to delete")), None)
            }
            (Operation::Change, false) => (lacks_a_row(), None),
            (Operation::InsertMissing, true)
            | (Operation::Skip | Operation::Error | Operation::Truncate, _) => (Verdict::SKIPPED, None),
        }
    }
}

/// Writes in rounds, each of which has a key at most once.
#[derive(Default)]
struct Rounds {
    /// Each write's round, kind and record.
    writes: Vec<(usize, Write, usize)>,
    /// By key, its latest write.
    latest: Vec<Option<usize>>,
}

impl Rounds {
    /// An update takes the place of one just before it that it overwrites, or a busy key would need many rounds.
    fn add(&mut self, group: usize, write: Write, record: usize, updates: &Batch) {
        let overwrites = |earlier| {
            updates.columns.iter().all(|column| column.is_absent(earlier) || !column.is_absent(record))
        };
        match self.latest[group].map(|index| &mut self.writes[index]) {
            Some((_, Write::Update, earlier)) if write == Write::Update && overwrites(*earlier) => {
                *earlier = record
            }
            previous => {
                let round = previous.map_or(0, |(round, ..)| *round + 1);
                self.latest[group] = Some(self.writes.len());
                self.writes.push((round, write, record));
            }
        }
    }

    fn in_order(mut self) -> Vec<(Write, Vec<usize>)> {
        self.writes.sort_unstable_by_key(|(round, write, record)| (*round, *write as u8, *record));
        let batches = self.writes.chunk_by(|left, right| (left.0, left.1) == (right.0, right.1));
        batches.map(|batch| (batch[0].1, batch.iter().map(|(.., record)| *record).collect())).collect()
    }
}

impl Method for Keyed<'_> {
    fn apply(&mut self, sql: &mut Statements<'_>, window: &Slice) -> SqlResult<Option<Applied>> {
        let Admitted { table, compared, .. } = self.admitted;
        let all_keys = only(&window.inserts, self.key);
        // An insert may leave its primary key to the database.
        let is_keyless = all_keys.columns.iter().any(|column| column.values.logical_null_count() > 0);
        if self.key.is_empty() || all_keys.columns.len() < self.key.len() || is_keyless {
            sql.insert(table, &window.inserts)?;
            return Ok(Some(Applied {
                verdicts: vec![Verdict::INSERTED; window.len()],
                keys: all_keys,
                respelt: 0,
            }));
        }
        let groups = Groups::new(&all_keys, false);
        let keys = take(&all_keys, &groups.first_rows)?;
        if !sql.are_distinct(table, &keys)? {
            return Ok(None);
        }
        if let Some(guess) = self.guess
            && !self.is_checked_by_the_write(guess, window)?
        {
            self.guess = None;
        }
        let is_diff = self.load.strategy == Strategy::Diff;
        let mut values =
            is_diff.then(|| StoredValues::new(sql, self.admitted, window, groups.count())).transpose()?;
        let (mut rows, spellings) = match (self.guess, &mut values) {
            (Some(guess), _) => (vec![guess; groups.count()], Spellings::default()),
            (None, Some(values)) if compared.is_none() => {
                let names = values.names();
                self.look_up(
                    sql,
                    &keys,
                    &names.iter().map(|name| &**name).collect::<Vec<_>>(),
                    &mut |group, row| values.found(group, row),
                )?
            }
            _ => self.look_up(sql, &keys, &[], &mut |_, _| ())?,
        };
        let uniform = rows.first().copied().filter(|first| rows.iter().all(|row| row == first));
        let keys = spellings.apply(&keys);
        let mut baseline: Option<Box<dyn Baseline>> = match values {
            Some(mut values) => {
                compared.iter().try_for_each(|other| values.read_from(sql, other, &keys))?;
                Some(Box::new(values))
            }
            None if self.load.strategy == Strategy::CdcHash => {
                Some(Box::new(StoredHashes::read(sql, self.admitted, window, &keys)?))
            }
            None => None,
        };

        let mut rounds = Rounds { latest: vec![None; groups.count()], ..Rounds::default() };
        let mut verdicts = Vec::with_capacity(window.len());
        for (record, (&group, &operation)) in groups.of_row.iter().zip(&window.operations).enumerate() {
            let compares = baseline.as_mut().filter(|_| operation != Operation::Delete);
            let is_known = compares.is_some_and(|baseline| !baseline.take_in(group, record));
            if is_known && (rows[group] == Row::Present || compared.is_some()) {
                verdicts.push(Verdict::SKIPPED);
                continue;
            }
            let (verdict, change) = self.decide(operation, rows[group]);
            if let Some((write, row)) = change {
                rounds.add(group, write, record, window.updates());
                rows[group] = row;
            }
            verdicts.push(verdict);
        }
        for (write, records) in rounds.in_order() {
            if !self.write(sql, window, write, &records)? {
                return Ok(None);
            }
        }
        baseline.iter().try_for_each(|baseline| baseline.save(sql))?;
        // Only a join with a staging table is sure to count the rows that it reached.
        self.guess =
            uniform.filter(|_| self.may_guess && table.lists_keys && sql.database.limits().has_staging);
        Ok(Some(Applied { verdicts, respelt: spellings.rows(&groups), keys }))
    }

    fn reconsiders(&mut self, fault: Option<&Fault>) -> bool {
        self.may_guess = false;
        if self.guess.take().is_some() {
            return true;
        }
        let primary_key = &self.admitted.table.primary_key;
        let starts_looking = self.key.is_empty()
            && !primary_key.is_empty()
            && fault.is_some_and(|fault| fault.code() == Violation::DUPLICATE_CODE);
        if starts_looking {
            self.key = primary_key;
        }
        starts_looking
    }
}
