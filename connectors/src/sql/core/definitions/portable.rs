//! How a database spells the parts of a table that comes from another family.

use pipeline_data::Type;
use pipeline_table::schema::TableName;

use super::{ObjectKind, SchemaObject};
use crate::sql::core::{Database, Dialect, list};

#[derive(Clone, PartialEq)]
pub(crate) enum PortableType {
    Plain(Type),
    Text {
        characters: Option<usize>,
    },
    Uuid,
    /// 16 bytes that are taken for a UUID.
    BinaryUuid,
    Json,
    Array,
    Enum(Vec<String>),
    /// The user's own choice, in the target's SQL.
    Given(String),
}

#[derive(Clone, PartialEq)]
pub(crate) enum DefaultValue {
    Number(String),
    Text(String),
    Boolean(bool),
    Now,
    Today,
    NewUuid,
}

#[derive(Clone)]
pub(crate) struct PortableColumn {
    pub name: String,
    pub kind: PortableType,
    pub is_required: bool,
    pub is_numbered: bool,
    /// The column is in the primary key, or at either end of a foreign key.
    pub is_key: bool,
    /// The column is in a unique index.
    pub is_unique: bool,
    pub default: Option<DefaultValue>,
}

/// Text in single quotes, as standard SQL has it.
pub(crate) fn plain_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// These only build text. `table` is always the target's name for the table, with its schema.
pub(crate) trait PortableDdl {
    /// See [`SchemaObject::key`]. `name` is that of the index or the foreign key.
    fn key(&self, kind: ObjectKind, table: &TableName, name: &str) -> String;

    /// A definition takes no parameters, so its text is quoted by this.
    fn literal(&self, text: &str) -> String {
        plain_literal(text)
    }

    /// The column's type. Whatever must be made before the table, and dropped after it, is added to `object`.
    fn type_sql(
        &self,
        database: &dyn Database,
        table: &TableName,
        column: &PortableColumn,
        object: &mut SchemaObject,
    ) -> String;

    /// `None` if the database has no such default.
    fn default_sql(&self, column: &PortableColumn, value: &DefaultValue) -> Option<String>;

    /// Narrows the text in a key, which has these columns, to what an index can hold.
    fn fit_key(&self, _key: &mut [&mut PortableColumn]) {}

    /// Changes types so that a row is within the database's limit.
    fn fit_row(&self, _columns: &mut [PortableColumn]) {}

    /// What stands in the brackets of an index on these columns.
    fn index_columns(&self, dialect: &dyn Dialect, columns: &[&PortableColumn], _is_unique: bool) -> String {
        list(columns, |column| dialect.quote(&column.name))
    }

    /// A statement that drops an index, or `None` if an index is never dropped apart from its table.
    fn drop_index(&self, database: &dyn Database, table: &TableName, name: &str) -> Option<String> {
        let index = TableName { schema: table.schema.clone(), table: name.into() };
        Some(format!("DROP INDEX {}", database.table_sql(&index)))
    }

    /// What follows `DROP` in `ALTER TABLE` for a foreign key. `None` if one can only be declared with its table.
    fn foreign_key_noun(&self) -> Option<&'static str>;

    /// Whether a primary key is better added once the rows are there.
    fn adds_primary_key_last(&self) -> bool {
        false
    }
}
