//! Asks a finder about each batch's keys, and sets the fetched fields.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use indexmap::IndexMap;
use pipeline_api::{Batch, Output, Processor, ProcessorProperties, Reason, Rejects, Result};
use pipeline_data::{Cells, Column, ColumnBuilder, Fault, FieldPath, Tag, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::cache::Cache;
use crate::finder::{Answer, Fetched, Finder, no_rows};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum OnMissing {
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
pub(super) enum OnMultiple {
    /// It is a bad record.
    #[default]
    Error,
    /// It takes the first row that the database returns.
    First,
    /// It becomes a record for each row.
    Split,
}

/// A record that goes on: its row in the input, and the fetched values of the row that it matched, if any.
type Pick<'a> = (usize, Option<&'a [Value<'static>]>);

pub(super) struct Lookup {
    pub finder: Box<dyn Finder>,
    /// The fields that make the key.
    pub matches: Vec<FieldPath>,
    /// No setting names the fields to fetch, so every column is fetched.
    pub fetches_all: bool,
    pub found: Option<String>,
    pub on_missing: OnMissing,
    pub on_multiple: OnMultiple,
    pub cache: Option<Cache>,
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
        let mut answers = vec![no_rows(); rows];
        // The rows of each key that the cache lacks.
        let mut unknown = IndexMap::<Vec<u8>, Vec<usize>>::new();
        // A null key matches nothing, except in a query that picks its rows itself.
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
            if let Some(cache) = &mut self.cache {
                cache.put(&key, &answer);
            }
        }
        Ok(answers)
    }

    /// Applies `on_missing` and `on_multiple` to each record's answer. Returns the records that go on.
    fn pick<'a>(
        &self,
        input: &Batch,
        keys: &[Column],
        answers: &'a [Answer],
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Vec<Pick<'a>> {
        let mut picks = Vec::new();
        let field = self.matches.first().map(FieldPath::to_string);
        for (row, answer) in answers.iter().enumerate() {
            // In a change that lacks a key's field, the key is unknown and not missing.
            if input.source.is_changes && keys.iter().any(|key| key.is_absent(row)) {
                picks.push((row, None));
                continue;
            }
            if rejects.contains(row) {
                continue;
            }
            let mut reject =
                |code, cause| rejects.add(row, Reason::new(Fault::new(code, cause), field.as_deref()));
            match (answer.as_deref(), self.on_missing, self.on_multiple) {
                (Err(fault), ..) => reject(fault.code(), fault.cause()),
                (Ok([]), OnMissing::Error, _) => reject("no_match", "no row matches"),
                (Ok([]), OnMissing::Discard, _) => output.filtered(1),
                (Ok([]), OnMissing::Keep, _) => picks.push((row, None)),
                (Ok([found]), ..) | (Ok([found, ..]), _, OnMultiple::First) => {
                    picks.push((row, Some(&found[..])))
                }
                (Ok(_), _, OnMultiple::Error) => {
                    reject("many_matches", "several rows match; set `on_multiple` to first or split")
                }
                (Ok(rows), _, OnMultiple::Split) => {
                    output.created(rows.len() - 1);
                    picks.extend(rows.iter().map(|found| (row, Some(&found[..]))));
                }
            }
        }
        picks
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
        let picks = self.pick(&input, &keys, &answers, &mut rejects, output);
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
            // A record that matched nothing keeps the value that it had.
            let old =
                result.field(&FieldPath::named(&field)).unwrap_or_else(|_| Column::lacking("", result.len()));
            let value = |(row, (_, found)): (usize, &Pick<'_>)| {
                found.map_or_else(|| old.cells().get(row).into_owned(), |found| found[index].clone())
            };
            let values = ColumnBuilder::collect(kind, picks.iter().enumerate().map(value));
            let absent =
                BooleanBuffer::collect_bool(picks.len(), |row| picks[row].1.is_none() && old.is_absent(row));
            // The policy's rule covers only the fetched values, and not sensitive values that the field had before.
            let declared = if old.tag.is_none() { declared } else { None };
            let tag = Tag::union(tag.or_else(|| keys[key?].tag.clone()).iter().chain(&old.tag));
            // A column that merely has the name of a masked field would put real values back in that field.
            let undoes_a_mask = self.fetches_all && old.masking.is_some();
            let tag = tag.or_else(|| undoes_a_mask.then(|| Tag::from(field.as_str())));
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
