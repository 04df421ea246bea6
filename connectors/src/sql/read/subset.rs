//! The `subset` setting: some rows of a root table, the rows that refer to them, and all the parents that those need.
//!
//! The database follows each foreign key, so its collations decide what matches. We keep only the chosen rows' keys.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use pipeline_api::{Builder, RunError, Verbatim};
use pipeline_data::{Value, did_you_mean, same_name};
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::shape::Shape;
use crate::sql::{
    database::{Database, RowSink, SqlResult, list, owned},
    foreign_key::{ForeignKey, ForeignKeys, reachable},
    query::Query,
};

/// In one statement. SQLite nests an expression only 1,000 deep.
const MOST_KEYS: usize = 500;

/// Each root table with its condition.
pub(super) struct Subset(Vec<(TableName, Query)>);

/// The rows of one table that are in the subset.
#[derive(Default)]
pub(super) struct Chosen {
    /// The primary key. Without one, rows that agree in every foreign key are in or out together.
    columns: Vec<ColumnSchema>,
    /// Theirs among the table's.
    places: Vec<usize>,
    keys: Vec<Vec<Value<'static>>>,
}

type Statement = (String, Vec<Value<'static>>);

fn encoded<'a>(key: impl IntoIterator<Item = &'a Value<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.into_iter().for_each(|value| value.encode(&mut bytes));
    bytes
}

impl Chosen {
    /// Passes each chosen row once. A collation may match others, and some values don't match themselves.
    pub(super) fn read(
        &self,
        database: &mut dyn Database,
        shape: &Shape,
        sink: &mut RowSink<'_>,
    ) -> SqlResult<()> {
        let mut next = Some(0);
        while let Some(first) = next {
            let ((sql, parameters), more) = self.statement(database, &shape.select, "", first);
            let asked = &self.keys[first..more.unwrap_or(self.keys.len())];
            let (mut is_found, mut goes_on): (HashMap<_, _>, _) =
                (asked.iter().map(|key| (encoded(key), false)).collect(), true);
            database.query(&sql, &parameters, &mut |row| {
                if let Some(is_found) =
                    is_found.get_mut(&encoded(self.places.iter().map(|place| &row[*place])))
                {
                    (*is_found, goes_on) = (true, sink(row));
                }
                goes_on
            })?;
            if goes_on && is_found.values().any(|is_found| !is_found) {
                let error = RunError::new(format!(
                    "some rows of {} in the subset cannot be found again by their keys",
                    shape.name()
                ));
                return Err(error
                    .advise(
                        "a key that is a float, or a time held as text, allows no subset; copy all the rows",
                    )
                    .into());
            }
            next = more.filter(|_| goes_on);
        }
        Ok(())
    }

    fn list(&self, database: &dyn Database, alias: &str) -> String {
        list(&self.columns, |column| {
            database.dialect().readable(format!("{alias}{}", database.quote(&column.name)), column)
        })
    }

    /// `select` for some keys from the one at `first` on, and where the next statement begins.
    fn statement(
        &self,
        database: &dyn Database,
        select: &str,
        alias: &str,
        first: usize,
    ) -> (Statement, Option<usize>) {
        let end = self
            .keys
            .len()
            .min(first + (database.limits().parameters / self.columns.len()).clamp(1, MOST_KEYS));
        let (keys, mut values) = (&self.keys[first..end], Vec::new());
        let name = |column: &ColumnSchema| format!("{alias}{}", database.quote(&column.name));
        let mut bind = |column: &ColumnSchema, value: &Value<'static>| {
            values.push(column.to_bind(value.clone()));
            database.dialect().comparand_for(database.placeholder(values.len()), column)
        };
        let condition = match &self.columns[..] {
            _ if keys.is_empty() => "1 = 0".into(),
            [only] if keys.iter().all(|key| !key[0].is_null()) => {
                format!("{} IN ({})", name(only), list(keys, |key| bind(only, &key[0])))
            }
            columns => {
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

struct Walk<'a> {
    database: &'a mut dyn Database,
    shapes: &'a [Shape],
    chosen: Vec<Chosen>,
    seen: Vec<HashSet<Vec<u8>>>,
}

impl Walk<'_> {
    fn add(&mut self, table: usize, (sql, parameters): &Statement) -> SqlResult<()> {
        self.database.query(sql, parameters, &mut |key| {
            if self.seen[table].insert(encoded(key)) {
                self.chosen[table].keys.push(owned(key));
            }
            true
        })
    }

    /// Adds what the links lead to, until they lead to nothing new. Each has its child's place and its parent's.
    fn follow(&mut self, links: &[([usize; 2], &ForeignKey)], to_children: bool) -> SqlResult<()> {
        let (mut followed, [near, far]) = (vec![0; links.len()], if to_children { [1, 0] } else { [0, 1] });
        while let Some(index) =
            (0..links.len()).find(|index| followed[*index] < self.chosen[links[*index].0[near]].keys.len())
        {
            let ((ends, key), database) = (links[index], &*self.database);
            let (from, to) = (&self.chosen[ends[near]], ends[far]);
            let equal = key
                .columns
                .iter()
                .map(|pair| format!("a.{} = b.{}", database.quote(&pair[near]), database.quote(&pair[far])));
            let select = format!(
                "SELECT {} FROM {} a JOIN {} b ON {}",
                self.chosen[to].list(database, "b."),
                self.shapes[ends[near]].from,
                self.shapes[to].from,
                equal.collect::<Vec<_>>().join(" AND ")
            );
            let (statement, next) = from.statement(database, &select, "a.", followed[index]);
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
            builder.check(&at, TableName::parse(table)).zip(Query::build(&condition.0, false, &at, builder))
        };
        let roots: Vec<_> = roots.iter().map(root).collect::<Option<_>>()?;
        if roots.is_empty() {
            builder.error(&["subset"], "`subset` names no table")
        } else {
            Some(Self(roots))
        }
    }

    /// For each table its rows, or `None` if no chain of foreign keys ties it to a root, so that it is read whole.
    pub(super) fn choose(
        &self,
        database: &mut dyn Database,
        shapes: &[Shape],
    ) -> SqlResult<Vec<Option<Chosen>>> {
        let tables: Vec<&TableSchema> = shapes.iter().flat_map(|shape| &shape.table).collect();
        let keys = ForeignKeys::around(database, tables.iter().map(|table| &table.name))?;
        let place = |name: &TableName| tables.iter().position(|table| table.name == *name);
        let links: Vec<_> =
            keys.0.iter().filter_map(|key| Some(([place(&key.child)?, place(&key.parent)?], key))).collect();
        let identified = |(index, table): (usize, &&TableSchema)| {
            let is_linked = |name: &str| {
                let side_has = |(ends, key): &([usize; 2], &ForeignKey), side: usize| {
                    ends[side] == index && key.columns.iter().any(|pair| same_name(&pair[side], name))
                };
                links.iter().any(|link| side_has(link, 0) || side_has(link, 1))
            };
            let identifies = |column: &&ColumnSchema| {
                if table.primary_key.is_empty() {
                    is_linked(&column.name)
                } else {
                    table.primary_key.contains(&column.name)
                }
            };
            let (places, columns) = shapes[index]
                .columns
                .iter()
                .cloned()
                .enumerate()
                .filter(|(_, column)| identifies(&column))
                .unzip();
            Chosen { columns, places, keys: Vec::new() }
        };
        let chosen = tables.iter().enumerate().map(identified).collect();
        let (mut walk, mut tied) =
            (Walk { database, shapes, chosen, seen: vec![HashSet::new(); tables.len()] }, Vec::new());
        for (name, condition) in &self.0 {
            let Some(root) = walk.database.describe_table(name)?.and_then(|table| place(&table.name)) else {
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
            let (columns, text) =
                (walk.chosen[root].list(walk.database, ""), condition.render(walk.database, 0));
            walk.add(
                root,
                &(
                    format!("SELECT {columns} FROM {} WHERE ({text})", shapes[root].from),
                    condition.constants().unwrap_or_default(),
                ),
            )?;
            let neighbours = |table| {
                links.iter().filter(|(ends, _)| ends.contains(&table)).flat_map(|(ends, _)| *ends).collect()
            };
            tied.extend([root].into_iter().chain(reachable(root, neighbours)));
        }
        walk.follow(&links, true)?;
        walk.follow(&links, false)?;
        Ok(walk
            .chosen
            .into_iter()
            .enumerate()
            .map(|(index, chosen)| tied.contains(&index).then_some(chosen))
            .collect())
    }
}
