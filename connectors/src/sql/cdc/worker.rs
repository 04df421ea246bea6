//! The thread behind the origin. It catches up with the log, takes a snapshot of the tables that need one, and then
//! streams the log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pipeline_api::{Flow, Lag};

use super::{
    buffer::ChangeBuffer,
    context::CdcContext,
    sender::MessageSender,
    snapshot::Snapshot,
    state::CdcState,
    tables::{WatchedTables, present_selection, revision_of},
};
use crate::sql::{
    core::{
        ChangeLog, Checklist, Database, SqlError, SqlResult, TransactionBoundary, despite_migrations,
        misconfigured,
    },
    read::BatchBuilder,
};

/// Under `--follow`, how long a change waits for others to share its commit.
const LINGER: Duration = Duration::from_millis(200);
/// A reader that lags by more than this commits by size, instead of after `LINGER`.
const CAUGHT_UP_SECONDS: f64 = 2.0;
/// How often the worker saves an idle position, measures the log, and looks for changes in the tables' definitions.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// Under `--follow`, how often a held table is looked at again.
const HOLD_INTERVAL: Duration = Duration::from_secs(30);
/// How often a run describes its tables again because one was migrated just before its snapshot.
const MAX_ROUNDS: usize = 20;

pub(super) struct CdcWorker {
    pub log: Box<dyn ChangeLog>,
    pub context: CdcContext,
    /// Before the first snapshot its position is empty.
    pub saved: CdcState,
    pub delivered: Arc<AtomicU64>,
}

/// How far a stream goes.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// To an offset from [`ChangeLog::end`], which was asked for at this time.
    End(u64, Timestamp),
    /// To a snapshot's offset, and not one transaction further.
    Snapshot(u64),
    /// Until the tables change, or one needs a snapshot.
    Follow,
}

fn unblock_writes(log: &mut dyn ChangeLog, database: &mut dyn Database) -> SqlResult<()> {
    log.as_subscription().map_or(Ok(()), |subscription| subscription.unblock_writes(database))
}

fn end_of(log: &mut dyn ChangeLog, database: &mut dyn Database) -> SqlResult<Reach> {
    let now = Timestamp::now();
    Ok(Reach::End(log.end(database)?, now))
}

impl CdcWorker {
    /// Returns the state at which it ended.
    pub(super) fn run(
        &mut self,
        database: &mut dyn Database,
        sender: &mut MessageSender,
    ) -> SqlResult<CdcState> {
        let Self { log, context, saved, delivered } = self;
        let (log, mut saved) = (&mut **log, saved.clone());
        if !context.run.is_dry_run {
            unblock_writes(log, database)?;
        }
        let mut checklist = Checklist { database, unmet: Vec::new() };
        log.check(&mut checklist)?;
        checklist.into_result()?;
        if context.run.is_dry_run {
            let watched = WatchedTables::describe(database, log, context, &saved)?;
            if log.as_subscription().is_none() {
                log.tokens(database, &watched.schemas())?;
            }
            return read_for_dry_run(database, &watched, context, sender).map(|()| saved);
        }
        let is_first = saved.position.label.is_empty();
        let mut session = Session { log, context, saved: &mut saved, delivered, sender };
        if !is_first {
            session.find_position(database)?;
        }
        for round in 0..MAX_ROUNDS {
            if session.round(database, is_first, round == 0)? {
                return Ok(saved);
            }
        }
        Err(SqlError::Transient("the tables keep being migrated just as their snapshot begins".into()))
    }
}

fn read_for_dry_run(
    database: &mut dyn Database,
    watched: &WatchedTables,
    context: &CdcContext,
    sender: &mut MessageSender,
) -> SqlResult<()> {
    database.begin_snapshot()?;
    for projection in watched.tables.iter().map(|table| &table.projection) {
        let (mut rows, mut sent) = (BatchBuilder::new(projection.clone(), context.limits), Ok(()));
        database.query(&projection.select, &[], &mut |row| {
            if rows.is_full() {
                sent = sender.send_batch(rows.take());
            }
            rows.push(row.iter().map(Some));
            sent.is_ok()
        })?;
        sent.and_then(|()| sender.send_batch(rows.take()))?;
    }
    Ok(())
}

/// One attempt of a real run.
struct Session<'a> {
    log: &'a mut dyn ChangeLog,
    context: &'a CdcContext,
    saved: &'a mut CdcState,
    delivered: &'a AtomicU64,
    sender: &'a mut MessageSender,
}

impl Session<'_> {
    /// Finds the saved position in this server's log, which may be that of a promoted standby at any address.
    fn find_position(&mut self, database: &mut dyn Database) -> SqlResult<()> {
        let (saved, server) = (&mut *self.saved, self.context.settings.connection.address.identity());
        let database_of = |identity: &str| identity.rsplit('/').next().map(str::to_owned);
        if saved.server != server
            && (saved.position.log.is_empty() || database_of(&saved.server) != database_of(&server))
        {
            let cause = format!("the saved position is in the log of {}, and this is {server}", saved.server);
            return Err(misconfigured(
                cause,
                "connect to that server, or take a new snapshot with --restart --full",
            ));
        }
        saved.position = self.log.relocate(database, &saved.position)?;
        saved.server = server;
        self.log.retained(database, &saved.position).map(drop)
    }

    /// Describes the tables, has the server log them, and notes what each needs.
    fn watch_tables(&mut self, database: &mut dyn Database, is_first: bool) -> SqlResult<WatchedTables> {
        let mut watched = WatchedTables::describe(database, self.log, self.context, self.saved)?;
        if let Some(subscription) = self.log.as_subscription() {
            let mut is_ours = self.context.setup_guard.lock()?;
            *is_ours |= is_first && !subscription.exists(database)?;
            subscription.publish(database, &watched.published)?;
        }
        let tokens = self.log.tokens(database, &watched.schemas())?;
        watched.tables.iter_mut().zip(tokens).for_each(|(table, token)| table.token = token);
        watched.compare(database, self.log.properties(), self.context, self.saved)?;
        Ok(watched)
    }

    /// Returns false if a table was migrated before its snapshot could begin, so that it must be described again.
    fn round(
        &mut self,
        database: &mut dyn Database,
        is_first: bool,
        is_first_round: bool,
    ) -> SqlResult<bool> {
        let context = self.context;
        // The catalogue is asked after the log's end is known, so it shows every migration before that.
        let end = if is_first { None } else { Some(end_of(self.log, database)?) };
        let watched = despite_migrations(database, |database| self.watch_tables(database, is_first))?;
        // An empty batch lets the stages check a table that has no changes, and a target check how it was masked.
        for table in watched.tables.iter().filter(|_| is_first_round && !context.run.is_repeat) {
            if self.saved.is_complete(&table.name) {
                self.sender.send_batch(BatchBuilder::new(table.projection.clone(), context.limits).take())?;
            }
        }
        if let Some(end) = end.filter(|_| !context.run.follow || !watched.incomplete(self.saved).is_empty()) {
            self.stream(database, &watched, end)?;
        }
        let incomplete: Vec<_> =
            watched.incomplete(self.saved).into_iter().map(|index| &watched.tables[index]).collect();
        let has_snapshot = !incomplete.is_empty();
        if has_snapshot {
            let began = Timestamp::now();
            let Some(snapshot) = Snapshot::begin(database, self.log, context, incomplete)? else {
                return database.dialect().limit_lock_waits(database, false).map(|()| false);
            };
            if let Some(subscription) = self.log.as_subscription() {
                let mut is_ours = context.setup_guard.lock()?;
                subscription.settle_snapshot(database, is_first)?;
                *is_ours |= is_first;
            }
            if is_first {
                self.saved.position = snapshot.position.clone();
            } else {
                // The snapshot's rows may refer to rows of the other tables that are still in the log.
                self.stream(database, &watched, Reach::Snapshot(snapshot.position.offset))?;
                self.sender.send_state(self.saved, Flow::Idle, None)?;
            }
            snapshot.send(database, self.saved, self.sender)?;
            database.dialect().limit_lock_waits(database, false)?;
            if !watched.incomplete(self.saved).is_empty() {
                // What has happened to a table since the log's end is for the next run.
                return Ok(true);
            }
            self.saved.complete_until = began.as_millisecond();
        }
        if context.run.follow {
            self.stream(database, &watched, Reach::Follow)?;
        } else if has_snapshot {
            let end = end_of(self.log, database)?;
            self.stream(database, &watched, end)?;
        }
        Ok(true)
    }

    fn stream(
        &mut self,
        database: &mut dyn Database,
        watched: &WatchedTables,
        reach: Reach,
    ) -> SqlResult<()> {
        let Self { log, context, saved, delivered, sender } = self;
        let (follows, start) = (reach == Reach::Follow, Instant::now());
        let end = if let Reach::End(end, _) | Reach::Snapshot(end) = reach { end } else { u64::MAX };
        // Once the position has reached this offset, all that was committed at this time has been read.
        let mut milestone = if let Reach::End(end, time) = reach { Some((end, time)) } else { None };
        let clock_lead = database.now()?.duration_since(Timestamp::now());
        let mut lag =
            Lag { retained_bytes: Some(log.retained(database, &saved.position)?), ..Lag::default() };
        log.open(database, &watched.schemas(), &saved.position, end)?;
        let mut changes = ChangeBuffer::new(context, watched, log.properties(), saved, sender);
        if let Reach::Snapshot(until) = reach {
            changes.until = until;
        }
        let (mut committed_records, mut last_commit, mut last_check) = (changes.sender.records, start, start);
        loop {
            context.setup_guard.check_wanted()?;
            let TransactionBoundary { position, committed } =
                log.next(database, &mut changes, delivered.load(Ordering::Relaxed))?;
            let is_check_due = last_check.elapsed() >= CHECK_INTERVAL;
            let mut is_over = position.offset >= end
                || (follows && changes.has_gaps && (is_check_due || committed.is_none()));
            if !changes.is_past_limit() {
                changes.saved.position = position;
            }
            if is_check_due {
                lag.retained_bytes = Some(log.retained(database, &changes.saved.position)?);
                last_check = Instant::now();
                unblock_writes(*log, database)?;
            }
            if is_check_due && follows {
                let now = Timestamp::now();
                let written = log.written(database)?;
                let have_changed = despite_migrations(database, |database| {
                    have_changed(database, *log, context, watched, changes.saved)
                })?;
                is_over |= have_changed || (!watched.holds.is_empty() && start.elapsed() > HOLD_INTERVAL);
                milestone = milestone.or((!have_changed).then_some((written, now)));
            }
            let reached = milestone.take_if(|(offset, _)| changes.saved.position.offset >= *offset);
            if let Some((_, time)) = reached.filter(|_| watched.incomplete(changes.saved).is_empty()) {
                changes.saved.complete_until = time.as_millisecond();
            }
            let age =
                |time: Timestamp| (Timestamp::now().duration_since(time) + clock_lead).as_secs_f64().max(0.0);
            lag.seconds = if is_over { 0.0 } else { committed.map_or(0.0, age) };
            let is_waiting = changes.rows > 0 || changes.sender.records > committed_records;
            let wants_commit = follows
                && (reached.is_some()
                    || (is_waiting && lag.seconds < CAUGHT_UP_SECONDS && last_commit.elapsed() >= LINGER));
            if is_over || is_check_due || wants_commit || changes.should_flush() {
                changes.send_state(if wants_commit { Flow::Idle } else { Flow::More }, lag)?;
            }
            if wants_commit {
                (committed_records, last_commit) = (changes.sender.records, Instant::now());
            }
            if is_over {
                return Ok(());
            }
        }
    }
}

/// Whether other tables are selected now, or one has another token or revision.
fn have_changed(
    database: &mut dyn Database,
    log: &mut dyn ChangeLog,
    context: &CdcContext,
    watched: &WatchedTables,
    saved: &CdcState,
) -> SqlResult<bool> {
    let tokens = log.tokens(database, &watched.schemas());
    if present_selection(database, context, saved)?.names(database)? != watched.names
        || !tokens?.iter().eq(watched.tables.iter().map(|table| &table.token))
    {
        return Ok(true);
    }
    for table in &watched.tables {
        if revision_of(database, &table.table, log.properties())? != table.revision {
            return Ok(true);
        }
    }
    Ok(false)
}
