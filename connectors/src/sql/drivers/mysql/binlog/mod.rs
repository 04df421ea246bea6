//! The change log of MySQL and MariaDB: the binary log, in row format.

mod cascades;
mod decimal;
mod event_type;
mod file;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gaps;
mod gtid;
mod json;
mod reader;
mod relay;
mod statement;
mod table_map;
mod values;

use std::collections::{BTreeSet, HashMap};

use pipeline_api::Remedy;
use pipeline_table::schema::TableSchema;

use self::{
    cascades::Cascades,
    file::{LogFile, position_in},
    reader::BinlogReader,
    table_map::{Conventions, encoding_of},
};
use super::{
    MySql,
    rights::{self, Level},
    visibility,
};
use crate::sql::core::{
    ChangeListener, ChangeLog, Checklist, Database, LogPosition, LogProperties, Server, SqlError, SqlResult,
    Timeouts, TransactionBoundary, garbled, list, misconfigured, needs_snapshot,
};

/// The value that each of these variables must have, if the server has the variable.
const REQUIRED: [(&str, &str); 7] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
    ("binlog_transaction_compression", "OFF"),
    ("log_bin_compress", "OFF"),
];

pub(super) struct Binlog {
    server: Server,
    timeouts: Timeouts,
    variables: HashMap<String, String>,
    /// The lists of `binlog_do_db` and `binlog_ignore_db`.
    filters: [String; 2],
    reader: Option<BinlogReader>,
}

/// Locks the tables against writers. New writers can overtake a request for a read lock, which may then never be
/// granted. A write lock makes them queue, but it also waits for readers, and a read-only replica refuses it. So the
/// read lock is tried first.
fn hold_still(holder: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<()> {
    let mut lock = |mode: &str, seconds: u32| {
        let tables = list(tables, |table| format!("{} {mode}", holder.table_sql(&table.name)));
        holder.execute_all(&[&format!("SET lock_wait_timeout = {seconds}"), &format!("LOCK TABLES {tables}")])
    };
    match lock("READ", 2) {
        Err(SqlError::Transient(cause)) => lock("WRITE", 5).map_err(|_| {
            SqlError::Transient(format!(
                "the snapshot needs a moment with no transaction open on its tables: {cause}"
            ))
        }),
        Err(SqlError::Failed(cause)) => {
            Err(misconfigured(cause, "grant LOCK TABLES, which the snapshot needs for a moment"))
        }
        locked => locked,
    }
}

impl Binlog {
    pub(super) fn new(server: Server, timeouts: Timeouts) -> Self {
        Self { server, timeouts, variables: HashMap::new(), filters: Default::default(), reader: None }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The file and the position at the log's end, the two `filters`, and in MySQL the transactions so far.
    fn status(database: &mut dyn Database) -> SqlResult<[String; 5]> {
        let found = match database.texts("SHOW MASTER STATUS", &[]) {
            Err(SqlError::Failed(cause)) if cause.contains("error 1064") => {
                database.texts("SHOW BINARY LOG STATUS", &[])
            }
            found => found,
        };
        match found {
            Err(SqlError::Failed(cause)) => {
                Err(misconfigured(cause, "grant REPLICATION CLIENT and REPLICATION SLAVE on *.*"))
            }
            found => found?.pop().ok_or_else(garbled),
        }
    }

    /// Returns whether any is lacking.
    fn check_log_rights(checklist: &mut Checklist<'_>) -> SqlResult<bool> {
        let grant =
            rights::grant(checklist.database, Level::Server, &["REPLICATION CLIENT", "REPLICATION SLAVE"])?
                .pop();
        Ok(grant
            .map(|grant| checklist.add("this user may not read the log", Remedy::Statement(grant)))
            .is_some())
    }

    fn check_contents(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
        let subject = [table.name.schema.as_deref().into(), table.name.table.as_str().into()];
        let refuse = |cause: String| {
            Err(misconfigured(
                format!("the table {} {cause}", table.name),
                "read it with a sql_origin, or name it under `exclude`",
            ))
        };
        if visibility::may_hide_columns(database, table)? {
            return Err(misconfigured(
                format!(
                    "this user has no SELECT on the whole table {}, so its log may show columns that the catalogue hides",
                    table.name
                ),
                "grant SELECT on the table, and drop the columns that must not be copied with a field_remover",
            ));
        }
        let kind = database.catalog::<1>(
            "SELECT table_type FROM information_schema.tables WHERE table_schema = ? AND table_name = ?",
            &subject,
        )?;
        if kind.is_empty() {
            // The caller describes the tables again after this error.
            return Err(SqlError::MissingTable(format!("{} has just been dropped or renamed", table.name)));
        } else if !table.transactional || kind.concat() != ["BASE TABLE"] {
            return refuse("has no transactions, or keeps versions of its rows".into());
        }
        let sets = "SELECT column_name, character_set_name FROM information_schema.columns WHERE table_schema = ? AND table_name = ? AND character_set_name <> 'binary'";
        if let Some([column, set]) = database
            .catalog(sets, &subject)?
            .into_iter()
            .find(|[_, set]: &[String; 2]| encoding_of(set).is_none())
        {
            return refuse(format!(
                "has the column `{column}` in the character set {set}, which cannot be read from the log"
            ));
        }
        Ok(())
    }

    /// Names this server's log.
    fn log(&self) -> String {
        self.variable("server_uuid").or(self.variable("server_id")).unwrap_or_default().into()
    }

    /// Where in the log the connection's snapshot is. Only MariaDB can say.
    fn snapshot_position(database: &mut dyn Database) -> SqlResult<[String; 2]> {
        let status = database.texts("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'", &[])?;
        let [[_, file], [_, position]] = &status[..] else { return Err(garbled()) };
        Ok([file.clone(), position.clone()])
    }

    fn reader(
        &self,
        database: &mut dyn Database,
        tables: &[TableSchema],
        from: &LogPosition,
    ) -> SqlResult<BinlogReader> {
        let collations =
            database.texts("SELECT id, character_set_name FROM information_schema.collations", &[])?;
        let conventions = Conventions {
            is_mariadb: gaps::is_mariadb(&self.variables),
            character_sets: collations
                .into_iter()
                .filter_map(|[id, set]: [String; 2]| Some((id.parse().ok()?, set)))
                .collect(),
        };
        let (mut tables, are_logged) =
            (tables.to_vec(), self.variable("innodb_native_foreign_keys") == Some("OFF"));
        let cascades = Cascades::find(database, &mut tables, are_logged)?;
        let folds_names = self.variable("lower_case_table_names") != Some("0");
        BinlogReader::open(
            self.server.clone(),
            self.timeouts,
            (tables, cascades),
            conventions,
            folds_names,
            from,
        )
    }
}

impl ChangeLog for Binlog {
    fn properties(&self) -> LogProperties {
        LogProperties { has_migrations: true, has_generated_columns: true }
    }

    fn check(&mut self, checklist: &mut Checklist<'_>) -> SqlResult<()> {
        let names = REQUIRED
            .iter()
            .map(|(name, _)| *name)
            .chain(["lower_case_table_names", "innodb_native_foreign_keys", "wsrep_on", "version"])
            .chain(["server_id", "server_uuid"])
            .chain(gaps::LOGS_APPLIED);
        let query = format!(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ({})",
            list(names, |name| format!("'{name}'"))
        );
        self.variables =
            checklist.database.texts(&query, &[])?.into_iter().map(|[name, value]| (name, value)).collect();
        if self.variable("binlog_row_metadata").is_none() {
            return Err(misconfigured(
                "a change log is read from MySQL 8 or MariaDB 10.5, or later",
                "use a sql_origin with `incremental`",
            ));
        }
        for (name, wanted) in REQUIRED {
            let Some(found) = self.variable(name).filter(|found| *found != wanted) else { continue };
            let reason = format!("the server's {name} is {found}");
            match name {
                "log_bin" => checklist
                    .add(reason, Remedy::Advice("set log_bin in its configuration, and restart it".into())),
                _ => checklist.add(
                    format!(
                        "{reason}; a change must go in its configuration too, and reaches only new sessions"
                    ),
                    Remedy::Statement(format!("SET GLOBAL {name} = '{wanted}'")),
                ),
            }
        }
        match Self::status(checklist.database) {
            Ok([_, _, only, ignored, _]) => self.filters = [only, ignored],
            Err(SqlError::Run(error)) if !Self::check_log_rights(checklist)? => {
                checklist.note(Err(error.into()))?
            }
            Err(error) if checklist.unmet.is_empty() => return Err(error),
            Err(_) => {}
        }
        let checked = gaps::check_replica(checklist.database, &self.variables);
        checklist.note(checked)
    }

    fn check_set_up(&mut self, checklist: &mut Checklist<'_>, tables: &[TableSchema]) -> SqlResult<()> {
        Self::check_log_rights(checklist)?;
        // MariaDB can tell where a snapshot is in its log without a lock.
        let schemas =
            tables.iter().map(|table| table.name.schema.as_deref()).chain(tables.is_empty().then_some(None));
        for schema in
            schemas.collect::<BTreeSet<_>>().into_iter().filter(|_| !gaps::is_mariadb(&self.variables))
        {
            for grant in rights::grant(checklist.database, Level::Database(schema), &["LOCK TABLES"])? {
                checklist.add("a snapshot locks its tables for a moment", Remedy::Statement(grant));
            }
        }
        Ok(())
    }

    fn check_table(&mut self, database: &mut dyn Database, table: &mut TableSchema) -> SqlResult<()> {
        let [only, ignored] = &self.filters;
        let lists =
            |schemas: &str| schemas.split(',').any(|schema| Some(schema) == table.name.schema.as_deref());
        if lists(ignored) || !(only.is_empty() || lists(only)) {
            return Err(misconfigured(
                format!("the server doesn't log the table {}", table.name),
                "change its binlog_do_db or binlog_ignore_db",
            ));
        }
        table.primary_key = table.row_key();
        self.check_contents(database, table)
    }

    fn relocate(&mut self, database: &mut dyn Database, position: &LogPosition) -> SqlResult<LogPosition> {
        let (log, wanted) = (self.log(), &position.transactions);
        if position.log.is_empty() || position.log == log {
            return Ok(LogPosition { log, ..position.clone() });
        } else if wanted.is_empty() {
            return Err(needs_snapshot(
                "the saved position is in another server's log, and has no GTID to find it by",
            ));
        }
        let mut purged = String::new();
        if !gaps::is_mariadb(&self.variables) {
            purged = database.texts::<1>("SELECT @@global.gtid_purged", &[])?.concat().concat();
        }
        let mut found = None;
        if let Some(start) = gtid::file_before(database, wanted, &gtid::parse(&purged))? {
            let end = self.end(database)?;
            found = self.reader(database, &[], &start)?.skip_to(wanted, end)?;
        }
        let found = found.ok_or_else(|| {
            needs_snapshot("this is another server, whose log lacks transactions from before the saved position, or has been purged beyond it")
        })?;
        tracing::info!("the source has failed over, and its log goes on from {}", found.label);
        Ok(LogPosition { log, ..found })
    }

    fn tokens(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<String>> {
        let position = gaps::unlogged_position(database, &self.variables)?;
        if self.filters.iter().all(String::is_empty) {
            return Ok(vec![position; tables.len()]);
        }
        Ok(gaps::storage_ids(database, &self.variables, tables)?
            .into_iter()
            .map(|ids| format!("{ids} {position}"))
            .collect())
    }

    fn snapshot(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<LogPosition> {
        if gaps::is_mariadb(&self.variables) {
            database.begin_snapshot()?;
            let [file, byte] = Self::snapshot_position(database)?;
            let gtids = database
                .texts::<1>("SELECT binlog_gtid_pos(?, ?)", &[file.as_str().into(), byte.as_str().into()])?;
            let transactions = gtid::parse(&gtids.concat().concat());
            return Ok(LogPosition { log: self.log(), transactions, ..position_in(&file, &byte)? });
        }
        // MySQL doesn't say where a snapshot is, so the tables are held still for the moment that it takes to begin.
        let holder: &mut dyn Database = &mut MySql::connect(&self.server, self.timeouts)?;
        hold_still(holder, tables)?;
        database.begin_snapshot()?;
        let [file, byte, .., gtids] = Self::status(holder)?;
        Ok(LogPosition { log: self.log(), transactions: gtid::parse(&gtids), ..position_in(&file, &byte)? })
    }

    /// Two snapshots are alike if nothing has been committed between them, so a busy server is read by one connection.
    fn join_snapshot(
        &mut self,
        _: &mut dyn Database,
        other: &mut dyn Database,
        position: &LogPosition,
    ) -> SqlResult<bool> {
        other.dialect().limit_lock_waits(other, true)?;
        other.begin_snapshot()?;
        Ok(self.end(other)? == position.offset)
    }

    fn end(&mut self, database: &mut dyn Database) -> SqlResult<u64> {
        let [file, position, ..] = Self::status(database)?;
        Ok(position_in(&file, &position)?.offset)
    }

    fn retained(&mut self, database: &mut dyn Database, position: &LogPosition) -> SqlResult<u64> {
        let (name, byte) = (LogFile::of(position)?.name, u64::from(position.offset as u32));
        let files = database.texts::<2>("SHOW BINARY LOGS", &[])?;
        let sizes: Vec<u64> = files
            .iter()
            .skip_while(|[file, _]| *file != name)
            .filter_map(|[_, size]| size.parse().ok())
            .collect();
        match sizes.first() {
            Some(size) if *size >= byte => Ok(sizes.iter().sum::<u64>() - byte),
            _ => Err(needs_snapshot(format!(
                "the server has purged or reset its log, and no longer has {}",
                position.label
            ))),
        }
    }

    fn open(
        &mut self,
        database: &mut dyn Database,
        tables: &[TableSchema],
        from: &LogPosition,
        _end: u64,
    ) -> SqlResult<()> {
        self.reader = Some(self.reader(database, tables, from)?);
        Ok(())
    }

    fn next(
        &mut self,
        _database: &mut dyn Database,
        listener: &mut dyn ChangeListener,
        _delivered: u64,
    ) -> SqlResult<TransactionBoundary> {
        self.reader.as_mut().ok_or_else(garbled)?.next(listener)
    }
}
