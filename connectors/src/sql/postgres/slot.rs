//! PostgreSQL's change log: a publication and a replication slot of our own.

use std::time::{Duration, Instant};

use pipeline_table::schema::{Filling, TableSchema};

use super::{
    pgoutput::Decoder,
    publication::{self, Publication},
    replication::Replication,
    slot_reader::{Reader, label, offset, place},
};
use crate::sql::{
    address::Address,
    capture::log::{Boundary, ChangeLog, Listener, Place, garbled, needs_snapshot, set_up_wrongly},
    database::{Database, SqlResult},
    link::Link,
};

/// How long the server may take to notice that a slot's last reader has gone.
const HANDOVER: Duration = Duration::from_secs(5);
/// Up to so much log is asked for at once, which may take as much of the server's temporary space.
const LARGEST_BACKLOG: u64 = 2 << 30;

pub(in crate::sql) struct Slot {
    link: Link,
    /// Of the slot and of the publication. It needs no quotes.
    name: String,
    /// With the name of its temporary slot, while it holds a snapshot.
    exporter: Option<(Replication, String)>,
    reader: Option<Reader>,
}

impl Slot {
    pub(in crate::sql) fn new(link: Link, name: String) -> Self {
        Self { link, name, exporter: None, reader: None }
    }

    fn connect(&self, database: &mut dyn Database) -> SqlResult<Replication> {
        let login =
            database.texts("SELECT session_user, current_database()", &[])?.pop().ok_or_else(garbled)?;
        let Address::Postgres(server) = self.link.address.with_password()? else { return Err(garbled()) };
        Replication::connect(&server, &login, self.link.timeouts())
    }

    fn publication(&self) -> Publication<'_> {
        Publication(&self.name)
    }

    /// Waits a while if it is still in use.
    fn wait_until_free(&self, database: &mut dyn Database) -> SqlResult<()> {
        let (start, is_active) =
            (Instant::now(), "SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1 AND active");
        while database.number(is_active, &[self.name.as_str().into()])? > 0 && start.elapsed() < HANDOVER {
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
    fn check(&mut self, database: &mut dyn Database, tables: &mut [TableSchema]) -> SqlResult<()> {
        let [version, level, user, may, is_standby] = database
            .texts(
                "SELECT current_setting('server_version_num'), current_setting('wal_level'), quote_ident(session_user),
                    rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')),
                    pg_is_in_recovery()
                 FROM pg_roles WHERE rolname = session_user",
                &[],
            )?
            .pop()
            .ok_or_else(garbled)?;
        if version.parse().unwrap_or(0) < 130_000 || is_standby == "true" {
            return Err(set_up_wrongly(
                "a change log is read from the primary, on PostgreSQL 13 or later",
                "use a sql_origin with `incremental`",
            ));
        } else if level != "logical" {
            return Err(set_up_wrongly(
                format!("the server's wal_level is {level}"),
                "run ALTER SYSTEM SET wal_level = logical, and restart it",
            ));
        } else if may != "true" {
            return Err(set_up_wrongly(
                format!("the role {user} may not read the log"),
                format!("run ALTER ROLE {user} REPLICATION"),
            ));
        }
        for table in tables {
            publication::check_table(database, table)?;
            table.columns.retain(|column| column.filling != Filling::Generated);
        }
        Ok(())
    }

    fn cover(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<()> {
        self.publication().set_tables(database, tables)
    }

    fn tokens(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<String>> {
        self.publication().tokens(database, tables)
    }

    fn unblock_writes(&mut self, database: &mut dyn Database) -> SqlResult<()> {
        self.publication().withdraw_blocked_tables(database)
    }

    fn is_kept(&mut self, database: &mut dyn Database) -> SqlResult<bool> {
        let sql = "SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1";
        Ok(database.number(sql, &[self.name.as_str().into()])? > 0)
    }

    /// The slot is temporary, so a snapshot that fails leaves none behind to fill the server's disk.
    fn snapshot(&mut self, database: &mut dyn Database, _tables: &[TableSchema]) -> SqlResult<Place> {
        let (mut connection, name) =
            (self.connect(database)?, format!("pipeline_snapshot_{}", uuid::Uuid::new_v4().simple()));
        let made = connection
            .command(&format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
        let [_, start, snapshot, ..] = &made[..] else { return Err(garbled()) };
        database.execute_all(database.dialect().snapshot())?;
        database.execute(&format!("SET TRANSACTION SNAPSHOT '{}'", snapshot.replace('\'', "''")), &[])?;
        self.exporter = Some((connection, name));
        offset(start).map(place).ok_or_else(garbled)
    }

    fn keep(&mut self, database: &mut dyn Database, is_first: bool) -> SqlResult<()> {
        if let Some((_connection, temporary)) = self.exporter.take().filter(|_| is_first) {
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

    /// A commit of our own makes the server flush all that came before it.
    fn end(&mut self, database: &mut dyn Database) -> SqlResult<u64> {
        let [end] = database
            .texts("SELECT pg_logical_emit_message(true, 'pipeline', '')::text", &[])?
            .pop()
            .ok_or_else(garbled)?;
        offset(&end).ok_or_else(garbled)
    }

    fn retained(&mut self, database: &mut dyn Database, place: &Place) -> SqlResult<u64> {
        let sql = "SELECT restart_lsn::text, confirmed_flush_lsn::text, pg_current_wal_insert_lsn()::text FROM pg_replication_slots
                   WHERE slot_name = ? AND wal_status <> 'lost'";
        let found = database.catalog::<3>(sql, &[self.name.as_str().into()])?.pop();
        match found.map(|labels| labels.map(|label| offset(&label))) {
            Some([Some(kept), Some(confirmed), Some(end)]) if (confirmed..=end).contains(&place.offset) => {
                Ok(end.saturating_sub(kept))
            }
            Some(_) => Err(needs_snapshot(format!(
                "the replication slot {} is no longer at the saved position {}",
                self.name, place.label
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
        from: &Place,
        end: u64,
    ) -> SqlResult<()> {
        let mut decoder = Decoder::default();
        (self.reader, decoder.start) = (None, from.offset);
        for (index, table) in tables.iter().enumerate() {
            decoder.tables.insert(publication::id_of(database, table)? as u32, index);
        }
        let partitioned = database.texts("SELECT partrelid::bigint FROM pg_partitioned_table", &[])?;
        decoder.partitioned = partitioned.iter().filter_map(|[id]| id.parse().ok()).collect();
        self.wait_until_free(database)?;
        // A query would stop short, and say nothing, where the log is not yet on disk.
        let flushed =
            database.number("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint", &[])?.cast_unsigned();
        let backlog =
            Some(end).filter(|end| *end <= flushed && end.saturating_sub(from.offset) <= LARGEST_BACKLOG);
        self.reader = Some(Reader::open(self.connect(database)?, &self.name, decoder, backlog)?);
        Ok(())
    }

    fn next(
        &mut self,
        database: &mut dyn Database,
        listener: &mut dyn Listener,
        delivered: u64,
    ) -> SqlResult<Boundary> {
        self.reader.as_mut().ok_or_else(garbled)?.next(database, listener, delivered)
    }

    fn acknowledge(&mut self, database: &mut dyn Database, offset: u64) -> SqlResult<()> {
        self.wait_until_free(database)?;
        let sql = "SELECT pg_replication_slot_advance(slot_name, $2::pg_lsn)::text FROM pg_replication_slots
                   WHERE slot_name = $1 AND confirmed_flush_lsn < $2::pg_lsn";
        database.rows(sql, &[self.name.as_str().into(), label(offset).into()]).map(drop)
    }

    fn forget(&mut self, database: &mut dyn Database) -> SqlResult<()> {
        self.drop_slot(database)?;
        self.publication().remove(database)
    }
}
