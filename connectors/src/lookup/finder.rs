//! What a lookup asks of the place that holds its rows.

use std::sync::Arc;

use pipeline_api::{Batch, Egress, Output, Rejects, Result, RunError};
use pipeline_data::{
    Column, Conversion, Declared, Fault, FieldPath, Notation, Tag, Type, Value, did_you_mean, misspelling,
    resolve,
};

use crate::{classify::Pedigree, sensitive::Sensitive};

/// The fetched values of each matching row, or why there is no telling.
pub(crate) type Answer = Arc<Result<Vec<Vec<Value<'static>>>, Fault>>;

pub(crate) fn no_rows() -> Answer {
    Arc::new(Ok(Vec::new()))
}

pub(crate) trait Finder: Send {
    fn fork(&self) -> Box<dyn Finder>;

    /// The table that it reads, named as a destination would name it.
    fn table(&self) -> Option<String> {
        None
    }

    /// What it sends out of the process when it is asked about these fields. `None` if it holds its rows in memory.
    fn egress(&self, keys: &[FieldPath]) -> Option<Egress>;

    /// Makes a batch's keys ready to be asked about, and says which fields the answers will hold.
    fn bind(
        &mut self,
        batch: &Batch,
        keys: &mut Vec<Column>,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Fetched>>;

    /// An answer for each key, in order.
    fn ask(&mut self, keys: &[Vec<Value<'_>>]) -> Result<Vec<Answer>>;
}

#[derive(Clone)]
pub(crate) struct Request {
    /// The columns that the keys must equal.
    pub matches: Vec<String>,
    /// Field, and column.
    pub fetch: Vec<(String, String)>,
    pub fetches_all: bool,
    pub sensitive: Sensitive,
    /// Of the rows that one key matches, this many are kept.
    pub most_rows: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Fetched {
    pub field: String,
    pub column: usize,
    pub kind: Option<Type>,
    pub notation: Notation,
    pub tag: Option<Tag>,
    pub declared: Option<Arc<Declared>>,
    /// Which key it is, if it is one: it is then the record's own value again, and as sensitive.
    pub key: Option<usize>,
}

impl Request {
    /// Finds the key columns, and those to fetch, among the columns of `source`.
    pub(crate) fn locate(
        &self,
        columns: &[&str],
        source: &str,
        table: Option<&str>,
        pedigree: &Pedigree,
    ) -> Result<(Vec<usize>, Vec<Fetched>)> {
        let names = || columns.iter().copied();
        let find = |name: &String| {
            resolve(name, names()).ok_or_else(|| {
                // Only a table's columns are listed: those of a file that has lost its header would be values.
                let hint = match table {
                    Some(_) => did_you_mean(name, names()),
                    None => did_you_mean(name, misspelling(name, names())),
                };
                RunError::new(format!("{source} has no column `{name}`{hint}"))
            })
        };
        let keys: Vec<usize> = self.matches.iter().map(find).collect::<Result<_>>()?;
        let mut wanted: Vec<(&str, usize)> =
            self.fetch.iter().map(|(field, column)| Ok((&**field, find(column)?))).collect::<Result<_>>()?;
        wanted.extend(names().zip(0..).filter(|(_, column)| self.fetches_all && !keys.contains(column)));

        // `sensitive` may name a column, or the field that it is fetched into.
        let mut named: Vec<Column> = names()
            .chain(wanted.iter().map(|(field, _)| *field))
            .map(|name| Column::lacking(name, 0))
            .collect();
        self.sensitive.tag(&mut named, source, table)?;
        // A column that is not classified is tagged, and stops the run only if it is fetched and written.
        self.sensitive.policy.tag(pedigree, &mut named[..columns.len()])?;
        let fetched = wanted.into_iter().zip(&named[columns.len()..]).map(|((field, column), own)| Fetched {
            field: field.to_owned(),
            column,
            kind: None,
            notation: Notation::Unknown,
            tag: named[column].tag.clone().or(own.tag.clone()),
            // The parts that were declared of the column say too little if more was declared of the field.
            declared: named[column].declared.clone().filter(|declared| {
                !matches!(**declared, Declared::Parts(_)) || own.tag.is_none() || own.tag == named[column].tag
            }),
            key: keys.iter().position(|key| *key == column),
        });
        let fetched = fetched.collect();
        Ok((keys, fetched))
    }
}

pub(crate) fn convert_key(key: &mut Column, kind: Option<Type>, rejects: &mut Rejects) {
    if let Some(converted) = kind.map(|kind| Conversion::to(kind).column(&key.values)) {
        rejects.extend(converted.failures, Some(&key.name));
        key.values = converted.values;
    }
}
