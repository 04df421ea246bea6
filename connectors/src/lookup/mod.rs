//! Adds fields to records from the rows that they match in a database or a file.

mod cache;
mod file;
mod finder;

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, ConnectionRef, OneOrMany, Output, Processor, ProcessorProperties, Reason, Rejects,
    Result, Role, Stage, StageSettings, Verbatim, selects_input,
};
use pipeline_data::{Cells, Column, ColumnBuilder, Fault, FieldPath, Tag, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    cache::{Cache, CacheSettings},
    file::{FileFinder, FileSetting},
};
use crate::{sensitive::Sensitive, sql::Search};

pub(crate) use self::finder::{Answer, Fetched, Finder, Request, convert_key, no_rows};

/// Finds the rows that each record matches in a table, a query or a file, asking once for a whole batch.
/// It cannot see the rows that this run has yet to deliver. A null key matches nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LookupSettings {
    /// A name under `connections`, or a URL.
    connection: Option<ConnectionRef>,
    /// Instead of `connection`: a path, or a path with settings for reading it. It is held in memory, and keys are
    /// compared as text.
    #[schemars(transform = selects_input)]
    file: Option<FileSetting>,
    /// `table` or `schema.table`. One that this pipeline is about to create counts as empty.
    #[schemars(transform = selects_input)]
    table: Option<String>,
    /// A query, instead of `table`. Without `match` it picks the rows itself, as in
    /// `WHERE id = '${record:value('/id')}'`; such values are bound, never pasted.
    #[schemars(transform = selects_input)]
    query: Option<Verbatim>,
    /// Column → the field that it must equal.
    #[serde(default, rename = "match")]
    matches: IndexMap<String, String>,
    /// Field → the column to set it from. With neither this nor `found`, every other column is fetched.
    #[serde(default)]
    fetch: IndexMap<String, String>,
    /// A field to set to true or false.
    found: Option<String>,
    /// The fetched columns that hold personal data.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// What becomes of a record that matches no row. The default is `keep`.
    #[serde(default)]
    on_missing: OnMissing,
    /// What becomes of one that matches several, if anything is fetched. The default is `error`.
    #[serde(default)]
    on_multiple: OnMultiple,
    /// Remembers answers, misses included, instead of asking again.
    cache: Option<CacheSettings>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OnMissing {
    /// It goes on, with nothing fetched.
    #[default]
    Keep,
    /// It is dropped, and counted as filtered.
    Discard,
    /// It is a bad record.
    Error,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OnMultiple {
    /// It is a bad record.
    #[default]
    Error,
    /// It takes the first row that the database returns.
    First,
    /// It becomes a record for each row.
    Split,
}

impl StageSettings for LookupSettings {
    const TYPE: &'static str = "lookup";
    const ROLE: Role = Role::Processor;
    const READS_OUTSIDE: bool = true;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("cache");
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let matches = self
            .matches
            .iter()
            .filter_map(|(column, field)| Some((column.clone(), builder.field(&["match", column], field)?)))
            .collect();
        let fetch = self
            .fetch
            .iter()
            .filter_map(|(field, column)| {
                Some((builder.field_name(&["fetch", field], field)?, column.clone()))
            })
            .collect();
        let found = self.found.and_then(|field| builder.field_name(&["found"], &field));
        let cache = self.cache.and_then(|settings| settings.build(builder));
        let (columns, matches): (Vec<String>, Vec<FieldPath>) = matches;
        let fetches_all = self.fetch.is_empty() && found.is_none();
        let most_rows = match self.on_multiple {
            _ if self.fetch.is_empty() && !fetches_all => 1,
            OnMultiple::Split => usize::MAX,
            _ => 2,
        };
        let request = Request { matches: columns, fetch, fetches_all, sensitive, most_rows };
        let finder: Box<dyn Finder> = match (self.connection, self.file) {
            (Some(connection), None) => {
                let table = self
                    .table
                    .as_deref()
                    .and_then(|name| name.rsplit('.').next())
                    .unwrap_or(builder.stage_name());
                let given = FileFinder::given(builder.given().unwrap_or_default(), table, request.clone());
                let search = Search::build(&connection, self.table, self.query, request, builder)?;
                if builder.is_case() { Box::new(given) } else { Box::new(search) }
            }
            (None, Some(file)) if self.table.is_none() && self.query.is_none() => {
                Box::new(FileFinder::build(file, request, builder)?)
            }
            _ => {
                return builder.error(&[], "give either `connection` with a `table` or a `query`, or `file`");
            }
        };
        Some(Stage::Processor(Box::new(Lookup {
            finder,
            matches,
            found,
            on_missing: self.on_missing,
            on_multiple: self.on_multiple,
            cache,
        })))
    }
}

struct Lookup {
    finder: Box<dyn Finder>,
    matches: Vec<FieldPath>,
    found: Option<String>,
    on_missing: OnMissing,
    on_multiple: OnMultiple,
    cache: Option<Cache>,
}

impl Lookup {
    /// An answer for each row of `keys`. Each distinct key is asked once, unless the cache knows it.
    fn answers(
        &mut self,
        keys: &[Column],
        rows: usize,
        rejects: &Rejects,
        output: &mut Output,
    ) -> Result<Vec<Answer>> {
        let cells: Vec<Cells<'_>> = keys.iter().map(Column::cells).collect();
        let (mut answers, mut unknown) = (vec![no_rows(); rows], IndexMap::<Vec<u8>, Vec<usize>>::new());
        let is_askable = |row: &usize| {
            !rejects.contains(*row)
                && (self.matches.is_empty() || !cells.iter().any(|cells| cells.is_null(*row)))
        };
        for row in (0..rows).filter(is_askable) {
            let mut key = Vec::new();
            cells.iter().for_each(|cells| cells.get(row).encode(&mut key));
            match self.cache.as_mut().and_then(|cache| cache.get(&key)) {
                Some(answer) => answers[row] = answer,
                None => unknown.entry(key).or_default().push(row),
            }
        }
        let asked: Vec<Vec<Value<'_>>> =
            unknown.values().map(|rows| cells.iter().map(|cells| cells.get(rows[0])).collect()).collect();
        output.note("keys asked", asked.len());
        for ((key, rows), answer) in unknown.into_iter().zip(self.finder.ask(&asked)?) {
            rows.into_iter().for_each(|row| answers[row] = answer.clone());
            self.cache.iter_mut().for_each(|cache| cache.put(&key, &answer));
        }
        Ok(answers)
    }
}

impl Processor for Lookup {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(Self {
            finder: self.finder.fork(),
            matches: self.matches.clone(),
            found: self.found.clone(),
            cache: self.cache.clone(),
            ..*self
        }))
    }

    fn properties(&self) -> ProcessorProperties {
        ProcessorProperties {
            reads: self.finder.table(),
            egress: self.finder.egress(&self.matches),
            ..ProcessorProperties::default()
        }
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        let mut keys: Vec<Column> =
            self.matches.iter().map(|field| output.field(&input, field)).collect::<Result<_>>()?;
        let fetched = self.finder.bind(&input, &mut keys, &mut rejects, output)?;
        let answers = self.answers(&keys, input.len(), &rejects, output)?;

        // For each record that goes on: its row in the input, and what it matched.
        let mut picks: Vec<(usize, Option<&[Value<'static>]>)> = Vec::new();
        let field = self.matches.first().map(FieldPath::to_string);
        for (row, answer) in answers.iter().enumerate() {
            let mut reject =
                |code, cause| rejects.add(row, Reason::new(Fault::new(code, cause), field.as_deref()));
            match (&**answer, self.on_missing, self.on_multiple) {
                _ if input.source.is_changes && keys.iter().any(|key| key.is_absent(row)) => {
                    picks.push((row, None))
                }
                (Err(fault), ..) => reject(fault.code(), fault.cause()),
                (Ok(rows), OnMissing::Error, _) if rows.is_empty() => reject("no_match", "no row matches"),
                (Ok(rows), _, OnMultiple::Error) if rows.len() > 1 => {
                    reject("many_matches", "several rows match; set `on_multiple` to first or split")
                }
                _ if rejects.contains(row) => {}
                (Ok(rows), OnMissing::Discard, _) if rows.is_empty() => output.filtered(1),
                (Ok(rows), _, OnMultiple::Split) if rows.len() > 1 => {
                    output.created(rows.len() - 1);
                    picks.extend(rows.iter().map(|found| (row, Some(&found[..]))));
                }
                (Ok(rows), ..) => picks.push((row, rows.first().map(|found| &found[..]))),
            }
        }
        output.note(
            "found",
            answers.iter().filter(|answer| matches!(&***answer, Ok(rows) if !rows.is_empty())).count(),
        );

        let is_unchanged = picks.iter().map(|(row, _)| *row).eq(0..input.len());
        let mut result =
            if is_unchanged { input.clone() } else { input.take(picks.iter().map(|(row, _)| *row))? };
        for (index, Fetched { field, kind, notation, tag, declared, key, .. }) in
            fetched.into_iter().enumerate()
        {
            let old =
                result.field(&FieldPath::named(&field)).unwrap_or_else(|_| Column::lacking("", result.len()));
            let value = |(row, (_, found)): (usize, &(usize, Option<&'_ [Value<'static>]>))| {
                found.map_or_else(|| old.cells().get(row).into_owned(), |found| found[index].clone())
            };
            let values = ColumnBuilder::collect(kind, picks.iter().enumerate().map(value));
            let absent =
                BooleanBuffer::collect_bool(picks.len(), |row| picks[row].1.is_none() && old.is_absent(row));
            // The policy's rule is for this column's values alone.
            let declared = declared.filter(|_| old.tag.is_none());
            let tag = Tag::union(tag.or_else(|| keys[key?].tag.clone()).iter().chain(&old.tag));
            let column =
                Column::new(field, values).with_fingerprints_of(old.masking.as_ref()).with_absent(absent);
            result.set(Column { tag, declared, notation, ..column });
        }
        if let Some(field) = &self.found {
            let flags = arrow_array::BooleanArray::new(
                picks.iter().map(|(_, found)| found.is_some()).collect(),
                None,
            );
            result.set(Column::new(field.as_str(), Arc::new(flags)));
        }
        output.emit(result);
        output.reject(&input, rejects);
        Ok(())
    }
}
