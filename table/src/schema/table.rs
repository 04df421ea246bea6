//! A table: its columns, its keys, and how it behaves when it is written.

use pipeline_api::{Result, RunError};
use pipeline_data::did_you_mean;

use super::{
    column::{ColumnSchema, find_column},
    name::TableName,
};

#[derive(Clone, Debug)]
pub struct TableSchema {
    /// The name as the database spells it.
    pub name: TableName,
    pub columns: Vec<ColumnSchema>,
    /// Empty if the table has no primary key.
    pub primary_key: Vec<String>,
    /// Every set of columns that is unique over the whole table, the primary key included.
    pub unique_keys: Vec<Vec<String>>,
    /// The first column of each index.
    pub indexed: Vec<String>,
    /// False if the database doesn't say what the table is unique on.
    pub lists_keys: bool,
    pub transactional: bool,
    /// An id that changes if the table is dropped and made again. Empty where the database has no such id.
    pub id: String,
    /// False if a crash of the server empties the table.
    pub is_durable: bool,
    /// A query of the table also gives the rows of the tables that inherit from it, unless the query says `ONLY`.
    pub has_heirs: bool,
    /// An insert of a key that the table has already is dropped without an error, as under SQL Server's
    /// `IGNORE_DUP_KEY`. An insert that succeeds then doesn't show that its key was new.
    pub ignores_duplicates: bool,
    /// A trigger or a rule may drop an inserted row without an error.
    pub may_drop_rows: bool,
    /// Rows must come by `INSERT`, as they must under PostgreSQL's row-level security.
    pub refuses_bulk: bool,
    /// Row-level security may keep this role from seeing, updating or deleting some of the rows.
    pub may_hide_rows: bool,
    /// It is a view through which rows are deleted from tables, whose foreign keys are not its own.
    pub is_view: bool,
    /// The database's other sessions are in a time zone that may not be UTC, which its defaults and triggers must see.
    pub has_local_zone: bool,
}

impl TableSchema {
    /// `index_columns` has a row for each column of each index: the index, its kind (`primary`, `unique` or
    /// `other`), and the column.
    pub fn new(name: TableName, columns: Vec<ColumnSchema>, index_columns: &[[String; 3]]) -> Self {
        let indexes = || index_columns.chunk_by(|left, right| left[0] == right[0]);
        let names =
            |index: &[[String; 3]]| index.iter().map(|[_, _, column]| column.clone()).collect::<Vec<_>>();
        Self {
            name,
            columns,
            primary_key: indexes().find(|index| index[0][1] == "primary").map(names).unwrap_or_default(),
            unique_keys: indexes().filter(|index| index[0][1] != "other").map(names).collect(),
            indexed: indexes().map(|index| index[0][2].clone()).collect(),
            lists_keys: true,
            transactional: true,
            id: String::new(),
            is_durable: true,
            has_heirs: false,
            ignores_duplicates: false,
            may_drop_rows: false,
            refuses_bulk: false,
            may_hide_rows: false,
            is_view: false,
            has_local_zone: false,
        }
    }

    /// The primary key, or else the first unique key that can have no null. Empty if there is neither.
    pub fn row_key(&self) -> Vec<String> {
        let is_required = |name: &String| self.columns.iter().any(|it| it.name == *name && it.is_required);
        let unique = self.unique_keys.iter().filter(|key| key.iter().all(is_required));
        let mut keys = [&self.primary_key].into_iter().chain(unique);
        keys.find(|key| !key.is_empty()).cloned().unwrap_or_default()
    }

    /// The column that a setting names. It is an error if the table has none.
    pub fn column(&self, setting: &str, name: &str) -> Result<&ColumnSchema> {
        find_column(&self.columns, name).ok_or_else(|| {
            let hint = did_you_mean(name, self.columns.iter().map(|column| column.name.as_str()));
            RunError::new(format!(
                "`{setting}` names `{name}`, but the table {} has no such column{hint}",
                self.name
            ))
        })
    }

    /// The columns that these fields are written to, in the same order.
    pub fn columns_named(&self, names: impl Iterator<Item = impl AsRef<str>>) -> Result<Vec<&ColumnSchema>> {
        names.map(|name| self.column("a field", name.as_ref())).collect()
    }
}
