//! Queries of the catalogue of MySQL and MariaDB.

use pipeline_data::{Notation, Type};
use pipeline_table::{
    guards::DatabaseIdentity,
    schema::{ColumnSchema, Filling, TableName, TableSchema},
};

use super::{MySqlDialect, revision, server, types};
use crate::sql::core::{Database, Introspect, Revision, SqlResult, Syntax};

impl Introspect for MySqlDialect {
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let found = database.texts(
            "SELECT t.table_schema, t.table_name, e.transactions, if(@pipeline_zone = 'SYSTEM', @@system_time_zone, @pipeline_zone), t.table_type
             FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
             WHERE t.table_schema = coalesce(?, database()) AND lower(t.table_name) = lower(?)",
            &[name.schema.as_deref().into(), name.table.as_str().into()],
        )?;
        let Some([schema, table, transactions, zone, kind]) = name.choose(found) else { return Ok(None) };
        // MariaDB's `json` is text with this check.
        let checks = if self.is_mariadb {
            database.texts::<1>(
                "SELECT check_clause FROM information_schema.check_constraints WHERE constraint_schema = ? AND table_name = ?",
                &[schema.as_str().into(), table.as_str().into()],
            )?
        } else {
            Vec::new()
        };
        let name = TableName { schema: Some(schema), table };
        let quoted = database.table_sql(&name);
        let columns = database.texts(&format!("SHOW FULL COLUMNS FROM {quoted}"), &[])?;
        let described = |[name, declared, collation, nullable, _, default, extra]: &[String; 7]| {
            let filling = match extra.to_lowercase() {
                extra if extra.contains("auto_increment") => Filling::Sequence,
                extra if extra.contains(" generated") => Filling::Generated,
                _ if default.is_empty() => Filling::Null,
                _ => Filling::Default,
            };
            let collated = if collation.is_empty() { String::new() } else { format!(" COLLATE {collation}") };
            let mut column = ColumnSchema {
                filling,
                is_required: nullable == "NO",
                declaration: format!("{declared}{collated}"),
                ..types::describe_declared(name, declared)
            };
            column.bounds.null_means_now = column.is_required && column.kind == Some(Type::Zoned);
            if column.kind == Some(Type::String)
                && checks.contains(&[format!("json_valid({})", self.quote(name))])
            {
                column.notation = Notation::JsonText;
            }
            column
        };
        let mut columns: Vec<ColumnSchema> = columns.iter().map(described).collect();
        for column in columns.iter_mut().filter(|column| column.filling == Filling::Generated) {
            let found = database.texts::<1>(
                "SELECT generation_expression FROM information_schema.columns WHERE table_schema = ? AND table_name = ? AND column_name = ?",
                &[name.schema.as_deref().into(), name.table.as_str().into(), column.name.as_str().into()],
            )?;
            column.expression = found.concat().concat();
        }
        let index_column = |[_, non_unique, index, _, column]: [String; 5]| {
            let kind = if index == "PRIMARY" {
                "primary"
            } else if non_unique == "0" {
                "unique"
            } else {
                "other"
            };
            [index, kind.into(), column]
        };
        let keys: Vec<_> = database
            .texts(&format!("SHOW INDEX FROM {quoted}"), &[])?
            .into_iter()
            .map(index_column)
            .collect();
        Ok(Some(TableSchema {
            transactional: transactions != "NO",
            is_view: kind == "VIEW",
            has_local_zone: !matches!(zone.as_str(), "UTC" | "+00:00"),
            ..TableSchema::new(name, columns, &keys)
        }))
    }

    fn revision(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<Revision> {
        revision::of(database, table, self.is_mariadb)
    }

    fn has_brought_rows(
        &self,
        database: &mut dyn Database,
        table: &TableName,
        part: &str,
    ) -> SqlResult<bool> {
        revision::has_brought_rows(database, table, part)
    }

    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT table_schema, table_name FROM information_schema.tables
             WHERE table_schema = coalesce(?, database()) AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
        )
    }

    fn references_query(&self) -> Option<&'static str> {
        Some(
            "SELECT table_schema, table_name, constraint_name, referenced_table_schema, referenced_table_name, column_name, referenced_column_name
             FROM information_schema.key_column_usage WHERE table_schema = coalesce(?, database()) AND referenced_table_name IS NOT NULL
             ORDER BY 2, 3, ordinal_position",
        )
    }

    fn dependents_query(&self) -> Option<&'static str> {
        Some(
            "SELECT k.referenced_table_name, k.table_schema, k.table_name, k.constraint_name,
                CASE r.delete_rule WHEN 'RESTRICT' THEN 'refuse' WHEN 'NO ACTION' THEN 'refuse' WHEN 'SET NULL' THEN 'set' ELSE 'cascade' END,
                k.column_name, k.referenced_column_name
             FROM information_schema.key_column_usage k LEFT JOIN
                (SELECT DISTINCT constraint_schema, table_name, constraint_name, delete_rule FROM information_schema.referential_constraints) r
                ON r.constraint_schema = k.table_schema AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
             WHERE k.referenced_table_schema = ? ORDER BY 2, 3, 4, k.ordinal_position",
        )
    }

    fn identity(&self, database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
        if self.is_mariadb { server::identify_mariadb(database) } else { server::identify_mysql(database) }
    }

    /// Two servers in containers may agree in every name. But the second connection sees the first one's lock only if
    /// both are on the same server.
    fn fingerprint_query(&self, token: &str) -> Option<String> {
        Some(format!(
            "SELECT concat_ws(' ', database(), @@hostname, if(get_lock('{token}', 0), connection_id(), is_used_lock('{token}')))"
        ))
    }
}
