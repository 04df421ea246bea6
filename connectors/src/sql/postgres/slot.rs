//! PostgreSQL's change log: a publication and a replication slot of our own.

use std::time::{Duration, Instant};

use super::{
    pgoutput::Decoder,
    replication::Replication,
    slot_reader::{Reader, label, offset, place},
};
use crate::sql::{
    address::Address,
    capture::log::{Boundary, ChangeLog, Listener, Place, garbled, needs_snapshot, set_up_wrongly},
    catalog::{Filling, Table},
    database::{Database, SqlError, SqlResult, list},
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
    pub(in crate::sql) fn new(link: Link, reader: u64) -> Self {
        Self { link, name: format!("pipeline_{reader:016x}"), exporter: None, reader: None }
    }

    fn connect(&self, database: &mut dyn Database) -> SqlResult<Replication> {
        let login =
            database.texts("SELECT session_user, current_database()", &[])?.pop().ok_or_else(garbled)?;
        let Address::Postgres(server) = self.link.address.with_password()? else { return Err(garbled()) };
        Replication::connect(&server, &login, self.link.timeouts())
    }

    fn id_of(database: &mut dyn Database, table: &Table) -> SqlResult<i64> {
        database.number("SELECT to_regclass($1)::oid::bigint", &[database.table_sql(&table.name).into()])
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
    fn check(&mut self, database: &mut dyn Database, tables: &mut [Table]) -> SqlResult<()> {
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
            // Without an identity, the server refuses every update and delete of a table that is published.
            let flaw = "SELECT CASE WHEN c.relkind NOT IN ('r', 'p') OR c.relpersistence <> 'p' THEN 'unlogged'
                    WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) THEN 'inherited'
                    WHEN c.relrowsecurity AND row_security_active(c.oid) THEN 'hidden'
                    WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate) THEN 'deferrable'
                    WHEN c.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary
                        AND (c.relreplident = 'd' OR indisreplident)) THEN 'identity' END AS flaw
                FROM pg_class c WHERE c.oid = $1::bigint::oid OR c.oid IN (SELECT relid FROM pg_partition_tree($1::bigint::oid)) ORDER BY flaw LIMIT 1";
            let (id, name) = (Self::id_of(database, table)?, database.table_sql(&table.name));
            let (cause, remedy) = match database.texts::<1>(flaw, &[id.into()])?.concat().concat().as_str() {
                "unlogged" => ("is not written to the log", "read it with a sql_origin".into()),
                "inherited" => ("has tables that inherit from it", "read it with a sql_origin".into()),
                "hidden" => (
                    "hides rows from this role, which the log would show",
                    "use a role with BYPASSRLS".into(),
                ),
                "deferrable" => (
                    "has a deferrable primary key, so two rows can have one key in its log",
                    "make the key NOT DEFERRABLE, or read it with a sql_origin".into(),
                ),
                "identity" => {
                    ("doesn't log its primary key", format!("run ALTER TABLE {name} REPLICA IDENTITY FULL"))
                }
                _ => {
                    table.columns.retain(|column| column.filling != Filling::Generated);
                    continue;
                }
            };
            return Err(set_up_wrongly(format!("the table {} {cause}", table.name), remedy));
        }
        Ok(())
    }

    fn cover(&mut self, database: &mut dyn Database, tables: &[Table]) -> SqlResult<Vec<String>> {
        let name = self.name.as_str();
        let published = |database: &mut dyn Database| {
            let sql = "SELECT r.prrelid::bigint, r.oid::bigint FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE pubname = ?";
            database.catalog::<2>(sql, &[name.into()])
        };
        let ids = tables
            .iter()
            .map(|table| Ok(Self::id_of(database, table)?.to_string()))
            .collect::<SqlResult<Vec<_>>>()?;
        let tokens = |found: &[[String; 2]]| -> Option<Vec<String>> {
            ids.iter().map(|id| Some(found.iter().find(|[table, _]| table == id)?[1].clone())).collect()
        };
        let found = published(database)?;
        if let Some(tokens) = tokens(&found).filter(|_| found.len() == ids.len()) {
            return Ok(tokens);
        }
        let names = list(tables, |table| database.table_sql(&table.name));
        let sql = match found.is_empty() {
            true => format!(
                "CREATE PUBLICATION {name} FOR TABLE {names} WITH (publish_via_partition_root = true)"
            ),
            false => format!("ALTER PUBLICATION {name} SET TABLE {names}"),
        };
        match database.execute(&sql, &[]) {
            Err(SqlError::Failed(cause)) => Err(set_up_wrongly(
                format!("cannot publish the tables: {cause}"),
                format!("have their owner run: {sql}"),
            )),
            done => done.and_then(|_| tokens(&published(database)?).ok_or_else(garbled)),
        }
    }

    /// The slot is temporary, so a snapshot that fails leaves none behind to fill the server's disk.
    fn snapshot(&mut self, database: &mut dyn Database, _tables: &[Table]) -> SqlResult<Place> {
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
                "made the replication slot {}; the server keeps its log for it until `pipeline reset` drops it",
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
        tables: &[Table],
        from: &Place,
        end: u64,
    ) -> SqlResult<()> {
        let mut decoder = Decoder::default();
        (self.reader, decoder.start) = (None, from.offset);
        for (index, table) in tables.iter().enumerate() {
            decoder.tables.insert(Self::id_of(database, table)? as u32, index);
        }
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
        let owns =
            "SELECT count(*) FROM pg_publication WHERE pubname = $1 AND pg_has_role(pubowner, 'usage')";
        if database.number(owns, &[self.name.as_str().into()])? > 0 {
            database.execute(&format!("DROP PUBLICATION {}", self.name), &[])?;
        }
        Ok(())
    }
}
