//! PostgreSQL.

mod address;
mod binary_copy;
pub(in crate::sql) mod change_log;
mod client;
mod definitions;
mod dialect;
mod environment;
mod errors;
mod hosts;
mod password_file;
mod types;
mod wire;

use pipeline_api::Batch;
use pipeline_data::Value;
use pipeline_table::schema::ColumnSchema;
use postgres_types::Type as Pg;

use self::client::{Client, Field};
use crate::sql::core::{
    Database, Dialect, Dml, Interrupt, RowSink, ScriptRunner, Server, Session, SqlResult, Syntax, Timeouts,
    list, tab_text,
};

#[cfg(feature = "odbc")]
pub(super) use self::errors::ServerError;
pub(super) use self::{address::parse, dialect::PostgresDialect};

const ROWS_PER_MESSAGE: usize = 512;
/// A role's time limits, each with the first version that has it. They are lifted, since a read lasts as long as its
/// destinations take. Through ODBC they stay, as a driver may keep our own limit by them.
const TIME_LIMITS: [(&str, u32); 3] =
    [("statement_timeout", 0), ("idle_session_timeout", 14), ("transaction_timeout", 17)];

struct Postgres {
    client: Client,
    has_time_limits: bool,
    is_visible_only: bool,
}

impl Postgres {
    fn connect(server: &Server, timeouts: Timeouts) -> SqlResult<Self> {
        let mut this = Self {
            client: Client::connect(server, timeouts)?,
            has_time_limits: false,
            is_visible_only: server.visible_only,
        };
        this.client.set(&[&dialect::SETTINGS[..], &this.time_limits("0")].concat())?;
        Ok(this)
    }

    fn time_limits(&self, value: &'static str) -> Vec<(&'static str, &'static str)> {
        TIME_LIMITS
            .iter()
            .filter(|(_, since)| *since <= self.client.version)
            .map(|(name, _)| (*name, value))
            .collect()
    }

    /// A user's own statements keep to the role's limits.
    fn restore_time_limits(&mut self) -> SqlResult<()> {
        if std::mem::replace(&mut self.has_time_limits, true) {
            Ok(())
        } else {
            self.client.set(&self.time_limits("DEFAULT"))
        }
    }

    /// The server would print XML without its declaration, so that is cast to text.
    fn prepare_exact(&mut self, sql: &str) -> SqlResult<Vec<Field>> {
        let fields = self.client.prepare(sql)?;
        let is_xml = |index: usize| fields[index].oid == Pg::XML.oid();
        if (0..fields.len()).any(is_xml) {
            let casts = list(0..fields.len(), |index| {
                format!("c{index}{}", if is_xml(index) { "::text" } else { "" })
            });
            let names = list(0..fields.len(), |index| format!("c{index}"));
            self.client.prepare(&format!("SELECT {casts} FROM ({sql}) AS q ({names})"))?;
        }
        Ok(fields)
    }
}

impl Database for Postgres {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresDialect
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        if parameters.is_empty() { self.client.run(sql) } else { self.client.execute(sql, &[parameters]) }
    }

    fn execute_each(&mut self, sql: &str, rows: &mut dyn Iterator<Item = Vec<Value<'_>>>) -> SqlResult<u64> {
        let rows: Vec<_> = rows.collect();
        rows.chunks(ROWS_PER_MESSAGE).map(|rows| self.client.execute(sql, rows)).sum()
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let fields = self.prepare_exact(sql)?;
        let binary: Vec<_> = fields.iter().map(|field| types::read_in_binary(field.oid)).collect();
        let formats: Vec<i16> = binary.iter().map(|pg| pg.is_some().into()).collect();
        self.client.fetch(parameters, &formats, |row| Ok(sink(&types::decode_row(row, &fields, &binary)?)))
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        let fields = self.client.prepare(sql)?;
        self.client.discard()?;
        let describe = |Field { name, oid, modifier }: Field| {
            let named = "SELECT nspname, typname FROM pg_type y JOIN pg_namespace n ON n.oid = typnamespace WHERE y.oid = $1";
            let [schema, kind] = match Pg::from_oid(oid) {
                Some(pg) => [pg.schema().into(), pg.name().into()],
                None => (self as &mut dyn Database)
                    .texts(named, &[i64::from(oid).into()])?
                    .pop()
                    .unwrap_or_default(),
            };
            Ok(types::describe(&name, oid, [&schema, &kind], modifier))
        };
        fields.into_iter().map(describe).collect()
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
        let parts = (0..batch.len()).step_by(ROWS_PER_MESSAGE).map(|start| {
            let (rows, mut part) =
                (start..batch.len().min(start + ROWS_PER_MESSAGE), Vec::with_capacity(1 << 17));
            match &encoders {
                Some(encoders) => binary_copy::write(batch, rows, encoders, &mut part)?,
                None => tab_text::write(batch, rows, types::write_text, &mut part),
            }
            Ok(part)
        });
        self.client.copy(&format!("COPY {table} ({names}) FROM STDIN (FORMAT {format})"), parts)
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.client.run(&format!("BEGIN; {}", PostgresDialect.transaction().join("; "))).map(drop)
    }

    fn set(&mut self, name: &'static str, value: &'static str) -> SqlResult<()> {
        self.client.set(&[(name, value)])
    }

    fn is_visible_only(&self) -> bool {
        self.is_visible_only
    }

    fn is_pooled(&self) -> bool {
        self.client.is_pooled()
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
        let canceller = self.client.canceller.clone();
        Ok(Some(Interrupt::Call(Box::new(move || _ = canceller.cancel()))))
    }

    fn begin_script(&mut self) -> SqlResult<()> {
        self.restore_time_limits()?;
        self.execute("BEGIN", &[]).map(drop)
    }

    fn execute_script(&mut self, sql: &str, parameters: &[Value<'_>], _is_change: bool) -> SqlResult<u64> {
        self.restore_time_limits()?;
        self.execute(sql, parameters)
    }
}
