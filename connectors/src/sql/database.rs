//! What a database must do for us, and how it may fail.

use jiff::{Timestamp, tz::Offset};
use pipeline_api::{Batch, RunError};
use pipeline_data::{Conversion, Fault, Type, Value, nearest};
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::dialect::{Dialect, Limits, Savepoint};

pub(crate) type SqlResult<T> = Result<T, SqlError>;

/// A driver's error, rid of any value that it quoted.
#[derive(Debug)]
pub(crate) enum SqlError {
    /// The data was at fault, and other rows may succeed. The field is named if it is known.
    Refused(Fault, Option<String>),
    MissingTable(String),
    /// A lost connection, a deadlock or the like.
    Transient(String),
    Failed(String),
    /// Raised by our own code in the middle of a transaction.
    Run(RunError),
    /// The transaction has been rolled back, and is to be started again at once.
    Restart,
}

/// The ways in which a database refuses a row, in the same words for all of them.
pub(crate) enum Violation {
    Duplicate,
    NotNull,
    ForeignKey,
    Check,
    Trigger,
    Value,
}

impl Violation {
    pub(crate) const DUPLICATE_CODE: &str = "duplicate_key";

    /// `detail` is the database's code, and the constraint's name if there is one.
    pub(crate) fn fault(self, detail: &str) -> Fault {
        let (code, cause) = match self {
            Self::Duplicate => {
                (Self::DUPLICATE_CODE, "the table already has a row with this key or unique value")
            }
            Self::NotNull => ("not_null", "the column needs a value"),
            Self::ForeignKey => ("foreign_key", "a foreign key would be broken"),
            Self::Check => ("check", "a check constraint would be broken"),
            Self::Trigger => ("trigger", "a trigger refused the row"),
            Self::Value => ("refused", "the database refused a value"),
        };
        Fault::new(code, format!("{cause} ({detail})"))
    }
}

impl SqlError {
    pub(crate) fn refused(violation: Violation, detail: &str, field: Option<&str>) -> Self {
        Self::Refused(violation.fault(detail), field.map(str::to_owned))
    }

    /// `server` names the database, without its password.
    pub(crate) fn at(self, server: &str) -> RunError {
        match self {
            Self::Refused(fault, _) => RunError::new(format!("{server}: {fault}")),
            Self::MissingTable(cause) | Self::Failed(cause) => RunError::new(format!("{server}: {cause}")),
            Self::Transient(cause) => RunError::transient(format!("{server}: {cause}")),
            Self::Run(error) => error,
            Self::Restart => RunError::internal("a restart outside a transaction"),
        }
    }
}

impl From<RunError> for SqlError {
    fn from(error: RunError) -> Self {
        Self::Run(error)
    }
}

/// Takes one row of a result, and says whether to go on.
pub(crate) type RowSink<'a> = dyn FnMut(&[Value<'_>]) -> bool + 'a;

/// Cancels what a connection is doing, from another thread.
pub(crate) enum Interrupt {
    /// To be run on another connection.
    Statement(String),
    Call(Box<dyn Fn() + Send>),
}

/// One connection: a driver, and the dialect that it is spoken to in.
pub(crate) trait Database: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    /// The parameter at a position from 1.
    fn placeholder(&self, _position: usize) -> String {
        "?".into()
    }

    /// Returns the rows that an update or a delete matched, changed or not.
    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64>;

    /// Runs the statement once for each list of parameters.
    fn execute_each(&mut self, sql: &str, rows: &mut dyn Iterator<Item = Vec<Value<'_>>>) -> SqlResult<u64> {
        rows.map(|row| self.execute(sql, &row)).sum()
    }

    /// Streams the result. A value that no [`Value`] holds exactly comes as text.
    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()>;

    /// [`Self::query`] for a statement that passes on no row of a user's table.
    fn query_catalog(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
        sink: &mut RowSink<'_>,
    ) -> SqlResult<()> {
        self.query(sql, parameters, sink)
    }

    /// Whether a read must fail if the role's rights hide a part of what it asks for.
    fn must_see_everything(&self) -> bool {
        false
    }

    /// The columns of a query's result, without running it.
    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>>;

    /// Inserts the batch in the fastest way there is. Its fields are `columns`, already of their types.
    /// On an error some rows may have been inserted, and the caller rolls back.
    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()>;

    /// Starts a transaction that will write.
    fn begin(&mut self) -> SqlResult<()>;

    /// Starts a transaction with the server's own defaults, for a user's statements.
    fn begin_plainly(&mut self) -> SqlResult<()> {
        self.begin()
    }

    /// Runs a user's statement, which may be of any kind. The count means something only for a change of rows.
    fn execute_any(&mut self, sql: &str, parameters: &[Value<'_>], _is_change: bool) -> SqlResult<u64> {
        self.execute(sql, parameters)
    }

    /// Without a way to cancel, a statement ends with its connection.
    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        let cancel = match self.dialect().family() {
            // A pooler may give our server process to another client, but the application's name stays with us.
            "postgresql" => {
                let name = format!("pipeline {}", uuid::Uuid::new_v4().simple());
                self.execute(&format!("SET application_name = '{name}'"), &[])?;
                Some(format!(
                    "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = '{name}' AND state = 'active'"
                ))
            }
            "mysql" | "mariadb" => {
                let mut session = None;
                self.query("SELECT CONNECTION_ID()", &[], &mut |row| {
                    session = row.first().and_then(|id| id.borrowed().into_text().parse::<u64>().ok());
                    true
                })?;
                session.map(|session| format!("KILL QUERY {session}"))
            }
            _ => None,
        };
        Ok(cancel.map(Interrupt::Statement))
    }

    fn commit(&mut self) -> SqlResult<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        self.execute("ROLLBACK", &[]).map(drop)
    }

    /// As the driver knows it, for a dialect with no catalogue.
    #[cfg(feature = "odbc")]
    fn primary_key(&mut self, _table: &TableName) -> SqlResult<Vec<String>> {
        Ok(Vec::new())
    }

    /// For DDL that would end a transaction: true the first time that this connection is asked about `name`.
    #[cfg(feature = "odbc")]
    fn is_yet_to_make(&mut self, _name: &str) -> bool {
        true
    }
}

/// A row that outlasts the driver's buffer.
pub(crate) fn owned(row: &[Value<'_>]) -> Vec<Value<'static>> {
    row.iter().map(|value| value.clone().into_owned()).collect()
}

/// The items, rendered and joined by commas.
pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, render: impl FnMut(T) -> String) -> String {
    items.into_iter().map(render).collect::<Vec<_>>().join(", ")
}

impl dyn Database + '_ {
    pub(crate) fn limits(&self) -> Limits {
        self.dialect().limits()
    }

    pub(crate) fn quote(&self, name: &str) -> String {
        self.dialect().quote(name)
    }

    pub(crate) fn describe_table(&mut self, name: &TableName) -> SqlResult<Option<TableSchema>> {
        self.dialect().describe_table(self, name)
    }

    pub(crate) fn existing_table(&mut self, name: &TableName) -> SqlResult<TableSchema> {
        self.describe_table(name)?.ok_or_else(|| SqlError::MissingTable(self.no_table(name)))
    }

    /// Says that a table is missing, and names one that may have been meant.
    pub(crate) fn no_table(&mut self, name: &TableName) -> String {
        let query = self.dialect().tables_query();
        let list = |query| self.catalog::<2>(query, &[name.schema.as_deref().into()]).ok();
        let tables = query.and_then(list).unwrap_or_default();
        let near = nearest(&name.table, tables.iter().map(|[_, table]| table.as_str()));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        format!("there is no table {name}{hint}")
    }

    /// `from` is all that follows `FROM`.
    pub(crate) fn has_rows(&mut self, from: &str) -> SqlResult<bool> {
        Ok(!self.rows(&self.dialect().first_rows("1", from, 1), &[])?.is_empty())
    }

    pub(crate) fn savepoint(&mut self, step: Savepoint) -> SqlResult<bool> {
        self.dialect().savepoint(self, step)
    }

    pub(crate) fn execute_all(&mut self, statements: &[&str]) -> SqlResult<()> {
        statements.iter().try_for_each(|sql| self.execute(sql, &[]).map(drop))
    }

    /// Replaces each `?` in one of our own statements, which has none in its names.
    pub(crate) fn numbered(&self, sql: &str) -> String {
        let part = |(index, text): (usize, &str)| {
            if index == 0 { text.to_owned() } else { format!("{}{text}", self.placeholder(index)) }
        };
        sql.split('?').enumerate().map(part).collect()
    }

    /// [`Self::texts`] for a statement that is to be [`Self::numbered`].
    pub(crate) fn catalog<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<Vec<[String; N]>> {
        self.texts(&self.numbered(sql), parameters)
    }

    /// The database's time, or ours if its dialect has no way to ask.
    pub(crate) fn now(&mut self) -> SqlResult<Timestamp> {
        let Some(clock) = self.dialect().clock() else { return Ok(Timestamp::now()) };
        let answer = self.rows(clock, &[])?.into_iter().flatten().next().unwrap_or_default();
        match Conversion::to(Type::DateTime).value(answer) {
            Ok(Value::DateTime(utc)) if let Ok(now) = Offset::UTC.to_timestamp(utc) => Ok(now),
            _ => Err(SqlError::Failed("the database did not tell the time".into())),
        }
    }

    pub(crate) fn rows(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<Vec<Vec<Value<'static>>>> {
        let mut rows = Vec::new();
        self.query(sql, parameters, &mut |row| {
            rows.push(owned(row));
            true
        })?;
        Ok(rows)
    }

    /// For reading catalogues: every value as text, and null as empty text.
    pub(crate) fn texts<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<Vec<[String; N]>> {
        let text = |value: Option<&Value<'_>>| match value {
            Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
            other => other.cloned().unwrap_or_default().into_text().into_owned(),
        };
        let mut rows = Vec::new();
        self.query_catalog(sql, parameters, &mut |row| {
            rows.push(std::array::from_fn(|index| text(row.get(index))));
            true
        })?;
        Ok(rows)
    }

    /// The one whole number that a query gives, with 0 for a null.
    pub(crate) fn number(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<i64> {
        match self.texts(sql, parameters)?.pop() {
            Some([text]) if !text.is_empty() => text
                .parse()
                .map_err(|_| SqlError::Failed("a whole number was expected of the database".into())),
            _ => Ok(0),
        }
    }

    pub(crate) fn table_sql(&self, name: &TableName) -> String {
        name.schema.iter().chain([&name.table]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }
}
