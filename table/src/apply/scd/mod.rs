//! Slowly changing dimensions. A key's versions are read, changed in memory record by record, and written back.

mod changes;
mod history;
mod record;
mod repeats;
mod timeline;
pub(super) mod times;
mod version;
mod write;

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Action, Batch, Result};
use pipeline_data::{Column, Value};

use self::{
    history::History,
    record::{DimensionRecord, InputKind, Row},
    times::StoredTimes,
};
use super::{AppliedWindow, collation::CollationMatches};
use crate::{
    load::{Load, ResolvedTable},
    operation::{changed_at, is_reloaded},
    rows::{KeyGroups, RowBatch, Verdict, select_columns, take_rows},
    store::RowWriter,
    strategy::Dimension,
};

pub struct DimensionApplier<'a> {
    resolved: &'a ResolvedTable,
    dimension: &'a Dimension,
    input: InputKind,
    /// In a full read, the positions of the row batch's records that are the last of their keys.
    last_records: Arc<HashSet<u64>>,
    /// The highest surrogate key so far, once it has been read. Used where the database doesn't number the rows itself.
    last_surrogate: Option<i64>,
}

/// A window's records, and the histories of their keys.
struct WindowHistories<'a> {
    window: RowBatch,
    groups: KeyGroups,
    keys: Batch,
    collation_matches: CollationMatches,
    histories: Vec<History<'a>>,
    /// Set if the dimension has a table of times.
    times: Option<StoredTimes<'a>>,
}

impl<'a> DimensionApplier<'a> {
    pub fn new(
        load: &'a Load,
        resolved: &'a ResolvedTable,
        dimension: &'a Dimension,
        is_full_read: bool,
    ) -> Self {
        let input = if !is_full_read {
            InputKind::Incremental
        } else if load.strategy.deletes_missing() {
            InputKind::Snapshot
        } else {
            InputKind::Full
        };
        Self { resolved, dimension, input, last_records: Arc::default(), last_surrogate: None }
    }

    fn read<S: RowWriter>(&self, store: &mut S, window: &RowBatch) -> Result<WindowHistories<'a>, S::Error> {
        let ResolvedTable { table, key, .. } = self.resolved;
        let all_keys = select_columns(&window.inserts, key);
        let groups = KeyGroups::new(&all_keys, false);
        let (keys, mut collation_matches) =
            (take_rows(&all_keys, &groups.first_rows)?, CollationMatches::default());
        let mut versions: Vec<Vec<Row>> = vec![Vec::new(); groups.count()];
        let wanted: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        store.find(table, &keys, &wanted, &mut |group, row| {
            collation_matches.note(group, &keys, row);
            versions[group]
                .push(row[key.len()..].iter().map(|value| Some(value.clone().into_owned())).collect());
        })?;
        let mut window = window.clone();
        for rows in window.forms_mut() {
            *rows = store.as_stored(table, rows, key)?;
        }
        let keys = collation_matches.apply(&keys);
        let mut times = None;
        if let Some(times_table) = &self.dimension.times_table {
            let stored_keys = store.as_stored(table, &keys, &[])?;
            times = Some(StoredTimes::read(store, times_table, &stored_keys)?);
        }
        let history = |(group, rows): (usize, Vec<Row>)| {
            let known = times.as_ref().and_then(|times: &StoredTimes<'_>| Option::clone(&times.rows[group]));
            History::new(self.dimension, rows, known.unwrap_or_default())
        };
        let histories = versions.into_iter().enumerate().map(history).collect();
        Ok(WindowHistories { window, groups, keys, collation_matches, histories, times })
    }

    /// Returns a function from a row of the window to its record, so that only the records in use take memory.
    fn records<'w>(&self, window: &'w RowBatch) -> impl Fn(usize) -> DimensionRecord<'w> + use<'w, 'a> {
        let columns = &self.resolved.table.columns;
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
            DimensionRecord {
                operation: window.operations[row],
                is_dated,
                input,
                is_last: last_records.contains(&window.inserts.positions()[row]),
                is_sparse: window.inserts.is_sparse,
                is_reloaded: is_reloaded(&window.inserts, row) == Some(true),
                time,
                now: changed_at(&window.inserts, row).unwrap_or(dimension.started),
                updated: updates.as_ref().map(values),
                inserted,
            }
        }
    }

    /// Finds the records that an earlier run has applied, among the keys that have several. Returns each one's index in
    /// the row batch, and its verdict.
    fn already_applied<S: RowWriter>(
        &self,
        store: &mut S,
        row_batch: &RowBatch,
    ) -> Result<Vec<(usize, Verdict)>, S::Error> {
        let mut members =
            KeyGroups::new(&select_columns(&row_batch.inserts, &self.resolved.key), true).members();
        members
            .iter_mut()
            .for_each(|rows| rows.retain(|row| is_reloaded(&row_batch.inserts, *row) != Some(false)));
        let mut pending = vec![members.into_iter().filter(|rows| rows.len() > 1).collect::<Vec<_>>()];
        let mut settled = Vec::new();
        while let Some(mut keys) = pending.pop() {
            let rows = keys.concat();
            if rows.is_empty() {
                continue;
            }
            let repeated = row_batch.take(&rows)?;
            match store.undo_if_refused(|store| self.read(store, &repeated))? {
                Some(WindowHistories { window, groups, keys, histories, .. }) => {
                    // Keys that match the same stored key are one key.
                    let (record, spelt) = (self.records(&window), KeyGroups::new(&keys, false));
                    let of_row = groups.of_row.iter().map(|group| spelt.of_row[*group]).collect();
                    let merged = KeyGroups { of_row, first_rows: spelt.first_rows };
                    for (history, members) in
                        merged.first_rows.iter().map(|group| &histories[*group]).zip(merged.members())
                    {
                        let verdicts = history
                            .already_applied(&members.iter().map(|row| record(*row)).collect::<Vec<_>>());
                        settled.extend(members.iter().map(|row| rows[*row]).zip(verdicts));
                    }
                }
                // The database has refused some value. The keys are halved until its key stands alone, and that key's
                // records are left to be applied one by one.
                None if keys.len() > 1 => pending.extend([keys.split_off(keys.len() / 2), keys]),
                None => {}
            }
        }
        Ok(settled)
    }

    pub fn arrange<S: RowWriter>(
        &mut self,
        store: &mut S,
        row_batch: &mut RowBatch,
    ) -> Result<Vec<(u64, Verdict)>, S::Error> {
        let (mut order, mut settled): (Vec<usize>, _) = ((0..row_batch.len()).collect(), Vec::new());
        let (record, keys) =
            (self.records(row_batch), select_columns(&row_batch.inserts, &self.resolved.key));
        let groups = KeyGroups::new(&keys, false);
        if !row_batch.is_empty() && record(0).is_dated {
            // A delete without a time stays after the record that it followed.
            let mut latest = vec![None; groups.count()];
            let time = |(row, &group): (usize, &usize)| {
                latest[group] = record(row).time.or(latest[group]);
                latest[group]
            };
            let times: Vec<_> = groups.of_row.iter().enumerate().map(time).collect();
            order.sort_by_key(|row| times[*row]);
        } else if self.input != InputKind::Incremental {
            settled = self.already_applied(store, row_batch)?;
            settled.sort_by_key(|(row, _)| *row);
            order.retain(|row| settled.binary_search_by_key(row, |(row, _)| *row).is_err());
        }
        drop(record);
        if self.input != InputKind::Incremental {
            // Each key's records are put together, so that one window sees them all and can tell if their net effect is
            // nothing.
            let folded = KeyGroups::new(&keys, true);
            order.sort_by_key(|row| folded.of_row[*row]);
            let mut last = vec![None; groups.count()];
            order.iter().for_each(|row| last[groups.of_row[*row]] = Some(keys.positions()[*row]));
            self.last_records = Arc::new(last.into_iter().flatten().collect());
        }
        let settled =
            settled.into_iter().map(|(row, verdict)| (row_batch.inserts.positions()[row], verdict)).collect();
        *row_batch = row_batch.take(&order)?;
        Ok(settled)
    }

    pub fn is_good_end(&self, position: u64) -> bool {
        self.input == InputKind::Incremental || self.last_records.contains(&position)
    }

    pub fn apply<S: RowWriter>(
        &mut self,
        store: &mut S,
        window: &RowBatch,
    ) -> Result<Option<AppliedWindow>, S::Error> {
        let WindowHistories { window, groups, keys, collation_matches, mut histories, times } =
            self.read(store, window)?;
        if !store.are_distinct(&self.resolved.table, &keys)? {
            return Ok(None);
        }
        let (record, mut verdicts) = (self.records(&window), vec![Verdict::SKIPPED; window.len()]);
        let (mut updates, mut added) = (Vec::new(), Vec::new());
        let is_dated = !window.is_empty() && record(0).is_dated;
        for (history, members) in histories.iter_mut().zip(groups.members()) {
            for &row in &members {
                verdicts[row] = history.apply(&record(row), row);
            }
            if is_dated {
                history.drop_needless_versions();
            }
            history.finish_sharing();
            let changes = history.changes();
            if changes.is_empty() {
                for &row in &members {
                    if matches!(verdicts[row], Verdict::Did(action, _) if action != Action::Skip) {
                        verdicts[row] = Verdict::SKIPPED;
                    }
                }
            }
            updates.extend(changes.updates);
            added.extend(changes.added);
        }
        if !self.update(store, &updates)? {
            return Ok(None);
        }
        if let Some(times) = times {
            times.save(store, &histories.iter().map(|history| &history.times).collect::<Vec<_>>())?;
        }
        added.sort_by_key(|(record, _)| *record);
        self.insert(store, added.into_iter().map(|(_, version)| version).collect())?;
        Ok(Some(AppliedWindow { verdicts, inexact_matches: collation_matches.rows(&groups), keys }))
    }
}
