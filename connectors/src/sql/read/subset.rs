//! The `subset` setting: some rows of a root table, the rows that refer to them, and all the parents that those need.
//!
//! The database follows each foreign key, so its collations decide what matches. We keep only the chosen rows' keys.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use pipeline_api::{Builder, Policy, RunError, Verbatim};
use pipeline_data::{Value, did_you_mean, same_name};
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::{projection::Projection, subset_root::SubsetRoot};
use crate::sql::core::{
    Database, ForeignKey, ForeignKeys, RowSink, SqlResult, list, locate, owned, reachable,
};

/// The most keys in one statement. SQLite nests an expression only 1,000 deep.
const MAX_KEYS: usize = 500;

/// Each root table with its condition.
pub(super) struct Subset(Vec<(TableName, SubsetRoot)>);

/// The rows of one table that are in the subset.
#[derive(Default)]
pub(super) struct SubsetRows {
    /// The columns that identify a row: the primary key, or else the columns of all foreign keys, in which case rows
    /// that agree in those are chosen together.
    columns: Vec<ColumnSchema>,
    /// The indexes of those columns in the table.
    indexes: Vec<usize>,
    keys: Vec<Vec<Value<'static>>>,
}

type Statement = (String, Vec<Value<'static>>);

fn encoded<'a>(key: impl IntoIterator<Item = &'a Value<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.into_iter().for_each(|value| value.encode(&mut bytes));
    bytes
}

impl SubsetRows {
    fn add(&mut self, key: &[Value<'_>], seen: &mut HashSet<Vec<u8>>) {
        if seen.insert(encoded(key)) {
            self.keys.push(owned(key));
        }
    }

    /// Passes each chosen row to `sink` once. The keys that come back are checked, since a collation may match other
    /// rows, and an inexact value may not match itself.
    pub(super) fn read(
        &self,
        database: &mut dyn Database,
        projection: &Projection,
        sink: &mut RowSink<'_>,
    ) -> SqlResult<()> {
        let mut next = Some(0);
        while let Some(first) = next {
            let ((sql, parameters), more) =
                self.statement(database, (projection.select.clone(), Vec::new()), "", first);
            let asked = &self.keys[first..more.unwrap_or(self.keys.len())];
            let mut is_found: HashMap<_, _> = asked.iter().map(|key| (encoded(key), false)).collect();
            let mut goes_on = true;
            database.query(&sql, &parameters, &mut |row| {
                if let Some(is_found) =
                    is_found.get_mut(&encoded(self.indexes.iter().map(|index| &row[*index])))
                {
                    *is_found = true;
                    goes_on = sink(row);
                }
                goes_on
            })?;
            if goes_on && is_found.values().any(|is_found| !is_found) {
                let error = RunError::new(format!(
                    "some rows of {} in the subset cannot be found again by their keys",
                    projection.name()
                ));
                return Err(error
                    .advise(
                        "a key that is a float, or a time held as text, allows no subset; copy all the rows",
                    )
                    .into());
            }
            next = if goes_on { more } else { None };
        }
        Ok(())
    }

    fn list(&self, database: &dyn Database, alias: &str) -> String {
        list(&self.columns, |column| {
            database.dialect().readable(format!("{alias}{}", database.quote(&column.name)), column)
        })
    }

    /// Restricts `select` to as many keys as fit in a statement, from the index `first` on. Also returns the index of
    /// the next key, if any is left.
    fn statement(
        &self,
        database: &dyn Database,
        (select, mut values): Statement,
        alias: &str,
        first: usize,
    ) -> (Statement, Option<usize>) {
        let end = self.keys.len().min(
            first
                + ((database.properties().parameters - values.len()) / self.columns.len()).clamp(1, MAX_KEYS),
        );
        let keys = &self.keys[first..end];
        let name = |column: &ColumnSchema| format!("{alias}{}", database.quote(&column.name));
        let mut bind = |column: &ColumnSchema, value: &Value<'static>| {
            values.push(column.to_bind(value.clone()));
            database.dialect().comparand_for(database.placeholder(values.len()), column)
        };
        let condition = match (keys, &self.columns[..]) {
            ([], _) => "1 = 0".into(),
            (_, [only]) if keys.iter().all(|key| !key[0].is_null()) => {
                format!("{} IN ({})", name(only), list(keys, |key| bind(only, &key[0])))
            }
            (_, columns) => {
                let mut equal = |(column, value): (&ColumnSchema, &Value<'static>)| match value {
                    Value::Null => format!("{} IS NULL", name(column)),
                    value => format!("{} = {}", name(column), bind(column, value)),
                };
                let one = |key: &Vec<Value<'static>>| {
                    columns.iter().zip(key).map(&mut equal).collect::<Vec<_>>().join(" AND ")
                };
                format!("({})", keys.iter().map(one).collect::<Vec<_>>().join(") OR ("))
            }
        };
        ((format!("{select} WHERE {condition}"), values), (end < self.keys.len()).then_some(end))
    }
}

/// Follows foreign keys from the roots. Each vector has an item for each table.
struct SubsetWalk<'a> {
    database: &'a mut dyn Database,
    projections: &'a [Projection],
    chosen: Vec<SubsetRows>,
    seen: Vec<HashSet<Vec<u8>>>,
}

impl SubsetWalk<'_> {
    fn add(&mut self, table: usize, (sql, parameters): &Statement) -> SqlResult<()> {
        self.database.query(sql, parameters, &mut |key| {
            self.chosen[table].add(key, &mut self.seen[table]);
            true
        })
    }

    /// Adds the rows that the foreign keys lead to in one direction, until they lead to nothing new. Each key comes
    /// with the indexes of its child and its parent.
    fn follow(&mut self, references: &[([usize; 2], &ForeignKey)], to_children: bool) -> SqlResult<()> {
        let [near, far] = if to_children { [1, 0] } else { [0, 1] };
        // For each foreign key, how many of the near table's keys it has been followed from.
        let mut followed = vec![0; references.len()];
        while let Some(index) = (0..references.len())
            .find(|index| followed[*index] < self.chosen[references[*index].0[near]].keys.len())
        {
            let ((ends, key), database) = (references[index], &*self.database);
            let (from, to) = (&self.chosen[ends[near]], ends[far]);
            let equal = key
                .columns
                .iter()
                .map(|pair| format!("a.{} = b.{}", database.quote(&pair[near]), database.quote(&pair[far])));
            let child = if to_children { "b" } else { "a" };
            let condition = key.when.iter().map(|[column, _]| {
                format!("{child}.{} = {}", database.quote(column), database.placeholder(1))
            });
            let (equal, values) =
                (equal.chain(condition), key.when.iter().map(|[_, value]| value.clone().into()).collect());
            let select = format!(
                "SELECT {} FROM {} a JOIN {} b ON {}",
                self.chosen[to].list(database, "b."),
                self.projections[ends[near]].from,
                self.projections[to].from,
                equal.collect::<Vec<_>>().join(" AND ")
            );
            let (statement, next) = from.statement(database, (select, values), "a.", followed[index]);
            followed[index] = next.unwrap_or(from.keys.len());
            self.add(to, &statement)?;
        }
        Ok(())
    }
}

impl Subset {
    pub(super) fn build(roots: &IndexMap<String, Verbatim>, builder: &mut Builder<'_>) -> Option<Self> {
        let root = |(table, condition): (&String, &Verbatim)| {
            let at = ["subset", table];
            builder.check(&at, TableName::parse(table)).zip(SubsetRoot::build(&condition.0, &at, builder))
        };
        let roots: Vec<_> = roots.iter().map(root).collect::<Option<_>>()?;
        if roots.is_empty() {
            builder.error(&["subset"], "`subset` names no table")
        } else {
            Some(Self(roots))
        }
    }

    /// The chosen rows of each table. `None` stands for a table that no chain of foreign keys ties to a root, which is
    /// read whole.
    pub(super) fn choose(
        &self,
        database: &mut dyn Database,
        projections: &[Projection],
        policy: Option<&Policy>,
    ) -> SqlResult<Vec<Option<SubsetRows>>> {
        let tables: Vec<&TableSchema> = projections.iter().flat_map(|projection| &projection.table).collect();
        let keys = ForeignKeys::with_relations(database, tables.iter().map(|table| &table.name), policy)?;
        let index_of = |name: &TableName| tables.iter().position(|table| table.name == *name);
        let references: Vec<_> = keys
            .0
            .iter()
            .filter_map(|key| Some(([index_of(&key.child)?, index_of(&key.parent)?], key)))
            .collect();
        let identified = |(index, table): (usize, &&TableSchema)| {
            let is_linked = |name: &str| {
                let side_has = |(ends, key): &([usize; 2], &ForeignKey), side: usize| {
                    let condition = key.when.iter().filter(|_| side == 0).map(|[column, _]| column);
                    ends[side] == index
                        && key
                            .columns
                            .iter()
                            .map(|pair| &pair[side])
                            .chain(condition)
                            .any(|own| same_name(own, name))
                };
                references.iter().any(|reference| side_has(reference, 0) || side_has(reference, 1))
            };
            let identifies = |column: &&ColumnSchema| {
                if table.primary_key.is_empty() {
                    is_linked(&column.name)
                } else {
                    table.primary_key.contains(&column.name)
                }
            };
            let (indexes, columns) = projections[index]
                .columns
                .iter()
                .cloned()
                .enumerate()
                .filter(|(_, column)| identifies(&column))
                .unzip();
            SubsetRows { columns, indexes, keys: Vec::new() }
        };
        let chosen = tables.iter().enumerate().map(identified).collect();
        let mut walk = SubsetWalk { database, projections, chosen, seen: vec![HashSet::new(); tables.len()] };
        let mut tied = Vec::new();
        for (name, condition) in &self.0 {
            let located = match walk.database.describe_table(name)? {
                Some(table) => table.name,
                None => locate(walk.database, name.clone())?,
            };
            let Some(root) = index_of(&located) else {
                let hint = did_you_mean(&name.table, tables.iter().map(|table| table.name.table.as_str()));
                return Err(RunError::new(format!(
                    "the subset starts from {name}, which is not among the tables{hint}"
                ))
                .into());
            };
            if tables[root].primary_key.is_empty() {
                let error = RunError::new(format!("the subset starts from {name}, which has no primary key"));
                return Err(error.advise("start from a table that it refers to").into());
            }
            let from = &projections[root].from;
            let select = format!("SELECT {} FROM {from}", walk.chosen[root].list(walk.database, ""));
            condition.keys(walk.database, &select, from, &mut |key| {
                walk.chosen[root].add(key, &mut walk.seen[root])
            })?;
            let neighbours = |table| {
                references
                    .iter()
                    .filter(|(ends, _)| ends.contains(&table))
                    .flat_map(|(ends, _)| *ends)
                    .collect()
            };
            tied.extend([root].into_iter().chain(reachable(root, neighbours)));
        }
        walk.follow(&references, true)?;
        walk.follow(&references, false)?;
        Ok(walk
            .chosen
            .into_iter()
            .enumerate()
            .map(|(index, chosen)| tied.contains(&index).then_some(chosen))
            .collect())
    }
}
