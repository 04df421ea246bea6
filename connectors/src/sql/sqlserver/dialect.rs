//! Transact-SQL, for SQL Server 2016 and later.

use pipeline_api::Batch;
use pipeline_data::{Column, Type};
use pipeline_table::schema::{ColumnSchema, Filling, TableName, TableSchema, split_type};

use super::types;
use crate::sql::{
    database::{Database, SqlResult, list},
    dialect::{Dialect, KeyRows, Limits, Savepoint, StagingShape, assignments, numbered_values},
    identity::Identity,
};

/// The table that a bulk insert fills.
pub(super) const CARRIER: &str = "#_pipeline_carrier";
pub(in crate::sql) const DESCRIBE: &str = "EXEC sp_describe_first_result_set @P1, @P2";

pub(in crate::sql) struct SqlServerDialect;

/// The counts that the server sends by itself include those of triggers.
pub(in crate::sql) fn counted(sql: &str) -> String {
    let is_counted = ["UPDATE", "DELETE"].iter().any(|verb| sql.starts_with(verb));
    if is_counted { format!("{sql}; SELECT @@ROWCOUNT") } else { sql.to_owned() }
}

/// Some errors end the transaction themselves.
pub(in crate::sql) fn roll_back(database: &mut dyn Database) -> SqlResult<()> {
    match database.number("SELECT XACT_STATE()", &[])? {
        0 => Ok(()),
        _ => database.execute("ROLLBACK TRANSACTION", &[]).map(drop),
    }
}

/// The name is one of ours.
fn drop_temporary(name: &str) -> String {
    format!("IF OBJECT_ID('tempdb..{name}') IS NOT NULL DROP TABLE {name}")
}

/// `rows` is `VALUES` or a query, and any statement that must come straight after the insert.
fn insert(table: &str, columns: &[&ColumnSchema], rows: &str) -> String {
    let insert = format!(
        "INSERT INTO {table} ({}) {rows}",
        list(columns, |column| SqlServerDialect.quote(&column.name))
    );
    match columns.iter().any(|column| column.filling == Filling::Sequence) {
        true => format!("SET IDENTITY_INSERT {table} ON; {insert}; SET IDENTITY_INSERT {table} OFF"),
        false => insert,
    }
}

pub(in crate::sql) fn insert_values(table: &str, columns: &[&ColumnSchema]) -> String {
    let values = list(columns.iter().zip(1..), |(column, place)| {
        SqlServerDialect.parameter_for(format!("@P{place}"), column)
    });
    insert(table, columns, &format!("VALUES ({values})"))
}

/// The statements that drop the carrier, make it for this batch, and move its rows to the table.
pub(in crate::sql) fn through_carrier(table: &str, columns: &[&ColumnSchema], batch: &Batch) -> [String; 3] {
    let carrier = |(index, (column, field)): (usize, (&&ColumnSchema, &Column))| {
        let longest = field.cells().as_text().and_then(|texts| texts.offsets().lengths().max());
        format!("c{index} {} NULL", types::carrier(column, longest.unwrap_or(0)))
    };
    let value = |(index, column): (usize, &&ColumnSchema)| {
        SqlServerDialect.parameter_for(format!("c{index}"), column)
    };
    [
        drop_temporary(CARRIER),
        format!("CREATE TABLE {CARRIER} ({})", list(columns.iter().zip(&batch.columns).enumerate(), carrier)),
        insert(table, columns, &format!("SELECT {} FROM {CARRIER}", list(columns.iter().enumerate(), value))),
    ]
}

impl Dialect for SqlServerDialect {
    fn limits(&self) -> Limits {
        // Of the 2,100, the call itself takes two.
        Limits {
            parameters: 2_000,
            few_rows: 4,
            transactional_ddl: true,
            reads_as_declared: true,
            ..Limits::CAUTIOUS
        }
    }

    fn column_sql(&self, kind: Type, is_key: bool) -> String {
        match kind {
            // Keys that differ only by case are different keys in the source.
            Type::String if is_key => "nvarchar(255) COLLATE Latin1_General_100_BIN2",
            Type::String => "nvarchar(max)",
            Type::Decimal(Some((precision, scale))) => return format!("decimal({precision},{scale})"),
            Type::Decimal(None) => "decimal(38,18)",
            Type::Boolean => "bit",
            Type::Integer => "int",
            Type::Long => "bigint",
            Type::Double => "float",
            Type::Date | Type::Time => kind.name(),
            Type::DateTime => "datetime2",
            Type::Zoned => "datetimeoffset",
            Type::Bytes if is_key => "varbinary(255)",
            Type::Bytes => "varbinary(max)",
        }
        .into()
    }

    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let mut found = database.catalog::<3>(
            "SELECT TABLE_SCHEMA, TABLE_NAME, SCHEMA_NAME() FROM INFORMATION_SCHEMA.TABLES WHERE LOWER(TABLE_NAME) = LOWER(?)",
            &[name.table.as_str().into()],
        )?;
        // As the server does, look in the user's own schema and then in `dbo`.
        let is_in = |row: &[String; 3], schema: &str| row[0].to_lowercase() == schema.to_lowercase();
        let own = found.iter().find(|row| is_in(row, &row[2])).map_or("dbo".to_owned(), |row| row[0].clone());
        found.retain(|row| is_in(row, name.schema.as_ref().unwrap_or(&own)));
        let Some([schema, table, _]) = name.choose(found) else { return Ok(None) };
        let name = TableName { schema: Some(schema), table };
        let subject = [database.table_sql(&name).into()];
        let columns = database.catalog(
            "SELECT name, TYPE_NAME(system_type_id), max_length, precision, scale,
                CASE WHEN is_computed = 1 OR system_type_id = 189 OR generated_always_type > 0 THEN 'generated'
                    WHEN is_identity = 1 THEN 'sequence' WHEN default_object_id <> 0 THEN 'default' END,
                CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int), is_nullable
             FROM sys.columns WHERE object_id = OBJECT_ID(?) ORDER BY column_id",
            &subject,
        )?;
        let indexes = database.catalog(
            "SELECT i.index_id, CASE WHEN i.is_primary_key = 1 THEN 'primary' WHEN i.is_unique = 1 THEN 'unique' ELSE 'other' END, c.name
             FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
             JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
             WHERE i.object_id = OBJECT_ID(?) AND k.key_ordinal > 0 AND i.has_filter = 0 AND i.is_disabled = 0
             ORDER BY i.index_id, k.key_ordinal",
            &subject,
        )?;
        let describe = |[name, base, bytes, precision, scale, filling, code_page, nullable]: &[String; 8]| {
            let size = match (base.as_str(), bytes.parse::<u32>()) {
                ("decimal" | "numeric", _) => format!("({precision},{scale})"),
                ("time" | "datetime2" | "datetimeoffset", _) => format!("({scale})"),
                ("nchar" | "nvarchar", Ok(bytes)) => format!("({})", bytes / 2),
                ("char" | "varchar" | "binary" | "varbinary", Ok(bytes)) => format!("({bytes})"),
                _ => String::new(),
            };
            let mut column = ColumnSchema {
                filling: Filling::named(filling),
                is_required: nullable == "false",
                ..types::describe(name, &format!("{base}{size}"))
            };
            column.bounds.code_page = types::code_page(&column, code_page);
            column
        };
        let lenient_indexes = database.catalog::<1>(
            "SELECT index_id FROM sys.indexes WHERE object_id = OBJECT_ID(?) AND ignore_dup_key = 1",
            &subject,
        )?;
        let table = TableSchema::new(name, columns.iter().map(describe).collect(), &indexes);
        Ok(Some(TableSchema { ignores_duplicates: !lenient_indexes.is_empty(), ..table }))
    }

    /// A character may take two of its units.
    fn bounded_text_sql(&self, characters: usize, is_key: bool) -> String {
        if is_key || characters > 2000 {
            self.column_sql(Type::String, is_key)
        } else {
            format!("nvarchar({})", 2 * characters)
        }
    }

    fn numbered_sql(&self) -> &'static str {
        " IDENTITY"
    }

    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_TYPE = 'BASE TABLE' AND TABLE_SCHEMA = COALESCE(?, SCHEMA_NAME())",
        )
    }

    /// In Azure SQL Database, `sys.databases` shows only the current database and `master`.
    fn fingerprint_query(&self, _token: &str) -> Option<String> {
        Some("SELECT CONCAT(@@SERVERNAME, ' ', name, ' ', CONVERT(varchar(30), create_date, 126)) FROM sys.databases WHERE name = DB_NAME()".into())
    }

    /// The replicas of an availability group have their database's broker identifier, and are read-only.
    fn identity(&self, database: &mut dyn Database) -> SqlResult<Option<Identity>> {
        let found = database.texts(
            "SELECT name, CONCAT(@@SERVERNAME, ' ', CONVERT(varchar(30), create_date, 126)), CONVERT(varchar(36), service_broker_guid),
                CASE WHEN is_read_only = 0 AND DATABASEPROPERTYEX(name, 'Updateability') = 'READ_ONLY' THEN 1 ELSE 0 END
             FROM sys.databases WHERE name = DB_NAME()",
            &[],
        )?;
        Ok(found.into_iter().next().map(|[database, server, log, is_standby]| Identity {
            database,
            server,
            log,
            is_standby: is_standby == "1",
            ..Identity::default()
        }))
    }

    fn await_durable(&self, database: &mut dyn Database) -> SqlResult<()> {
        let flush = "IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND delayed_durability = 2) EXEC sys.sp_flush_log";
        database.execute(flush, &[]).map(drop)
    }

    fn schemas_query(&self) -> Option<&'static str> {
        Some("SELECT TABLE_SCHEMA FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_NAME = ?")
    }

    fn dependents_query(&self) -> Option<&'static str> {
        Some(
            "SELECT OBJECT_NAME(k.referenced_object_id), SCHEMA_NAME(k.schema_id), OBJECT_NAME(k.parent_object_id), k.name,
                CASE k.delete_referential_action WHEN 0 THEN 'refuse' WHEN 1 THEN 'cascade' ELSE 'set' END,
                COL_NAME(c.parent_object_id, c.parent_column_id), COL_NAME(c.referenced_object_id, c.referenced_column_id)
             FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id
             WHERE OBJECT_SCHEMA_NAME(k.referenced_object_id) = ? AND k.is_disabled = 0
             ORDER BY k.object_id, c.constraint_column_id",
        )
    }

    fn references_query(&self) -> Option<&'static str> {
        Some(
            "SELECT SCHEMA_NAME(k.schema_id), OBJECT_NAME(k.parent_object_id), k.name, OBJECT_SCHEMA_NAME(k.referenced_object_id), OBJECT_NAME(k.referenced_object_id),
                COL_NAME(c.parent_object_id, c.parent_column_id), COL_NAME(c.referenced_object_id, c.referenced_column_id)
             FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id
             WHERE SCHEMA_NAME(k.schema_id) = COALESCE(?, SCHEMA_NAME()) ORDER BY k.object_id, c.constraint_column_id",
        )
    }

    /// The union keeps a column from being an identity here too.
    fn staging_table(&self, database: &mut dyn Database, shape: &StagingShape<'_>) -> SqlResult<String> {
        let (name, select) = (format!("#{}", shape.purpose), &shape.select);
        database.execute(&drop_temporary(&name), &[])?;
        database.execute(
            &format!("SELECT * INTO {name} FROM ({select} WHERE 1 = 0 UNION ALL {select} WHERE 1 = 0) u"),
            &[],
        )?;
        Ok(name)
    }

    /// Without `ANSI_WARNINGS`, text that is too long is cut silently.
    fn session(&self) -> &'static [&'static str] {
        &[
            "SET NOCOUNT ON",
            "SET XACT_ABORT OFF",
            "SET ANSI_WARNINGS ON",
            "SET ANSI_NULL_DFLT_ON ON",
            "SET DATEFORMAT ymd",
        ]
    }

    fn savepoint(&self, database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        match step {
            Savepoint::Set => database.execute("SAVE TRANSACTION slice", &[]).map(|_| true),
            // A failed conversion or trigger ends the transaction, or dooms it.
            Savepoint::RollBack if database.number("SELECT XACT_STATE()", &[])? != 1 => Ok(false),
            Savepoint::RollBack => database.execute("ROLLBACK TRANSACTION slice", &[]).map(|_| true),
            Savepoint::Release => Ok(true),
        }
    }

    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT TOP {rows} {columns} FROM {from}")
    }

    fn clock(&self) -> Option<&'static str> {
        Some("SELECT SYSUTCDATETIME()")
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("CAST(CAST({expression} AS nvarchar(max)) AS varbinary(max))")
    }

    /// These arrive as text. A `datetime` is left to the server, which would never find it equal to a `datetime2`.
    fn parameter_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        match column.kind {
            Some(kind @ (Type::Bytes | Type::Boolean | Type::Zoned | Type::Decimal(Some(_)))) => {
                format!("CAST({placeholder} AS {})", self.column_sql(kind, false))
            }
            _ => placeholder,
        }
    }

    fn readable(&self, expression: String, column: &ColumnSchema) -> String {
        match split_type(&column.native).0.as_str() {
            "money" => format!("CAST({expression} AS decimal(19,4))"),
            // The catalogue has no system type for `hierarchyid` and the spatial types.
            "" | "sql_variant" if column.kind == Some(Type::String) => {
                format!("CAST({expression} AS nvarchar(max))")
            }
            _ => expression,
        }
    }

    /// No other session can then add or change these keys before we do.
    fn locking_hint(&self) -> &'static str {
        " WITH (UPDLOCK, HOLDLOCK)"
    }

    fn counted_insert(&self, target: &str, columns: &[&ColumnSchema], rows: &str) -> String {
        insert(target, columns, &format!("{rows}; SELECT @@ROWCOUNT"))
    }

    fn update_from(&self, target: &str, staging: &str, set: &[(String, String)], on: &str) -> String {
        format!("UPDATE t SET {} FROM {target} t JOIN {staging} s ON {on}", assignments("", set))
    }

    fn delete_using(&self, target: &str, staging: &str, on: &str) -> String {
        format!("DELETE t FROM {target} t JOIN {staging} s ON {on}")
    }

    fn key_rows(
        &self,
        database: &dyn Database,
        _source: &str,
        columns: &[&ColumnSchema],
        rows: usize,
    ) -> Option<KeyRows> {
        let values = numbered_values(database, columns, rows, |parameter, column| {
            self.parameter_for(parameter, column)
        });
        let names = list(1..=columns.len() + 1, |place| format!("column{place}"));
        Some(KeyRows {
            sql: format!("(SELECT * FROM (VALUES {values}) v ({names}))"),
            mentions_source: false,
        })
    }
}
