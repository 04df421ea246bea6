//! What an origin or a lookup reads: a `table`, or a `query`.

use std::fmt;

use pipeline_api::{Builder, RunError, Verbatim};
use pipeline_data::Value;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::{
    database::{Database, SqlResult, list},
    query::Query,
};

#[derive(Clone)]
pub(super) enum Relation {
    Table(TableName),
    Query(Query),
}

impl Relation {
    pub(super) fn build(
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

    pub(super) fn table(&self) -> Option<&TableName> {
        match self {
            Self::Table(name) => Some(name),
            Self::Query(_) => None,
        }
    }

    /// The values to bind, if none depends on a record.
    pub(super) fn constants(&self) -> Option<Vec<Value<'static>>> {
        match self {
            Self::Table(_) => Some(Vec::new()),
            Self::Query(query) => query.constants(),
        }
    }

    /// `before` is the number of parameters that precede it in the statement.
    pub(super) fn select(&self, database: &mut dyn Database, before: usize) -> SqlResult<String> {
        match self {
            Self::Query(query) => Ok(query.render(database, before)),
            Self::Table(name) => {
                let table = database.existing_table(name)?;
                Ok(select_all(database, &table))
            }
        }
    }

    /// The columns of what `select` gave, each with a name of its own.
    pub(super) fn columns(&self, database: &mut dyn Database, select: &str) -> SqlResult<Vec<ColumnSchema>> {
        let declared = self.table().filter(|_| database.limits().reads_as_declared);
        let columns = match declared.map(|name| database.describe_table(name)).transpose()?.flatten() {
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

pub(super) fn select_all(database: &dyn Database, table: &TableSchema) -> String {
    format!("SELECT {} FROM {}", select_list(database, table), database.table_sql(&table.name))
}

pub(super) fn select_list(database: &dyn Database, table: &TableSchema) -> String {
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
