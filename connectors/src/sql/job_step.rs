//! The SQL steps of a job: statements, and a query for one value.

use std::{
    path::PathBuf,
    sync::mpsc::{RecvTimeoutError, channel},
    time::Duration,
};

use pipeline_api::{Builder, ConnectionRef, Result, RunError, Stop};
use pipeline_data::Value;

use super::{
    connection::LazyConnection,
    core::{Database, Interrupt, Purpose, Query, SqlError, SqlResult, owned, script},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// The statements whose changed rows are counted. For any other, each database counts something different.
const CHANGES: [&str; 5] = ["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"];

/// What a job's step asks to have run.
pub struct SqlRequest {
    pub connection: ConnectionRef,
    /// The setting that errors are reported at.
    pub setting: &'static str,
    pub source: SqlSource,
    pub in_transaction: bool,
    /// Set if the step is only being checked, before the results that it may read are known.
    pub is_tentative: bool,
}

pub enum SqlSource {
    Query(String),
    Scripts(Vec<String>),
    File(PathBuf),
}

pub struct SqlStep {
    connection: LazyConnection,
    /// Each statement, after the location that a message gives for it.
    statements: Vec<(String, Query)>,
    is_query: bool,
    in_transaction: bool,
}

impl SqlStep {
    pub fn build(request: SqlRequest, builder: &mut Builder<'_>) -> Option<Self> {
        let SqlRequest { connection, setting, source, in_transaction, is_tentative } = request;
        let connection = LazyConnection::build(&connection, builder)?;
        let at = [setting];
        let is_query = matches!(source, SqlSource::Query(_));
        let (file, scripts) = match source {
            SqlSource::Query(query) => (None, vec![query]),
            SqlSource::Scripts(scripts) => (None, scripts),
            SqlSource::File(path) => {
                let bytes = builder.check(&at, std::fs::read(&path).map_err(RunError::io("read", &path)))?;
                let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
                if is_damaged {
                    return builder
                        .error(&at, format!("{} is not UTF-8 text; save it as that", path.display()));
                }
                // Where lines end in a bare CR, a `--` comment would swallow the statements after it.
                let text = if text.contains('\n') { text.into_owned() } else { text.replace('\r', "\n") };
                (Some(path), vec![text])
            }
        };
        let syntax = connection.address.properties().script_syntax;
        let mut statements = Vec::new();
        for script in &scripts {
            for (line, sql) in script::split(script, syntax) {
                let location = match &file {
                    Some(path) => format!("{}, line {line}", path.display()),
                    None => format!("statement {}", statements.len() + 1),
                };
                statements.push((location, Query::statement(sql, is_tentative, &at, builder)?));
            }
        }
        match statements.len() {
            0 => return builder.error(&at, format!("`{setting}` holds no statement")),
            2.. if is_query => {
                return builder.error(&at, "`query` takes one statement; put the others in an `sql` step");
            }
            _ => {}
        }
        let values: Vec<_> = statements.iter().map(|(_, query)| query.constants()).collect();
        builder.depends_on(setting, &format!("{:?}", (scripts, values)));
        Some(Self { connection, statements, is_query, in_transaction })
    }

    /// Returns a query's value, or how many rows the statements changed. A request to stop cancels the work on the
    /// server.
    pub fn run(&self, stop: &Stop, timeout: Option<Duration>) -> Result<Value<'static>> {
        let mut connection = self.connection.clone().limited(stop, timeout);
        let purpose = if self.is_query { Purpose::Read } else { Purpose::Write };
        let interrupt = connection.with(purpose, |database| database.script_runner().interrupt())?;
        let mut other = connection.clone();
        let (working, ended) = channel::<()>();
        let watch = move || {
            while ended.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                match &interrupt {
                    Some(Interrupt::Call(call)) if stop.is_requested() => call(),
                    Some(Interrupt::Statement(sql)) if stop.is_requested() => {
                        _ = other.with(purpose, |database| database.execute(sql, &[]));
                    }
                    _ => {}
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(watch);
            let _working = working;
            // This is never retried: a statement may have taken effect although its answer was lost.
            connection.once(purpose, |database| {
                if self.is_query { self.ask(database, stop) } else { self.execute(database, stop) }
            })
        })
    }

    fn ask(&self, database: &mut dyn Database, stop: &Stop) -> SqlResult<Value<'static>> {
        let (query, mut rows) = (&self.statements[0].1, Vec::new());
        database.query(&query.render(database, 0), &query.constants().unwrap_or_default(), &mut |row| {
            rows.push(owned(row));
            rows.len() < 2
        })?;
        check_not_cancelled(stop)?;
        match &rows[..] {
            [] => Ok(Value::Null),
            [row] if row.len() == 1 => Ok(row[0].clone()),
            _ => Err(RunError::new("the query gives more than one value")
                .advise("have it give one column, and one row at most")
                .into()),
        }
    }

    fn execute(&self, database: &mut dyn Database, stop: &Stop) -> SqlResult<Value<'static>> {
        if self.in_transaction {
            database.script_runner().begin_script()?;
        }
        let mut rows = 0;
        for (location, query) in &self.statements {
            let (sql, values) = (query.render(database, 0), query.constants().unwrap_or_default());
            let verb = sql.split_whitespace().next().unwrap_or_default();
            let is_change = CHANGES.iter().any(|change| change.eq_ignore_ascii_case(verb));
            let count = database.script_runner().execute_script(&sql, &values, is_change).map_err(
                |error: SqlError| error.at(&format!("{location}: {}", self.connection.address.identity())),
            )?;
            rows += if is_change { count } else { 0 };
            check_not_cancelled(stop)?;
        }
        if self.in_transaction {
            database.commit()?;
        }
        Ok(Value::Long(rows as i64))
    }
}

/// In MySQL, a statement that is cancelled while it waits may still report success.
fn check_not_cancelled(stop: &Stop) -> SqlResult<()> {
    if stop.is_requested() { Err(RunError::stopped().into()) } else { Ok(()) }
}
