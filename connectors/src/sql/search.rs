//! Asks a database about many keys in one statement. The database does the matching, so keys compare as its
//! columns do.

use std::sync::Arc;

use pipeline_api::{
    Batch, Builder, Clearance, ConnectionRef, Egress, Output, Rejects, Result, SentValues, Verbatim,
};
use pipeline_data::{Column, FieldPath, Tag, Value, same_name};
use pipeline_table::schema::ColumnSchema;

use super::{
    database::{Database, SqlError, SqlResult, owned},
    dialect::KeyRows,
    foreign_key::ForeignKeys,
    link::{Link, Purpose},
    relation::Relation,
    write::TablesToCreate,
};
use crate::lookup::{Answer, Fetched, Finder, Request, convert_key, no_rows};

/// Where each key needs a `SELECT` of its own, a union has at most this many.
const MOST_BRANCHES: usize = 250;

#[derive(Clone)]
pub(crate) struct Search {
    link: Link,
    relation: Relation,
    request: Request,
    to_create: Arc<TablesToCreate>,
    /// `None` until the table exists.
    shape: Option<Shape>,
}

/// The relation as the database described it.
#[derive(Clone)]
struct Shape {
    select: String,
    keys: Vec<ColumnSchema>,
    fetched: Vec<(Fetched, ColumnSchema)>,
}

impl Search {
    pub(crate) fn build(
        connection: &ConnectionRef,
        table: Option<String>,
        query: Option<Verbatim>,
        request: Request,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let relation = Relation::build(table, query, true, builder);
        let (link, relation) = Link::build(connection, builder).zip(relation)?;
        match (relation.constants().is_some(), request.matches.is_empty()) {
            (true, true) if relation.table().is_some() => builder.error(&[], "`match` is missing"),
            (false, false) => builder.error(
                &["match"],
                "a query that reads the record picks its rows itself, and takes no `match`",
            ),
            _ => Some(Self {
                to_create: builder.shared(&link.address.identity(), TablesToCreate::default),
                link,
                relation,
                request,
                shape: None,
            }),
        }
    }

    fn awaits(&self, missing: &str) -> bool {
        self.to_create.any(|name| match self.relation.table() {
            Some(own) => same_name(&own.table, &name.table),
            None => missing
                .split(|character: char| " .'\"`".contains(character))
                .any(|word| same_name(word, &name.table)),
        })
    }

    fn describe(&self, database: &mut dyn Database) -> SqlResult<Option<Shape>> {
        let described = self
            .relation
            .select(database, 0)
            .and_then(|select| Ok((self.relation.columns(database, &select)?, select)));
        let (columns, select) = match described {
            Err(SqlError::MissingTable(cause)) if self.awaits(&cause) => return Ok(None),
            other => other?,
        };
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let table = self.relation.table().map_or("", |name| &name.table);
        let (policy, own) = (&self.request.sensitive.policy, self.relation.table());
        let governed = own
            .filter(|_| policy.has_policy())
            .map(|name| database.describe_table(name))
            .transpose()?
            .flatten();
        let pedigree = match governed {
            Some(table) => ForeignKeys::around(database, [&table.name])?.pedigree(&table.name),
            None => policy.pedigree(None),
        };
        let (keys, fetched) =
            self.request.locate(&names, &self.relation.to_string(), Some(table), &pedigree)?;
        let fetched = fetched.into_iter().map(|fetched| (columns[fetched.column].clone(), fetched));
        let fetched = fetched
            .map(|(column, fetched)| {
                (Fetched { kind: column.kind, notation: column.notation, ..fetched }, column)
            })
            .collect();
        Ok(Some(Shape { select, keys: keys.into_iter().map(|key| columns[key].clone()).collect(), fetched }))
    }
}

impl Finder for Search {
    fn fork(&self) -> Box<dyn Finder> {
        Box::new(self.clone())
    }

    fn table(&self) -> Option<String> {
        self.relation.table().map(|table| self.link.location_of(table))
    }

    fn egress(&self, keys: &[FieldPath]) -> Option<Egress> {
        let expressions = match &self.relation {
            Relation::Query(query) if keys.is_empty() => query.parameters.clone(),
            _ => Vec::new(),
        };
        let clearance = if self.link.is_non_production { Clearance::Never } else { Clearance::Always };
        Some(Egress { values: SentValues::Only { fields: keys.to_vec(), expressions }, clearance })
    }

    fn bind(
        &mut self,
        batch: &Batch,
        keys: &mut Vec<Column>,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Fetched>> {
        if self.shape.is_none() {
            let purpose = if self.to_create.any(|_| true) { Purpose::Inspect } else { Purpose::Read };
            let this = self.clone();
            self.shape = self.link.with(purpose, |database| this.describe(database))?;
        }
        let Some(shape) = &self.shape else {
            return Ok(self
                .request
                .fetch
                .iter()
                .map(|(field, _)| Fetched { field: field.clone(), ..Fetched::default() })
                .collect());
        };
        keys.iter_mut().zip(&shape.keys).for_each(|(key, column)| convert_key(key, column.kind, rejects));
        if let (Relation::Query(query), true) = (&self.relation, shape.keys.is_empty()) {
            let values = query.parameters.iter().map(|parameter| {
                rejects.evaluate(parameter, &parameter.only_field().unwrap_or_default(), batch, output)
            });
            keys.extend(values);
        }
        // A query could return a bound value in any column.
        let echoed = Tag::union(keys.iter().skip(shape.keys.len()).flat_map(|key| &key.tag));
        Ok(shape
            .fetched
            .iter()
            .map(|(fetched, _)| Fetched {
                tag: Tag::union(fetched.tag.iter().chain(&echoed)),
                declared: fetched.declared.clone().filter(|_| echoed.is_none()),
                ..fetched.clone()
            })
            .collect())
    }

    fn ask(&mut self, keys: &[Vec<Value<'_>>]) -> Result<Vec<Answer>> {
        let Some(shape) = self.shape.as_ref().filter(|_| !keys.is_empty()) else {
            return Ok(vec![no_rows(); keys.len()]);
        };
        let question = Question { shape, relation: &self.relation, most_rows: self.request.most_rows };
        self.link.with(Purpose::Read, |database| {
            let (room, constants) =
                (database.limits().parameters, self.relation.constants().map_or(0, |all| all.len()));
            let most = match question.key_rows(database, 1) {
                Some(_) => room.saturating_sub(2 * constants) / keys[0].len(),
                None => MOST_BRANCHES.min(room / (keys[0].len() + constants).max(1)),
            };
            let mut answers = Vec::with_capacity(keys.len());
            keys.chunks(most.max(1)).try_for_each(|keys| question.ask(database, keys, &mut answers))?;
            Ok(answers)
        })
    }
}

struct Question<'a> {
    shape: &'a Shape,
    relation: &'a Relation,
    most_rows: usize,
}

impl Question<'_> {
    /// If the database refuses a key, the keys are halved until that one stands alone.
    fn ask(
        &self,
        database: &mut dyn Database,
        keys: &[Vec<Value<'_>>],
        answers: &mut Vec<Answer>,
    ) -> SqlResult<()> {
        let (sql, parameters) = self.statement(database, keys);
        let mut found = vec![Vec::new(); keys.len()];
        let asked = database.query(&sql, &parameters, &mut |row| {
            let number = row.first().and_then(|number| number.borrowed().into_text().parse::<usize>().ok());
            if let Some(rows) =
                number.and_then(|number| found.get_mut(number)).filter(|rows| rows.len() < self.most_rows)
            {
                rows.push(owned(&row[1..]));
            }
            true
        });
        match asked {
            Ok(()) => answers.extend(found.into_iter().map(|rows| Arc::new(Ok(rows)))),
            Err(SqlError::Refused(fault, _)) if keys.len() == 1 => answers.push(Arc::new(Err(fault))),
            Err(SqlError::Refused(..)) => {
                keys.chunks(keys.len().div_ceil(2)).try_for_each(|half| self.ask(database, half, answers))?
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The relation, after `before` other parameters.
    fn source(&self, database: &dyn Database, before: usize) -> String {
        match self.relation {
            Relation::Query(query) => format!("({})", query.render(database, before)),
            Relation::Table(_) => format!("({})", self.shape.select),
        }
    }

    fn key_rows(&self, database: &dyn Database, rows: usize) -> Option<KeyRows> {
        let columns: Vec<_> = self.shape.keys.iter().collect();
        database
            .dialect()
            .key_rows(database, &self.source(database, 0), &columns, rows)
            .filter(|_| !columns.is_empty())
    }

    /// Each row of the result is a key's number, then the fetched columns.
    fn statement<'v>(&self, database: &dyn Database, keys: &[Vec<Value<'v>>]) -> (String, Vec<Value<'v>>) {
        let fetched: String = self
            .shape
            .fetched
            .iter()
            .map(|(_, column)| format!(", t.{}", database.quote(&column.name)))
            .collect();
        let equal = |other: &dyn Fn(usize, &ColumnSchema) -> String| {
            let columns = self.shape.keys.iter().enumerate();
            let equal = columns.map(|(index, column)| {
                format!("t.{} = {}", database.quote(&column.name), other(index, column))
            });
            equal.collect::<Vec<_>>().join(" AND ")
        };
        let (constants, mut parameters) = (self.relation.constants(), Vec::new());
        let Some(KeyRows { sql, mentions_source }) = self.key_rows(database, keys.len()) else {
            let branch = |(number, key): (usize, &Vec<Value<'v>>)| {
                let source = self.source(database, parameters.len());
                // The values of a query that picks its own rows are its key.
                parameters
                    .extend(constants.iter().flatten().filter(|_| !self.shape.keys.is_empty()).cloned());
                let first = parameters.len() + 1;
                parameters.extend(key.iter().cloned());
                let on = equal(&|index, column| {
                    database.dialect().comparand_for(database.placeholder(first + index), column)
                });
                // Denodo matches the columns of a union by name.
                format!(
                    "SELECT {number} AS pipeline_key_number{fetched} FROM {source} t{}{on}",
                    if on.is_empty() { "" } else { " WHERE " }
                )
            };
            // Teradata gives a union the types of its first branch, so the highest number goes first.
            return (
                keys.iter().enumerate().rev().map(branch).collect::<Vec<_>>().join(" UNION ALL "),
                parameters,
            );
        };
        let constants = constants.unwrap_or_default();
        parameters.extend(constants.iter().filter(|_| mentions_source).cloned().chain(keys.concat()));
        let (source, on) =
            (self.source(database, parameters.len()), equal(&|index, _| format!("k.column{}", index + 2)));
        parameters.extend(constants);
        (format!("SELECT k.column1{fetched} FROM {sql} k JOIN {source} t ON {on}"), parameters)
    }
}

/// For the golden files: a lookup of two keys, by the table's first two columns.
#[cfg(test)]
pub(super) fn example(
    database: &mut dyn Database,
    table: &pipeline_table::schema::TableSchema,
) -> SqlResult<()> {
    let shape = Shape {
        select: super::relation::select_all(database, table),
        keys: table.columns[..2].to_vec(),
        fetched: vec![(Fetched::default(), table.columns[2].clone())],
    };
    let question = Question { shape: &shape, relation: &Relation::Table(table.name.clone()), most_rows: 1 };
    question.ask(database, &vec![vec![1.into(), "EU".into()]; 2], &mut Vec::new())
}
