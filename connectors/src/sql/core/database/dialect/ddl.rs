//! Creating and altering tables.

use pipeline_data::Type;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use crate::sql::core::{Database, SqlError, SqlResult};

/// A temporary table that the destination needs.
pub(crate) struct StagingTable<'a> {
    /// What the table is for. An earlier table with the same purpose is not needed any more.
    pub purpose: &'a str,
    /// A name that differs with the purpose and with the columns.
    pub name: String,
    /// A query that has the table's columns.
    pub select: String,
    /// Set if rows will be found by the unique column `c1`, which happens only for [`Dml::update_along`].
    pub is_keyed: bool,
}

/// The destination uses these to create its target, its ledger and its staging tables. The names that it passes are
/// quoted already. Unless [`DialectProperties::transactional_ddl`] is set, what it has created stays after a failure.
pub(crate) trait Ddl {
    /// Wraps a column's name where a staging table takes its type from that column.
    fn staged_column(&self, name: String, _column: &ColumnSchema) -> String {
        name
    }

    /// What follows [`Self::create_table`] for a table whose rows are always found and locked by this column.
    fn distributed_by(&self, _column: &str) -> String {
        String::new()
    }

    /// The type of a new column that holds values of this kind.
    fn column_sql(&self, kind: Type, is_key: bool) -> String;

    /// The type for text of at most so many characters, when the source table declares a length.
    fn bounded_text_sql(&self, _characters: usize, is_key: bool) -> String {
        self.column_sql(Type::String, is_key)
    }

    /// The type for text of any length, which the ledger needs.
    fn long_text_sql(&self) -> String {
        self.column_sql(Type::String, false)
    }

    /// Follows the type of a primary key that numbers its rows unless it is given values.
    fn numbered_sql(&self) -> &'static str {
        ""
    }

    /// Follows the type of a column that may be null.
    fn nullable_sql(&self) -> &'static str {
        ""
    }

    /// Run once the table has been found missing. `columns` has the columns' definitions and any constraints.
    fn create_table(&self, table: &str, columns: &str) -> String {
        format!("CREATE TABLE {table} ({columns})")
    }

    /// Run straight after [`Self::create_table`], for a key that is not unique.
    fn create_index(&self, index: &str, table: &str, columns: &str) -> String {
        format!("CREATE INDEX {index} ON {table} ({columns})")
    }

    /// Run for each field that the table lacks, before the rows are written. `definition` is a name and a type.
    fn add_column(&self, table: &str, definition: &str) -> String {
        format!("ALTER TABLE {table} ADD {definition}")
    }

    /// Gives a replica's column another type. The statement may fail, but must not cut a value short. Afterwards the
    /// column need not be required, unless it `is_key`. `None` if the table must be made again instead.
    fn retype_column(&self, _table: &str, _column: &str, _sql: &str, _is_key: bool) -> Option<String> {
        None
    }

    /// Takes `NOT NULL` from a replica's column, whose type is `declared`. `None` as for [`Self::retype_column`].
    fn allow_nulls(&self, _table: &str, _column: &str, _declared: &str) -> Option<String> {
        None
    }

    /// What can make the table refuse a row although its key is free and its columns are wide enough. For each: a text that
    /// the cause of such a refusal has, and the statement that lifts the restriction but keeps any index.
    fn restrictions(
        &self,
        _database: &mut dyn Database,
        _table: &TableSchema,
    ) -> SqlResult<Vec<[String; 2]>> {
        Ok(Vec::new())
    }

    /// Makes a generated column a plain one that keeps its values. `None` if the database cannot.
    fn store_column(&self, _table: &str, _column: &str, _declared: &str) -> Option<String> {
        None
    }

    /// Creates or empties the table, and returns the name to use in statements. It is called in a transaction, and only
    /// if [`DialectProperties::has_staging`] is set. It must not commit: where it would, it rolls back, creates the
    /// table, and returns [`SqlError::Restart`].
    fn staging_table(&self, _database: &mut dyn Database, _staging: &StagingTable<'_>) -> SqlResult<String> {
        Err(SqlError::Failed("this database has no temporary tables".into()))
    }

    /// Moves an automatic column's sequence past the values that were written, where the server does not. It is called
    /// after the rows and before the commit, and is harmless if that fails. Returns false if the sequence may be behind
    /// and cannot be moved.
    fn advance_sequence(
        &self,
        _database: &mut dyn Database,
        _table: &TableName,
        _column: &str,
    ) -> SqlResult<bool> {
        Ok(true)
    }
}
