//! Takes a snapshot of the tables that need one: first the rows that have gone are removed, and then each table is read.
//!
//! Where the destinations keep rows by key, a snapshot is committed in pieces. One that is interrupted goes on in a later
//! snapshot, after the rows that it has brought have had their changes up to that one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::bounded;
use jiff::tz::Offset;
use pipeline_api::{Batch, Flow, Keeps, ReplicaStep, RunError};
use pipeline_data::{Column, Value, Zoned, repeat};
use pipeline_platform::crash_point;
use pipeline_table::{operation::COMMIT_TIME, schema::TableSchema};

use super::{
    context::CdcContext,
    sender::MessageSender,
    state::{CdcState, Need},
    table_buffer::{Heading, TableBuffer},
    tables::{WatchedTable, revision_of},
};
use crate::sql::{
    connection::LazyConnection,
    core::{ChangeLog, Database, LogPosition, Purpose, SqlError, SqlResult},
    read::{BatchBuilder, KeyRange, Projection, ScanBatch, Scanner, Shape},
};

/// A table with fewer batches than this is read by one connection.
const LARGE_BATCHES: usize = 16;
/// Under `--follow`, how long the other tables' changes wait for a snapshot before it gives way to them.
const MAX_TURN: Duration = Duration::from_secs(20);

pub(super) struct Snapshot<'a> {
    context: &'a CdcContext,
    /// The tables that need something, parents first.
    tables: Vec<&'a WatchedTable>,
    /// The connections that see the snapshot, and are not reading.
    readers: Vec<LazyConnection>,
    /// The names of the tables that are worth several connections.
    large: Vec<&'a str>,
    pub position: LogPosition,
    taken_at: Value<'static>,
}

/// How the rows that a table should no longer have are removed.
#[derive(Clone, Copy, Default)]
struct Clearing {
    compares_keys: bool,
    /// A step that empties the table.
    step: Option<ReplicaStep>,
    /// A `truncate` record, for the destinations that keep the log.
    truncates: bool,
}

/// Runs `work` on a connection that must not be replaced, and leaves its error for the caller to judge.
fn on<T>(reader: &mut LazyConnection, work: impl FnOnce(&mut dyn Database) -> SqlResult<T>) -> SqlResult<T> {
    reader.once(Purpose::Read, |database| Ok(work(database)))?
}

/// Whether the table has more than so many rows. In a transaction, this also keeps it from being migrated.
fn has_more_rows(database: &mut dyn Database, table: &WatchedTable, rows: usize) -> SqlResult<bool> {
    Ok(!database
        .rows(&format!("SELECT 1 FROM {} LIMIT 1 OFFSET {rows}", table.projection.from), &[])?
        .is_empty())
}

impl<'a> Snapshot<'a> {
    /// `None` if a table has been migrated since it was described. It may limit the lock waits of `database`, which the
    /// caller undoes once the snapshot has ended.
    pub(super) fn begin(
        database: &mut dyn Database,
        log: &mut dyn ChangeLog,
        context: &'a CdcContext,
        tables: Vec<&'a WatchedTable>,
    ) -> SqlResult<Option<Self>> {
        let begun = Self::begin_unchecked(database, log, context, tables.clone());
        if begun.is_err() {
            _ = database.roll_back();
        } else {
            database.dialect().limit_lock_waits(database, true)?;
        }
        for own in tables {
            let Some(mut now) = database.describe_table(&own.table.name)? else { return Ok(None) };
            log.check_table(database, &mut now)
                .or_else(|error| if begun.is_ok() { Ok(()) } else { Err(error) })?;
            let revision = revision_of(database, &now, log.properties())?;
            if Shape::new(&now, &own.projection.fields, &revision) != own.shape {
                return Ok(None);
            }
        }
        crash_point("snapshot_begun");
        begun.map(Some)
    }

    fn begin_unchecked(
        database: &mut dyn Database,
        log: &mut dyn ChangeLog,
        context: &'a CdcContext,
        tables: Vec<&'a WatchedTable>,
    ) -> SqlResult<Self> {
        let (mut large, wanted) = (Vec::new(), context.settings.readers);
        for table in tables.iter().filter(|table| wanted > 1 && !table.table.primary_key.is_empty()) {
            if has_more_rows(database, table, LARGE_BATCHES * context.limits.batch_rows)? {
                large.push(table.name.as_str());
            }
        }
        let mut first = context.settings.connection.clone();
        let mut others = vec![first.clone(); if large.is_empty() { 0 } else { wanted - 1 }];
        others.retain_mut(|other| on(other, |_| Ok(())).is_ok());
        let schemas: Vec<TableSchema> = tables.iter().map(|own| own.table.clone()).collect();
        let position = on(&mut first, |first| log.snapshot(first, &schemas))?;
        let taken_at = Value::Zoned(Zoned::from_utc(Offset::UTC.to_datetime(database.now()?)));
        others.retain_mut(|other| {
            on(&mut first, |first| on(other, |other| log.join_snapshot(first, other, &position)))
                .unwrap_or(false)
        });
        let lock = |database: &mut dyn Database| {
            tables.iter().try_for_each(|table| has_more_rows(database, table, 0).map(drop))
        };
        on(&mut first, lock)?;
        others.retain_mut(|other| on(other, lock).is_ok());
        others.push(first);
        Ok(Self { context, tables, readers: others, large, position, taken_at })
    }

    /// Sends the tables' records. The state must be at the snapshot's position, and the commit before it must have ended.
    pub(super) fn send(
        mut self,
        database: &dyn Database,
        saved: &mut CdcState,
        sender: &mut MessageSender,
    ) -> SqlResult<()> {
        let (context, start) = (self.context, Instant::now());
        let tables = std::mem::take(&mut self.tables);
        let clearings =
            tables.iter().map(|table| self.clearing(table, saved)).collect::<SqlResult<Vec<_>>>()?;
        let plan = || tables.iter().copied().zip(clearings.iter().copied());
        if clearings.iter().any(|clearing| clearing.compares_keys) {
            for (table, _) in plan().rev().filter(|(_, clearing)| clearing.compares_keys) {
                let keys = self
                    .as_step(table, saved, ReplicaStep::Keys)
                    .for_keys(database, context.repeats.replicas.take_bare_keys());
                let scanner = Scanner::of_all_rows(keys, false, context.limits);
                self.read(scanner, vec![KeyRange::default()], &mut |batch, _| {
                    sender.send_batch(batch).map(|()| true)
                })?;
                let known = saved.tables.get_mut(&table.name);
                known.into_iter().for_each(|known| _ = known.need.take_if(|need| *need == Need::Keys));
            }
            sender.send_state(saved, Flow::Idle, None)?;
        }
        // A table that has had rows is emptied and filled in one commit, so that its readers never see it incomplete.
        let is_replaced = |(table, clearing): (&WatchedTable, Clearing)| {
            clearing.step.is_some() && saved.tables.contains_key(&table.name)
        };
        let last_replaced = plan().rposition(is_replaced);
        for (table, clearing) in plan() {
            let emptied = clearing
                .step
                .map(|step| BatchBuilder::new(Arc::new(table.projection.for_step(step)), context.limits));
            emptied.into_iter().try_for_each(|mut emptied| sender.send_batch(emptied.take()))?;
        }
        for (table, _) in plan().rev().filter(|(_, clearing)| clearing.truncates) {
            let mut buffer =
                TableBuffer::new(Arc::new(self.as_step(table, saved, ReplicaStep::Snapshot)), context.limits);
            buffer.push(
                &Heading { operation: "truncate", committed: Value::Null, key_change: None },
                std::iter::repeat(None),
            );
            buffer.cut();
            buffer.ready.into_iter().try_for_each(|batch| sender.send_batch(batch))?;
        }
        for (index, table) in tables.iter().enumerate() {
            let may_commit = context.repeats.replicas.are_keyed() && Some(index) > last_replaced;
            // A snapshot that has had to start again gets all the time that it needs, or it might never end.
            let is_again = saved
                .tables
                .get(&table.name)
                .is_some_and(|known| known.need.is_some() && known.has_given_way);
            let deadline = (context.run.follow && may_commit && !is_again).then(|| start + MAX_TURN);
            if !saved.is_complete(&table.name)
                && !self.send_table(table, may_commit, deadline, saved, sender)?
            {
                break;
            }
        }
        sender.send_state(saved, Flow::Idle, None)
    }

    fn clearing(&self, table: &WatchedTable, saved: &CdcState) -> SqlResult<Clearing> {
        let CdcContext { settings, repeats, run, .. } = self.context;
        let known = saved.tables.get(&table.name);
        let need =
            known.map_or(
                Some(Need::Rows),
                |known| if known.token.is_none() { Some(Need::Rows) } else { known.need },
            );
        let is_forced = settings.truncate_first == Some(true) || run.full;
        let first_step = Some(if is_forced { ReplicaStep::TakeOver } else { ReplicaStep::Empty });
        let has_other_key = table.table.primary_key.is_empty()
            || saved.shapes.get(&table.name).is_some_and(|earlier| !earlier.has_key_of(&table.shape));
        let none = Clearing::default();
        Ok(match (repeats.replicas.keeps, known) {
            _ if need.is_none() => none,
            (Keeps::Rows, Some(_)) if has_other_key => Clearing { step: Some(ReplicaStep::Empty), ..none },
            _ if settings.truncate_first == Some(false) && !run.full => none,
            (Keeps::Log, None) => Clearing {
                step: first_step.filter(|_| repeats.replicas.has_mirror && !is_forced),
                truncates: is_forced,
                ..none
            },
            (Keeps::Log, Some(_)) => {
                Clearing { truncates: need != Some(Need::Values) || !repeats.is_idempotent(), ..none }
            }
            (Keeps::Rows, None) => Clearing { step: first_step, ..none },
            (Keeps::History, None) => {
                Clearing { compares_keys: settings.mirrors.have_rows(&table.table.name)?, ..none }
            }
            (keeps, Some(_)) => {
                Clearing { compares_keys: keeps == Keeps::Rows || need != Some(Need::Values), ..none }
            }
        })
    }

    /// The table for the batches of a step. No stage may read a column that it has lost since its last snapshot.
    fn as_step(&self, table: &WatchedTable, saved: &CdcState, step: ReplicaStep) -> Projection {
        if !self.context.repeats.replicas.has_mirror {
            return Projection::clone(&table.projection);
        }
        let mut projection = table.projection.for_step(step);
        if let Some(earlier) = saved.shapes.get(&table.name) {
            Arc::make_mut(&mut projection.source).lost_fields = earlier.lost_in(&table.shape);
        }
        projection
    }

    /// Returns false if it has given way at the deadline.
    fn send_table(
        &mut self,
        table: &WatchedTable,
        may_commit: bool,
        deadline: Option<Instant>,
        saved: &mut CdcState,
        sender: &mut MessageSender,
    ) -> SqlResult<bool> {
        let is_large = self.large.contains(&table.name.as_str()) && self.readers.len() > 1;
        let scanner = Scanner::of_all_rows(
            self.as_step(table, saved, ReplicaStep::Snapshot),
            may_commit || is_large,
            self.context.limits,
        );
        // A key's values are saved in the state, which must hold no sensitive value.
        let can_resume = !scanner.key.is_empty()
            && scanner.key.iter().all(|index| table.projection.fields[*index].tag.is_none());
        // A version that a repeated snapshot brings must not seem older than the changes before it.
        let time = saved
            .tables
            .contains_key(&table.name)
            .then(|| self.taken_at.clone())
            .filter(|_| self.context.repeats.replicas.keeps == Keeps::History);
        saved.waiting.remove(&table.name);
        saved.set_shape(&table.name, &table.shape);
        let known = saved.tables.entry(table.name.clone()).or_default();
        let mut ranges = std::mem::take(&mut known.unread);
        if known.token.replace(table.token.clone()).is_none()
            || known.need.is_some()
            || !can_resume
            || ranges.is_empty()
        {
            let count = if is_large { self.readers.len() } else { 1 };
            let reader =
                self.readers.last_mut().ok_or_else(|| RunError::internal("no connection is left"))?;
            ranges = on(reader, |database| scanner.ranges(database, count))?;
        }
        known.sensitive.extend(table.shape.sensitive.iter().cloned());
        known.changes_ahead = 0;
        let is_whole = self.read(scanner, ranges, &mut |mut batch, unread| {
            batch.attributes.extend(
                time.iter()
                    .map(|time| Column::new(COMMIT_TIME, repeat(time, batch.positions().len())))
                    .collect::<Vec<_>>(),
            );
            sender.send_batch(batch)?;
            let is_finished = unread.is_empty();
            let gives_way =
                !is_finished && can_resume && deadline.is_some_and(|deadline| Instant::now() > deadline);
            let known = saved.tables.entry(table.name.clone()).or_default();
            known.need = (!can_resume && !is_finished).then_some(Need::Rows);
            known.unread = if can_resume { unread } else { Vec::new() };
            known.has_given_way = !is_finished && (gives_way || known.has_given_way);
            if may_commit {
                sender.send_state(saved, Flow::More, None)?;
            }
            Ok(!gives_way)
        })?;
        Ok(is_whole && deadline.is_none_or(|deadline| Instant::now() <= deadline))
    }

    /// Reads the ranges, as many at once as there are connections. `take` gets each batch with what is left to read after
    /// it, and returns whether to go on; if it does not, the connections are given up. An empty table gives one empty batch.
    fn read(
        &mut self,
        mut scanner: Scanner,
        ranges: Vec<KeyRange>,
        take: &mut dyn FnMut(Batch, Vec<KeyRange>) -> SqlResult<bool>,
    ) -> SqlResult<bool> {
        scanner.needs_its_transaction = true;
        let scanner = Arc::new(scanner);
        let mut unread: Vec<Option<KeyRange>> = ranges.iter().cloned().map(Some).collect();
        let (mut waiting, (channel, batches)) = (ranges.into_iter().enumerate(), bounded(1));
        while unread.iter().any(Option::is_some) {
            self.context.setup_guard.check_wanted()?;
            while !self.readers.is_empty()
                && let Some((index, range)) = waiting.next()
                && let Some(reader) = self.readers.pop()
            {
                let (scanner, channel) = (scanner.clone(), channel.clone());
                let read = move || scanner.run(reader, index, range, &channel);
                std::thread::Builder::new().spawn(read).map_err(RunError::internal)?;
            }
            let ScanBatch { range_index, batch, after, connection, .. } =
                batches.recv().map_err(|_| SqlError::Failed("a snapshot's thread ended early".into()))??;
            match (connection, &mut unread[range_index]) {
                (Some(reader), range) => {
                    self.readers.push(reader);
                    *range = None;
                }
                (None, range) => range.iter_mut().for_each(|range| range.after.clone_from(&after)),
            }
            if !take(batch, unread.iter().flatten().cloned().collect())? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
