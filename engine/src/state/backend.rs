//! What differs between SQLite and PostgreSQL as the state store. The store's statements are the same for both.

use std::{
    fs::{File, TryLockError},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{Result, RunError, StateServer, digest};
use pipeline_data::Value;
use pipeline_platform::make_private;
use rusqlite::{Connection, ErrorCode, types::Value as Cell};
use serde::de::DeserializeOwned;

use crate::state::location::State;

/// In these tables a state id is a `lineage`, a checkpointed commit is `sealed`, and the state entries are `marks`.
const CREATE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _pipeline_stores (
        store TEXT PRIMARY KEY, format_version BIGINT NOT NULL,
        lineage TEXT NOT NULL, generation BIGINT NOT NULL, sequence BIGINT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS _pipeline_runs (
        store TEXT NOT NULL, number BIGINT NOT NULL, run TEXT NOT NULL, PRIMARY KEY (store, number)
    );
    CREATE TABLE IF NOT EXISTS _pipeline_commits (
        store TEXT NOT NULL, sequence BIGINT NOT NULL, sealed TEXT NOT NULL, PRIMARY KEY (store, sequence)
    );
    CREATE TABLE IF NOT EXISTS _pipeline_marks (
        store TEXT NOT NULL, stage TEXT NOT NULL, key TEXT NOT NULL, sequence BIGINT NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (store, stage, key, sequence)
    );
    CREATE INDEX IF NOT EXISTS _pipeline_marks_by_sequence ON _pipeline_marks (store, sequence);
    CREATE TABLE IF NOT EXISTS _pipeline_receipts (
        store TEXT NOT NULL, stage TEXT NOT NULL, receipt TEXT NOT NULL, PRIMARY KEY (store, stage)
    );
    CREATE TABLE IF NOT EXISTS _pipeline_rejects (
        store TEXT NOT NULL, number BIGINT NOT NULL, sequence BIGINT NOT NULL, source TEXT NOT NULL,
        location TEXT NOT NULL, is_read_anew BIGINT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (store, number)
    );
    CREATE INDEX IF NOT EXISTS _pipeline_rejects_by_source ON _pipeline_rejects (store, source)
";

pub(super) const TABLES: [&str; 6] = ["stores", "runs", "commits", "marks", "receipts", "rejects"];

pub(super) type Row = Vec<Value<'static>>;

pub(super) enum Backend {
    Sqlite {
        connection: Mutex<Connection>,
        /// Held open for its lock, which dies with the process.
        lock: File,
    },
    /// A writer holds an advisory lock that is named after its generation, and dies with its session.
    Server(Arc<Mutex<Box<dyn StateServer>>>),
}

enum HeldConnection<'a> {
    Sqlite(MutexGuard<'a, Connection>),
    Server(MutexGuard<'a, Box<dyn StateServer>>),
}

/// Rolls back unless it is committed. In each statement `?1` is the store's name, and the parameters that are given
/// start at `?2`.
pub(super) struct Transaction<'a> {
    connection: HeldConnection<'a>,
    store: &'a str,
    access: Access,
    is_open: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

fn failed(store: &str, cause: impl std::fmt::Display) -> RunError {
    RunError::new(format!("the state store {store} failed: {cause}"))
}

fn explain(store: &str) -> impl Fn(rusqlite::Error) -> RunError {
    move |error| match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            failed(store, error).advise("if the disk is full, make room and run the pipeline again")
        }
        _ => failed(store, error),
    }
}

fn of_server(error: RunError) -> RunError {
    RunError { message: format!("the state store failed: {}", error.message), ..error }
}

fn lock_key(store: &str, generation: u64) -> i64 {
    i64::from_str_radix(&digest(&format!("{store} {generation}"))[..15], 16).unwrap_or_default()
}

impl Backend {
    /// Makes the tables if need be. On SQLite a writer also takes the lock, and gets `None` if another process has it.
    pub(super) fn connect(
        state: &State,
        store: &str,
        access: Access,
        take_over: bool,
    ) -> Result<Option<Self>> {
        if let Some(server) = &state.server {
            let mut connection = server.lock();
            // The advisory lock keeps two processes from making the same table at once.
            let make = format!(
                "DO $$ BEGIN IF to_regclass('_pipeline_rejects') IS NULL THEN PERFORM pg_advisory_xact_lock({}); {CREATE_TABLES}; END IF; END $$",
                lock_key("", 0)
            );
            connection.begin(&make).map_err(of_server)?;
            return Ok(Some(Self::Server(server.clone())));
        }
        let folder = state.folder.join(store);
        make_private(&folder).map_err(RunError::io("create", &folder))?;
        if take_over {
            // The present holder keeps its lock on the unlinked file, which no longer keeps anyone out.
            _ = std::fs::remove_file(folder.join("lock"));
        }
        // The lock comes first, as its holder may be paused in the middle of a write to the database.
        let lock = File::create(folder.join("lock")).map_err(RunError::io("write in", &folder))?;
        // `pipeline status` holds the lock for an instant, to see whether anyone else does.
        let again = |_| {
            std::thread::sleep(Duration::from_millis(50));
            lock.try_lock()
        };
        if access == Access::Write {
            match lock.try_lock().or_else(again) {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(RunError::io("lock", folder)(error)),
            }
        }
        let open = || {
            let connection = Connection::open(folder.join("state.db"))?;
            connection.busy_timeout(Duration::from_secs(30))?;
            // What is overwritten must not linger in free pages: it may be a deduplicator's unkeyed hashes.
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
            )?;
            if !connection.table_exists(None, "_pipeline_stores")? {
                connection.execute_batch(&format!("BEGIN IMMEDIATE; {CREATE_TABLES}; COMMIT"))?;
            }
            Ok(connection)
        };
        Ok(Some(Self::Sqlite { connection: Mutex::new(open().map_err(explain(store))?), lock }))
    }

    /// A reader takes no write lock, so it neither waits for a run nor holds one up.
    pub(super) fn begin<'a>(&'a self, store: &'a str, access: Access) -> Result<Transaction<'a>> {
        let connection = match self {
            Self::Sqlite { connection, .. } => {
                let connection = connection.lock();
                connection
                    .execute_batch(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" })
                    .map_err(explain(store))?;
                HeldConnection::Sqlite(connection)
            }
            Self::Server(server) => {
                let mut server = server.lock();
                let level = if access == Access::Write { "READ COMMITTED" } else { "REPEATABLE READ" };
                // Without the timeout, a writer that is paused in a transaction would keep out the run that takes over.
                let begin = format!(
                    "BEGIN ISOLATION LEVEL {level}; SET LOCAL idle_in_transaction_session_timeout = '30s'"
                );
                server.begin(&begin).map_err(of_server)?;
                HeldConnection::Server(server)
            }
        };
        Ok(Transaction { connection, store, access, is_open: true })
    }

    /// Releases a writer's lock on a server. SQLite's lock is released when its file is closed.
    pub(super) fn unlock(&self, store: &str, generation: u64) {
        if let Self::Server(server) = self {
            _ = server.lock().unlock(lock_key(store, generation));
        }
    }

    /// Whether the writer of this generation is alive. That writer itself must not ask.
    pub(super) fn is_locked(&self, store: &str, generation: u64) -> Result<bool> {
        match self {
            Self::Sqlite { lock, .. } => Ok(lock.try_lock_shared().map(|()| lock.unlock()).is_err()),
            Self::Server(server) => {
                let holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
                               AND (classid::bigint << 32 | objid::bigint) = $1
                               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
                Ok(!server
                    .lock()
                    .rows(holders, &[lock_key(store, generation).into()])
                    .map_err(of_server)?
                    .is_empty())
            }
        }
    }
}

impl Transaction<'_> {
    pub(super) fn rows(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        let all: Vec<Value<'_>> =
            [self.store.into()].into_iter().chain(parameters.iter().map(Value::borrowed)).collect();
        match &mut self.connection {
            HeldConnection::Server(server) => {
                server.rows(&statement.replace('?', "$"), &all).map_err(of_server)
            }
            HeldConnection::Sqlite(connection) => {
                let cells = all.into_iter().map(|value| match value {
                    Value::Long(number) => Cell::Integer(number),
                    text => Cell::Text(text.into_text().into_owned()),
                });
                let value = |row: &rusqlite::Row<'_>, index| match row.get(index)? {
                    Cell::Integer(number) => Ok(number.into()),
                    _ => row.get::<_, String>(index).map(Value::from),
                };
                let query = || {
                    let mut statement = connection.prepare(statement)?;
                    let width = statement.column_count();
                    let row = |row: &rusqlite::Row<'_>| (0..width).map(|index| value(row, index)).collect();
                    statement.query_map(rusqlite::params_from_iter(cells), row)?.collect()
                };
                rusqlite::Result::map_err(query(), explain(self.store))
            }
        }
    }

    pub(super) fn execute(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<()> {
        self.rows(statement, parameters).map(drop)
    }

    /// Parses the first value of each row as JSON.
    pub(super) fn json<T: DeserializeOwned>(
        &mut self,
        statement: &str,
        parameters: &[Value<'_>],
    ) -> Result<Vec<T>> {
        self.rows(statement, parameters)?.iter().map(|row| self.parse(&row[0])).collect()
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, value: &Value<'_>) -> Result<T> {
        serde_json::from_str(value.as_str().unwrap_or_default()).map_err(|error| failed(self.store, error))
    }

    /// The clause by which a writer's `SELECT` keeps other writers out until the commit. SQLite has one writer anyway.
    pub(super) fn for_update(&self) -> &'static str {
        let is_server = matches!(self.connection, HeldConnection::Server(_));
        if is_server && self.access == Access::Write { " FOR UPDATE" } else { "" }
    }

    /// Shows, until the session ends or [`Backend::unlock`], that the writer of this generation is alive.
    pub(super) fn lock(&mut self, generation: u64) -> Result<()> {
        let HeldConnection::Server(server) = &mut self.connection else { return Ok(()) };
        server.lock(lock_key(self.store, generation)).map_err(of_server)
    }

    /// Deletes this store's rows from the tables, which are named without their prefix.
    pub(super) fn empty(&mut self, tables: &[&str]) -> Result<()> {
        tables.iter().try_for_each(|table| {
            self.execute(&format!("DELETE FROM _pipeline_{table} WHERE store = ?1"), &[])
        })
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        match &mut self.connection {
            HeldConnection::Sqlite(connection) => {
                connection.execute_batch(statement).map_err(explain(self.store))
            }
            HeldConnection::Server(server) => server.rows(statement, &[]).map(drop).map_err(of_server),
        }
    }

    pub(super) fn commit(mut self) -> Result<()> {
        self.end("COMMIT").map(|()| self.is_open = false)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            _ = self.end("ROLLBACK");
        }
    }
}

pub(super) fn from_long(value: &Value<'_>) -> u64 {
    if let Value::Long(number) = value { number.unsigned_abs() } else { 0 }
}

pub(super) fn to_long(number: u64) -> Value<'static> {
    Value::Long(number.try_into().unwrap_or(i64::MAX))
}

pub(super) fn from_text(value: Value<'_>) -> String {
    value.into_text().into_owned()
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Result<Value<'static>> {
    Ok(serde_json::to_string(value).map_err(RunError::internal)?.into())
}
