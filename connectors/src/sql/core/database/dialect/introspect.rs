//! Questions to a database's catalogue.

use std::collections::{BTreeSet, HashMap};

use pipeline_table::{
    guards::DatabaseIdentity,
    schema::{TableName, TableSchema},
};

use crate::sql::core::{Database, SqlResult};

/// What a catalogue shows of the statements that change a table's rows without writing them one by one.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Revision {
    /// Changes whenever a column is redefined, even to the same type, or the key is.
    pub definition: String,
    /// By name, an id that a column keeps when it is renamed.
    pub column_ids: HashMap<String, String>,
    /// Changes when the table is truncated or rebuilt.
    pub storage: String,
    /// An id for each partition, or for the table itself, which changes when its rows are replaced as a whole.
    pub parts: BTreeSet<String>,
}

/// These change nothing, so a stage may call them in any order, in a transaction or not, and again after a failure.
/// Each `…_query` has `?` for its parameter, and is `None` if the database cannot answer it.
pub(crate) trait Introspect {
    /// Finds the table by its exact name, or else the only table whose name differs just in letter case.
    /// Every stage calls this before it reads or writes a table.
    fn describe_table(&self, database: &mut dyn Database, name: &TableName)
    -> SqlResult<Option<TableSchema>>;

    /// An incremental origin saves the revision, and reads a table again if it has changed. It should take no lock.
    fn revision(&self, _database: &mut dyn Database, _table: &TableSchema) -> SqlResult<Revision> {
        Ok(Revision::default())
    }

    /// Whether a new one of [`Revision::parts`] may have brought rows of its own, or may have lost some.
    fn has_brought_rows(
        &self,
        _database: &mut dyn Database,
        _table: &TableName,
        _part: &str,
    ) -> SqlResult<bool> {
        Ok(false)
    }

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
