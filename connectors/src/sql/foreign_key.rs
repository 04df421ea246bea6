//! Foreign keys, and where they lead.

use pipeline_table::schema::{TableName, TableSchema, find_column};

use super::database::{Database, SqlResult};
use crate::classify::Pedigree;

pub(crate) struct ForeignKey {
    pub child: TableName,
    pub parent: TableName,
    /// Each column, and the parent's that it refers to.
    pub columns: Vec<[String; 2]>,
}

impl ForeignKey {
    /// Its columns in the child that take a null, any one of which switches it off for a row.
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
    /// Those of the tables' schemas, and of each schema that one of them leads to.
    pub(crate) fn around<'a>(
        database: &mut dyn Database,
        tables: impl IntoIterator<Item = &'a TableName>,
    ) -> SqlResult<Self> {
        let Some(query) = database.dialect().references_query() else { return Ok(Self::default()) };
        let mut waiting: Vec<Option<String>> = tables.into_iter().map(|table| table.schema.clone()).collect();
        let (mut keys, mut asked) = (Vec::new(), Vec::new());
        while let Some(schema) = waiting.pop() {
            if asked.contains(&schema) {
                continue;
            }
            let rows = database.catalog::<7>(query, &[schema.as_deref().into()])?;
            asked.push(schema);
            for columns in rows.chunk_by(|left, right| left[..3] == right[..3]) {
                let [schema, table, _, other_schema, other, ..] = columns[0].clone();
                let key = keys.push_mut(ForeignKey {
                    child: TableName::listed(schema, table),
                    parent: TableName::listed(other_schema, other),
                    columns: columns.iter().map(|[.., own, other]| [own.clone(), other.clone()]).collect(),
                });
                waiting.push(key.parent.schema.clone());
            }
        }
        Ok(Self(keys))
    }

    pub(crate) fn of<'a>(&'a self, child: &'a TableName) -> impl Iterator<Item = &'a ForeignKey> {
        self.0.iter().filter(move |key| key.child == *child)
    }

    /// The tables that it refers to, directly or not. It is among them if it is on a cycle.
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
            let pairs = self.of(table).flat_map(|key| key.columns.iter().map(|pair| (&key.parent, pair)));
            let pairs = pairs.filter(|(_, [own, _])| pipeline_data::same_name(own, column));
            pairs.map(|(parent, [_, other])| (parent, other.as_str())).collect()
        })
    }

    pub(crate) fn pedigree(&self, table: &TableName) -> Pedigree {
        let own = self.of(table).flat_map(|key| &key.columns).flat_map(|[own, _]| {
            let ancestors = self.referred_to(table, own).into_iter();
            ancestors.map(|(parent, column)| (own.clone(), parent.in_policy(), column.to_owned()))
        });
        Pedigree { names: table.in_policy(), ancestors: own.collect() }
    }
}

/// All that one or more steps lead to.
pub(super) fn reachable<T: Copy + PartialEq>(start: T, step: impl Fn(T) -> Vec<T>) -> Vec<T> {
    let (mut found, mut visited, mut current) = (Vec::new(), 0, Some(start));
    while let Some(from) = current {
        for next in step(from) {
            found.extend((!found.contains(&next)).then_some(next));
        }
        (current, visited) = (found.get(visited).copied(), visited + 1);
    }
    found
}
