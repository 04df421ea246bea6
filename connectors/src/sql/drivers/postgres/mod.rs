//! PostgreSQL.

mod address;
mod binary_copy;
mod cancel;
pub(in crate::sql) mod change_log;
mod definitions;
mod demands;
mod dialect;
mod environment;
mod errors;
mod password_file;
mod tls;
mod types;

use std::{collections::HashMap, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use pipeline_api::{Batch, Secret};
use pipeline_data::Value;
use pipeline_table::schema::ColumnSchema;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, Config, Statement, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::{cancel::Canceller, demands::Demands, types::Text};
use crate::sql::core::{
    Database, Dialect, Dml, Interrupt, RowSink, ScriptRunner, Server, Session, SqlError, SqlResult, Syntax,
    Timeouts, Tls,
    deadline::{self, within},
    list, tab_text,
};

#[cfg(feature = "odbc")]
pub(super) use self::errors::ServerError;
pub(super) use self::{address::parse, dialect::PostgresDialect};

const ROWS_PER_MESSAGE: usize = 512;
const NO_TIME_LIMIT: &str = "SET LOCAL statement_timeout = 0";

/// It drives the asynchronous client from the calling thread, since the blocking client has no time limits.
struct Postgres {
    runtime: Runtime,
    client: Client,
    canceller: Canceller,
    timeouts: Timeouts,
    /// Prepared statements are kept only within a transaction, since a pooler may run the next one in another session.
    prepared: Option<HashMap<String, Statement>>,
}

fn password(server: &Server) -> pipeline_api::Result<Option<Secret>> {
    Ok(server.password.read_or_variable("PGPASSWORD")?.or_else(|| password_file::password(server)))
}

impl Postgres {
    fn connect(server: &Server, timeouts: Timeouts) -> SqlResult<Self> {
        let mut config = Config::new();
        config
            .host(&server.host)
            .port(server.port)
            .application_name(server.option("application_name").unwrap_or("pipeline"))
            .keepalives_idle(Duration::from_secs(30));
        config.ssl_mode(match server.tls {
            Tls::Disable => SslMode::Disable,
            Tls::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        if let Some(user) = &server.user {
            config.user(user);
        }
        if let Some(database) = &server.database {
            config.dbname(database);
        }
        if let Some(password) = password(server)? {
            config.password(password.expose());
        }
        if let Some(options) = server.option("options") {
            config.options(options);
        }
        let Demands { channel_binding, session } = Demands::of(server).map_err(SqlError::Failed)?;
        config.channel_binding(channel_binding).target_session_attrs(session);
        let (runtime, tls) = (deadline::runtime()?, MakeRustlsConnect::new(tls::configure(server)?));
        let (client, connection) = runtime.block_on(within(timeouts.connect, config.connect(tls.clone())))?;
        runtime.spawn(connection);
        let canceller =
            Canceller { token: client.cancel_token(), host: server.host.clone(), port: server.port, tls };
        let this = Self { runtime, client, canceller, timeouts, prepared: None };
        this.wait(this.client.batch_execute(&PostgresDialect.session().join("; ")))?;
        Ok(this)
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> SqlResult<T> {
        self.runtime.block_on(within(self.timeouts.answer, work))
    }

    fn prepare(&mut self, sql: &str) -> SqlResult<Statement> {
        if let Some(statement) = self.prepared.as_ref().and_then(|prepared| prepared.get(sql)) {
            return Ok(statement.clone());
        }
        let statement = self.prepare_readable(sql)?;
        if let Some(prepared) = &mut self.prepared {
            prepared.insert(sql.to_owned(), statement.clone());
        }
        Ok(statement)
    }

    /// Any column of the result that we cannot decode is cast to text.
    fn prepare_readable(&self, sql: &str) -> SqlResult<Statement> {
        let statement = self.wait(self.client.prepare(sql))?;
        let columns = statement.columns();
        if columns.iter().all(|column| types::is_decodable(column.type_())) {
            return Ok(statement);
        }
        let cast = |index: usize| {
            match columns[index].type_() {
                pg if types::is_decodable(pg) => format!("c{index}"),
                // The cast would add a mask that the server doesn't print.
                &tokio_postgres::types::Type::INET => format!("abbrev(c{index})"),
                _ => format!("c{index}::text"),
            }
        };
        let (casts, names) =
            (list(0..columns.len(), cast), list(0..columns.len(), |index| format!("c{index}")));
        self.wait(self.client.prepare(&format!("SELECT {casts} FROM ({sql}) AS q ({names})")))
    }
}

impl Database for Postgres {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresDialect
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        if !parameters.is_empty() {
            let statement = self.prepare(sql)?;
            return self.wait(self.client.execute_raw(&statement, parameters.iter().map(Text)));
        }
        // A simple query takes one round trip, and a prepared statement takes three.
        let answers = self.wait(self.client.simple_query(sql))?;
        Ok(answers
            .iter()
            .map(|answer| {
                if let tokio_postgres::SimpleQueryMessage::CommandComplete(rows) = answer { *rows } else { 0 }
            })
            .sum())
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let statement = self.prepare(sql)?;
        let is_text: Vec<bool> =
            statement.columns().iter().map(|column| types::is_plain_text(column.type_())).collect();
        let mut rows = pin!(self.wait(self.client.query_raw(&statement, parameters.iter().map(Text)))?);
        loop {
            // Most rows have arrived already, and need no timer.
            let next = match rows.next().now_or_never() {
                Some(row) => row.transpose()?,
                None => self.wait(rows.next().map(Option::transpose))?,
            };
            let Some(row) = next else { return Ok(()) };
            let values = types::decode_row(&row, &is_text)?;
            if !sink(&values) {
                return Ok(());
            }
        }
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        let statement = self.wait(self.client.prepare(sql))?;
        let describe = |column: &tokio_postgres::Column| {
            let pg = column.type_();
            types::describe(column.name(), pg.oid(), [pg.schema(), pg.name()], column.type_modifier())
        };
        Ok(statement.columns().iter().map(describe).collect())
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        // A `COPY` takes several round trips, so one row is faster by `INSERT`.
        if batch.len() == 1 {
            let insert = PostgresDialect
                .insert_into(table, &list(columns, |column| PostgresDialect.quote(&column.name)));
            let values: Vec<_> = batch.columns.iter().map(|column| column.cells().get(0)).collect();
            let places = list(1..=values.len(), |position| self.placeholder(position));
            return self.execute(&format!("{insert} VALUES ({places})"), &values).map(drop);
        }
        // The binary format needs an encoder for each column. Without one, the server parses text.
        let encoders: Option<Vec<_>> = columns
            .iter()
            .zip(&batch.columns)
            .map(|(column, field)| binary_copy::encoder(column, &field.values))
            .collect();
        let names = list(columns, |column| PostgresDialect.quote(&column.name));
        let format = if encoders.is_some() { "binary" } else { "text" };
        let statement = self.prepare(&format!("COPY {table} ({names}) FROM STDIN (FORMAT {format})"))?;
        let mut copy = pin!(self.wait(self.client.copy_in::<_, Bytes>(&statement))?);
        for start in (0..batch.len()).step_by(ROWS_PER_MESSAGE) {
            let (rows, mut message) =
                (start..batch.len().min(start + ROWS_PER_MESSAGE), Vec::with_capacity(1 << 17));
            match &encoders {
                Some(encoders) => binary_copy::write(batch, rows, encoders, &mut message)?,
                None => tab_text::write(batch, rows, types::write_text, &mut message),
            }
            self.wait(copy.send(message.into()))?;
        }
        self.wait(copy.finish()).map(drop)
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.prepared = Some(HashMap::new());
        self.execute(&format!("BEGIN; {}; {NO_TIME_LIMIT}", PostgresDialect.transaction().join("; ")), &[])
            .map(drop)
    }

    fn commit(&mut self) -> SqlResult<()> {
        self.prepared = None;
        self.execute("COMMIT", &[]).map(drop)
    }

    fn without_time_limit(&self) -> Option<&'static str> {
        Some(NO_TIME_LIMIT)
    }

    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self
    }
}

impl ScriptRunner for Postgres {
    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        let (canceller, limit, runtime) =
            (self.canceller.clone(), self.timeouts.connect, deadline::runtime()?);
        let cancel = move || _ = runtime.block_on(within(limit, canceller.clone().cancel()));
        Ok(Some(Interrupt::Call(Box::new(cancel))))
    }

    fn begin_script(&mut self) -> SqlResult<()> {
        self.execute("BEGIN", &[]).map(drop)
    }
}
