//! SQL Server, over TDS.

mod address;
mod catalog;
mod connection_string;
mod dialect;
pub(super) mod errors;
pub(in crate::sql) mod statements;
mod types;

use std::time::Duration;

use futures_util::TryStreamExt;
use pipeline_api::Batch;
use pipeline_data::Value;
use pipeline_table::schema::ColumnSchema;
use tiberius::{
    AuthMethod, Client, ColumnData, Config, EncryptionLevel, SqlBrowser, ToSql, TokenRow, error::Error,
};
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use self::statements::{CARRIER, DESCRIBE, counted, insert_values, roll_back, through_carrier};
use crate::sql::core::{
    Database, Dialect, Purpose, RowSink, ScriptRunner, Server, Session, SqlResult, Timeouts, Tls,
    deadline::{self, within},
    tunnel,
};

pub(super) use self::address::parse;
pub(in crate::sql) use self::dialect::SqlServerDialect;

/// For fewer rows than this, an insert for each is cheaper than creating a table to send them in.
const MIN_BULK_ROWS: usize = 5;

type Connection = Client<Compat<TcpStream>>;

struct SqlServer {
    runtime: Runtime,
    client: Connection,
    timeout: Duration,
}

fn configure(server: &Server, purpose: Purpose) -> SqlResult<Config> {
    let mut config = Config::new();
    config.host(&server.host);
    match server.option("instance") {
        Some(name) => config.instance_name(name),
        None => config.port(server.port),
    }
    if let Some(name) = &server.database {
        config.database(name);
    }
    if let Some(name) = connection_string::certified_name(server) {
        // The library takes only a host's name, and any such name stands for the wildcard.
        config.hostname_in_certificate(name.replacen('*', "any", 1));
    }
    // A listener sends such a session to a secondary, so it is asked for only when nothing will be written.
    let is_for_reading =
        server.option("applicationintent").is_some_and(|intent| intent.eq_ignore_ascii_case("ReadOnly"));
    config.readonly(is_for_reading && purpose == Purpose::Read);
    config.multi_subnet_failover(server.option("multisubnetfailover").is_some_and(connection_string::is_on));
    config.application_name(server.option("application_name").unwrap_or("pipeline"));
    let password = server.password.read()?.unwrap_or_default();
    config.authentication(match connection_string::has_token(server) {
        true => AuthMethod::aad_token(password.expose()),
        false => AuthMethod::sql_server(server.user.as_deref().unwrap_or_default(), password.expose()),
    });
    config.command_timeout(None);
    config.handshake_timeout(None);
    config.encryption(match (server.option("strict"), server.tls) {
        (Some(_), _) => EncryptionLevel::Strict,
        (None, Tls::Disable) => EncryptionLevel::NotSupported,
        // This level encrypts only the login, unless the server insists on more.
        (None, Tls::Prefer) => EncryptionLevel::Off,
        _ => EncryptionLevel::Required,
    });
    match &server.authority {
        Some(path) => {
            let bundle =
                std::fs::read(path).map_err(pipeline_api::RunError::io("read the certificates in", path))?;
            config.trust_cert_ca_bundle(bundle);
        }
        None if matches!(server.tls, Tls::Disable | Tls::Prefer | Tls::Require) => config.trust_cert(),
        None => {}
    }
    Ok(config)
}

/// The inner error is the login's own, which may be a redirection.
fn open(
    runtime: &Runtime,
    server: &Server,
    config: &Config,
    limit: Duration,
) -> SqlResult<Result<Connection, Error>> {
    tunnel::through(server, |host, port| {
        let attempt = async {
            let stream = match server.tunnel.bastion() {
                Some(_) => TcpStream::connect((host, port)).await?,
                None => TcpStream::connect_named(config).await?,
            };
            stream.set_nodelay(true)?;
            match Client::connect(config.clone(), stream.compat_write()).await {
                Err(error @ Error::Io { .. }) => Err(error),
                answered => Ok(answered),
            }
        };
        runtime.block_on(within(limit, attempt))
    })
}

impl SqlServer {
    fn connect(server: &Server, purpose: Purpose, timeouts: Timeouts) -> SqlResult<Self> {
        let (runtime, mut config) = (deadline::runtime()?, configure(server, purpose)?);
        let opened = match open(&runtime, server, &config, timeouts.connect)? {
            // Azure's gateway redirects a session to the server that has the database, and a listener to a secondary.
            Err(Error::Routing { host, port }) => {
                let host = host.split('\\').next().unwrap_or(&host).to_owned();
                config.host(&host);
                config.port(port);
                open(&runtime, &Server { host, port, ..server.clone() }, &config, timeouts.connect)?
            }
            settled => settled,
        };
        let client = opened.map_err(errors::failed_login)?;
        let mut this = Self { runtime, client, timeout: timeouts.answer };
        (&mut this as &mut dyn Database).execute_all(&SqlServerDialect.session())?;
        Ok(this)
    }

    /// A bulk insert into the table itself would skip its constraints, and round what doesn't fit.
    fn load_in_bulk(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        let [drop, create, insert] = through_carrier(table, columns, batch);
        (self as &mut dyn Database).execute_all(&[&drop, &create])?;
        self.bulk_insert(CARRIER, columns, batch)?;
        // The unused parameter makes the insert run as a procedure, so that no error can leave `IDENTITY_INSERT` on.
        self.execute(&insert, &[Value::Null]).map(|_| ())
    }

    fn bulk_insert(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        let Self { runtime, client, timeout } = self;
        let cells: Vec<_> = batch.columns.iter().map(|column| column.cells()).collect();
        runtime.block_on(async {
            let mut request = within(*timeout, client.bulk_insert(table)).await?;
            for row in 0..batch.len() {
                let mut values = TokenRow::with_capacity(cells.len());
                cells
                    .iter()
                    .zip(columns)
                    .for_each(|(cells, column)| values.push(types::carried(cells.get(row), column)));
                within(*timeout, request.send(values)).await?;
            }
            within(*timeout, request.finalize()).await.map(drop)
        })
    }
}

impl Database for SqlServer {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqlServerDialect
    }

    fn placeholder(&self, position: usize) -> String {
        format!("@P{position}")
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        let mut count = 0;
        self.query(&counted(sql), parameters, &mut |row| {
            count = row.first().and_then(|value| value.borrowed().into_text().parse().ok()).unwrap_or(0);
            true
        })?;
        Ok(count)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let Self { runtime, client, timeout } = self;
        let bound: Vec<ColumnData<'_>> = parameters.iter().map(types::parameter).collect();
        let bound: Vec<&dyn ToSql> = bound.iter().map(|value| value as _).collect();
        // A statement with parameters runs as a procedure, and any temporary table that it creates is dropped when that
        // ends.
        let stream = match parameters {
            [] => runtime.block_on(within(*timeout, client.simple_query(sql))),
            _ => runtime.block_on(within(*timeout, client.query(sql, &bound))),
        };
        let mut rows = stream?.into_row_stream();
        while let Some(row) = runtime.block_on(within(*timeout, rows.try_next()))? {
            if !sink(
                &row.cells()
                    .map(|(column, data)| types::read(column, data))
                    .collect::<SqlResult<Vec<_>>>()?,
            ) {
                break;
            }
        }
        Ok(())
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        let declared = (1..).map(|place| self.placeholder(place)).take_while(|name| sql.contains(name));
        let declared = declared.map(|name| format!("{name} nvarchar(4000)")).collect::<Vec<_>>().join(", ");
        let rows = (self as &mut dyn Database).texts::<6>(DESCRIBE, &[sql.into(), declared.into()])?;
        Ok(rows.iter().map(|[_, _, name, _, _, native]| types::describe(name, native)).collect())
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        let cells: Vec<_> = batch.columns.iter().map(|column| column.cells()).collect();
        let fits_bulk: Vec<bool> =
            (0..batch.len()).map(|row| cells.iter().all(|cells| types::fits_bulk(&cells.get(row)))).collect();
        let mut start = 0;
        for run in fits_bulk.chunk_by(|left, right| left == right) {
            if run[0] && run.len() >= MIN_BULK_ROWS {
                self.load_in_bulk(table, columns, &batch.slice(start, run.len())?)?;
            } else {
                let insert = insert_values(table, columns, |place| self.placeholder(place));
                let mut rows =
                    (start..start + run.len()).map(|row| cells.iter().map(|cells| cells.get(row)).collect());
                self.execute_each(&insert, &mut rows)?;
            }
            start += run.len();
        }
        Ok(())
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.execute("BEGIN TRANSACTION", &[]).map(drop)
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        roll_back(self)
    }

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self
    }
}

impl ScriptRunner for SqlServer {
    fn execute_script(&mut self, sql: &str, parameters: &[Value<'_>], is_change: bool) -> SqlResult<u64> {
        self.execute(&statements::of_script(sql, is_change), parameters)
    }
}
