//! SQLite, which every build has.

mod definitions;
mod details;
mod dialect;
mod errors;
mod types;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeline_api::Batch;
use pipeline_data::{Cells, Conversion, Value};
use pipeline_storage::absolute;
use pipeline_table::schema::ColumnSchema;
use rusqlite::{Connection, OpenFlags, Statement};

use self::{
    dialect::SqliteDialect,
    types::{bind, column, read},
};
use crate::sql::core::{
    Address, ConnectionText, Database, Definitions, Dialect, Dml, DriverProperties, Interrupt, ParsedAddress,
    Purpose, RowSink, ScriptRunner, SqlError, SqlResult, Syntax, Timeouts, list,
};

struct SqliteAddress {
    file: PathBuf,
    /// The path as the connection gives it.
    written: String,
}

pub(super) fn parse(text: &ConnectionText<'_>) -> ParsedAddress {
    match text.rest.strip_prefix("//").unwrap_or(text.rest) {
        "" | ":memory:" => Err("a SQLite URL names a file, as in sqlite:out/dev.db".into()),
        path => Ok(Arc::new(SqliteAddress { file: absolute(path), written: path.into() })),
    }
}

impl Address for SqliteAddress {
    fn properties(&self) -> DriverProperties {
        DriverProperties {
            late_commits: Some("late commits cannot happen"),
            stores_any_value: true,
            ..DriverProperties::PLAIN
        }
    }

    fn identity(&self) -> String {
        format!("sqlite:{}", self.file.display())
    }

    fn written_identity(&self) -> String {
        format!("sqlite:{}", self.written.trim_start_matches("./"))
    }

    fn connect(&self, purpose: Purpose, timeouts: Timeouts) -> SqlResult<Box<dyn Database>> {
        Ok(Box::new(Sqlite::open(&self.file, purpose, timeouts)?))
    }

    fn may_hold_password(&self) -> bool {
        false
    }

    fn is_visible_only(&self) -> bool {
        false
    }

    fn definitions(&self) -> Option<&dyn Definitions> {
        Some(self)
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.file)
    }
}

struct Sqlite(Connection);

impl Sqlite {
    fn open(path: &Path, purpose: Purpose, timeouts: Timeouts) -> SqlResult<Self> {
        let connection = match (path.exists(), purpose) {
            (false, Purpose::Read) => return Err(SqlError::Failed("there is no such file".into())),
            (false, Purpose::Inspect) => Connection::open_in_memory()?,
            _ => {
                let folder = path.parent().unwrap_or(path);
                std::fs::create_dir_all(folder).map_err(pipeline_api::RunError::io("create", folder))?;
                Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?
            }
        };
        connection.busy_timeout(timeouts.answer.min(std::time::Duration::from_secs(86_400)))?;
        // Without `EXTRA`, a power cut just after a commit could bring its journal back, and so undo it.
        connection.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA cache_size = -4096; PRAGMA synchronous = EXTRA",
        )?;
        Ok(Self(connection))
    }

    fn prepare(&self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<rusqlite::CachedStatement<'_>> {
        let mut statement = self.0.prepare_cached(sql)?;
        (1..).zip(parameters).try_for_each(|(position, value)| bind(&mut statement, position, value))?;
        Ok(statement)
    }
}

fn result_columns(statement: &Statement<'_>) -> Vec<ColumnSchema> {
    statement.columns().map(|found| column(found.name(), found.decl_type().unwrap_or_default())).collect()
}

impl Database for Sqlite {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteDialect
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        Ok(self.prepare(sql, parameters)?.raw_execute()? as u64)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let mut statement = self.prepare(sql, parameters)?;
        let conversions: Vec<_> =
            result_columns(&statement).iter().map(|column| column.kind.map(Conversion::to)).collect();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let values = conversions
                .iter()
                .enumerate()
                .map(|(index, conversion)| Ok(read(row.get_ref(index)?, conversion.as_ref())));
            if !sink(&values.collect::<SqlResult<Vec<_>>>()?) {
                break;
            }
        }
        Ok(())
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        Ok(result_columns(&self.0.prepare(sql)?))
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        let insert =
            SqliteDialect.insert_into(table, &list(columns, |column| SqliteDialect.quote(&column.name)));
        let mut statement =
            self.0.prepare_cached(&format!("{insert} VALUES ({})", list(columns, |_| "?".into())))?;
        let cells: Vec<Cells<'_>> = batch.columns.iter().map(|column| column.cells()).collect();
        for row in 0..batch.len() {
            for (index, cells) in cells.iter().enumerate() {
                bind(&mut statement, index + 1, &columns[index].to_bind(cells.get(row)))?;
            }
            statement.raw_execute()?;
        }
        Ok(())
    }

    fn begin(&mut self) -> SqlResult<()> {
        Ok(self.0.execute_batch("BEGIN IMMEDIATE")?)
    }

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self
    }
}

impl ScriptRunner for Sqlite {
    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        let handle = self.0.get_interrupt_handle();
        Ok(Some(Interrupt::Call(Box::new(move || handle.interrupt()))))
    }

    fn execute_script(&mut self, sql: &str, parameters: &[Value<'_>], _is_change: bool) -> SqlResult<u64> {
        self.query(sql, parameters, &mut |_| true).map(|()| self.0.changes())
    }
}
