//! What an origin or a lookup reads: a `table`, or a `query`.

use std::fmt;

use pipeline_api::{Builder, RunError, Verbatim};
use pipeline_data::Value;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::{
    database::{Database, list},
    error::SqlResult,
    query::Query,
};

#[derive(Clone)]
pub(crate) enum Relation {
    Table(TableName),
    Query(Query),
}

impl Relation {
    pub(crate) fn build(
        table: Option<String>,
        query: Option<Verbatim>,
        per_record: bool,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        match (table, query) {
            (Some(table), None) => builder.check(&["table"], TableName::parse(&table)).map(Self::Table),
            (None, Some(query)) => Query::build(&query.0, per_record, &["query"], builder).map(Self::Query),
            _ => builder.error(&[], "give either `table` or `query`"),
        }
    }

    pub(crate) fn table(&self) -> Option<&TableName> {
        match self {
            Self::Table(name) => Some(name),
            Self::Query(_) => None,
        }
    }

    /// The values to bind, if none depends on a record.
    pub(crate) fn constants(&self) -> Option<Vec<Value<'static>>> {
        match self {
            Self::Table(_) => Some(Vec::new()),
            Self::Query(query) => query.constants(),
        }
    }

    /// The statement that reads the relation. `before` is the number of parameters that precede it in a larger
    /// statement.
    pub(crate) fn select(&self, database: &mut dyn Database, before: usize) -> SqlResult<String> {
        match self {
            Self::Query(query) => Ok(query.render(database, before)),
            Self::Table(name) => {
                let table = database.existing_table(name)?;
                Ok(select_all(database, &table))
            }
        }
    }

    /// The columns of the statement that [`Self::select`] gave. It is an error if two have the same name.
    pub(crate) fn columns(&self, database: &mut dyn Database, select: &str) -> SqlResult<Vec<ColumnSchema>> {
        let declared = match self.table() {
            Some(name) if database.properties().reads_as_declared => database.describe_table(name)?,
            _ => None,
        };
        let columns = match declared {
            Some(table) => table.columns,
            None => database.describe_query(select)?,
        };
        let mut seen = std::collections::HashSet::new();
        match columns.iter().find(|column| !seen.insert(&column.name)) {
            Some(twin) => Err(RunError::new(format!("{self} has two columns named `{}`", twin.name))
                .advise("give one another name with AS")
                .into()),
            None if columns.is_empty() => Err(RunError::new(format!("{self} returns no columns")).into()),
            None => Ok(columns),
        }
    }
}

pub(crate) fn select_all(database: &dyn Database, table: &TableSchema) -> String {
    format!("SELECT {} FROM {}", select_list(database, table), database.table_sql(&table.name))
}

/// The table's columns, each in the form that the driver reads exactly, and under its own name.
pub(crate) fn select_list(database: &dyn Database, table: &TableSchema) -> String {
    let column = |column: &ColumnSchema| {
        let name = database.quote(&column.name);
        let readable = database.dialect().readable(name.clone(), column);
        if readable == name { name } else { format!("{readable} AS {name}") }
    };
    list(&table.columns, column)
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(name) => write!(f, "table {name}"),
            Self::Query(_) => f.write_str("the query"),
        }
    }
}
