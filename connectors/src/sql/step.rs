//! The SQL steps of a job: statements, and a query for one value.

use std::{
    path::PathBuf,
    sync::mpsc::{RecvTimeoutError, channel},
    time::Duration,
};

use pipeline_api::{Builder, ConnectionRef, Result, RunError, Stop};
use pipeline_data::Value;

use super::{
    address::Address,
    database::{Database, Interrupt, SqlError, SqlResult, owned},
    link::{Link, Purpose},
    query::Query,
    script::{self, Client},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// The statements whose rows are counted. For others, each database counts something else.
const CHANGES: [&str; 5] = ["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"];

/// A step's SQL, as the connectors are given it.
pub struct SqlRequest {
    pub connection: ConnectionRef,
    /// The setting to blame.
    pub setting: &'static str,
    pub source: SqlSource,
    pub in_transaction: bool,
    /// The results that it may read are not known yet, so it will not be run.
    pub is_tentative: bool,
}

pub enum SqlSource {
    Query(String),
    Scripts(Vec<String>),
    File(PathBuf),
}

pub struct SqlStep {
    link: Link,
    /// Each with the words that say where it is.
    statements: Vec<(String, Query)>,
    is_query: bool,
    in_transaction: bool,
}

impl SqlStep {
    pub fn build(request: SqlRequest, builder: &mut Builder<'_>) -> Option<Self> {
        let SqlRequest { connection, setting, source, in_transaction, is_tentative } = request;
        let (link, at) = (Link::build(&connection, builder)?, [setting]);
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
        let client = match link.address {
            Address::Sqlite(_) => Client::Sqlite,
            Address::Postgres(_) => Client::Postgres,
            Address::MySql(_) => Client::MySql,
            Address::SqlServer(_) => Client::SqlServer,
            #[cfg(feature = "odbc")]
            Address::Odbc(_) => Client::Odbc,
        };
        let mut statements = Vec::new();
        for script in &scripts {
            for (line, sql) in builder.check(&at, script::split(script, client))? {
                let place = match &file {
                    Some(path) => format!("{}, line {line}", path.display()),
                    None => format!("statement {}", statements.len() + 1),
                };
                statements.push((place, Query::statement(sql, is_tentative, &at, builder)?));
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
        Some(Self { link, statements, is_query, in_transaction })
    }

    /// Returns a query's value, or the rows that statements have changed. A stop cancels it on the server.
    pub fn run(&self, stop: &Stop, timeout: Option<Duration>) -> Result<Value<'static>> {
        let mut link = self.link.clone().limited(stop, timeout);
        let purpose = if self.is_query { Purpose::Read } else { Purpose::Write };
        let interrupt = link.with(purpose, |database| database.interrupt())?;
        let (mut other, (working, ended)) = (link.clone(), channel::<()>());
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
            // Never tried again from here: a statement may have taken effect although its answer was lost.
            link.once(purpose, |database| {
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
            database.begin_plainly()?;
        }
        let mut rows = 0;
        for (place, query) in &self.statements {
            let (sql, values) = (query.render(database, 0), query.constants().unwrap_or_default());
            let verb = sql.split_whitespace().next().unwrap_or_default();
            let is_change = CHANGES.iter().any(|change| change.eq_ignore_ascii_case(verb));
            let count = database
                .execute_any(&sql, &values, is_change)
                .map_err(|error: SqlError| error.at(&format!("{place}: {}", self.link.address.identity())))?;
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
