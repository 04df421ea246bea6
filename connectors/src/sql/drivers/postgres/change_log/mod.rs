//! PostgreSQL's change log: a publication and a replication slot of our own.

#[cfg(feature = "fuzzing")]
pub(in crate::sql) mod fuzzing;
mod pgoutput;
mod publication;
mod reader;

use std::time::{Duration, Instant};

use pipeline_api::Remedy;
use pipeline_table::schema::TableSchema;

use self::{
    pgoutput::MessageDecoder,
    publication::Publication,
    reader::{SlotReader, label, offset, position_at},
};
use super::wire::Wire;
use crate::sql::core::{
    ChangeListener, ChangeLog, Checklist, Database, LogPosition, LogProperties, Server, SqlError, SqlResult,
    Subscription, Timeouts, TransactionBoundary, garbled, misconfigured, needs_snapshot,
};

/// How long the server may take to notice that a slot's last reader has gone.
const MAX_RELEASE_WAIT: Duration = Duration::from_secs(5);
/// A backlog up to this size is fetched by one query, which may take as much of the server's temporary space.
const MAX_BACKLOG_BYTES: u64 = 2 << 30;

/// These settings make the server print values as it does for a query. The server must not give up on us while a
/// destination is slow, so `wal_sender_timeout` is very long. It is not off, since the server would then poll its
/// socket after every row.
const SETTINGS: [(&str, &str); 9] = [
    ("replication", "database"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("wal_sender_timeout", "20d"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

pub(super) struct Slot {
    server: Server,
    timeouts: Timeouts,
    /// The name of both the slot and the publication. It needs no quotes.
    name: String,
    /// The connection that exports a snapshot, and the name of its temporary slot, while the snapshot is being read.
    exporter: Option<(Wire, String)>,
    reader: Option<SlotReader>,
    /// The cluster's identifier and its timeline, once they have been asked for.
    log: String,
}

impl Slot {
    pub(super) fn new(server: Server, timeouts: Timeouts, name: String) -> Self {
        Self { server, timeouts, name, exporter: None, reader: None, log: String::new() }
    }

    fn connect(&self) -> SqlResult<Wire> {
        let (mut wire, peer) = Wire::connect(&self.server, &SETTINGS, self.timeouts)?;
        if peer.version >= 17 {
            wire.command("SET transaction_timeout = 0")?;
        }
        Ok(wire)
    }

    fn identify(&mut self, connection: &mut Wire) -> SqlResult<()> {
        let [cluster, timeline, ..] = &connection.command("IDENTIFY_SYSTEM")?[..] else {
            return Err(garbled());
        };
        self.log = format!("{cluster}/{timeline}");
        Ok(())
    }

    /// From version 17 on, a standby keeps a copy of a slot that is marked for failover. No reader may be open.
    fn mark_for_failover(&self, database: &mut dyn Database, connection: &mut Wire) -> SqlResult<()> {
        let is_unmarked = "SELECT count(*) FROM pg_replication_slots s WHERE slot_name = $1 AND to_jsonb(s) ->> 'failover' = 'false'";
        if database.number(is_unmarked, &[self.name.as_str().into()])? > 0 {
            connection.command(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", self.name))?;
        }
        Ok(())
    }

    fn publication(&self) -> Publication<'_> {
        Publication(&self.name)
    }

    /// Waits a while for the slot's last reader to let go of it.
    fn wait_until_free(&self, database: &mut dyn Database) -> SqlResult<()> {
        let is_active = "SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1 AND active";
        let start = Instant::now();
        while database.number(is_active, &[self.name.as_str().into()])? > 0
            && start.elapsed() < MAX_RELEASE_WAIT
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn drop_slot(&self, database: &mut dyn Database) -> SqlResult<()> {
        self.wait_until_free(database)?;
        let sql =
            "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots WHERE slot_name = $1";
        database.rows(sql, &[self.name.as_str().into()]).map(drop)
    }
}

impl ChangeLog for Slot {
    fn properties(&self) -> LogProperties {
        LogProperties { has_migrations: false, has_generated_columns: false }
    }

    fn check(&mut self, list: &mut Checklist<'_>) -> SqlResult<()> {
        let [version, level, user, may_replicate, is_standby, is_rds] = list.database
            .texts(
                "SELECT current_setting('server_version_num'), current_setting('wal_level'), quote_ident(session_user),
                    rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')),
                    pg_is_in_recovery(), to_regrole('rds_replication') IS NOT NULL
                 FROM pg_roles WHERE rolname = session_user",
                &[],
            )?
            .pop()
            .ok_or_else(garbled)?;
        if version.parse().unwrap_or(0) < 130_000 || is_standby == "true" {
            return Err(misconfigured(
                "a change log is read from the primary, on PostgreSQL 13 or later",
                "use a sql_origin with `incremental`",
            ));
        }
        let is_rds = is_rds == "true";
        if level != "logical" {
            let remedy = match is_rds {
                true => Remedy::Advice("set rds.logical_replication = 1 in its parameter group".into()),
                false => Remedy::Statement("ALTER SYSTEM SET wal_level = logical".into()),
            };
            list.add(
                format!("the server's wal_level is {level}, and a change of that takes a restart"),
                remedy,
            );
        }
        if may_replicate != "true" {
            let grant = if is_rds {
                format!("GRANT rds_replication TO {user}")
            } else {
                format!("ALTER ROLE {user} REPLICATION")
            };
            list.add(format!("the role {user} may not read the log"), Remedy::Statement(grant));
        }
        Ok(())
    }

    /// A snapshot takes a slot and a sender of its own, beside the pipeline's.
    fn check_set_up(&mut self, list: &mut Checklist<'_>, tables: &[TableSchema]) -> SqlResult<()> {
        for (setting, view) in [
            ("max_replication_slots", "pg_replication_slots WHERE slot_name <> $1"),
            ("max_wal_senders", "pg_stat_replication WHERE $1 <> ''"),
        ] {
            let wanted = format!(
                "SELECT count(*) + 2 FROM {view} HAVING count(*) + 2 > current_setting('{setting}')::int"
            );
            if let wanted @ 1.. = list.database.number(&wanted, &[self.name.as_str().into()])? {
                let reason = format!(
                    "the server's {setting} leaves too few free, and a change of that takes a restart"
                );
                list.add(
                    reason,
                    Remedy::Statement(format!("ALTER SYSTEM SET {setting} = {}", wanted.max(10))),
                );
            }
        }
        if list.database.is_pooled()
            && let Err(SqlError::Failed(cause)) = self.connect()
        {
            list.add(cause, Remedy::Advice("give the cdc_origin the server's own address".into()));
            // The publication's name depends on the address.
            return Ok(());
        }
        if tables.is_empty() { Ok(()) } else { self.publication().check_rights(list, tables) }
    }

    fn check_addition(&mut self, list: &mut Checklist<'_>, table: &TableSchema) -> SqlResult<()> {
        self.publication().check_addition(list, table)
    }

    fn check_table(&mut self, database: &mut dyn Database, table: &mut TableSchema) -> SqlResult<()> {
        publication::choose_key(database, table)?;
        publication::check_table(database, table)
    }

    /// A promoted standby goes on with the same offsets on a new timeline, whose history says where it left the old.
    fn relocate(&mut self, _database: &mut dyn Database, position: &LogPosition) -> SqlResult<LogPosition> {
        let mut connection = self.connect()?;
        self.identify(&mut connection)?;
        if let Some(((cluster, timeline), (own_cluster, own_timeline))) =
            position.log.split_once('/').zip(self.log.split_once('/')).filter(|_| position.log != self.log)
        {
            let mut history = String::new();
            if cluster == own_cluster && own_timeline != "1" {
                history = connection
                    .command(&format!("TIMELINE_HISTORY {own_timeline}"))?
                    .pop()
                    .unwrap_or_default();
            }
            let mut branches = history.lines().map(|line| line.split('\t').collect::<Vec<_>>());
            let left_at = branches.find(|line| line[0] == timeline).and_then(|line| offset(line.get(1)?));
            if left_at.is_none_or(|left_at| left_at < position.offset) {
                return Err(needs_snapshot(format!(
                    "this server lacks a part of the log before the saved position {}",
                    position.label
                )));
            }
            tracing::info!("the source has failed over, and its slot goes on from {}", position.label);
        }
        Ok(LogPosition { log: self.log.clone(), ..position.clone() })
    }

    fn tokens(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<String>> {
        self.publication().tokens(database, tables)
    }

    /// The slot is temporary, so a snapshot that fails leaves none behind to fill the server's disk.
    fn snapshot(&mut self, database: &mut dyn Database, _tables: &[TableSchema]) -> SqlResult<LogPosition> {
        let mut connection = self.connect()?;
        self.identify(&mut connection)?;
        let name = format!("pipeline_snapshot_{}", uuid::Uuid::new_v4().simple());
        let made = connection
            .command(&format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
        let [_, start, snapshot, ..] = &made[..] else { return Err(garbled()) };
        database.begin_snapshot()?;
        database.execute(&format!("SET TRANSACTION SNAPSHOT '{}'", snapshot.replace('\'', "''")), &[])?;
        self.exporter = Some((connection, name));
        Ok(LogPosition { log: self.log.clone(), ..position_at(offset(start).ok_or_else(garbled)?) })
    }

    fn join_snapshot(
        &mut self,
        first: &mut dyn Database,
        other: &mut dyn Database,
        _: &LogPosition,
    ) -> SqlResult<bool> {
        let join = first.dialect().export_snapshot(first)?.ok_or_else(garbled)?;
        other.begin_snapshot()?;
        // A migration that waits for the first connection's locks would keep this one waiting for ever.
        other.execute(&join, &[])?;
        other.dialect().limit_lock_waits(other, true).map(|()| true)
    }

    fn written(&mut self, database: &mut dyn Database) -> SqlResult<u64> {
        Ok(database.number("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint", &[])?.cast_unsigned())
    }

    /// A commit of our own makes the server flush all that came before it.
    fn end(&mut self, database: &mut dyn Database) -> SqlResult<u64> {
        let [end] = database
            .texts("SELECT pg_logical_emit_message(true, 'pipeline', '')::text", &[])?
            .pop()
            .ok_or_else(garbled)?;
        offset(&end).ok_or_else(garbled)
    }

    fn retained(&mut self, database: &mut dyn Database, position: &LogPosition) -> SqlResult<u64> {
        let sql = "SELECT restart_lsn::text, confirmed_flush_lsn::text, pg_current_wal_insert_lsn()::text FROM pg_replication_slots
                   WHERE slot_name = ? AND wal_status <> 'lost'";
        let found = database.catalog::<3>(sql, &[self.name.as_str().into()])?.pop();
        match found.map(|labels| labels.map(|label| offset(&label))) {
            Some([Some(kept), Some(confirmed), Some(end)])
                if (confirmed..=end).contains(&position.offset) =>
            {
                Ok(end.saturating_sub(kept))
            }
            Some(_) => Err(needs_snapshot(format!(
                "the replication slot {} is no longer at the saved position {}",
                self.name, position.label
            ))),
            None => Err(needs_snapshot(format!(
                "the replication slot {} has been dropped, or has lost its log",
                self.name
            ))),
        }
    }

    fn open(
        &mut self,
        database: &mut dyn Database,
        tables: &[TableSchema],
        from: &LogPosition,
        end: u64,
    ) -> SqlResult<()> {
        let mut decoder = MessageDecoder::default();
        decoder.start = from.offset;
        self.reader = None;
        for (index, table) in tables.iter().enumerate() {
            decoder.tables.insert(table.id.parse().map_err(|_| garbled())?, index);
        }
        let partitioned = database.texts("SELECT partrelid::bigint FROM pg_partitioned_table", &[])?;
        decoder.partitioned = partitioned.iter().filter_map(|[id]| id.parse().ok()).collect();
        self.wait_until_free(database)?;
        // The backlog is fetched by a query only if it is all on disk. Otherwise the query would silently stop short.
        let flushed = self.written(database)?;
        let backlog =
            Some(end).filter(|end| *end <= flushed && end.saturating_sub(from.offset) <= MAX_BACKLOG_BYTES);
        let mut connection = self.connect()?;
        self.mark_for_failover(database, &mut connection)?;
        self.reader = Some(SlotReader::open(connection, &self.name, decoder, backlog)?);
        Ok(())
    }

    fn next(
        &mut self,
        database: &mut dyn Database,
        listener: &mut dyn ChangeListener,
        delivered: u64,
    ) -> SqlResult<TransactionBoundary> {
        let mut boundary = self.reader.as_mut().ok_or_else(garbled)?.next(database, listener, delivered)?;
        boundary.position.log.clone_from(&self.log);
        Ok(boundary)
    }

    fn as_subscription(&mut self) -> Option<&mut dyn Subscription> {
        Some(self)
    }
}

impl Subscription for Slot {
    fn name(&self) -> &str {
        &self.name
    }

    fn exists(&mut self, database: &mut dyn Database) -> SqlResult<bool> {
        let sql = "SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1";
        Ok(database.number(sql, &[self.name.as_str().into()])? > 0)
    }

    fn publish(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<()> {
        self.publication().set_tables(database, tables)
    }

    fn unblock_writes(&mut self, database: &mut dyn Database) -> SqlResult<()> {
        self.publication().withdraw_blocked_tables(database)
    }

    fn settle_snapshot(&mut self, database: &mut dyn Database, is_first: bool) -> SqlResult<()> {
        if let Some((_connection, temporary)) = self.exporter.take()
            && is_first
        {
            self.drop_slot(database)?;
            let copy = "SELECT slot_name FROM pg_copy_logical_replication_slot($1, $2, false)";
            database.rows(copy, &[temporary.into(), self.name.as_str().into()])?;
            tracing::info!(
                "made the replication slot {}, and a publication of that name; the server keeps its log for the slot until `pipeline reset` drops both",
                self.name
            );
        }
        Ok(())
    }

    fn acknowledge(&mut self, database: &mut dyn Database, offset: u64) -> SqlResult<()> {
        self.wait_until_free(database)?;
        let sql = "SELECT pg_replication_slot_advance(slot_name, $2::pg_lsn)::text FROM pg_replication_slots
                   WHERE slot_name = $1 AND confirmed_flush_lsn < $2::pg_lsn";
        database.rows(sql, &[self.name.as_str().into(), label(offset).into()]).map(drop)
    }

    fn remove(&mut self, database: &mut dyn Database) -> SqlResult<()> {
        self.drop_slot(database)?;
        self.publication().remove(database)
    }
}
