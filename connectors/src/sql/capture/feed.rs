//! The thread behind the origin: snapshots of the tables that need one, and then the log.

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
    Covered, Saved,
    changes::{Changes, Outlet, Parcel},
    log::{Boundary, ChangeLog, Listener, set_up_wrongly},
    set_up::SetUp,
};
use crate::{
    sensitive::Sensitive,
    sql::{
        database::{Database, SqlResult},
        read::{
            selection::Selection,
            shape::{Rows, Shape},
        },
    },
};

/// Under `--follow`, how long a change waits for others to share its commit.
const LINGER: Duration = Duration::from_millis(200);
/// A reader that is further behind commits by size instead.
const CAUGHT_UP: f64 = 2.0;
/// How often an idle position is saved, the log measured, and the list of tables looked at again.
const ROUNDS: Duration = Duration::from_secs(3);

pub(super) struct Feed {
    pub log: Box<dyn ChangeLog>,
    pub selection: Selection,
    pub sensitive: Sensitive,
    pub server: String,
    pub run: RunContext,
    pub truncates_first: bool,
    pub limits: Limits,
    pub saved: Option<Saved>,
    pub delivered: Arc<AtomicU64>,
    pub set_up: Arc<SetUp>,
}

struct Watched {
    /// As the setting gave them.
    names: Vec<TableName>,
    tables: Vec<TableSchema>,
    are_linked: Vec<bool>,
    shapes: Vec<Arc<Shape>>,
    /// See [`ChangeLog::tokens`].
    tokens: Vec<String>,
}

impl Feed {
    fn describe(&mut self, database: &mut dyn Database) -> SqlResult<Watched> {
        let names = self.selection.names(database)?;
        let selected = self.selection.resolve(database)?.into_iter();
        let (mut tables, are_linked): (Vec<TableSchema>, _) =
            selected.map(|one| (one.table, one.is_linked)).unzip();
        if let Some(table) = tables.iter().find(|table| table.primary_key.is_empty()) {
            let cause = format!(
                "the table {} has no primary key, so its changes cannot be matched with rows",
                table.name
            );
            return Err(set_up_wrongly(cause, "give it one, or name it under `exclude`"));
        }
        self.log.check(database, &mut tables)?;
        let base = Source {
            is_changes: true,
            attributes: vec![("operation".into(), "insert".into())],
            ..Source::default()
        };
        let shapes = Shape::of_tables(database, tables.clone(), &self.sensitive, &base)?;
        let shapes = shapes.into_iter().map(Arc::new).collect();
        Ok(Watched { names, tables, are_linked, shapes, tokens: Vec::new() })
    }

    pub(super) fn run(&mut self, database: &mut dyn Database, outlet: &mut Outlet) -> SqlResult<Saved> {
        if !self.run.is_dry_run {
            self.log.unblock_writes(database)?;
        }
        let mut watched = self.describe(database)?;
        if self.run.is_dry_run {
            database.execute_all(database.dialect().snapshot())?;
            watched.shapes.iter().try_for_each(|shape| self.read_table(database, shape, outlet))?;
            return Ok(Saved::default());
        }
        let is_first = self.saved.is_none();
        let mut saved =
            self.saved.clone().unwrap_or_else(|| Saved { server: self.server.clone(), ..Saved::default() });
        if saved.server != self.server {
            let cause =
                format!("the saved position is in the log of {}, and this is {}", saved.server, self.server);
            return Err(set_up_wrongly(
                cause,
                "connect to that server, or take a new snapshot with --restart --full",
            ));
        }
        if !is_first {
            self.log.retained(database, &saved.place)?;
        }
        let mut is_ours = self.set_up.lock()?;
        *is_ours |= is_first && !self.log.is_kept(database)?;
        self.log.cover(database, &watched.tables)?;
        drop(is_ours);
        watched.tokens = self.log.tokens(database, &watched.tables)?;
        let stale = saved.find_stale(&watched.shapes, &watched.tokens);
        // An empty batch lets the stages check a table that has no changes, and a target check how it was masked.
        for (index, shape) in watched.shapes.iter().enumerate() {
            if !stale.contains(&index) && !self.run.is_repeat {
                outlet.send_batch(Rows::new(shape.clone(), self.limits).take())?;
            }
        }
        let mut since = 0;
        if !stale.is_empty() {
            let tables: Vec<TableSchema> = stale.iter().map(|index| watched.tables[*index].clone()).collect();
            let place = self.log.snapshot(database, &tables)?;
            since = place.offset;
            if is_first {
                saved.place = place;
            } else {
                // The snapshot's rows may refer to rows of the other tables that are still in the log.
                saved = self.stream(database, &watched, saved, Some(since), outlet)?;
            }
            self.read_snapshot(database, &watched, &stale, &saved, outlet)?;
            let mut is_ours = self.set_up.lock()?;
            self.log.keep(database, is_first)?;
            *is_ours |= is_first;
        }
        saved.cover(&watched.shapes, &watched.tokens, since);
        if !stale.is_empty() {
            outlet.send(Parcel { batch: None, saved: Some(saved.clone()), flow: Flow::Idle, lag: None })?;
        }
        self.stream(database, &watched, saved, None, outlet)
    }

    fn read_snapshot(
        &self,
        database: &mut dyn Database,
        watched: &Watched,
        stale: &[usize],
        saved: &Saved,
        outlet: &mut Outlet,
    ) -> SqlResult<()> {
        // The rows of an earlier snapshot may have been deleted since.
        let all = watched.shapes.iter().map(|shape| (shape.clone(), true, Covered::default()));
        let mut truncates = Changes::new(all, &self.sensitive, self.limits, outlet);
        let is_repeated = |index: &&usize| {
            self.truncates_first || saved.tables.contains_key(&watched.shapes[**index].name())
        };
        stale.iter().rev().filter(is_repeated).try_for_each(|index| truncates.truncate(*index))?;
        truncates.flush()?;
        stale.iter().try_for_each(|index| self.read_table(database, &watched.shapes[*index], outlet))?;
        database.commit()
    }

    fn read_table(
        &self,
        database: &mut dyn Database,
        shape: &Arc<Shape>,
        outlet: &mut Outlet,
    ) -> SqlResult<()> {
        let (mut rows, mut sent) = (Rows::new(shape.clone(), self.limits), Ok(()));
        database.query(&shape.select, &[], &mut |row| {
            if rows.is_full() {
                sent = outlet.send_batch(rows.take());
            }
            rows.push(row.iter().map(Some));
            sent.is_ok()
        })?;
        sent.and_then(|()| outlet.send_batch(rows.take()))
    }

    /// Returns where it ended: at `until`, or with all that was committed when it began, or, under `--follow`,
    /// when the tables change.
    fn stream(
        &mut self,
        database: &mut dyn Database,
        watched: &Watched,
        mut saved: Saved,
        until: Option<u64>,
        outlet: &mut Outlet,
    ) -> SqlResult<Saved> {
        let follows = self.run.follow && until.is_none();
        let end = until.or(follows.then_some(u64::MAX)).map_or_else(|| self.log.end(database), Ok)?;
        let clock_lead = database.now()?.duration_since(Timestamp::now());
        let mut lag = Lag { seconds: 0.0, retained_bytes: self.log.retained(database, &saved.place)? };
        self.log.open(database, &watched.tables, &saved.place, end)?;
        let tables = (watched.shapes.iter().zip(&watched.are_linked)).map(|(shape, is_linked)| {
            let covered = saved.tables.get(&shape.name()).filter(|known| known.token.is_some()).cloned();
            (shape.clone(), *is_linked, covered.unwrap_or(Covered { since: u64::MAX, ..Covered::default() }))
        });
        let mut changes = Changes::new(tables, &self.sensitive, self.limits, outlet);
        changes.until = until.unwrap_or(u64::MAX);
        let (mut committed_place, mut committed_records) = (saved.place.clone(), changes.outlet.records);
        let (mut last_commit, mut last_round) = (Instant::now(), Instant::now());
        loop {
            self.set_up.check_wanted()?;
            let Boundary { place, committed } =
                self.log.next(database, &mut changes, self.delivered.load(Ordering::Relaxed))?;
            let is_round = last_round.elapsed() >= ROUNDS;
            let mut is_over = place.offset >= end;
            if !changes.has_gone_too_far() {
                saved.place = place;
            }
            if is_round {
                (lag.retained_bytes, last_round) =
                    (self.log.retained(database, &saved.place)?, Instant::now());
                self.log.unblock_writes(database)?;
                is_over |= follows
                    && (self.selection.names(database)? != watched.names
                        || self.log.tokens(database, &watched.tables)? != watched.tokens);
            }
            let age =
                |time: Timestamp| (Timestamp::now().duration_since(time) + clock_lead).as_secs_f64().max(0.0);
            lag.seconds = committed.filter(|_| !is_over).map_or(0.0, age);
            let is_waiting = changes.rows > 0 || changes.outlet.records > committed_records;
            let wants_commit = follows
                && ((is_waiting && lag.seconds < CAUGHT_UP && last_commit.elapsed() >= LINGER)
                    || (is_round && saved.place != committed_place));
            if is_over || is_round || wants_commit || changes.is_ripe() {
                changes.flush()?;
                changes.is_torn = false;
                let flow = if wants_commit { Flow::Idle } else { Flow::More };
                changes.outlet.send(Parcel {
                    batch: None,
                    saved: Some(saved.clone()),
                    flow,
                    lag: Some(lag),
                })?;
            }
            if wants_commit {
                (committed_place, committed_records, last_commit) =
                    (saved.place.clone(), changes.outlet.records, Instant::now());
            }
            if is_over {
                return Ok(saved);
            }
        }
    }
}
