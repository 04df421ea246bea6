//! Inserting, updating and deleting rows.

use pipeline_table::schema::ColumnSchema;

use super::syntax::Syntax;
use crate::sql::core::{Database, SqlResult, list};

/// Builds an update from a target, a staging table, assignments and a join condition.
pub(crate) type UpdateForm = fn(&str, &str, &[(String, String)], &str) -> String;

/// The destination runs these statements in a delivery's transaction, so a failure undoes them all.
/// In each of them the target's alias is `t`, and the staging table's is `s`.
pub(crate) trait Dml: Syntax {
    /// A statement to run before many rows are written to the table.
    fn table_lock(&self, _table: &str) -> Option<String> {
        None
    }

    /// Follows the target's alias in a read whose answer a write will depend on.
    fn locking_hint(&self) -> &'static str {
        ""
    }

    /// Called with true before joins from a staging table to the target's index, and with false after them.
    /// The preference must end with the transaction.
    fn prefer_key_lookups(&self, _database: &mut dyn Database, _preferred: bool) -> SqlResult<()> {
        Ok(())
    }

    /// The start of an insert, before its rows. Drivers use it for [`Database::load`].
    fn insert_into(&self, target: &str, columns: &str) -> String {
        format!("INSERT INTO {target} ({columns})")
    }

    /// An insert for which [`Database::execute`] returns how many rows were stored, for a table that may drop some.
    /// `rows` is a `VALUES` list or a query.
    fn counted_insert(&self, target: &str, columns: &[&ColumnSchema], rows: &str) -> String {
        format!("{} {rows}", self.insert_into(target, &list(columns, |column| self.quote(&column.name))))
    }

    /// The first words of an update of one row.
    fn update_verb(&self) -> &'static str {
        "UPDATE"
    }

    /// Updates the rows that match a filled staging table. Each pair in `set` is a quoted column and its new value.
    fn update_from(&self, target: &str, staging: &str, set: &[(String, String)], on: &str) -> String {
        format!("UPDATE {target} t SET {} FROM {staging} s WHERE {on}", assignments("", set))
    }

    /// A form of [`Self::update_from`] that scans the part of the target that its condition bounds, if that is faster.
    /// The destination prefers it for keys that lie close together.
    fn update_along(&self) -> Option<UpdateForm> {
        None
    }

    /// Deletes the rows that match a filled staging table.
    fn delete_using(&self, target: &str, staging: &str, on: &str) -> String {
        format!("DELETE FROM {target} t WHERE EXISTS (SELECT 1 FROM {staging} s WHERE {on})")
    }
}

/// The list after `SET`, with `prefix` before each column.
pub(crate) fn assignments(prefix: &str, set: &[(String, String)]) -> String {
    list(set, |(column, value)| format!("{prefix}{column} = {value}"))
}
