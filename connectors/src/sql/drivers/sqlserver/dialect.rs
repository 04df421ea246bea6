//! Transact-SQL, for SQL Server 2016 and later.

use pipeline_data::Type;
use pipeline_table::schema::{ColumnSchema, Filling, split_type};

use crate::sql::core::{
    Database, Ddl, Dialect, DialectProperties, Dml, KeyRows, OpenTransaction, Savepoint, ScriptSyntax,
    Session, SqlResult, StagingTable, Syntax, Watermarks, assignments, list, numbered_values, script,
};

pub(super) const SCRIPT_SYNTAX: ScriptSyntax = ScriptSyntax {
    has_nested_comments: true,
    batch_lines: &["go"],
    has_only_batches: true,
    ..ScriptSyntax::PLAIN
};

pub(in crate::sql) struct SqlServerDialect;

/// `name` is one of ours, and needs no quotes.
pub(super) fn drop_temporary(name: &str) -> String {
    format!("IF OBJECT_ID('tempdb..{name}') IS NOT NULL DROP TABLE {name}")
}

/// `rows` is `VALUES` or a query, and any statement that must come straight after the insert.
pub(super) fn insert(table: &str, columns: &[&ColumnSchema], rows: &str) -> String {
    let insert = format!(
        "INSERT INTO {table} ({}) {rows}",
        list(columns, |column| SqlServerDialect.quote(&column.name))
    );
    if columns.iter().any(|column| column.filling == Filling::Sequence) {
        format!("SET IDENTITY_INSERT {table} ON; {insert}; SET IDENTITY_INSERT {table} OFF")
    } else {
        insert
    }
}

impl Dialect for SqlServerDialect {
    fn properties(&self) -> DialectProperties {
        // The server allows 2,100 parameters, of which the call itself takes two.
        DialectProperties {
            parameters: 2_000,
            few_rows: 4,
            transactional_ddl: true,
            reads_as_declared: true,
            ..DialectProperties::CAUTIOUS
        }
    }
}

impl Syntax for SqlServerDialect {
    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT TOP {rows} {columns} FROM {from}")
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("CAST(CAST({expression} AS nvarchar(max)) AS varbinary(max))")
    }

    /// Values of these types may be bound as text, and need a cast. A `datetime` gets none, since the server would
    /// never find it equal to a `datetime2`.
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
            // The driver has no decoder for the code pages of DOS.
            _ if regex::regex!("_CP(437|850)_").is_match(&column.native) => {
                format!("CAST({expression} AS nvarchar(max))")
            }
            _ => expression,
        }
    }

    /// Text is bound as Unicode. Under a `SQL_` collation, the server would convert a `varchar` column to that, and so
    /// scan and lock its whole index. The values that get here have only the column's characters.
    fn comparand_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        match column.native.split_once(" COLLATE ").filter(|_| column.bounds.characters.is_some()) {
            Some((_, collation)) => format!("CAST({placeholder} COLLATE {collation} AS varchar(8000))"),
            None => self.parameter_for(placeholder, column),
        }
    }

    /// A derived table may have an `ORDER BY` only together with `TOP` or `OFFSET`.
    fn derived_table(&self, query: &str) -> String {
        let words = script::outer_words(query, SCRIPT_SYNTAX);
        let has = |keyword: &str| words.iter().any(|word| word.eq_ignore_ascii_case(keyword));
        if has("ORDER") && !has("TOP") && !has("OFFSET") {
            format!("({query}\nOFFSET 0 ROWS)")
        } else {
            format!("({query})")
        }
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

impl Ddl for SqlServerDialect {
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

    /// The length of an `nvarchar` is in UTF-16 units, and a character may take two.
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

    /// The collection of schemas that types an `xml` column does not exist in `tempdb`.
    fn staged_column(&self, name: String, column: &ColumnSchema) -> String {
        if column.native == "xml" { format!("CAST({name} AS xml)") } else { name }
    }

    /// The union keeps the staging table from inheriting the target's identity column.
    fn staging_table(&self, database: &mut dyn Database, staging: &StagingTable<'_>) -> SqlResult<String> {
        let (name, select) = (format!("#{}", staging.purpose), &staging.select);
        database.execute(&drop_temporary(&name), &[])?;
        database.execute(
            &format!("SELECT * INTO {name} FROM ({select} WHERE 1 = 0 UNION ALL {select} WHERE 1 = 0) u"),
            &[],
        )?;
        Ok(name)
    }
}

impl Dml for SqlServerDialect {
    /// With these locks, no other session can add or change the keys that were read before we do.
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
}

impl Session for SqlServerDialect {
    /// Without `ANSI_WARNINGS`, text that is too long is cut silently.
    fn session(&self) -> Vec<String> {
        [
            "SET NOCOUNT ON",
            "SET XACT_ABORT OFF",
            "SET ANSI_WARNINGS ON",
            "SET ANSI_NULL_DFLT_ON ON",
            "SET DATEFORMAT ymd",
        ]
        .map(String::from)
        .into()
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

    fn await_durable(&self, database: &mut dyn Database) -> SqlResult<()> {
        let flush = "IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND delayed_durability = 2) EXEC sys.sp_flush_log";
        database.execute(flush, &[]).map(drop)
    }
}

impl Watermarks for SqlServerDialect {
    fn clock(&self) -> Option<&'static str> {
        Some("SELECT SYSUTCDATETIME()")
    }

    /// The views need `VIEW SERVER STATE`, or in Azure `VIEW DATABASE STATE`. A transaction has a begin time in a
    /// database only once it has written there.
    fn open_transactions(&self, database: &mut dyn Database) -> SqlResult<Option<Vec<OpenTransaction>>> {
        // A secondary cannot see the primary's transactions.
        if database.number(
            "SELECT CASE DATABASEPROPERTYEX(DB_NAME(), 'Updateability') WHEN 'READ_ONLY' THEN 1 ELSE 0 END",
            &[],
        )? == 1
        {
            return Ok(None);
        }
        let sql = "SELECT transaction_id, DATEDIFF(second, database_transaction_begin_time, SYSDATETIME()) + 1 \
                   FROM sys.dm_tran_database_transactions WHERE database_id = DB_ID() AND database_transaction_begin_time IS NOT NULL";
        OpenTransaction::listed_by(database, sql)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_outer_order_gets_an_offset() {
        for (query, gets_one) in [
            ("SELECT a, (SELECT TOP 1 b FROM u) AS b FROM t order by a -- last", true),
            ("SELECT TOP 5 a FROM t ORDER BY a", false),
            ("SELECT a FROM t ORDER BY a OFFSET 5 ROWS", false),
            ("SELECT [order], 'ORDER BY', row_number() OVER (ORDER BY a) AS n FROM t", false),
        ] {
            assert_eq!(
                SqlServerDialect.derived_table(query).ends_with("\nOFFSET 0 ROWS)"),
                gets_one,
                "{query}"
            );
        }
    }
}
