//! SQL Server, over TDS.

mod address;
mod catalog;
mod connection_string;
mod dialect;
mod errors;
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
    Database, Dialect, RowSink, ScriptRunner, Server, Session, SqlResult, Timeouts, Tls,
    deadline::{self, within},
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

fn configure(server: &Server) -> SqlResult<Config> {
    let mut config = Config::new();
    config.host(&server.host);
    match server.option("instance") {
        Some(name) => config.instance_name(name),
        None => config.port(server.port),
    }
    if let Some(name) = &server.database {
        config.database(name);
    }
    if let Some(name) = server.option("hostname_in_certificate") {
        config.hostname_in_certificate(name);
    }
    config.application_name(server.option("application_name").unwrap_or("pipeline"));
    let password = server.password.read()?.unwrap_or_default();
    config.authentication(AuthMethod::sql_server(
        server.user.as_deref().unwrap_or_default(),
        password.expose(),
    ));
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

async fn open(mut config: Config) -> Result<Connection, Error> {
    let attempt = async |config: Config, stream: TcpStream| {
        stream.set_nodelay(true)?;
        Client::connect(config, stream.compat_write()).await
    };
    match attempt(config.clone(), TcpStream::connect_named(&config).await?).await {
        // Azure's gateway redirects a session to the server that has the database.
        Err(Error::Routing { host, port }) => {
            config.host(host.split('\\').next().unwrap_or(&host));
            config.port(port);
            attempt(config.clone(), TcpStream::connect(config.get_addr()).await?).await
        }
        settled => settled,
    }
}

impl SqlServer {
    fn connect(server: &Server, timeouts: Timeouts) -> SqlResult<Self> {
        let runtime = deadline::runtime()?;
        let config = configure(server)?;
        let opened =
            runtime.block_on(within(timeouts.connect, async { Ok::<_, Error>(open(config).await) }))?;
        let client = opened.map_err(errors::failed_login)?;
        let mut this = Self { runtime, client, timeout: timeouts.answer };
        (&mut this as &mut dyn Database).execute_all(SqlServerDialect.session())?;
        Ok(this)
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
        if batch.len() < MIN_BULK_ROWS {
            let cells: Vec<_> = batch.columns.iter().map(|column| column.cells()).collect();
            let mut rows = (0..batch.len()).map(|row| cells.iter().map(|cells| cells.get(row)).collect());
            return self.execute_each(&insert_values(table, columns), &mut rows).map(drop);
        }
        // A bulk insert into the table itself would skip its constraints, and round what doesn't fit.
        let [drop, create, insert] = through_carrier(table, columns, batch);
        (self as &mut dyn Database).execute_all(&[&drop, &create])?;
        self.bulk_insert(CARRIER, columns, batch)?;
        // The unused parameter makes the insert run as a procedure, so that no error can leave `IDENTITY_INSERT` on.
        self.execute(&insert, &[Value::Null]).map(|_| ())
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
        // The leading space keeps `counted` from adding to it again.
        self.execute(&format!(" {sql}{}", if is_change { "; SELECT @@ROWCOUNT" } else { "" }), parameters)
    }
}
