//! Foreign keys, and where they lead.

use std::collections::HashSet;

use pipeline_api::{Policy, RunError};
use pipeline_data::same_name;
use pipeline_table::schema::{TableName, TableSchema, find_column};

use super::{database::Database, error::SqlResult};
use crate::tagging::classify::PolicySubject;

#[derive(PartialEq)]
pub(crate) struct ForeignKey {
    /// Unique within the child. It is a number where the key has no name of its own there.
    pub name: String,
    pub child: TableName,
    pub parent: TableName,
    /// Each column of the child, with the parent's column that it refers to.
    pub columns: Vec<[String; 2]>,
    /// For a policy's polymorphic relation: a column of the child, and its value in the rows that the key is for.
    pub when: Option<[String; 2]>,
}

impl ForeignKey {
    /// The key's columns that may be null in the child. A null in any of them exempts the row from the constraint.
    pub(crate) fn nullable<'a>(&'a self, child: &'a TableSchema) -> impl Iterator<Item = &'a str> {
        let columns = self.columns.iter().filter_map(|[own, _]| find_column(&child.columns, own));
        columns
            .filter(|column| !column.is_required && !child.primary_key.contains(&column.name))
            .map(|column| column.name.as_str())
    }
}

#[derive(Default)]
pub(crate) struct ForeignKeys(pub Vec<ForeignKey>);

impl ForeignKeys {
    /// The foreign keys in the tables' schemas, and in every schema that those keys lead to.
    pub(crate) fn around<'a>(
        database: &mut dyn Database,
        tables: impl IntoIterator<Item = &'a TableName>,
    ) -> SqlResult<Self> {
        let Some(query) = database.dialect().references_query() else { return Ok(Self::default()) };
        let mut waiting: Vec<Option<String>> = tables.into_iter().map(|table| table.schema.clone()).collect();
        let (mut keys, mut asked, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(schema) = waiting.pop() {
            if asked.contains(&schema) {
                continue;
            }
            let rows = database.catalog::<7>(query, &[schema.as_deref().into()])?;
            asked.push(schema);
            for columns in rows.chunk_by(|left, right| left[..3] == right[..3]) {
                let [schema, table, name, other_schema, other, ..] = columns[0].clone();
                let key = ForeignKey {
                    name,
                    when: None,
                    child: TableName::listed(schema, table),
                    parent: TableName::listed(other_schema, other),
                    columns: columns.iter().map(|[.., own, other]| [own.clone(), other.clone()]).collect(),
                };
                waiting.push(key.parent.schema.clone());
                // Each partition of a table may declare the same key.
                if seen.insert((key.child.clone(), key.parent.clone(), key.columns.clone())) {
                    keys.push(key);
                }
            }
        }
        Ok(Self(keys))
    }

    /// Like [`Self::around`], with the relations that a policy declares. One is passed over if the database has neither
    /// of its tables, since a policy may serve several databases.
    pub(crate) fn with_relations<'a>(
        database: &mut dyn Database,
        tables: impl IntoIterator<Item = &'a TableName>,
        policy: Option<&Policy>,
    ) -> SqlResult<Self> {
        let mut keys = Self::around(database, tables)?;
        for relation in policy.iter().flat_map(|policy| &policy.relations) {
            let ends = [&relation.from, &relation.to];
            let names = ends
                .iter()
                .map(|[table, _]| locate(database, TableName::parse(table).map_err(RunError::new)?));
            let names = names.collect::<SqlResult<Vec<_>>>()?;
            let (child, parent) =
                match [database.describe_table(&names[0])?, database.describe_table(&names[1])?] {
                    [None, None] => continue,
                    [Some(child), Some(parent)] => (child, parent),
                    [child, _] => {
                        let missing = database.no_table(&names[usize::from(child.is_some())]);
                        return Err(RunError::new(format!(
                            "the policy has a relation from `{}`, and {missing}",
                            relation.from.join(".")
                        ))
                        .into());
                    }
                };
            let named = |table: &TableSchema, column: &str| {
                table.column("relations", column).map(|column| column.name.clone())
            };
            let when = relation
                .when
                .as_ref()
                .map(|[column, value]| named(&child, column).map(|column| [column, value.clone()]));
            keys.0.push(ForeignKey {
                name: String::new(),
                columns: vec![[named(&child, &relation.from[1])?, named(&parent, &relation.to[1])?]],
                when: when.transpose()?,
                child: child.name,
                parent: parent.name,
            });
        }
        Ok(keys)
    }

    /// The foreign keys by which `child` refers to other tables, or to itself.
    pub(crate) fn of<'a>(&'a self, child: &'a TableName) -> impl Iterator<Item = &'a ForeignKey> {
        self.0.iter().filter(move |key| key.child == *child)
    }

    /// The tables that `table` refers to, directly or not. They include `table` itself if it is on a cycle.
    pub(crate) fn ancestors<'a>(&'a self, table: &'a TableName) -> Vec<&'a TableName> {
        reachable(table, |child| self.of(child).map(|key| &key.parent).collect())
    }

    pub(crate) fn is_on_cycle(&self, table: &TableName) -> bool {
        self.ancestors(table).contains(&table)
    }

    /// The columns that a column refers to, directly or not, the nearest first.
    pub(crate) fn referred_to<'a>(
        &'a self,
        table: &'a TableName,
        column: &'a str,
    ) -> Vec<(&'a TableName, &'a str)> {
        reachable((table, column), |(table, column)| {
            let pairs = self
                .of(table)
                .filter(|key| key.when.is_none())
                .flat_map(|key| key.columns.iter().map(|pair| (&key.parent, pair)));
            let pairs = pairs.filter(|(_, [own, _])| same_name(own, column));
            pairs.map(|(parent, [_, other])| (parent, other.as_str())).collect()
        })
    }

    /// The table's names and its columns' ancestors, from which a policy works out the columns' tags.
    pub(crate) fn policy_subject(&self, table: &TableName) -> PolicySubject {
        let own = self.of(table).flat_map(|key| &key.columns).flat_map(|[own, _]| {
            let ancestors = self.referred_to(table, own).into_iter();
            ancestors.map(|(parent, column)| (own.clone(), parent.in_policy(), column.to_owned()))
        });
        PolicySubject { names: table.in_policy(), ancestors: own.collect() }
    }
}

/// Gives a name without a schema that of the only table which has the name, as a policy's entries have it.
pub(crate) fn locate(database: &mut dyn Database, name: TableName) -> SqlResult<TableName> {
    let dialect = database.dialect();
    let Some((schemas, tables)) =
        dialect.all_schemas_query().zip(dialect.tables_query()).filter(|_| name.schema.is_none())
    else {
        return Ok(name);
    };
    let mut found = Vec::new();
    for [schema] in database.texts(schemas, &[])? {
        found.extend(
            database
                .catalog::<2>(tables, &[schema.into()])?
                .into_iter()
                .filter(|[_, table]| same_name(table, &name.table)),
        );
    }
    match &found[..] {
        [[schema, table]] => Ok(TableName::listed(schema.clone(), table.clone())),
        [[first, _], .., [last, _]] if first != last => {
            let error = RunError::new(format!("the schemas {first} and {last} both have a table {name}"));
            Err(error.advise(format!("name it with its schema, as {first}.{name}")).into())
        }
        _ => Ok(name),
    }
}

/// Everything that one or more steps lead to from `start`, the nearest first.
pub(crate) fn reachable<T: Copy + PartialEq>(start: T, step: impl Fn(T) -> Vec<T>) -> Vec<T> {
    let (mut found, mut visited, mut current) = (Vec::new(), 0, Some(start));
    while let Some(from) = current {
        for next in step(from) {
            if !found.contains(&next) {
                found.push(next);
            }
        }
        current = found.get(visited).copied();
        visited += 1;
    }
    found
}
