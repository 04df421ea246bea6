//! Applies records under the strategies that keep one row for each key, and under plain inserts.

mod baseline;
mod decision;
mod guesses;
pub(super) mod hashes;

use std::collections::HashMap;

use pipeline_api::{Batch, Result};
use pipeline_data::{Column, ColumnBuilder, Fault, Type, Value, repeat};

use self::{
    baseline::{Baseline, StoredValues},
    decision::{RowState, RowWrite, WriteQueue, decide},
    guesses::Guesses,
    hashes::StoredHashes,
};
use super::{AppliedWindow, collation::CollationMatches, convert_or_refuse};
use crate::{
    conversion::{time_for_column, truncate_time},
    load::{Load, ResolvedTable},
    operation::{Operation, changed_at},
    rows::{KeyGroups, RowBatch, Verdict, Violation, same_value, select_columns, take_rows, without_columns},
    store::{RowWriter, StoreError},
    strategy::{DeleteMarker, Strategy},
};

pub struct KeyedApplier<'a> {
    load: &'a Load,
    resolved: &'a ResolvedTable,
    /// Empty for plain inserts, until the table refuses one as a duplicate. From then on their keys are looked up
    /// first, which is faster than having each duplicate refused.
    key: &'a [String],
    guesses: Guesses,
}

impl<'a> KeyedApplier<'a> {
    pub fn new(load: &'a Load, resolved: &'a ResolvedTable) -> Self {
        Self {
            load,
            resolved,
            key: if load.strategy.is_keyed() { &resolved.key } else { &[] },
            guesses: Guesses::new(load, resolved),
        }
    }

    /// Gives the state of each key's row, and reads those for which there is no guess. `wanted` are further columns to
    /// read, which are passed to `sink`.
    fn look_up<S: RowWriter>(
        &self,
        store: &mut S,
        keys: &Batch,
        guesses: &[Option<RowState>],
        wanted: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> Result<(Vec<RowState>, CollationMatches), S::Error> {
        let mut rows: Vec<RowState> = guesses.iter().map(|guess| guess.unwrap_or(RowState::Absent)).collect();
        let unknown: Vec<usize> = (0..keys.len()).filter(|group| guesses[*group].is_none()).collect();
        let mut collation_matches = CollationMatches::default();
        if unknown.is_empty() {
            return Ok((rows, collation_matches));
        }
        let marker = self.resolved.marker.as_ref();
        let columns: Vec<&str> =
            wanted.iter().copied().chain(marker.map(|marker| marker.column.as_str())).collect();
        store.find(&self.resolved.table, &take_rows(keys, &unknown)?, &columns, &mut |index, stored| {
            let group = unknown[index];
            let is_soft_deleted = marker.zip(stored.last()).is_some_and(|(marker, value)| {
                if marker.is_time { !value.is_null() } else { same_value(value, &marker.deleted) }
            });
            rows[group] = match rows[group] {
                RowState::Absent if is_soft_deleted => RowState::SoftDeleted,
                RowState::Absent => RowState::Present,
                _ => RowState::Several,
            };
            collation_matches.note(group, keys, stored);
            sink(group, &stored[self.key.len()..]);
        })?;
        Ok((rows, collation_matches))
    }

    /// The marker's value for each of these deleted rows. A time is that of the change, where the change log gives one.
    /// Otherwise a row that was marked before the window keeps the time that `marked_at` gives, since nobody has seen it
    /// live in between, and its records may only have come again.
    fn marker_values<'v, E: StoreError>(
        &self,
        marker: &DeleteMarker,
        rows: &Batch,
        marked_at: impl Fn(usize) -> Option<&'v Value<'static>>,
    ) -> Result<Column, E> {
        let name = marker.column.as_str();
        if !marker.is_time {
            return Ok(Column::new(name, repeat(&marker.deleted, rows.len())));
        }
        let column = self.resolved.table.column("soft_delete", name)?;
        let value = |row| match changed_at(rows, row) {
            Some(time) => time_for_column(column, truncate_time(time, column)),
            None => marked_at(row).map_or_else(|| marker.deleted.clone(), Value::clone),
        };
        convert_or_refuse(&ColumnBuilder::collect(None, (0..rows.len()).map(value)), column)
    }

    /// Makes one kind of write for some of the window's records. Returns false unless it changed exactly one row for
    /// each.
    fn write<'v, S: RowWriter>(
        &self,
        store: &mut S,
        window: &RowBatch,
        write: RowWrite,
        records: &[usize],
        marked_at: impl Fn(usize) -> Option<&'v Value<'static>>,
    ) -> Result<bool, S::Error> {
        let table = &self.resolved.table;
        let rows =
            take_rows(if write == RowWrite::Update { window.updates() } else { &window.inserts }, records)?;
        let keys = select_columns(&rows, self.key);
        let reached = match (write, &self.resolved.marker) {
            (RowWrite::Insert, _) => return store.insert(table, &rows).map(|()| true),
            (RowWrite::Delete, None) => store.delete(table, &keys)?,
            (RowWrite::Delete, Some(marker)) => store.update(
                table,
                &keys,
                &keys.with_columns(vec![
                    self.marker_values::<S::Error>(marker, &rows, |row| marked_at(records[row]))?,
                ]),
                None,
            )?,
            (RowWrite::Restore | RowWrite::Update, _) => {
                store.update(table, &keys, &without_columns(&rows, self.key), None)?
            }
        };
        Ok(reached == records.len() as u64)
    }

    pub fn apply<S: RowWriter>(
        &mut self,
        store: &mut S,
        window: &RowBatch,
    ) -> Result<Option<AppliedWindow>, S::Error> {
        let ResolvedTable { table, compared, .. } = self.resolved;
        let all_keys = select_columns(&window.inserts, self.key);
        // An insert may leave its primary key to the database.
        let is_keyless = all_keys.columns.iter().any(|column| column.values.logical_null_count() > 0);
        if self.key.is_empty() || all_keys.columns.len() < self.key.len() || is_keyless {
            store.insert(table, &window.inserts)?;
            return Ok(Some(AppliedWindow {
                verdicts: vec![Verdict::INSERTED; window.len()],
                keys: all_keys,
                inexact_matches: 0,
            }));
        }
        let groups = KeyGroups::new(&all_keys, false);
        let keys = take_rows(&all_keys, &groups.first_rows)?;
        if !store.are_distinct(table, &keys)? {
            return Ok(None);
        }
        let guesses = self.guesses.of(window, self.key, &groups.first_rows, store.counts_exactly());
        let is_diff = matches!(self.load.strategy, Strategy::Diff { .. });
        let mut values =
            is_diff.then(|| StoredValues::new(store, self.resolved, window, groups.count())).transpose()?;
        let mut marks = HashMap::new();
        let (rows, collation_matches) = match &mut values {
            Some(values) if compared.is_none() => {
                let names = values.names();
                self.look_up(
                    store,
                    &keys,
                    &guesses,
                    &names.iter().map(|name| &**name).collect::<Vec<_>>(),
                    &mut |group, row| values.found(group, row),
                )?
            }
            _ => self.look_up(store, &keys, &guesses, &[], &mut |group, marker| {
                let time = marker.last().filter(|mark| mark.scalar_type().is_some_and(Type::is_temporal));
                marks.extend(time.map(|time| (group, time.clone().into_owned())));
            })?,
        };
        self.guesses.learn(window, &groups.first_rows, &rows);
        let keys = collation_matches.apply(&keys);
        let mut baseline = match values {
            Some(mut values) => {
                if let Some(other) = compared {
                    values.read_from(store, other, &keys)?;
                }
                Some(Baseline::Values(values))
            }
            None if matches!(self.load.strategy, Strategy::CdcHash { .. }) => {
                Some(Baseline::Hashes(StoredHashes::read(store, self.resolved, window, &keys)?))
            }
            None => None,
        };

        let (verdicts, queue) = self.plan(window, &groups, rows, baseline.as_mut());
        for (write, records) in queue.in_order() {
            if !self.write(store, window, write, &records, |record| marks.get(&groups.of_row[record]))? {
                return Ok(None);
            }
        }
        if let Some(Baseline::Hashes(hashes)) = &baseline {
            hashes.save(store)?;
        }
        Ok(Some(AppliedWindow { verdicts, inexact_matches: collation_matches.rows(&groups), keys }))
    }

    /// Decides each record of the window in turn. `rows` has the state of each key's row before the window.
    fn plan(
        &self,
        window: &RowBatch,
        groups: &KeyGroups,
        mut rows: Vec<RowState>,
        mut baseline: Option<&mut Baseline>,
    ) -> (Vec<Verdict>, WriteQueue) {
        let ResolvedTable { compared, marker, .. } = self.resolved;
        let mut queue = WriteQueue::new(groups.count());
        let mut verdicts = Vec::with_capacity(window.len());
        for (record, (&group, &operation)) in groups.of_row.iter().zip(&window.operations).enumerate() {
            let is_unchanged = operation != Operation::Delete
                && baseline.as_mut().is_some_and(|baseline| !baseline.advance(group, record));
            if is_unchanged && (rows[group] == RowState::Present || compared.is_some()) {
                verdicts.push(Verdict::SKIPPED);
                continue;
            }
            let (verdict, change) = decide(operation, rows[group], marker.is_some());
            if let Some((write, row)) = change {
                queue.add(group, write, record, window.updates());
                rows[group] = row;
            }
            verdicts.push(verdict);
        }
        (verdicts, queue)
    }

    /// Stops guessing, or makes plain inserts look their keys up. Returns whether either is a change.
    pub fn fall_back(&mut self, fault: Option<&Fault>) -> bool {
        if self.guesses.stop() {
            return true;
        }
        let primary_key = &self.resolved.table.primary_key;
        let starts_looking = self.key.is_empty()
            && !primary_key.is_empty()
            && fault.is_some_and(|fault| fault.code() == Violation::DUPLICATE_CODE);
        if starts_looking {
            self.key = primary_key;
        }
        starts_looking
    }
}
