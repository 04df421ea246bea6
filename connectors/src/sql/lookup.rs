//! The database side of `lookup`. It asks about many keys in one statement, and lets the database do the matching, so
//! that keys compare as its columns do.

use std::sync::Arc;

use pipeline_api::{
    Batch, Builder, Clearance, ConnectionRef, Egress, Output, Rejects, Result, SentValues, Verbatim,
};
use pipeline_data::{Column, Fault, FieldPath, Tag, Value, same_name};
use pipeline_table::schema::ColumnSchema;

use super::{
    connection::LazyConnection,
    core::{Database, ForeignKeys, KeyRows, Purpose, Relation, SqlError, SqlResult, owned},
    write::TablesToCreate,
};
use crate::finder::{Answer, Fetched, Finder, MAX_ANSWER_BYTES, Request, convert_key, no_rows, row_bytes};

/// Where each key needs a `SELECT` of its own, a union has at most this many.
const MAX_BRANCHES: usize = 250;

#[derive(Clone)]
pub(crate) struct SqlFinder {
    connection: LazyConnection,
    relation: Relation,
    request: Request,
    to_create: Arc<TablesToCreate>,
    /// `None` until the table exists.
    described: Option<LookupColumns>,
}

/// The columns of the table or query, as the database described them.
#[derive(Clone)]
struct LookupColumns {
    select: String,
    keys: Vec<ColumnSchema>,
    fetched: Vec<(Fetched, ColumnSchema)>,
    /// An index of the table begins with one of the keys.
    is_indexed: bool,
}

impl SqlFinder {
    pub(crate) fn build(
        connection: &ConnectionRef,
        table: Option<String>,
        query: Option<Verbatim>,
        request: Request,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let relation = Relation::build(table, query, true, builder);
        let (connection, relation) = LazyConnection::build(connection, builder).zip(relation)?;
        match (relation.constants().is_some(), request.matches.is_empty()) {
            (true, true) if relation.table().is_some() => builder.error(&[], "`match` is missing"),
            (false, false) => builder.error(
                &["match"],
                "a query that reads the record picks its rows itself, and takes no `match`",
            ),
            _ => Some(Self {
                to_create: builder.shared(&connection.address.identity(), TablesToCreate::default),
                connection,
                relation,
                request,
                described: None,
            }),
        }
    }

    /// Whether a destination of this pipeline will create the table that the error `missing` is about.
    fn awaits(&self, missing: &str) -> bool {
        self.to_create.any(|name| match self.relation.table() {
            Some(own) => same_name(&own.table, &name.table),
            None => missing
                .split(|character: char| " .'\"`".contains(character))
                .any(|word| same_name(word, &name.table)),
        })
    }

    fn describe(&self, database: &mut dyn Database) -> SqlResult<Option<LookupColumns>> {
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
        let policy = &self.request.sensitive.policy;
        let schema = self.relation.table().map(|name| database.describe_table(name)).transpose()?.flatten();
        let policy_subject = match schema.as_ref().filter(|_| policy.has_policy()) {
            Some(table) => ForeignKeys::with_relations(database, [&table.name], policy.policy())?
                .policy_subject(&table.name),
            None => policy.policy_subject(None),
        };
        let (keys, fetched) =
            self.request.locate(&names, &self.relation.to_string(), Some(table), &policy_subject)?;
        let fetched = fetched.into_iter().map(|fetched| (columns[fetched.column].clone(), fetched));
        let fetched = fetched
            .map(|(column, fetched)| {
                (Fetched { kind: column.kind, notation: column.notation, ..fetched }, column)
            })
            .collect();
        let is_indexed =
            schema.is_some_and(|table| keys.iter().any(|key| table.indexed.contains(&columns[*key].name)));
        Ok(Some(LookupColumns {
            select,
            is_indexed,
            keys: keys.into_iter().map(|key| columns[key].clone()).collect(),
            fetched,
        }))
    }
}

impl Finder for SqlFinder {
    fn fork(&self) -> Box<dyn Finder> {
        Box::new(self.clone())
    }

    fn table(&self) -> Option<String> {
        self.relation.table().map(|table| self.connection.location_of(table))
    }

    fn egress(&self, keys: &[FieldPath]) -> Option<Egress> {
        let expressions = match &self.relation {
            Relation::Query(query) if keys.is_empty() => query.parameters.clone(),
            _ => Vec::new(),
        };
        let clearance = if self.connection.is_non_production { Clearance::Never } else { Clearance::Always };
        Some(Egress { values: SentValues::Only { fields: keys.to_vec(), expressions }, clearance })
    }

    fn unmet_prerequisites(&self) -> Result<Vec<pipeline_api::Prerequisite>> {
        self.connection.unmet(|list| match &self.relation {
            Relation::Table(name) => list.reads(name, self.connection.address.is_visible_only()),
            Relation::Query(query) => list.runs(query),
        })
    }

    fn bind(
        &mut self,
        batch: &Batch,
        keys: &mut Vec<Column>,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Fetched>> {
        if self.described.is_none() {
            let purpose = if self.to_create.any(|_| true) { Purpose::Inspect } else { Purpose::Read };
            let this = self.clone();
            self.described = self.connection.with(purpose, |database| this.describe(database))?;
        }
        let Some(described) = &self.described else {
            return Ok(self
                .request
                .fetch
                .iter()
                .map(|(field, _)| Fetched { field: field.clone(), ..Fetched::default() })
                .collect());
        };
        keys.iter_mut().zip(&described.keys).for_each(|(key, column)| convert_key(key, column.kind, rejects));
        if let Relation::Query(query) = &self.relation
            && described.keys.is_empty()
        {
            let values = query.parameters.iter().map(|parameter| {
                rejects.evaluate(parameter, &parameter.only_field().unwrap_or_default(), batch, output)
            });
            keys.extend(values);
        }
        // A query could return a bound value in any column, so every fetched field gets the tags of those values.
        let echoed = Tag::union(keys.iter().skip(described.keys.len()).flat_map(|key| &key.tag));
        Ok(described
            .fetched
            .iter()
            .map(|(fetched, _)| Fetched {
                tag: Tag::union(fetched.tag.iter().chain(&echoed)),
                declared: if echoed.is_none() { fetched.declared.clone() } else { None },
                ..fetched.clone()
            })
            .collect())
    }

    fn ask(&mut self, keys: &[Vec<Value<'_>>]) -> Result<Option<Vec<Answer>>> {
        let Some(described) = &self.described else {
            return Ok(Some(vec![no_rows(); keys.len()]));
        };
        if keys.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let max_bytes = if keys.len() == 1 { usize::MAX } else { MAX_ANSWER_BYTES };
        let key_query =
            KeyQuery { described, relation: &self.relation, max_rows: self.request.max_rows, max_bytes };
        let found = self.connection.with(Purpose::Read, |database| {
            let max_parameters = database.properties().parameters;
            let constants = self.relation.constants().map_or(0, |all| all.len());
            let max_keys = match key_query.key_rows(database, 1) {
                Some(_) => max_parameters.saturating_sub(2 * constants) / keys[0].len(),
                None => MAX_BRANCHES.min(max_parameters / (keys[0].len() + constants).max(1)),
            };
            let mut answers = KeyResults::default();
            keys.chunks(max_keys.max(1)).try_for_each(|keys| key_query.ask(database, keys, &mut answers))?;
            Ok(answers)
        })?;
        let answer = |rows: KeyResult| {
            rows.map_or_else(|fault| Arc::new(Err(fault)), |rows| self.request.answer(rows))
        };
        Ok((found.bytes <= max_bytes).then(|| found.by_key.into_iter().map(answer).collect()))
    }
}

/// One key's rows, or why the database refused the key.
type KeyResult = Result<Vec<Vec<Value<'static>>>, Fault>;

#[derive(Default)]
struct KeyResults {
    by_key: Vec<KeyResult>,
    /// Once this is past the limit, no more rows are kept, and no more keys asked for.
    bytes: usize,
}

/// Builds and runs the statements that find the rows of some keys.
struct KeyQuery<'a> {
    described: &'a LookupColumns,
    relation: &'a Relation,
    max_rows: usize,
    max_bytes: usize,
}

impl KeyQuery<'_> {
    /// Appends an answer for each key. If the database refuses a key, the keys are halved until that key stands alone.
    fn ask(
        &self,
        database: &mut dyn Database,
        keys: &[Vec<Value<'_>>],
        answers: &mut KeyResults,
    ) -> SqlResult<()> {
        if answers.bytes > self.max_bytes {
            return Ok(());
        }
        let (sql, parameters) = self.statement(database, keys);
        let mut found = vec![Vec::new(); keys.len()];
        let asked = database.query(&sql, &parameters, &mut |row| {
            let number = row.first().and_then(|number| number.borrowed().into_text().parse::<usize>().ok());
            if let Some(rows) =
                number.and_then(|number| found.get_mut(number)).filter(|rows| rows.len() < self.max_rows)
                && answers.bytes <= self.max_bytes
            {
                answers.bytes += row_bytes(row);
                rows.push(owned(&row[1..]));
            }
            true
        });
        match asked {
            Ok(()) => answers.by_key.extend(found.into_iter().map(Ok)),
            Err(SqlError::Refused(fault, _)) if keys.len() == 1 => answers.by_key.push(Err(fault)),
            Err(SqlError::Refused(..)) => {
                keys.chunks(keys.len().div_ceil(2)).try_for_each(|half| self.ask(database, half, answers))?
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The relation as a derived table, whose parameters are numbered after `before` others.
    fn source(&self, database: &dyn Database, before: usize) -> String {
        match self.relation {
            Relation::Query(query) => database.dialect().derived_table(&query.render(database, before)),
            Relation::Table(_) => format!("({})", self.described.select),
        }
    }

    fn key_rows(&self, database: &dyn Database, rows: usize) -> Option<KeyRows> {
        let columns: Vec<_> = self.described.keys.iter().collect();
        if columns.is_empty() {
            return None;
        }
        database.dialect().key_rows(database, &self.source(database, 0), &columns, rows)
    }

    /// Each row of the result is a key's number, then the fetched columns.
    fn statement<'v>(&self, database: &dyn Database, keys: &[Vec<Value<'v>>]) -> (String, Vec<Value<'v>>) {
        let fetched: String = self
            .described
            .fetched
            .iter()
            .map(|(_, column)| format!(", t.{}", database.quote(&column.name)))
            .collect();
        let equal = |other: &dyn Fn(usize, &ColumnSchema) -> String| {
            let columns = self.described.keys.iter().enumerate();
            let equal = columns.map(|(index, column)| {
                format!("t.{} = {}", database.quote(&column.name), other(index, column))
            });
            equal.collect::<Vec<_>>().join(" AND ")
        };
        let (constants, mut parameters) = (self.relation.constants(), Vec::new());
        let Some(KeyRows { sql, mentions_source }) = self.key_rows(database, keys.len()) else {
            let branch = |(number, key): (usize, &Vec<Value<'v>>)| {
                let source = self.source(database, parameters.len());
                // If a query picks its own rows, its parameters are the key, and are bound below.
                if !self.described.keys.is_empty() {
                    parameters.extend(constants.iter().flatten().cloned());
                }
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
        if mentions_source {
            parameters.extend(constants.iter().cloned());
        }
        parameters.extend(keys.concat());
        let source = self.source(database, parameters.len());
        let on = equal(&|index, _| format!("k.column{}", index + 2));
        parameters.extend(constants);
        let join = database.dialect().join_by_key(&source, &on, self.described.is_indexed);
        (format!("SELECT k.column1{fetched} FROM {sql} k {join}"), parameters)
    }
}

/// For the golden files: a lookup of two keys, by the table's first two columns.
#[cfg(test)]
#[cfg(feature = "sqlserver")]
pub(super) fn example(
    database: &mut dyn Database,
    table: &pipeline_table::schema::TableSchema,
) -> SqlResult<()> {
    let described = LookupColumns {
        select: super::core::select_all(database, table),
        is_indexed: true,
        keys: table.columns[..2].to_vec(),
        fetched: vec![(Fetched::default(), table.columns[2].clone())],
    };
    let key_query = KeyQuery {
        described: &described,
        relation: &Relation::Table(table.name.clone()),
        max_rows: 1,
        max_bytes: usize::MAX,
    };
    key_query.ask(database, &vec![vec![1.into(), "EU".into()]; 2], &mut KeyResults::default())
}
