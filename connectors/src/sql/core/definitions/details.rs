//! What a table's definition says beyond its `TableSchema`. Expressions are in the database's own SQL.

use std::collections::HashMap;

use pipeline_data::{Type, same_name};

#[derive(Default)]
pub(crate) struct TableDetails {
    pub columns: HashMap<String, ColumnDetails>,
    /// All but the primary key.
    pub indexes: Vec<IndexDetails>,
    /// The conditions that no row may break.
    pub checks: Vec<String>,
    /// The condition that a row meets if some partition takes it.
    pub partition_bounds: Option<String>,
    /// By a foreign key's name, its actions on a delete and on an update, such as `CASCADE`.
    pub actions: HashMap<String, [String; 2]>,
    /// What else no other family would take, such as `partitions`.
    pub features: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct ColumnDetails {
    /// The type as the table declares it.
    pub declared: String,
    pub default: Option<String>,
    /// Set for a generated column.
    pub expression: Option<String>,
    /// The type of the values, where a database lets that differ from the declared one.
    pub holds: Option<Type>,
    /// The values of an enum.
    pub labels: Vec<String>,
}

pub(crate) struct IndexDetails {
    pub name: String,
    pub is_unique: bool,
    pub columns: Vec<String>,
    /// Set unless it is an ordinary index of whole columns and all rows. It is text that names each of its columns.
    pub special: Option<String>,
}

/// Whether an expression has the column's name, outside its strings.
pub(crate) fn mentions(expression: &str, column: &str) -> bool {
    let tokens = regex::regex!(r#"'(?:[^']|'')*'|"((?:[^"]|"")*)"|`([^`]*)`|\[([^\]',]*)\]|([\w$]+)"#);
    tokens
        .captures_iter(expression)
        .any(|found| found.iter().skip(1).flatten().any(|name| same_name(name.as_str(), column)))
}
