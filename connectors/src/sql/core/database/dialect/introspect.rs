//! Questions to a database's catalogue.

use pipeline_table::{
    guards::DatabaseIdentity,
    schema::{TableName, TableSchema},
};

use crate::sql::core::{Database, SqlResult};

/// These change nothing, so a stage may call them in any order, in a transaction or not, and again after a failure.
/// Each `…_query` has `?` for its parameter, and is `None` if the database cannot answer it.
pub(crate) trait Introspect {
    /// Finds the table by its exact name, or else the only table whose name differs just in letter case.
    /// Every stage calls this before it reads or writes a table.
    fn describe_table(&self, database: &mut dyn Database, name: &TableName)
    -> SqlResult<Option<TableSchema>>;

    /// Given a schema, or null for the default schema, lists the schema and the name of each of its tables.
    /// It serves patterns in `tables`, and hints at misspelt names.
    fn tables_query(&self) -> Option<&'static str> {
        None
    }

    /// Lists the users' schemas, for a pattern such as `*.*`. It has no parameter. With `None`, such a pattern means the
    /// default schema.
    fn all_schemas_query(&self) -> Option<&'static str> {
        None
    }

    /// Given a schema or null, lists the columns of its foreign keys for `ForeignKeys`, with each key's rows together.
    /// A row has the schema, the table and the key's name; the parent's schema and name; the column; and the parent's
    /// column.
    fn references_query(&self) -> Option<&'static str> {
        None
    }

    /// Given a table's name, lists the schemas that have a readable table of that name. The destination finds its
    /// ledgers by it. It is also `None` where a connection's database is a single schema.
    fn schemas_query(&self) -> Option<&'static str> {
        None
    }

    /// Given a schema, lists the tables in any schema whose rows depend on its tables. The destination asks before it
    /// deletes. Each column of a foreign key has a row: the parent table; the child's schema and name; the key's name;
    /// its action on a delete (`cascade`, `set` or `refuse`); the column; and the parent's column. A table that
    /// inherits has one row, with the action `inherit`.
    fn dependents_query(&self) -> Option<&'static str> {
        None
    }

    /// What the database says of itself, which a copy asks of both its ends before it writes. With `None`, or if the
    /// server refuses the question, the database goes by its address.
    fn identity(&self, _database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
        Ok(None)
    }

    /// A query that gives the same text on two open connections only if they reach one database. A copy runs it on its
    /// source and then on its target, with the same `token` of fresh hex digits.
    fn fingerprint_query(&self, _token: &str) -> Option<String> {
        None
    }
}
