//! Asks a finder about each batch's keys, and sets the fetched fields.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use indexmap::IndexMap;
use jiff::civil::DateTime;
use pipeline_api::{
    Batch, Output, Processor, ProcessorProperties, Reason, Rejects, Result, RunError, StateEntry,
};
use pipeline_data::{Cells, Column, ColumnBuilder, Conversion, Fault, FieldPath, Tag, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{cache::Cache, valid_at::ValidAt};
use crate::finder::{Answer, Fetched, Finder, no_rows, row_bytes};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnMissing {
    /// It goes on, with nothing fetched but the `default`.
    #[default]
    Keep,
    /// It is dropped, and counted as filtered.
    Discard,
    /// It is a bad record.
    Error,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnMultiple {
    /// It is a bad record.
    #[default]
    Error,
    /// It takes the first that is returned.
    First,
    /// It becomes a record for each row.
    Split,
}

impl OnMultiple {
    /// How many rows a lookup needs for a key. One shows that the key is found, and two that it matches several.
    pub(crate) fn max_matches(self, fetches_fields: bool) -> usize {
        match self {
            _ if !fetches_fields => 1,
            Self::Split => usize::MAX,
            _ => 2,
        }
    }
}

/// What a record that goes on has matched.
#[derive(Clone, Copy)]
enum Match<'a> {
    /// The row's fetched values.
    Row(&'a [Value<'static>]),
    Nothing,
    /// The record is a change that lacks a field of the key, or its time.
    Unknown,
}

/// A record that goes on: its row in the input, and its match.
type Pick<'a> = (usize, Match<'a>);

pub(crate) struct Lookup {
    pub finder: Box<dyn Finder>,
    /// The fields that make the key.
    pub matches: Vec<FieldPath>,
    pub valid_at: Option<ValidAt>,
    /// No more of a record's matches than this can make a difference.
    pub max_matches: usize,
    /// Fetched fields, each with its value in a record that matches nothing.
    pub default_member: Vec<(String, Value<'static>)>,
    pub found: Option<String>,
    pub on_missing: OnMissing,
    pub on_multiple: OnMultiple,
    pub cache: Option<Cache>,
    /// How many records are looked up at once. It shrinks when their answers are too large, and grows again.
    pub step: usize,
}

impl Lookup {
    /// An answer for each row of `keys`. Each distinct key is asked once, unless the cache knows it. `None` if the
    /// answers would be too large.
    fn answers(
        &mut self,
        keys: &[Column],
        rows: usize,
        rejects: &Rejects,
        output: &mut Output,
    ) -> Result<Option<Vec<Answer>>> {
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
        let Some(found) = self.finder.ask(&asked)? else { return Ok(None) };
        output.note("keys asked", asked.len());
        for ((key, rows), answer) in unknown.into_iter().zip(found) {
            rows.into_iter().for_each(|row| answers[row] = answer.clone());
            if let Some(cache) = &mut self.cache {
                cache.put(&key, &answer);
            }
        }
        Ok(Some(answers))
    }

    /// Applies `valid_at`, `on_missing` and `on_multiple` to each record's answer. Returns the records that go on.
    fn pick<'a>(
        &self,
        is_unknown: impl Fn(usize) -> bool,
        times: &[Option<DateTime>],
        answers: &'a [Answer],
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Pick<'a>>> {
        let (mut picks, mut matching, mut found) = (Vec::with_capacity(answers.len()), Vec::new(), 0);
        let field = self.matches.first().map(FieldPath::to_string);
        let begun_by = |(answer, time): (&Answer, &Option<DateTime>)| match (&**answer, time) {
            (Ok(matches), Some(time)) => matches.timeline.begun_by(*time),
            _ => 0,
        };
        let begun: Vec<usize> = answers.iter().zip(times).map(begun_by).collect();
        for (row, answer) in answers.iter().enumerate() {
            if rejects.contains(row) {
                continue;
            }
            if is_unknown(row) {
                picks.push((row, Match::Unknown));
                continue;
            }
            let mut reject =
                |code, cause| rejects.add(row, Reason::new(Fault::new(code, cause), field.as_deref()));
            let matches = match &**answer {
                Ok(matches) => matches,
                Err(fault) => {
                    reject(fault.code(), fault.cause());
                    continue;
                }
            };
            matching.clear();
            match &self.valid_at {
                None => matching.extend(0..matches.rows.len()),
                Some(ValidAt { validity, .. }) => {
                    if let Some(time) = times[row] {
                        validity.find(
                            &matches.timeline,
                            time,
                            begun[row],
                            self.max_matches,
                            &mut matching,
                        )?;
                    }
                }
            }
            found += usize::from(!matching.is_empty());
            let pick = |index: &usize| (row, Match::Row(&matches.rows[*index]));
            match (&matching[..], self.on_missing, self.on_multiple) {
                ([], OnMissing::Error, _) if !matches.rows.is_empty() => {
                    reject("no_match", "no version of the key holds at the record's time")
                }
                ([], OnMissing::Error, _) => reject("no_match", "no row matches"),
                ([], OnMissing::Discard, _) => output.filtered(1),
                ([], OnMissing::Keep, _) => picks.push((row, Match::Nothing)),
                ([index], ..) | ([index, ..], _, OnMultiple::First) => picks.push(pick(index)),
                (_, _, OnMultiple::Error) if self.valid_at.is_some() => reject(
                    "many_matches",
                    "versions of the key overlap at the record's time; correct their times, or `inclusive`",
                ),
                (_, _, OnMultiple::Error) => {
                    reject("many_matches", "several rows match; set `on_multiple` to first or split")
                }
                (all, _, OnMultiple::Split) => {
                    output.created(all.len() - 1);
                    picks.extend(all.iter().map(pick));
                }
            }
        }
        output.note("found", found);
        Ok(picks)
    }

    /// Returns false, with no record passed on, if the answers for so many records would be too large.
    fn look_up(&mut self, input: &Batch, output: &mut Output) -> Result<bool> {
        let mut rejects = Rejects::default();
        let mut keys: Vec<Column> =
            self.matches.iter().map(|field| output.field(input, field)).collect::<Result<_>>()?;
        let fetched = self.finder.bind(input, &mut keys, &mut rejects, output)?;
        let time = self.valid_at.as_ref().map(|valid_at| output.field(input, &valid_at.field)).transpose()?;
        let times = (self.valid_at.as_ref().zip(time.as_ref()))
            .map_or_else(Vec::new, |(valid_at, time)| read_times(valid_at, time, &mut rejects));
        // A change may be only a moment younger than its version.
        if input.source.is_changes {
            self.cache.iter_mut().for_each(Cache::refresh);
        }
        let Some(answers) = self.answers(&keys, input.len(), &rejects, output)? else { return Ok(false) };
        let is_unknown =
            |row| input.source.is_changes && keys.iter().chain(&time).any(|key| key.is_absent(row));
        let picks = self.pick(is_unknown, &times, &answers, &mut rejects, output)?;

        // A record that is passed on once takes no more room than it has already.
        let sizes = (self.on_multiple == OnMultiple::Split).then(|| input.row_sizes());
        let size = |(row, found): &Pick<'_>| {
            let fetched = if let Match::Row(values) = found { row_bytes(values) } else { 0 };
            fetched + sizes.as_ref().map_or(0, |sizes| sizes[*row])
        };
        output.emit_in_pieces(picks.iter().map(size), |piece| {
            let picks = &picks[piece];
            let is_unchanged = picks.iter().map(|(row, _)| *row).eq(0..input.len());
            let mut result =
                if is_unchanged { input.clone() } else { input.take(picks.iter().map(|(row, _)| *row))? };
            for (index, fetched) in fetched.iter().filter(|fetched| !fetched.is_bound).enumerate() {
                result.set(self.column(index, fetched.clone(), picks, &keys, &result)?);
            }
            if let Some(field) = &self.found {
                let flags = arrow_array::BooleanArray::new(
                    picks.iter().map(|(_, found)| matches!(found, Match::Row(_))).collect(),
                    None,
                );
                result.set(Column::new(field.as_str(), Arc::new(flags)));
            }
            Ok(result)
        })?;
        output.reject(input, rejects);
        Ok(true)
    }

    /// The default member's value for a field, in the type of the field's column.
    fn default_of(&self, Fetched { field, kind, .. }: &Fetched) -> Result<Option<Value<'_>>> {
        let Some((_, value)) = self.default_member.iter().find(|(name, _)| name == field) else {
            return Ok(None);
        };
        let converted =
            kind.map_or(Ok(value.borrowed()), |kind| Conversion::to(kind).value(value.borrowed()));
        converted.map(Some).map_err(|fault| {
            RunError::new(format!(
                "the `default` of `{field}` does not fit the column that it is fetched from: {fault}"
            ))
        })
    }

    /// The new column of a field, which is at `index` in the fetched rows. `records` has a row for each pick.
    fn column(
        &self,
        index: usize,
        fetched: Fetched,
        picks: &[Pick<'_>],
        keys: &[Column],
        records: &Batch,
    ) -> Result<Column> {
        let default = self.default_of(&fetched)?;
        let Fetched { field, kind, notation, tag, declared, key, .. } = fetched;
        let old =
            records.field(&FieldPath::named(&field)).unwrap_or_else(|_| Column::lacking("", records.len()));
        let old_cells = old.cells();
        // A record that has no new value keeps the one that it had.
        let new = |row: usize| match picks[row].1 {
            Match::Row(values) => Some(&values[index]),
            Match::Nothing => default.as_ref(),
            Match::Unknown => None,
        };
        let values = (0..picks.len()).map(|row| new(row).map_or_else(|| old_cells.get(row), Value::borrowed));
        let values = ColumnBuilder::collect(kind, values);
        let absent = BooleanBuffer::collect_bool(picks.len(), |row| new(row).is_none() && old.is_absent(row));
        // The policy's rule covers only the fetched values, and not sensitive values that the field had before.
        let declared = if old.tag.is_none() { declared } else { None };
        let tag = Tag::union(tag.or_else(|| keys[key?].tag.clone()).iter().chain(&old.tag));
        // What takes the place of a masked field may be the real values. A key is only the record's own value again.
        let undoes_a_mask = old.masking.is_some() && key.is_none();
        let tag = tag.or_else(|| undoes_a_mask.then(|| Tag::from(field.as_str())));
        let column =
            Column::new(field, values).with_fingerprints_of(old.masking.as_ref()).with_absent(absent);
        Ok(Column { tag, declared, notation, ..column })
    }
}

/// Each record's time. A record whose time cannot be read is rejected.
fn read_times(valid_at: &ValidAt, column: &Column, rejects: &mut Rejects) -> Vec<Option<DateTime>> {
    let cells = column.cells();
    let time = |row| {
        let time = valid_at.validity.time_of(cells.get(row));
        time.map_err(|fault| rejects.add(row, Reason::new(fault, Some(&column.name)))).unwrap_or_default()
    };
    (0..column.values.len()).map(time).collect()
}

impl Processor for Lookup {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(Self {
            finder: self.finder.fork(),
            matches: self.matches.clone(),
            valid_at: self.valid_at.clone(),
            default_member: self.default_member.clone(),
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

    fn unmet_prerequisites(&mut self) -> Result<Vec<pipeline_api::Prerequisite>> {
        self.finder.unmet_prerequisites()
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        self.cache.iter_mut().for_each(Cache::refresh);
        Vec::new()
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let mut start = 0;
        loop {
            let rows = self.step.min(input.len() - start);
            let records = if rows == input.len() { input.clone() } else { input.slice(start, rows)? };
            if !self.look_up(&records, output)? {
                self.step = rows.div_ceil(4);
                continue;
            }
            self.step = self.step.saturating_add(self.step.div_ceil(4));
            start += rows;
            if start == input.len() {
                return Ok(());
            }
            output.end_piece()?;
        }
    }
}
