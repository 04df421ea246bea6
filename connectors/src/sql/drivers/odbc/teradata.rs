//! Teradata 16.20 and later, in either session mode.
//!
//! The session keeps its user's time zone. The server converts even a `TIMESTAMP` that has no zone from the session's
//! to its own, so a session in UTC would read and write other times than everyone else does.

use pipeline_data::Type;
use pipeline_table::{
    rows::Violation,
    schema::{ColumnSchema, Filling, TableName, TableSchema},
};

use super::{diagnostics::Diagnostic, staging_outside_transaction};
use crate::sql::core::{
    Database, Ddl, Dialect, DialectProperties, Dml, Introspect, Savepoint, Session, SqlError, SqlResult,
    StagingTable, Syntax, Watermarks, assignments,
};

pub(in crate::sql) struct Teradata;

pub(super) fn classify(diagnostic: &Diagnostic) -> Option<SqlError> {
    Some(match diagnostic.code {
        // 2802 is a duplicate row in a SET table, and 3803 a table that exists.
        2801..=2803 | 3803 => diagnostic.refusal(Violation::Duplicate),
        3604 | 3811 => diagnostic.refusal(Violation::NotNull),
        5317 => diagnostic.refusal(Violation::Check),
        2700 => diagnostic.refusal(Violation::ForeignKey),
        // Overflows, bad numbers and dates, text too long, and characters that the column's set lacks.
        2616..=2621 | 2665 | 2666 | 3535 | 3996 | 5404 | 6706 | 6758 | 6760 | 7454 => {
            diagnostic.refusal(Violation::Value)
        }
        3807 => SqlError::MissingTable(diagnostic.in_full()),
        // A deadlock, and a restart of the database.
        2631 | 2825..=2828 => SqlError::Transient(diagnostic.in_full()),
        // Space, rights, syntax and too many locks.
        2644 | 2646 | 3523 | 3524 | 3706 | 3707 | 5628 | 9128 => SqlError::Failed(diagnostic.in_full()),
        _ => return None,
    })
}

/// Adds what the catalogue knows of a column, and the driver doesn't say.
fn add_declaration(column: &mut ColumnSchema, [_, code, filling, length, scale]: &[String; 5]) {
    column.filling = Filling::named(filling);
    column.bounds.is_flag = code == "I1";
    match code.as_str() {
        // The server silently cuts binary and large values that are too long.
        "BF" | "BV" | "BO" | "CO" => column.bounds.characters = length.parse().ok(),
        // The driver calls a `NUMBER(*,s)` a double. One with no scale has a negative number here.
        "N" => column.bounds.fraction_digits = scale.parse().ok(),
        "F" => column.kind = Some(Type::Double),
        "SZ" => column.kind = Some(Type::Zoned),
        _ => {}
    }
}

impl Dialect for Teradata {
    fn properties(&self) -> DialectProperties {
        DialectProperties { parameters: 2_536, reads_as_declared: true, ..DialectProperties::CAUTIOUS }
    }
}

impl Syntax for Teradata {
    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT TOP {rows} {columns} FROM {from}")
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("({expression} (CASESPECIFIC))")
    }

    /// A comparison is case-sensitive if either side is, and in ANSI mode a parameter is. The cast leaves the choice to
    /// the column, as in joins and `ORDER BY`.
    fn comparand_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        match column.kind {
            Some(Type::String) => {
                format!("CAST({placeholder} AS VARCHAR(32000) CHARACTER SET UNICODE NOT CASESPECIFIC)")
            }
            _ => placeholder,
        }
    }
}

impl Introspect for Teradata {
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let found = database.catalog(
            "SELECT DatabaseName, TableName FROM dbc.TablesV WHERE TableKind IN ('T', 'O', 'V') AND upper(TableName) = upper(?)
             AND upper(DatabaseName) = upper(coalesce(CAST(? AS VARCHAR(128)), DATABASE))",
            &[name.table.as_str().into(), name.schema.as_deref().into()],
        )?;
        let Some([schema, table]) = name.choose(found) else { return Ok(None) };
        let subject = [schema.as_str().into(), table.as_str().into()];
        let declared = database.catalog::<5>(
            "SELECT ColumnName, trim(ColumnType), CASE WHEN IdColType IS NOT NULL THEN 'sequence' WHEN DefaultValue IS NOT NULL THEN 'default' END,
                CAST(ColumnLength / CASE WHEN CharType = 2 THEN 2 ELSE 1 END AS BIGINT), DecimalFractionalDigits
             FROM dbc.ColumnsV WHERE DatabaseName = ? AND TableName = ?",
            &subject,
        )?;
        let indexes = database.catalog(
            "SELECT IndexNumber, CASE WHEN UniqueFlag = 'N' THEN 'other' WHEN IndexType IN ('K', 'P', 'Q') THEN 'primary' ELSE 'unique' END, ColumnName
             FROM dbc.IndicesV WHERE DatabaseName = ? AND TableName = ? ORDER BY IndexNumber, ColumnPosition",
            &subject,
        )?;
        let name = TableName { schema: Some(schema), table };
        // The catalogue has no types for a view's columns.
        let mut columns = database.describe_query(&format!("SELECT * FROM {}", database.table_sql(&name)))?;
        for column in &mut columns {
            if let Some(declared) = declared.iter().find(|[name, ..]| *name == column.name) {
                add_declaration(column, declared);
            }
        }
        Ok(Some(TableSchema::new(name, columns, &indexes)))
    }

    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT DatabaseName, TableName FROM dbc.TablesV WHERE TableKind IN ('T', 'O') AND upper(DatabaseName) = upper(coalesce(CAST(? AS VARCHAR(128)), DATABASE))",
        )
    }
}

impl Ddl for Teradata {
    fn column_sql(&self, kind: Type, is_key: bool) -> String {
        match kind {
            Type::String if is_key => "VARCHAR(255) CHARACTER SET UNICODE CASESPECIFIC",
            Type::String => "VARCHAR(1000) CHARACTER SET UNICODE CASESPECIFIC",
            Type::Decimal(Some((precision, scale))) => return format!("DECIMAL({precision},{scale})"),
            Type::Decimal(None) => "NUMBER",
            Type::Boolean => "BYTEINT",
            Type::Integer => "INTEGER",
            Type::Long => "BIGINT",
            Type::Double => "FLOAT",
            Type::Date => "DATE",
            Type::Time => "TIME(6)",
            Type::DateTime => "TIMESTAMP(6)",
            Type::Zoned => "TIMESTAMP(6) WITH TIME ZONE",
            Type::Bytes if is_key => "VARBYTE(255)",
            Type::Bytes => "BLOB",
        }
        .into()
    }

    fn long_text_sql(&self) -> String {
        "CLOB CHARACTER SET UNICODE".into()
    }

    /// A SET table, the default in Teradata mode, cannot hold two equal rows.
    fn create_table(&self, table: &str, columns: &str) -> String {
        format!("CREATE MULTISET TABLE {table} ({columns})")
    }

    /// Any search but one by the primary index locks the whole table.
    fn distributed_by(&self, column: &str) -> String {
        format!(" PRIMARY INDEX ({column})")
    }

    fn create_index(&self, index: &str, table: &str, columns: &str) -> String {
        format!("CREATE INDEX {index} ({columns}) ON {table}")
    }

    /// DDL must be the last statement of its transaction.
    fn staging_table(&self, database: &mut dyn Database, staging: &StagingTable<'_>) -> SqlResult<String> {
        let (name, select) = (self.quote(&staging.name), &staging.select);
        let create = format!(
            "CREATE MULTISET VOLATILE TABLE {name} AS ({select}) WITH NO DATA NO PRIMARY INDEX ON COMMIT PRESERVE ROWS"
        );
        staging_outside_transaction(database, name, &create)
    }

    fn advance_sequence(
        &self,
        _database: &mut dyn Database,
        _table: &TableName,
        _column: &str,
    ) -> SqlResult<bool> {
        Ok(false)
    }
}

impl Dml for Teradata {
    /// A transaction may hold only some thousands of row locks.
    fn table_lock(&self, table: &str) -> Option<String> {
        Some(format!("LOCKING TABLE {table} FOR WRITE"))
    }

    /// `MERGE` would have to match on the primary index, which need not be the key.
    fn update_from(&self, target: &str, staging: &str, set: &[(String, String)], on: &str) -> String {
        format!("UPDATE t FROM {target} t, {staging} s SET {} WHERE {on}", assignments("", set))
    }
}

impl Session for Teradata {
    /// Without this, emoji and other characters that are newer than Unicode 6.1 are refused or replaced.
    fn session(&self) -> Vec<String> {
        vec!["SET SESSION CHARACTER SET UNICODE PASS THROUGH ON".into()]
    }

    /// Teradata has no savepoints, and an error may end the transaction.
    fn savepoint(&self, _database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        Ok(step != Savepoint::RollBack)
    }
}

impl Watermarks for Teradata {
    /// The time is read as text, so that it keeps its offset.
    fn clock(&self) -> Option<&'static str> {
        Some("SELECT CAST(CURRENT_TIMESTAMP(6) AS VARCHAR(32))")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pipeline_table::conversion::convert_setting;

    #[test]
    fn a_number_is_not_rounded_to_its_scale() {
        let fits = |scale: &str, value: &str| {
            let mut column = ColumnSchema::of("c", Type::Decimal(None));
            add_declaration(&mut column, &["c", "N", "", "18", scale].map(str::to_owned));
            convert_setting("", value.into(), &column).is_ok()
        };
        assert_eq!([fits("2", "1.250"), fits("2", "1.255"), fits("-128", "1.255")], [true, false, true]);
    }
}
