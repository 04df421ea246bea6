//! The change log of MySQL and MariaDB: the binary log, in row format.

mod decimal;
mod event_type;
mod file;
mod gaps;
mod json;
mod reader;
mod relay;
mod statement;
mod table_map;
mod values;

use std::collections::HashMap;

use pipeline_table::schema::TableSchema;

use self::{
    file::{LogFile, position_in},
    reader::BinlogReader,
    table_map::{Conventions, encoding_of},
};
use super::{MySql, visibility};
use crate::sql::core::{
    ChangeListener, ChangeLog, Database, LogPosition, Server, SqlError, SqlResult, Timeouts,
    TransactionBoundary, garbled, list, misconfigured, needs_snapshot,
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
        Self { server, timeouts, variables: HashMap::new(), reader: None }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The file and the position at the log's end, and then the lists of `binlog_do_db` and `binlog_ignore_db`.
    fn status(database: &mut dyn Database) -> SqlResult<[String; 4]> {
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

    fn check_table(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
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
        if !table.transactional || kind.concat() != ["BASE TABLE"] {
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
        let cascades = "SELECT constraint_name FROM information_schema.referential_constraints WHERE constraint_schema = ? AND table_name = ?
                        AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))";
        if self.variable("innodb_native_foreign_keys") == Some("OFF") {
            return Ok(());
        }
        for [name] in database.catalog(cascades, &subject)? {
            tracing::warn!(
                "the server doesn't log what the foreign key {name} does to {}; give the target the same foreign key",
                table.name
            );
        }
        Ok(())
    }
}

impl ChangeLog for Binlog {
    fn check(&mut self, database: &mut dyn Database, tables: &mut [TableSchema]) -> SqlResult<()> {
        let names = REQUIRED
            .iter()
            .map(|(name, _)| *name)
            .chain(["lower_case_table_names", "innodb_native_foreign_keys", "wsrep_on", "version"])
            .chain(gaps::LOGS_APPLIED);
        let query = format!(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ({})",
            list(names, |name| format!("'{name}'"))
        );
        self.variables =
            database.texts(&query, &[])?.into_iter().map(|[name, value]| (name, value)).collect();
        if self.variable("binlog_row_metadata").is_none() {
            return Err(misconfigured(
                "a change log is read from MySQL 8 or MariaDB 10.5, or later",
                "use a sql_origin with `incremental`",
            ));
        }
        if let Some((name, wanted, found)) = REQUIRED.iter().find_map(|(name, wanted)| {
            Some((name, wanted, self.variable(name).filter(|found| found != wanted)?))
        }) {
            return Err(misconfigured(
                format!("the server's {name} is {found}"),
                format!("set {name} = '{wanted}' in its configuration, and restart it"),
            ));
        }
        gaps::check_replica(database, &self.variables)?;
        let [.., only, ignored] = Self::status(database)?;
        for table in tables.iter() {
            let lists =
                |schemas: &str| schemas.split(',').any(|schema| Some(schema) == table.name.schema.as_deref());
            if lists(&ignored) || !(only.is_empty() || lists(&only)) {
                return Err(misconfigured(
                    format!("the server doesn't log the table {}", table.name),
                    "change its binlog_do_db or binlog_ignore_db",
                ));
            }
            self.check_table(database, table)?;
        }
        self.tokens(database, tables).map(drop)
    }

    fn tokens(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<String>> {
        let position = gaps::unlogged_position(database, &self.variables)?;
        let [.., only, ignored] = Self::status(database)?;
        if only.is_empty() && ignored.is_empty() {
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
            let status = database.texts("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'", &[])?;
            let [[_, file], [_, position]] = &status[..] else { return Err(garbled()) };
            return position_in(file, position);
        }
        // MySQL doesn't say where a snapshot is, so the tables are held still for the moment that it takes to begin.
        let holder: &mut dyn Database = &mut MySql::connect(&self.server, self.timeouts)?;
        hold_still(holder, tables)?;
        database.begin_snapshot()?;
        let [file, position, ..] = Self::status(holder)?;
        position_in(&file, &position)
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
        let collations =
            database.texts("SELECT id, character_set_name FROM information_schema.collations", &[])?;
        let conventions = Conventions {
            is_mariadb: gaps::is_mariadb(&self.variables),
            character_sets: collations
                .into_iter()
                .filter_map(|[id, set]: [String; 2]| Some((id.parse().ok()?, set)))
                .collect(),
        };
        let folds_names = self.variable("lower_case_table_names") != Some("0");
        self.reader = Some(BinlogReader::open(
            self.server.clone(),
            self.timeouts,
            tables.to_vec(),
            conventions,
            folds_names,
            from,
        )?);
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
