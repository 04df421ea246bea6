//! SQLite's SQL.

use pipeline_data::Type;
use pipeline_table::{
    guards::DatabaseIdentity,
    schema::{ColumnSchema, Filling, TableName, TableSchema},
};

use super::types::column;
use crate::sql::core::{
    Database, Ddl, Dialect, DialectProperties, Dml, Introspect, KeyRows, OpenTransaction, Savepoint, Session,
    SqlError, SqlResult, StagingTable, Syntax, Watermarks, numbered_values,
};

/// A double keeps any decimal of this many digits.
const DOUBLE_DIGITS: u8 = 15;

pub(super) struct SqliteDialect;

/// SQLite takes any quoted text as a type, which must not be pasted into a statement.
fn is_plain_type(declared: &str) -> bool {
    let (name, size) = declared.split_once('(').unwrap_or((declared, ")"));
    name.chars().all(|character| character.is_ascii_alphanumeric() || " _".contains(character))
        && size.trim_start_matches(|character: char| character.is_ascii_digit() || ", ".contains(character))
            == ")"
}

impl Dialect for SqliteDialect {
    fn properties(&self) -> DialectProperties {
        // With no network in between, a prepared statement for each row is the fastest way.
        DialectProperties {
            parameters: 32_766,
            name_fits: |_| true,
            few_rows: usize::MAX,
            transactional_ddl: true,
            readers_block_writers: true,
            // Times are text, in any spelling and at any offset.
            text_time_order: Some(|expression| format!("julianday({expression})")),
            ..DialectProperties::CAUTIOUS
        }
    }

    fn family(&self) -> &'static str {
        "sqlite"
    }
}

impl Syntax for SqliteDialect {
    /// An expression has no declared type, so its value is not converted to one.
    fn readable(&self, expression: String, own: &ColumnSchema) -> String {
        let is_untyped = own.kind.is_none() && column("", &own.native).kind.is_some();
        if is_untyped { format!("+{expression}") } else { expression }
    }

    /// A decimal is bound as text, which only a column would turn into a number.
    fn typed_parameter(&self, placeholder: String, column: &ColumnSchema, _declared: &str) -> String {
        if column.bounds.through_double { format!("CAST({placeholder} AS NUMERIC)") } else { placeholder }
    }

    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT {columns} FROM {from} LIMIT {rows}")
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("{expression} COLLATE BINARY")
    }

    fn key_rows(
        &self,
        database: &dyn Database,
        _source: &str,
        columns: &[&ColumnSchema],
        rows: usize,
    ) -> Option<KeyRows> {
        let values = numbered_values(database, columns, rows, |parameter, _| parameter);
        Some(KeyRows { sql: format!("(VALUES {values})"), mentions_source: false })
    }
}

impl Introspect for SqliteDialect {
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let found = database.texts::<2>(
            "SELECT schema, name FROM pragma_table_list(?) WHERE schema = 'main'",
            &[name.table.as_str().into()],
        )?;
        let Some([_, table]) = name.choose(found) else { return Ok(None) };
        if name.schema.as_deref().is_some_and(|schema| schema != "main") {
            return Ok(None);
        }
        let subject = [table.as_str().into()];
        let columns = database.texts(
            "SELECT name, type, CASE WHEN hidden THEN 'generated' WHEN dflt_value IS NOT NULL THEN 'default'
                WHEN pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk') THEN 'sequence' END, \"notnull\"
             FROM pragma_table_xinfo(?1)",
            &subject,
        )?;
        let keys = database.texts(
            "SELECT * FROM (SELECT '', 'primary', name FROM pragma_table_info(?1) WHERE pk > 0 ORDER BY pk) UNION ALL
             SELECT i.name, iif(i.\"unique\", 'unique', 'other'), c.name
             FROM pragma_index_list(?1) AS i, pragma_index_info(i.name) AS c WHERE NOT i.partial AND i.origin <> 'pk'",
            &subject,
        )?;
        let described = |[name, declared, filling, required]: &[String; 4]| ColumnSchema {
            is_required: required == "1",
            declaration: if is_plain_type(declared) { declared.clone() } else { String::new() },
            filling: Filling::named(filling),
            ..column(name, declared)
        };
        let columns = columns.iter().map(described).collect();
        // A trigger drops a row by `RAISE(IGNORE)`. The rows that a view's triggers take are never counted.
        let triggers = database.number(
            "SELECT count(*) FROM sqlite_schema t JOIN sqlite_schema g ON g.tbl_name = t.name COLLATE NOCASE
             WHERE t.name = ? AND t.type = 'table' AND g.type = 'trigger' AND g.sql LIKE '%raise%ignore%'",
            &subject,
        )?;
        let table = TableSchema::new(TableName { schema: None, table }, columns, &keys);
        Ok(Some(TableSchema { may_drop_rows: triggers > 0, ..table }))
    }

    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT '', name FROM pragma_table_list WHERE schema = coalesce(?, 'main') AND type = 'table' AND name NOT GLOB 'sqlite_*'",
        )
    }

    fn references_query(&self) -> Option<&'static str> {
        Some(
            "SELECT '', t.name, k.id, '', p.name, k.\"from\", coalesce(k.\"to\", (SELECT name FROM pragma_table_info(p.name) WHERE pk = k.seq + 1))
             FROM pragma_table_list t, pragma_foreign_key_list(t.name) k, pragma_table_list(k.\"table\") p
             WHERE t.schema = coalesce(?, 'main') ORDER BY 2, 3, k.seq",
        )
    }

    fn dependents_query(&self) -> Option<&'static str> {
        Some(
            "SELECT p.name, '', t.name, k.id,
                CASE WHEN k.on_delete = 'CASCADE' THEN 'cascade' WHEN k.on_delete LIKE 'SET %' THEN 'set' ELSE 'refuse' END,
                k.\"from\", coalesce(k.\"to\", (SELECT name FROM pragma_table_info(k.\"table\") WHERE pk = k.seq + 1))
             FROM pragma_table_list t, pragma_foreign_key_list(t.name) k, pragma_table_list(k.\"table\") p
             WHERE t.schema = coalesce(?, 'main') ORDER BY 3, 4, k.seq",
        )
    }

    fn identity(&self, database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
        let found = database.texts("SELECT file FROM pragma_database_list WHERE name = 'main'", &[])?;
        Ok(found
            .into_iter()
            .next()
            .map(|[file]| DatabaseIdentity { server: file, ..DatabaseIdentity::default() }))
    }

    /// SQLite gives its file's path with every link resolved.
    fn fingerprint_query(&self, _token: &str) -> Option<String> {
        Some("SELECT file FROM pragma_database_list WHERE name = 'main'".into())
    }
}

impl Ddl for SqliteDialect {
    fn column_sql(&self, kind: Type, is_key: bool) -> String {
        match kind {
            // A sole key of the type `INTEGER` is the row id, which needs no index of its own.
            Type::Integer | Type::Long => if is_key { "INTEGER" } else { "BIGINT" }.into(),
            Type::Decimal(Some((precision, scale))) if precision <= DOUBLE_DIGITS => {
                format!("DECIMAL({precision},{scale})")
            }
            // The word TEXT makes SQLite keep the digits as they are, instead of as a double.
            Type::Decimal(Some((precision, scale))) => format!("DECIMAL_TEXT({precision},{scale})"),
            Type::Decimal(None) => "DECIMAL_TEXT".into(),
            Type::String => "TEXT".into(),
            Type::Double => "REAL".into(),
            Type::Bytes => "BLOB".into(),
            Type::Zoned => "TIMESTAMPTZ".into(),
            Type::Boolean | Type::Date | Type::Time | Type::DateTime => kind.name().to_uppercase(),
        }
    }

    fn staging_table(&self, database: &mut dyn Database, staging: &StagingTable<'_>) -> SqlResult<String> {
        let name = format!("temp.{}", staging.purpose);
        database.execute(&format!("DROP TABLE IF EXISTS {name}"), &[])?;
        database.execute(&format!("CREATE TABLE {name} AS {} LIMIT 0", staging.select), &[])?;
        Ok(name)
    }
}

impl Dml for SqliteDialect {
    /// `OR ABORT` overrides a table's `ON CONFLICT IGNORE` or `REPLACE`, which would lose rows silently.
    fn insert_into(&self, target: &str, columns: &str) -> String {
        format!("INSERT OR ABORT INTO {target} ({columns})")
    }

    fn update_verb(&self) -> &'static str {
        "UPDATE OR ABORT"
    }
}

impl Session for SqliteDialect {
    /// `RAISE(ROLLBACK)` and `ON CONFLICT ROLLBACK` end the whole transaction, and its savepoint with it.
    fn savepoint(&self, database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        match database.execute(step.statement(), &[]) {
            Err(SqlError::Failed(cause))
                if step == Savepoint::RollBack && cause.contains("no such savepoint") =>
            {
                // The caller goes on to roll back, which needs a transaction.
                database.begin().map(|()| false)
            }
            done => done.map(|_| true),
        }
    }
}

impl Watermarks for SqliteDialect {
    fn clock(&self) -> Option<&'static str> {
        None
    }

    /// There is one writer at a time, so none can commit behind another.
    fn open_transactions(&self, _database: &mut dyn Database) -> SqlResult<Option<Vec<OpenTransaction>>> {
        Ok(Some(Vec::new()))
    }
}
