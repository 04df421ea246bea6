//! The SQL for the databases that no test can start. It is kept in `golden/`, so that any change to it shows in a
//! review. `UPDATE_DOCS=1 cargo test --features odbc golden` rewrites the files.

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Batch, ChunkWriter, Claim, Spool};
use pipeline_data::{Column, ColumnBuilder, Type, Value};
use pipeline_table::schema::{ColumnSchema, Filling, TableName, TableSchema};

use super::core::{
    Database, Dialect, DriverCatalog, ForeignKeys, RowSink, Savepoint, ScriptRunner, SqlError, SqlResult,
};
#[cfg(feature = "odbc")]
use super::drivers::odbc;
use super::{
    drivers::sqlserver::{SqlServerDialect, statements as tds},
    lookup,
    write::inventory,
};

/// A connection that records each statement, and answers with just enough to keep its caller going.
struct Recorder {
    dialect: &'static dyn Dialect,
    is_tds: bool,
    statements: Vec<String>,
    made: HashSet<String>,
}

impl Recorder {
    fn note(&mut self, sql: &str) {
        let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
        // The name of an index is random.
        let sql = regex::Regex::new("_key_[0-9a-f]{32}").unwrap().replace(&sql, "_key").into_owned();
        if !self.statements.contains(&sql) {
            self.statements.push(sql);
        }
    }
}

impl Database for Recorder {
    fn dialect(&self) -> &'static dyn Dialect {
        self.dialect
    }

    fn placeholder(&self, position: usize) -> String {
        if self.is_tds { format!("@P{position}") } else { "?".into() }
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        assert!(parameters.len() <= self.dialect.properties().parameters);
        self.note(&if self.is_tds { tds::counted(sql) } else { sql.to_owned() });
        Ok(0)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        self.note(sql);
        let finds_table = ["WITH (NOLOCK)", "all_objects", "TablesV"].iter().any(|view| sql.contains(view));
        let name = parameters.first().map(Value::borrowed).unwrap_or_default();
        if finds_table
            && !name.is_null()
            && (name.as_str() == Some("orders")
                || self
                    .statements
                    .iter()
                    .any(|made| made.contains("CREATE") && made.contains(&*name.clone().into_text())))
        {
            sink(&["sales".into(), name, "sales".into()]);
        } else if Some(sql) == self.dialect.clock() {
            sink(&["2024-01-01 00:00:00".into()]);
        } else if sql.contains("XACT_STATE") {
            sink(&[1.into()]);
        }
        Ok(())
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        self.note(sql);
        Ok(Vec::new())
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        #[cfg(feature = "odbc")]
        if !self.is_tds {
            return self.execute(&odbc::insert_values(self.dialect, table, columns), &[]).map(drop);
        }
        let mut statements = [tds::insert_values(table, columns, |place| self.placeholder(place))]
            .into_iter()
            .chain(tds::through_carrier(table, columns, batch));
        statements.try_for_each(|sql| self.execute(&sql, &[]).map(drop))
    }

    fn begin(&mut self) -> SqlResult<()> {
        Ok(())
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        if self.is_tds {
            return tds::roll_back(self);
        }
        self.note("-- The driver rolls back, since DDL cannot be part of the transaction");
        Ok(())
    }

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self
    }

    fn as_driver_catalog(&mut self) -> Option<&mut dyn DriverCatalog> {
        Some(self)
    }
}

impl ScriptRunner for Recorder {}

impl DriverCatalog for Recorder {
    fn primary_key(&mut self, _table: &TableName) -> SqlResult<Vec<String>> {
        Ok(Vec::new())
    }

    fn register_staging_table(&mut self, name: &str) -> bool {
        self.made.insert(name.to_owned())
    }
}

const FIELDS: [(&str, Type); 11] = [
    ("id", Type::Long),
    ("region", Type::String),
    ("unit price", Type::Decimal(Some((19, 4)))),
    ("paid", Type::Boolean),
    ("items", Type::Integer),
    ("weight", Type::Double),
    ("due", Type::Date),
    ("cut_off", Type::Time),
    ("placed", Type::DateTime),
    ("shipped", Type::Zoned),
    ("label", Type::Bytes),
];

fn statements(dialect: &'static dyn Dialect, is_tds: bool) -> SqlResult<String> {
    let mut recorder = Recorder { dialect, is_tds, statements: Vec::new(), made: HashSet::new() };
    let database: &mut dyn Database = &mut recorder;
    let column = |(name, kind): (&str, Type)| ColumnSchema {
        native: if name == "unit price" { "money".into() } else { dialect.column_sql(kind, false) },
        filling: if name == "id" { Filling::Sequence } else { Filling::Null },
        respells: name == "region",
        ..ColumnSchema::of(&dialect.fold(name), kind)
    };
    let table = TableSchema::new(TableName::parse("sales.orders").unwrap(), FIELDS.map(column).into(), &[]);
    let field = |column: &ColumnSchema| {
        let value = |row: i64| match column.kind {
            Some(Type::Long) => row.into(),
            Some(Type::String) => row.to_string().into(),
            _ => Value::Null,
        };
        Column::new(column.name.as_str(), ColumnBuilder::collect(column.kind, (0..5).map(value)))
    };
    let rows = Batch::new(table.columns.iter().map(field).collect(), Arc::default(), vec![0; 5]);
    let folder = tempfile::tempdir().unwrap();
    let spool = FolderSpool(folder.path().into());
    let mut writer = ChunkWriter::new(spool.chunk_path(None));
    writer.write(&rows)?;
    let chunk = writer.finish("load")?;

    database.execute_all(&dialect.session())?;
    database.execute_all(dialect.transaction())?;
    database.describe_table(&table.name)?;
    [Savepoint::Set, Savepoint::RollBack, Savepoint::Release]
        .into_iter()
        .try_for_each(|step| database.savepoint(step).map(drop))?;
    database.now()?;
    dialect.open_transactions(database)?;
    ForeignKeys::around(database, [&table.name])?;
    for query in
        [dialect.tables_query(), dialect.schemas_query(), dialect.dependents_query()].into_iter().flatten()
    {
        database.catalog::<2>(query, &[Value::Null])?;
    }
    if let Some(query) = dialect.fingerprint_query("") {
        database.texts::<1>(&query, &[])?;
    }
    dialect.identity(database)?;
    dialect.await_durable(database)?;
    super::read::example(database, &table)?;
    if is_tds {
        database.execute(tds::DESCRIBE, &[])?;
        let counted = dialect.counted_insert("[orders]", &[&table.columns[0]], "VALUES (@P1), (@P2)");
        database.execute(&counted, &[])?;
    }
    lookup::example(database, &table)?;
    while let Err(error) =
        inventory::run_every_statement(database, &table, &rows, &chunk, &spool, &Claim::default())
    {
        assert!(matches!(error, SqlError::Restart), "{error:?}");
    }
    database.roll_back()?;
    assert_eq!(recorder.made.is_empty(), is_tds || !dialect.properties().has_staging);
    Ok(recorder.statements.iter().map(|sql| format!("{sql};\n")).collect())
}

fn check(name: &str, dialect: &'static dyn Dialect) {
    let (path, found) = (
        format!("{}/golden/{name}.sql", env!("CARGO_MANIFEST_DIR")),
        statements(dialect, name == "sqlserver").unwrap(),
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &found).unwrap();
    }
    assert_eq!(found, std::fs::read_to_string(path).unwrap());
}

#[test]
fn sql_server_gets_the_golden_statements() {
    check("sqlserver", &SqlServerDialect);
}

#[test]
#[cfg(feature = "odbc")]
fn the_odbc_vendors_get_the_golden_statements() {
    check("oracle", &odbc::Oracle);
    check("teradata", &odbc::Teradata);
    check("denodo", &odbc::DENODO);
}

struct FolderSpool(std::path::PathBuf);

impl Spool for FolderSpool {
    fn chunk_path(&self, _folder: Option<&std::path::Path>) -> std::path::PathBuf {
        self.0.join(uuid::Uuid::new_v4().to_string())
    }

    fn lasting_path(&self, folder: Option<&std::path::Path>) -> std::path::PathBuf {
        self.chunk_path(folder)
    }

    fn locate(&self, path: &std::path::Path) -> std::path::PathBuf {
        path.into()
    }

    fn keep(&self, _path: &std::path::Path) -> pipeline_api::Result<()> {
        Ok(())
    }
}
