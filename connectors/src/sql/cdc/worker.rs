//! The thread behind the origin. It takes a snapshot of the tables that need one, and then streams the log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pipeline_api::{Flow, Lag, Limits, RunContext, Source};
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    buffer::ChangeBuffer,
    sender::MessageSender,
    setup_guard::SetupGuard,
    state::{CapturedTable, CdcState},
};
use crate::{
    sql::{
        core::{ChangeListener, ChangeLog, Database, SqlResult, TransactionBoundary, misconfigured},
        read::{BatchBuilder, Projection, TableSelection},
    },
    tagging::sensitive::Sensitive,
};

/// Under `--follow`, how long a change waits for others to share its commit.
const LINGER: Duration = Duration::from_millis(200);
/// A reader that lags by more than this commits by size, instead of after `LINGER`.
const CAUGHT_UP_SECONDS: f64 = 2.0;
/// How often the worker saves an idle position, measures the log, and looks for changes in the list of tables.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct CdcWorker {
    pub log: Box<dyn ChangeLog>,
    pub selection: TableSelection,
    pub sensitive: Sensitive,
    pub server: String,
    pub run: RunContext,
    pub truncates_first: bool,
    pub limits: Limits,
    pub saved: Option<CdcState>,
    pub delivered: Arc<AtomicU64>,
    pub setup_guard: Arc<SetupGuard>,
}

struct WatchedTables {
    /// The names that `tables` selected. The other fields are in the order in which the tables are read.
    names: Vec<TableName>,
    tables: Vec<TableSchema>,
    are_linked: Vec<bool>,
    projections: Vec<Arc<Projection>>,
    /// See [`ChangeLog::tokens`].
    tokens: Vec<String>,
}

fn unblock_writes(log: &mut dyn ChangeLog, database: &mut dyn Database) -> SqlResult<()> {
    log.as_subscription().map_or(Ok(()), |subscription| subscription.unblock_writes(database))
}

impl CdcWorker {
    fn describe(&mut self, database: &mut dyn Database) -> SqlResult<WatchedTables> {
        let names = self.selection.names(database)?;
        let selected = self.selection.resolve(database)?.into_iter();
        let (mut tables, are_linked): (Vec<TableSchema>, _) =
            selected.map(|one| (one.table, one.is_linked)).unzip();
        if let Some(table) = tables.iter().find(|table| table.primary_key.is_empty()) {
            let cause = format!(
                "the table {} has no primary key, so its changes cannot be matched with rows",
                table.name
            );
            return Err(misconfigured(cause, "give it one, or name it under `exclude`"));
        }
        self.log.check(database, &mut tables)?;
        let base = Source {
            is_changes: true,
            attributes: vec![("operation".into(), "insert".into())],
            ..Source::default()
        };
        let projections = Projection::of_tables(database, tables.clone(), &self.sensitive, &base)?;
        let projections = projections.into_iter().map(Arc::new).collect();
        Ok(WatchedTables { names, tables, are_linked, projections, tokens: Vec::new() })
    }

    /// Returns the state at which it ended.
    pub(super) fn run(
        &mut self,
        database: &mut dyn Database,
        sender: &mut MessageSender,
    ) -> SqlResult<CdcState> {
        if !self.run.is_dry_run {
            unblock_writes(&mut *self.log, database)?;
        }
        let mut watched = self.describe(database)?;
        if self.run.is_dry_run {
            database.begin_snapshot()?;
            watched
                .projections
                .iter()
                .try_for_each(|projection| self.read_table(database, projection, sender))?;
            return Ok(CdcState::default());
        }
        let is_first = self.saved.is_none();
        let mut saved = self
            .saved
            .clone()
            .unwrap_or_else(|| CdcState { server: self.server.clone(), ..CdcState::default() });
        if saved.server != self.server {
            let cause =
                format!("the saved position is in the log of {}, and this is {}", saved.server, self.server);
            return Err(misconfigured(
                cause,
                "connect to that server, or take a new snapshot with --restart --full",
            ));
        }
        if !is_first {
            self.log.retained(database, &saved.position)?;
        }
        if let Some(subscription) = self.log.as_subscription() {
            let mut is_ours = self.setup_guard.lock()?;
            *is_ours |= is_first && !subscription.exists(database)?;
            subscription.publish(database, &watched.tables)?;
        }
        watched.tokens = self.log.tokens(database, &watched.tables)?;
        let stale = saved.find_stale(&watched.projections, &watched.tokens);
        // An empty batch lets the stages check a table that has no changes, and a target check how it was masked.
        for (index, projection) in watched.projections.iter().enumerate() {
            if !stale.contains(&index) && !self.run.is_repeat {
                sender.send_batch(BatchBuilder::new(projection.clone(), self.limits).take())?;
            }
        }
        let mut since = 0;
        if !stale.is_empty() {
            let tables: Vec<TableSchema> = stale.iter().map(|index| watched.tables[*index].clone()).collect();
            let position = self.log.snapshot(database, &tables)?;
            since = position.offset;
            if is_first {
                saved.position = position;
            } else {
                // The snapshot's rows may refer to rows of the other tables that are still in the log.
                saved = self.stream(database, &watched, saved, Some(since), sender)?;
            }
            self.read_snapshot(database, &watched, &stale, &saved, sender)?;
            if let Some(subscription) = self.log.as_subscription() {
                let mut is_ours = self.setup_guard.lock()?;
                subscription.finish_snapshot(database, is_first)?;
                *is_ours |= is_first;
            }
        }
        saved.record_snapshots(&watched.projections, &watched.tokens, since);
        if !stale.is_empty() {
            sender.send_state(&saved, Flow::Idle, None)?;
        }
        self.stream(database, &watched, saved, None, sender)
    }

    fn read_snapshot(
        &self,
        database: &mut dyn Database,
        watched: &WatchedTables,
        stale: &[usize],
        saved: &CdcState,
        sender: &mut MessageSender,
    ) -> SqlResult<()> {
        // The target is emptied first, since rows of an earlier snapshot may have been deleted from the source.
        let all =
            watched.projections.iter().map(|projection| (projection.clone(), true, CapturedTable::default()));
        let mut truncates = ChangeBuffer::new(all, &self.sensitive, self.limits, sender);
        let is_repeated = |index: &&usize| {
            self.truncates_first || saved.tables.contains_key(&watched.projections[**index].name())
        };
        stale.iter().rev().filter(is_repeated).try_for_each(|index| truncates.truncate(*index))?;
        truncates.flush()?;
        stale.iter().try_for_each(|index| self.read_table(database, &watched.projections[*index], sender))?;
        database.commit()
    }

    fn read_table(
        &self,
        database: &mut dyn Database,
        projection: &Arc<Projection>,
        sender: &mut MessageSender,
    ) -> SqlResult<()> {
        let (mut rows, mut sent) = (BatchBuilder::new(projection.clone(), self.limits), Ok(()));
        database.query(&projection.select, &[], &mut |row| {
            if rows.is_full() {
                sent = sender.send_batch(rows.take());
            }
            rows.push(row.iter().map(Some));
            sent.is_ok()
        })?;
        sent.and_then(|()| sender.send_batch(rows.take()))
    }

    /// Streams changes up to the offset `until`. Without one, it streams all that was committed when it began, or,
    /// under `--follow`, goes on until the tables change. Returns the state at which it ended.
    fn stream(
        &mut self,
        database: &mut dyn Database,
        watched: &WatchedTables,
        mut saved: CdcState,
        until: Option<u64>,
        sender: &mut MessageSender,
    ) -> SqlResult<CdcState> {
        let follows = self.run.follow && until.is_none();
        let end = match until {
            Some(until) => until,
            None if follows => u64::MAX,
            None => self.log.end(database)?,
        };
        let clock_lead = database.now()?.duration_since(Timestamp::now());
        let mut lag = Lag { seconds: 0.0, retained_bytes: self.log.retained(database, &saved.position)? };
        self.log.open(database, &watched.tables, &saved.position, end)?;
        let tables = (watched.projections.iter().zip(&watched.are_linked)).map(|(projection, is_linked)| {
            let captured =
                saved.tables.get(&projection.name()).filter(|known| known.token.is_some()).cloned();
            (
                projection.clone(),
                *is_linked,
                captured.unwrap_or(CapturedTable { since: u64::MAX, ..CapturedTable::default() }),
            )
        });
        let mut changes = ChangeBuffer::new(tables, &self.sensitive, self.limits, sender);
        changes.until = until.unwrap_or(u64::MAX);
        let (mut committed_position, mut committed_records) =
            (saved.position.clone(), changes.sender.records);
        let (mut last_commit, mut last_check) = (Instant::now(), Instant::now());
        loop {
            self.setup_guard.check_wanted()?;
            let TransactionBoundary { position, committed } =
                self.log.next(database, &mut changes, self.delivered.load(Ordering::Relaxed))?;
            let is_check_due = last_check.elapsed() >= CHECK_INTERVAL;
            let mut is_over = position.offset >= end;
            if !changes.is_past_limit() {
                saved.position = position;
            }
            if is_check_due {
                lag.retained_bytes = self.log.retained(database, &saved.position)?;
                last_check = Instant::now();
                unblock_writes(&mut *self.log, database)?;
                is_over |= follows
                    && (self.selection.names(database)? != watched.names
                        || self.log.tokens(database, &watched.tables)? != watched.tokens);
            }
            let age =
                |time: Timestamp| (Timestamp::now().duration_since(time) + clock_lead).as_secs_f64().max(0.0);
            lag.seconds = if is_over { 0.0 } else { committed.map_or(0.0, age) };
            let is_waiting = changes.rows > 0 || changes.sender.records > committed_records;
            let wants_commit = follows
                && ((is_waiting && lag.seconds < CAUGHT_UP_SECONDS && last_commit.elapsed() >= LINGER)
                    || (is_check_due && saved.position != committed_position));
            if is_over || is_check_due || wants_commit || changes.should_flush() {
                changes.flush()?;
                changes.is_mid_transaction = false;
                let flow = if wants_commit { Flow::Idle } else { Flow::More };
                changes.sender.send_state(&saved, flow, Some(lag))?;
            }
            if wants_commit {
                committed_position.clone_from(&saved.position);
                committed_records = changes.sender.records;
                last_commit = Instant::now();
            }
            if is_over {
                return Ok(saved);
            }
        }
    }
}
