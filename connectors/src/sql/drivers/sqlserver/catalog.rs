//! Queries of SQL Server's catalogue.

use pipeline_table::{
    guards::DatabaseIdentity,
    schema::{ColumnSchema, Filling, TableName, TableSchema},
};

use super::{SqlServerDialect, types};
use crate::sql::core::{Database, Introspect, SqlError, SqlResult};

/// Finds a table or a view, through a synonym if need be.
fn find_table(database: &mut dyn Database, name: &TableName) -> SqlResult<Option<TableName>> {
    // A search of all names waits for every table that another session is creating, so the exact name is tried first.
    let exact = "SELECT OBJECT_SCHEMA_NAME(object_id), name FROM sys.objects WHERE object_id = OBJECT_ID(?) AND type_desc IN ('USER_TABLE', 'VIEW')";
    let quoted = [database.table_sql(name).into()];
    if let Some([schema, table]) = database.catalog(exact, &quoted)?.pop() {
        return Ok(Some(TableName::listed(schema, table)));
    }
    let mut found = database.catalog::<3>(
        "SELECT SCHEMA_NAME(schema_id), name, SCHEMA_NAME() FROM sys.objects WITH (NOLOCK) WHERE type_desc IN ('USER_TABLE', 'VIEW') AND LOWER(name) = LOWER(?)",
        &[name.table.as_str().into()],
    )?;
    // As the server does, look in the user's own schema and then in `dbo`.
    let is_in = |row: &[String; 3], schema: &str| row[0].to_lowercase() == schema.to_lowercase();
    let own = found.iter().find(|row| is_in(row, &row[2])).map_or("dbo".to_owned(), |row| row[0].clone());
    found.retain(|row| is_in(row, name.schema.as_ref().unwrap_or(&own)));
    if let Some([schema, table, _]) = name.choose(found) {
        return Ok(Some(TableName::listed(schema, table)));
    }
    let meant = "SELECT base_object_name FROM sys.synonyms WHERE object_id = OBJECT_ID(?)";
    let Some([base]) = database.catalog(meant, &quoted)?.pop() else { return Ok(None) };
    let is_local = "SELECT CASE WHEN PARSENAME(name, 4) IS NULL AND COALESCE(PARSENAME(name, 3), DB_NAME()) = DB_NAME() THEN 1 ELSE 0 END FROM (SELECT ? AS name) base";
    if database.number(&database.numbered(is_local), &[base.as_str().into()])? == 0 {
        return Err(SqlError::Failed(format!(
            "{name} is a synonym for {base}, in another database; connect to that one, or use a `query`"
        )));
    }
    Ok(database.catalog(exact, &[base.into()])?.pop().map(|[schema, table]| TableName::listed(schema, table)))
}

impl Introspect for SqlServerDialect {
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let Some(name) = find_table(database, name)? else { return Ok(None) };
        let subject = [database.table_sql(&name).into()];
        let columns = database.catalog(
            "SELECT name, TYPE_NAME(system_type_id), max_length, precision, scale,
                CASE WHEN is_computed = 1 OR system_type_id = 189 OR generated_always_type > 0 THEN 'generated'
                    WHEN is_identity = 1 THEN 'sequence' WHEN default_object_id <> 0 THEN 'default' END,
                CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int), is_nullable, collation_name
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
        let describe =
            |[name, base, bytes, precision, scale, filling, code_page, nullable, collation]: &[String; 9]| {
                let size = match (base.as_str(), bytes.parse::<u32>()) {
                    ("decimal" | "numeric", _) => format!("({precision},{scale})"),
                    ("time" | "datetime2" | "datetimeoffset", _) => format!("({scale})"),
                    ("nchar" | "nvarchar", Ok(bytes)) => format!("({})", bytes / 2),
                    ("char" | "varchar" | "binary" | "varbinary", Ok(bytes)) => format!("({bytes})"),
                    _ => String::new(),
                };
                let mut column = ColumnSchema {
                    filling: Filling::named(filling),
                    is_immutable: filling == "sequence",
                    is_required: nullable == "false",
                    ..types::describe(name, &format!("{base}{size}"))
                };
                column.bounds.code_page = types::code_page(&column, code_page);
                // The dialect reads and compares text in ways of their own under these older collations.
                if column.bounds.code_page.is_some() && regex::regex!(r"^SQL_\w+$").is_match(collation) {
                    column.native += &format!(" COLLATE {collation}");
                }
                column
            };
        let lenient_indexes = database.catalog::<1>(
            "SELECT index_id FROM sys.indexes WHERE object_id = OBJECT_ID(?) AND ignore_dup_key = 1",
            &subject,
        )?;
        let table = TableSchema::new(name, columns.iter().map(describe).collect(), &indexes);
        Ok(Some(TableSchema { ignores_duplicates: !lenient_indexes.is_empty(), ..table }))
    }

    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_TYPE = 'BASE TABLE' AND TABLE_SCHEMA = COALESCE(?, SCHEMA_NAME())",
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

    /// The replicas of an availability group have their database's broker identifier, and are read-only.
    fn identity(&self, database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
        let found = database.texts(
            "SELECT name, CONCAT(@@SERVERNAME, ' ', CONVERT(varchar(30), create_date, 126)), CONVERT(varchar(36), service_broker_guid),
                CASE WHEN is_read_only = 0 AND DATABASEPROPERTYEX(name, 'Updateability') = 'READ_ONLY' THEN 1 ELSE 0 END
             FROM sys.databases WHERE name = DB_NAME()",
            &[],
        )?;
        Ok(found.into_iter().next().map(|[database, server, log, is_standby]| DatabaseIdentity {
            database,
            server,
            log,
            is_standby: is_standby == "1",
            ..DatabaseIdentity::default()
        }))
    }

    /// In Azure SQL Database, `sys.databases` shows only the current database and `master`.
    fn fingerprint_query(&self, _token: &str) -> Option<String> {
        Some("SELECT CONCAT(@@SERVERNAME, ' ', name, ' ', CONVERT(varchar(30), create_date, 126)) FROM sys.databases WHERE name = DB_NAME()".into())
    }
}
