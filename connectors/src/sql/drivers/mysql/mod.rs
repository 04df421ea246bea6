//! MySQL and MariaDB.

mod address;
pub(in crate::sql) mod binlog;
mod catalog;
mod definitions;
mod dialect;
pub(super) mod errors;
mod revision;
mod rights;
mod server;
mod types;
mod visibility;

use std::io::Write;

use mysql::{
    Conn, DriverError, LocalInfileHandler, OptsBuilder, SslOpts,
    consts::{CapabilityFlags, MAX_PAYLOAD_LEN},
    prelude::Queryable,
};
use pipeline_api::{Batch, Secret};
use pipeline_data::{Cells, Fault, Type, Value};
use pipeline_table::{rows::Violation, schema::ColumnSchema};

use crate::sql::core::{
    Database, Dialect, Interrupt, RowSink, ScriptRunner, Server, SqlError, SqlResult, Timeouts, Tls,
    deadline, list, tab_text, tunnel,
};

pub(super) use self::{address::parse, dialect::MySqlDialect};

/// Fewer rows than this go by `INSERT`, which says why it refuses a row. `LOAD DATA LOCAL` only warns.
const MIN_BULK_ROWS: usize = 32;
/// The errors with which MySQL and MariaDB refuse `LOAD DATA LOCAL` as such.
const BULK_IS_OFF: [u16; 3] = [1148, 3948, 4166];
const INSERT_BYTES: usize = 1 << 20;
const STATEMENT_HEADER: usize = 16;
const ROWS_PER_PACKET: usize = 256;

struct MySql {
    connection: Conn,
    is_mariadb: bool,
    /// Set until the server refuses `LOAD DATA LOCAL`.
    allows_bulk: bool,
    /// The server's `max_allowed_packet`.
    max_packet_bytes: usize,
    is_visible_only: bool,
}

impl MySql {
    fn connect(server: &Server, timeouts: Timeouts) -> SqlResult<Self> {
        let password = server.password.read_or_variable("MYSQL_PWD")?;
        let mut connection =
            tunnel::through(server, |host, port| Self::log_in(server, (host, port), password, timeouts))?;
        let (version, max_packet_bytes): (String, usize) =
            connection.query_first("SELECT @@version, @@max_allowed_packet")?.unwrap_or_default();
        let is_mariadb = version.contains("MariaDB");
        server::check_version(&version)?;
        let mut this = Self {
            connection,
            is_mariadb,
            allows_bulk: true,
            max_packet_bytes,
            is_visible_only: server.visible_only,
        };
        // A read lasts as long as its destinations take, and meanwhile other connections stand idle.
        let limit = this.time_limit();
        let lift = format!("SET @pipeline_limit = @@{limit}, {limit} = 0, wait_timeout = 604800");
        let session = [vec!["SET NAMES utf8mb4".into(), lift], this.dialect().session()].concat();
        (&mut this as &mut dyn Database).execute_all(&session)?;
        Ok(this)
    }

    /// The variable that limits a statement's time.
    fn time_limit(&self) -> &'static str {
        if self.is_mariadb { "max_statement_time" } else { "max_execution_time" }
    }

    fn log_in(
        server: &Server,
        (host, port): (&str, u16),
        password: Option<Secret>,
        timeouts: Timeouts,
    ) -> SqlResult<Conn> {
        for path in server.authority.iter().chain(server.client_files().into_iter().flatten()) {
            std::fs::metadata(path).map_err(pipeline_api::RunError::io("read the certificates in", path))?;
        }
        // The driver always trusts the public authorities too, which give anybody a certificate for some name. So
        // checking the authority would prove nothing without the name, and `verify-ca` checks both.
        let is_unchecked = matches!(server.tls, Tls::Prefer | Tls::Require);
        let tls = SslOpts::default()
            .with_client_identity(
                server.client_files().map(|[own, key]| mysql::ClientIdentity::new(own.clone(), key.clone())),
            )
            .with_root_cert_path(server.authority.clone())
            .with_danger_accept_invalid_certs(is_unchecked)
            .with_danger_skip_domain_validation(is_unchecked);
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(host))
            .tcp_port(port)
            .user(server.user.as_ref())
            .pass(password.as_ref().map(Secret::expose))
            .db_name(server.database.as_ref())
            .prefer_socket(false)
            // Logins by LDAP, PAM or a cloud's token send the password itself, which only a server that is known may have.
            .enable_cleartext_plugin(matches!(server.tls, Tls::VerifyAuthority | Tls::VerifyHost))
            .tcp_connect_timeout(Some(timeouts.connect))
            .tcp_keepalive_time_ms(Some(30_000))
            .read_timeout(Some(timeouts.answer))
            .write_timeout(Some(timeouts.answer))
            .additional_capabilities(CapabilityFlags::CLIENT_FOUND_ROWS);
        let mode = server.tls;
        // The driver's own limit covers the TCP connection, but not a server that accepts it and says nothing.
        deadline::on_thread(timeouts.connect, move || {
            match Conn::new(options.clone().ssl_opts((mode != Tls::Disable).then_some(tls))) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if mode == Tls::Prefer => {
                    Conn::new(options)
                }
                connected => connected,
            }
        })?
        .map_err(|error| match error.into() {
            SqlError::Failed(cause) if mode == Tls::VerifyAuthority && cause.contains("not valid for name") => {
                SqlError::Failed(format!(
                    "{cause}; on MySQL `verify-ca` checks the name too, so connect by a name that the certificate has"
                ))
            }
            other => other,
        })
    }

    /// Checks the statement's size first, since the server would answer too large a statement by closing the
    /// connection.
    fn execute_bound(&mut self, sql: &str, values: Vec<mysql::Value>) -> SqlResult<()> {
        let sizes = || values.iter().map(|value| value.bin_len() as usize + 3);
        // The driver sends a statement that is longer than one packet a value at a time.
        let total = sizes().sum::<usize>() + STATEMENT_HEADER;
        if (if total < MAX_PAYLOAD_LEN { total } else { sizes().max().unwrap_or(0) }) >= self.max_packet_bytes
        {
            let cause = format!(
                "the row is larger than the server's `max_allowed_packet` of {} bytes, which can be raised",
                self.max_packet_bytes
            );
            return Err(SqlError::Refused(Fault::new("too_large", cause), None));
        }
        Ok(self.connection.exec_drop(sql, values)?)
    }

    /// Fails if the last statement changed or dropped a value, as it may with only a warning.
    fn check_warnings(&mut self) -> SqlResult<()> {
        const UNSAFE_FOR_STATEMENT_LOG: u16 = 1592;
        if self.connection.warnings() == 0 {
            return Ok(());
        }
        let warnings: Vec<(String, u16, Vec<u8>)> = self.connection.query("SHOW WARNINGS")?;
        match warnings.iter().find(|(_, code, _)| *code != UNSAFE_FOR_STATEMENT_LOG) {
            Some((_, code, message)) => Err(errors::refusal(*code, &String::from_utf8_lossy(message))),
            None => Ok(()),
        }
    }

    fn load_data(&mut self, table: &str, names: &str, batch: &Batch) -> SqlResult<()> {
        let rows = batch.clone();
        // Whatever file the server asks for, it gets these rows and nothing else.
        self.connection.set_local_infile_handler(Some(LocalInfileHandler::new(move |_, stream| {
            let mut text = Vec::new();
            (0..rows.len()).step_by(ROWS_PER_PACKET).try_for_each(|start| {
                text.clear();
                tab_text::write(
                    &rows,
                    start..rows.len().min(start + ROWS_PER_PACKET),
                    types::write_text,
                    &mut text,
                );
                stream.write_all(&text)
            })
        })));
        let loaded = self.connection.query_drop(format!(
            "LOAD DATA LOCAL INFILE 'records' INTO TABLE {table} CHARACTER SET utf8mb4 ({names})"
        ));
        self.connection.set_local_infile_handler(None);
        if matches!(&loaded, Err(mysql::Error::MySqlError(answer)) if BULK_IS_OFF.contains(&answer.code)) {
            self.allows_bulk = false;
            return self.insert_rows(table, names, batch);
        }
        loaded?;
        let count = self.connection.affected_rows();
        self.check_warnings()?;
        if count == batch.len() as u64 {
            Ok(())
        } else {
            Err(SqlError::refused(Violation::Value, "rows were dropped", None))
        }
    }

    fn insert_rows(&mut self, table: &str, names: &str, batch: &Batch) -> SqlResult<()> {
        let cells: Vec<Cells<'_>> = batch.columns.iter().map(|column| column.cells()).collect();
        let (mut values, mut bytes) = (Vec::new(), 0);
        for row in 0..batch.len() {
            for value in cells.iter().map(|cells| types::parameter(&cells.get(row))) {
                bytes += if let mysql::Value::Bytes(text) = &value { text.len() + 8 } else { 8 };
                values.push(value);
            }
            if bytes >= INSERT_BYTES
                || values.len() + cells.len() > self.dialect().properties().parameters
                || row + 1 == batch.len()
            {
                let one = format!("({})", list(&cells, |_| "?".into()));
                let sql = format!(
                    "INSERT INTO {table} ({names}) VALUES {}",
                    list(0..values.len() / cells.len(), |_| one.clone())
                );
                self.execute_bound(&sql, std::mem::take(&mut values))?;
                self.check_warnings()?;
                bytes = 0;
            }
        }
        Ok(())
    }
}

fn bound(parameters: &[Value<'_>]) -> Vec<mysql::Value> {
    parameters.iter().map(types::parameter).collect()
}

fn pass_rows(rows: impl Iterator<Item = mysql::Result<mysql::Row>>, sink: &mut RowSink<'_>) -> SqlResult<()> {
    let mut kinds = Vec::new();
    for row in rows {
        let row = row?;
        if kinds.is_empty() {
            kinds = row.columns_ref().iter().map(types::describe_result).collect();
        }
        let value =
            |(index, column)| row.as_ref(index).map_or(Value::Null, |value| types::read(value, column));
        if !sink(&kinds.iter().enumerate().map(value).collect::<Vec<_>>()) {
            break;
        }
    }
    Ok(())
}

impl Database for MySql {
    fn is_visible_only(&self) -> bool {
        self.is_visible_only
    }

    fn dialect(&self) -> &'static dyn Dialect {
        MySqlDialect::of(self.is_mariadb)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        match parameters {
            [] => self.connection.query_drop(sql)?,
            _ => self.execute_bound(sql, bound(parameters))?,
        }
        Ok(self.connection.affected_rows())
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        // MySQL cannot prepare this one statement.
        if sql.starts_with("SHOW CREATE trigger") {
            return pass_rows(self.connection.query_iter(sql)?, sink);
        }
        pass_rows(self.connection.exec_iter(sql, bound(parameters))?, sink)
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        Ok(self.connection.prep(sql)?.columns().iter().map(types::describe_result).collect())
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        let names = list(columns, |column| self.dialect().quote(&column.name));
        let is_textual =
            |column: &&ColumnSchema| column.kind != Some(Type::Bytes) && !column.native.starts_with("bit");
        // `LOAD DATA` has no limit on a row's size.
        let wants_bulk = batch.len() >= MIN_BULK_ROWS || batch.byte_size() >= self.max_packet_bytes;
        if self.allows_bulk && wants_bulk && columns.iter().all(is_textual) {
            self.load_data(table, &names, batch)
        } else {
            self.insert_rows(table, &names, batch)
        }
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.execute("START TRANSACTION", &[]).map(drop)
    }

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self
    }
}

impl ScriptRunner for MySql {
    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        // A user's own statements keep to the account's limit.
        self.execute(&format!("SET {} = @pipeline_limit", self.time_limit()), &[])?;
        Interrupt::by_statement(self)
    }
}
