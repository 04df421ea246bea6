//! SQL Server, over TDS.

mod dialect;
mod errors;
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

use super::{
    address::{Server, Tls},
    database::{Database, RowSink, SqlResult},
    deadline::{self, within},
    dialect::Dialect,
    link::Timeouts,
};

pub(super) use self::dialect::{
    DESCRIBE, SqlServerDialect, counted, insert_values, roll_back, through_carrier,
};

/// Making a table to send rows in costs more than an insert for each of so few.
const FEWEST_FOR_BULK: usize = 5;

type Connection = Client<Compat<TcpStream>>;

pub(super) struct SqlServer {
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
    server.database.iter().for_each(|name| config.database(name));
    server
        .option("hostname_in_certificate")
        .into_iter()
        .for_each(|name| config.hostname_in_certificate(name));
    config.application_name(server.option("application_name").unwrap_or("pipeline"));
    let [user, password] = [&server.user, &server.password].map(|text| text.as_deref().unwrap_or_default());
    config.authentication(AuthMethod::sql_server(user, password));
    config.command_timeout(None);
    config.handshake_timeout(None);
    config.encryption(match server.tls {
        _ if server.option("strict").is_some() => EncryptionLevel::Strict,
        Tls::Disable => EncryptionLevel::NotSupported,
        // The login alone, unless the server insists on more.
        Tls::Prefer => EncryptionLevel::Off,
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
        // Azure's gateway hands a session on.
        Err(Error::Routing { host, port }) => {
            config.host(host.split('\\').next().unwrap_or(&host));
            config.port(port);
            attempt(config.clone(), TcpStream::connect(config.get_addr()).await?).await
        }
        settled => settled,
    }
}

impl SqlServer {
    pub(super) fn connect(server: &Server, timeouts: Timeouts) -> SqlResult<Self> {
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
        // With parameters it runs as a procedure, at whose end any temporary table that it made would go.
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
        if batch.len() < FEWEST_FOR_BULK {
            let cells: Vec<_> = batch.columns.iter().map(|column| column.cells()).collect();
            let mut rows = (0..batch.len()).map(|row| cells.iter().map(|cells| cells.get(row)).collect());
            return self.execute_each(&insert_values(table, columns), &mut rows).map(drop);
        }
        // A bulk insert into the table itself would skip its constraints, and round what doesn't fit.
        let [drop, create, insert] = through_carrier(table, columns, batch);
        (self as &mut dyn Database).execute_all(&[&drop, &create])?;
        self.bulk_insert(dialect::CARRIER, columns, batch)?;
        // With a parameter it runs as a procedure, so that no error can leave `IDENTITY_INSERT` on.
        self.execute(&insert, &[Value::Null]).map(|_| ())
    }

    fn execute_any(&mut self, sql: &str, parameters: &[Value<'_>], is_change: bool) -> SqlResult<u64> {
        // The leading space keeps `counted` from adding to it again.
        self.execute(&format!(" {sql}{}", if is_change { "; SELECT @@ROWCOUNT" } else { "" }), parameters)
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.execute("BEGIN TRANSACTION", &[]).map(drop)
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        roll_back(self)
    }
}
