//! Names, expressions and queries.

use pipeline_table::schema::ColumnSchema;

use crate::sql::core::{Database, list};

/// A derived table of bound keys. Its `column1` numbers the keys from 0, and their parts are `column2` and on.
pub(crate) struct KeyRows {
    pub sql: String,
    /// Set if `sql` begins with the source, whose parameters must then be bound before the keys.
    pub mentions_source: bool,
}

/// The pieces from which origins, lookups and the destination build their statements. None of these reaches the server.
pub(crate) trait Syntax {
    /// Every name of a table or a column goes through this before it enters a statement.
    fn quote(&self, name: &str) -> String {
        double_quoted(name)
    }

    /// Spells the name of something that the destination creates, so that people can use it without quotes if possible.
    /// It is applied before [`Self::quote`].
    fn fold(&self, name: &str) -> String {
        name.to_owned()
    }

    /// A query for at most `rows` rows, for samples and probes. `from` is all that follows `FROM`.
    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT {columns} FROM {from} FETCH FIRST {rows} ROWS ONLY")
    }

    /// A user's query in the form in which it can follow `FROM`, without a name.
    fn derived_table(&self, query: &str) -> String {
        format!("({query})")
    }

    /// What follows `FROM` for about this share of a table's rows, from all over it. `None` if the server cannot choose them.
    fn sample_of(&self, _table: &str, _share: f64) -> Option<String> {
        None
    }

    /// The operator with which the destination finds the keys that its input lacks.
    fn except(&self) -> &'static str {
        "EXCEPT"
    }

    /// Wraps text so that it equals only the same characters, whatever its collation. The destination compares keys so.
    fn exact_text(&self, expression: &str) -> String;

    /// Wraps a placeholder that stands for a value of the column, which is bound as [`ColumnSchema::to_bind`] gives it.
    fn parameter_for(&self, placeholder: String, _column: &ColumnSchema) -> String {
        placeholder
    }

    /// Takes the place of [`Self::parameter_for`] where the value is compared with the column.
    fn comparand_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        self.parameter_for(placeholder, column)
    }

    /// Takes the place of [`Self::parameter_for`] where no column tells the server the value's type, which is `declared`.
    fn typed_parameter(&self, placeholder: String, column: &ColumnSchema, _declared: &str) -> String {
        self.parameter_for(placeholder, column)
    }

    /// Wraps a column in a select list so that the driver reads it exactly.
    fn readable(&self, expression: String, _column: &ColumnSchema) -> String {
        expression
    }

    /// A table of `rows` keys that compare as `columns` of `source` do, which a lookup joins with `source`.
    /// With `None`, the lookup gives each key a `SELECT` of its own.
    fn key_rows(
        &self,
        _database: &dyn Database,
        _source: &str,
        _columns: &[&ColumnSchema],
        _rows: usize,
    ) -> Option<KeyRows> {
        None
    }

    /// Joins the keys of [`Self::key_rows`] to the derived table `source`, which it calls `t`. `is_indexed` says that an
    /// index finds each key, so that the source should never be read whole.
    fn join_by_key(&self, source: &str, on: &str, _is_indexed: bool) -> String {
        format!("JOIN {source} t ON {on}")
    }
}

/// A name, quoted as standard SQL has it.
pub(crate) fn double_quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The rows of a `VALUES` list for [`KeyRows`]. `typed` may give a parameter its column's type.
pub(crate) fn numbered_values(
    database: &dyn Database,
    columns: &[&ColumnSchema],
    rows: usize,
    typed: impl Fn(String, &ColumnSchema) -> String,
) -> String {
    list(0..rows, |row| {
        let key = columns.iter().zip(row * columns.len() + 1..);
        format!("({row}, {})", list(key, |(column, position)| typed(database.placeholder(position), column)))
    })
}
