//! Any database with an ODBC driver. Values cross as UTF-16 text or as bytes, which every driver takes. Only
//! doubles may be fetched as such, since a driver need not print all their digits.

mod diagnostics;
mod fetch;
mod generic;
mod oracle;
mod parameters;
mod profile;
mod source;
mod teradata;
mod transact_sql;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use odbc_api::{Connection, ConnectionOptions, Preallocated, Prepared, handles::StatementImpl};
use pipeline_api::{Batch, Secret};
use pipeline_data::{Type, Value};
use pipeline_table::schema::{ColumnSchema, TableName};

use self::{profile::Profile, source::DataSource};
use super::sqlserver::statements as transact_statements;
use crate::sql::core::{
    Address, Database, Dialect, DriverCatalog, Interrupt, RowSink, ScriptRunner, SqlError, SqlResult,
    Timeouts, deadline, list,
};

pub(super) use self::source::parse;
#[cfg(test)]
pub(in crate::sql) use self::{generic::DENODO, oracle::Oracle, teradata::Teradata};

struct Odbc {
    /// Unset only while this is dropped.
    connection: Option<Connection<'static>>,
    profile: &'static Profile,
    timeout: Duration,
    /// The staging tables that this session has created.
    staging_tables: HashSet<String>,
    /// A cache of [`Self::exact_form`].
    rewritten: HashMap<String, String>,
}

/// Not every driver has a limit of its own on logging in.
fn open(text: Secret, source: &DataSource, limit: Duration) -> SqlResult<Connection<'static>> {
    let connect = move || {
        odbc_api::environment()?.connect_with_connection_string(text.expose(), ConnectionOptions::default())
    };
    deadline::on_thread(limit, connect)?.map_err(|error| diagnostics::failed_login(&error, source.secrets()))
}

fn is_in_utc() -> bool {
    let (zone, now) = (jiff::tz::TimeZone::system(), jiff::Timestamp::now());
    zone.to_offset(now).is_zero() && zone.following(now).next().is_none()
}

/// `NLS_LANG` is a language and a territory, either of which may be left out, then a point and a character set.
fn is_unicode_client(nls_lang: &str) -> bool {
    nls_lang.rsplit_once('.').is_some_and(|(_, set)| set.to_ascii_uppercase().ends_with("UTF8"))
}

impl Odbc {
    fn connect(source: &DataSource, timeouts: Timeouts) -> SqlResult<Self> {
        diagnostics::capture_logs();
        let mut connection = open(source.connection_string(&[]), source, timeouts.connect)?;
        let system = connection
            .database_management_system_name()
            .map_err(|error| diagnostics::failed_login(&error, source.secrets()))?;
        let driver = Profile::of_system(&system, source.value("driver").unwrap_or_default());
        if !driver.options.is_empty() {
            let seconds = timeouts.answer.as_secs().max(1).to_string();
            let limits = driver.timeout_options.iter().map(|key| (*key, seconds.as_str()));
            let options: Vec<_> = driver.options.iter().copied().chain(limits).collect();
            connection = open(source.connection_string(&options), source, timeouts.connect)?;
        }
        let profile = source.dialect.filter(|chosen| chosen.name != driver.name).unwrap_or(driver);
        if profile.name == "denodo" && !is_in_utc() {
            return Err(SqlError::Failed(
                "Denodo's driver would shift instants to local time; set the variable TZ=UTC".into(),
            ));
        }
        if driver.name == "oracle" && !is_unicode_client(&std::env::var("NLS_LANG").unwrap_or_default()) {
            return Err(SqlError::Failed(
                "Oracle's client would replace the characters that its own character set lacks; set the variable NLS_LANG=.AL32UTF8".into(),
            ));
        }
        tracing::debug!(
            "{} is {system}, and is spoken to in the dialect {}",
            source.identity(),
            profile.name
        );
        let mut this = Self {
            connection: Some(connection),
            profile,
            timeout: timeouts.answer,
            staging_tables: HashSet::new(),
            rewritten: HashMap::new(),
        };
        (&mut this as &mut dyn Database).execute_all(&profile.dialect.session())?;
        Ok(this)
    }

    fn connection(&self) -> SqlResult<&Connection<'static>> {
        self.connection.as_ref().ok_or_else(|| SqlError::Transient("the connection is closed".into()))
    }

    fn check<T>(&self, result: Result<T, odbc_api::Error>) -> SqlResult<T> {
        result.map_err(|error| diagnostics::classify_error(&error, self.profile.classify))
    }

    fn prepare(&self, sql: &str) -> SqlResult<Prepared<StatementImpl<'_>>> {
        let mut statement = self.check(self.connection()?.prepare(sql))?;
        // A driver that has no time limit refuses this, and works without one.
        _ = statement.set_query_timeout_sec(self.timeout.as_secs().max(1) as usize);
        Ok(statement)
    }

    fn allocate(&self) -> SqlResult<Preallocated<StatementImpl<'_>>> {
        let mut statement = self.check(self.connection()?.preallocate())?;
        _ = statement.set_query_timeout_sec(self.timeout.as_secs().max(1) as usize);
        Ok(statement)
    }

    /// Rewrites a query so that its instants come as text, where the driver would turn them into this process's local
    /// time without saying so. PostgreSQL's does.
    fn exact_form(&mut self, sql: &str) -> SqlResult<String> {
        if !self.profile.hides_zones {
            return Ok(sql.to_owned());
        }
        if let Some(known) = self.rewritten.get(sql) {
            return Ok(known.clone());
        }
        let columns = self.check(fetch::describe(&mut self.prepare(sql)?, self.profile))?;
        let is_moment = |index: usize| columns[index].info.kind == Some(Type::DateTime);
        let casts = list(0..columns.len(), |index| {
            format!("c{index}{}", if is_moment(index) { "::varchar(40)" } else { "" })
        });
        let exact = if (0..columns.len()).any(is_moment) {
            format!(
                "SELECT {casts} FROM ({sql}) AS q ({})",
                list(0..columns.len(), |index| format!("c{index}"))
            )
        } else {
            sql.to_owned()
        };
        if self.rewritten.len() > 100 {
            self.rewritten.clear();
        }
        self.rewritten.insert(sql.to_owned(), exact.clone());
        Ok(exact)
    }

    fn end_transaction(
        &mut self,
        end: fn(&Connection<'static>) -> Result<(), odbc_api::Error>,
    ) -> SqlResult<()> {
        self.check(
            self.connection()
                .map(|connection| end(connection).and_then(|()| connection.set_autocommit(true)))?,
        )
    }
}

impl Drop for Odbc {
    /// Rolls back, since some drivers commit when they disconnect. A broken connection is leaked, since `odbc_api`
    /// panics if it will not close.
    fn drop(&mut self) {
        let connection = self.connection.take();
        if connection.as_ref().is_some_and(|connection| connection.rollback().is_err()) {
            std::mem::forget(connection);
        }
    }
}

impl Database for Odbc {
    fn dialect(&self) -> &'static dyn Dialect {
        self.profile.dialect
    }

    fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> SqlResult<u64> {
        if self.profile.is_transact_sql {
            return self.execute_batch(sql, values);
        } else if !self.profile.binds_text && values.iter().any(Value::is_null) {
            let mut statement = self.prepare(sql)?;
            parameters::execute_arrays(&mut statement, &[values.to_vec()], self.profile)?;
            return Ok(self.check(statement.row_count())?.unwrap_or(0) as u64);
        }
        let mut statement = self.allocate()?;
        let bound = parameters::single(values, self.profile);
        // Once a result has been closed, there is no count to ask for.
        let had_result = diagnostics::single(self.profile.classify, || {
            statement.execute(sql, &bound[..]).map(|cursor| cursor.is_some())
        })?;
        Ok(if had_result { 0 } else { self.check(statement.row_count())?.unwrap_or(0) as u64 })
    }

    /// Drivers differ in what they count for an array, so each of its rows is taken to have matched one.
    fn execute_each(&mut self, sql: &str, rows: &mut dyn Iterator<Item = Vec<Value<'_>>>) -> SqlResult<u64> {
        let rows: Vec<_> = rows.collect();
        if rows.len() <= self.dialect().properties().few_rows {
            return rows.iter().map(|row| self.execute(sql, row)).sum();
        }
        parameters::execute_arrays(&mut self.prepare(sql)?, &rows, self.profile).map(|()| rows.len() as u64)
    }

    fn query(&mut self, sql: &str, values: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let exact = self.exact_form(sql)?;
        // The types are those of the query as it was given.
        let original = (exact != sql)
            .then(|| self.check(fetch::describe(&mut self.prepare(sql)?, self.profile)))
            .transpose()?;
        let mut statement = self.prepare(&exact)?;
        let Some(mut cursor) =
            self.check(statement.execute(&parameters::single(values, self.profile)[..]))?
        else {
            return Ok(());
        };
        let columns = original.map_or_else(|| self.check(fetch::describe(&mut cursor, self.profile)), Ok)?;
        // A row that could not be fetched would pass for the one that was in its buffer before.
        let mut sink = |row: &[Value<'_>]| !diagnostics::has_logged_error() && sink(row);
        diagnostics::checked_fetch(self.profile.classify, || fetch::stream(cursor, &columns, &mut sink))
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        let columns = self.check(fetch::describe(&mut self.prepare(sql)?, self.profile))?;
        Ok(columns.into_iter().map(|column| column.info).collect())
    }

    /// Rows always go by `VALUES`, since `INSERT … SELECT` into one of Teradata's SET tables silently drops duplicate
    /// rows.
    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        // Oracle takes no long text after a large object.
        let mut pairs: Vec<_> = columns.iter().copied().zip(&batch.columns).collect();
        pairs.sort_by_key(|(column, _)| oracle::is_large_object(column));
        let (columns, cells): (Vec<_>, Vec<_>) =
            pairs.into_iter().map(|(column, field)| (column, field.cells())).unzip();
        let insert = match self.profile.is_transact_sql {
            true => transact_statements::insert_values(table, &columns, |_| "?".into()),
            false => insert_values(self.dialect(), table, &columns),
        };
        let mut rows = (0..batch.len()).map(|row| cells.iter().map(|cells| cells.get(row)).collect());
        self.execute_each(&insert, &mut rows).map(drop)
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.check(self.connection()?.set_autocommit(!self.profile.has_transactions))?;
        let statements = if self.profile.is_transact_sql {
            &[transact_sql::START_TRANSACTION]
        } else {
            self.dialect().transaction()
        };
        (self as &mut dyn Database).execute_all(statements)
    }

    fn commit(&mut self) -> SqlResult<()> {
        self.end_transaction(Connection::commit)
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        self.end_transaction(Connection::rollback)
    }

    fn as_driver_catalog(&mut self) -> Option<&mut dyn DriverCatalog> {
        Some(self)
    }

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self
    }
}

impl ScriptRunner for Odbc {
    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        Interrupt::by_statement(self)
    }

    /// A user who asks for a transaction gets one, even where a load does without.
    fn begin_script(&mut self) -> SqlResult<()> {
        self.begin()?;
        self.check(self.connection()?.set_autocommit(false))
    }

    fn execute_script(&mut self, sql: &str, values: &[Value<'_>], is_change: bool) -> SqlResult<u64> {
        match self.profile.is_transact_sql {
            true => self.execute(&transact_statements::of_script(sql, is_change), values),
            false => self.execute(sql, values),
        }
    }
}

impl DriverCatalog for Odbc {
    fn primary_key(&mut self, table: &TableName) -> SqlResult<Vec<String>> {
        // A driver need not support this call.
        let Ok(rows) = self.connection()?.primary_keys(None, table.schema.as_deref(), &table.table) else {
            return Ok(Vec::new());
        };
        let mut rows: Vec<_> = self.check(rows.collect())?;
        rows.sort_by_key(|row: &odbc_api::PrimaryKeysRow| row.key_seq);
        Ok(rows.iter().filter_map(|row| Some(row.column.as_str().ok()??.to_owned())).collect())
    }

    fn register_staging_table(&mut self, name: &str) -> bool {
        self.staging_tables.insert(name.to_owned())
    }
}

pub(in crate::sql) fn insert_values(dialect: &dyn Dialect, table: &str, columns: &[&ColumnSchema]) -> String {
    let insert = dialect.insert_into(table, &list(columns, |column| dialect.quote(&column.name)));
    format!("{insert} VALUES ({})", list(columns, |column| dialect.parameter_for("?".into(), column)))
}

/// Empties a staging table, for a database where creating one would commit or is forbidden in a transaction. The first
/// call for each table rolls back, creates the table, and asks for a restart.
fn staging_outside_transaction(database: &mut dyn Database, name: String, create: &str) -> SqlResult<String> {
    if database.as_driver_catalog().is_none_or(|catalog| catalog.register_staging_table(&name)) {
        database.roll_back()?;
        return match database.execute(create, &[]) {
            // A refusal means that the table exists already.
            Ok(_) | Err(SqlError::Refused(..)) => Err(SqlError::Restart),
            Err(SqlError::Failed(cause)) => Err(SqlError::Failed(format!(
                "cannot create the temporary table {name}, through which rows are matched by key: {cause}; on Oracle, grant CREATE TABLE to this user"
            ))),
            Err(error) => Err(error),
        };
    }
    database.execute(&format!("DELETE FROM {name}"), &[]).map(|_| name)
}
