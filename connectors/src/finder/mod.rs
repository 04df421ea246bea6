//! What a lookup asks of the source of its rows. A connector that can serve lookups implements [`Finder`].

mod times;
mod versions;

use std::sync::Arc;

use pipeline_api::{Batch, Egress, Output, Rejects, Result, RunError};
use pipeline_data::{
    Classification, Column, Conversion, Fault, FieldPath, Notation, Tag, Type, Value, did_you_mean,
    nearest_typo, resolve,
};

use self::versions::Timeline;
pub(crate) use self::versions::Validity;
use crate::tagging::{classify::PolicySubject, sensitive::Sensitive};

pub(crate) const MAX_ANSWER_BYTES: usize = 32 << 20;

/// The rows that a key matches, or the fault that makes the key's record a bad record.
pub(crate) type Answer = Arc<Result<Matches, Fault>>;

#[derive(Default)]
pub(crate) struct Matches {
    /// The fetched values of each row.
    pub rows: Vec<Vec<Value<'static>>>,
    /// When each row holds, if the rows are versions.
    pub timeline: Timeline,
}

pub(crate) fn row_bytes(row: &[Value<'_>]) -> usize {
    row.iter().map(Value::byte_size).sum()
}

pub(crate) fn no_rows() -> Answer {
    Arc::new(Ok(Matches::default()))
}

/// For each batch the lookup calls `bind`, and then `ask` with the distinct keys that its cache lacks. A finder changes
/// nothing outside, so after a crash it is simply asked again.
pub(crate) trait Finder: Send {
    /// Called before the first batch, to make the finder of another worker.
    fn fork(&self) -> Box<dyn Finder>;

    /// The table that the finder reads, named as a destination would name it. Called while the pipeline is planned.
    fn table(&self) -> Option<String> {
        None
    }

    /// What the finder sends out of the process when these fields are the keys. `None` if it holds its rows in memory.
    /// Called while the pipeline is planned.
    fn egress(&self, keys: &[FieldPath]) -> Option<Egress>;

    /// See [`pipeline_api::Origin::unmet_prerequisites`].
    fn unmet_prerequisites(&self) -> Result<Vec<pipeline_api::Prerequisite>> {
        Ok(Vec::new())
    }

    /// Converts a batch's `keys` to the types that `ask` needs, and rejects the records whose keys do not fit.
    /// Returns the fields that each row of an answer will hold.
    fn bind(
        &mut self,
        batch: &Batch,
        keys: &mut Vec<Column>,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Fetched>>;

    /// Returns an answer for each key, in order. There may be no keys. It returns `None` instead of fetching more than
    /// [`MAX_ANSWER_BYTES`] for several keys, and is then asked for fewer.
    fn ask(&mut self, keys: &[Vec<Value<'_>>]) -> Result<Option<Vec<Answer>>>;
}

/// What the lookup's settings ask for, whatever the source.
#[derive(Clone)]
pub(crate) struct Request {
    /// The columns that the keys must equal.
    pub matches: Vec<String>,
    /// Each field to set, with the column to set it from.
    pub fetch: Vec<(String, String)>,
    /// Every column that is not a key is fetched, under its own name.
    pub fetches_all: bool,
    pub sensitive: Sensitive,
    /// Of the rows that one key matches, this many are kept.
    pub max_rows: usize,
    /// Set if a key's rows are its versions.
    pub validity: Option<Arc<Validity>>,
}

/// A field that the lookup sets.
#[derive(Clone, Default)]
pub(crate) struct Fetched {
    pub field: String,
    /// The index of the source's column.
    pub column: usize,
    pub kind: Option<Type>,
    pub notation: Notation,
    pub tag: Option<Tag>,
    pub declared: Option<Arc<Classification>>,
    /// If the column is one of the keys, its index among them. The value then equals the record's own, and is as sensitive.
    pub key: Option<usize>,
    /// The column says when a version holds, and sets no field. Such columns come last.
    pub is_bound: bool,
}

impl Request {
    /// Makes the answer for a key. Each row has a value for each column that [`Self::locate`] says to fetch.
    pub(crate) fn answer(&self, mut rows: Vec<Vec<Value<'static>>>) -> Answer {
        let timeline = self.validity.as_ref().map(|validity| validity.timeline(&mut rows)).transpose();
        Arc::new(timeline.map(|timeline| Matches { rows, timeline: timeline.unwrap_or_default() }))
    }

    /// The columns that say when a version holds.
    pub(crate) fn bounds(&self) -> impl Iterator<Item = &String> {
        self.validity.iter().flat_map(|validity| &validity.columns)
    }

    /// Finds the key columns, and those to fetch, among the columns of `source`.
    pub(crate) fn locate(
        &self,
        columns: &[&str],
        source: &str,
        table: Option<&str>,
        policy_subject: &PolicySubject,
    ) -> Result<(Vec<usize>, Vec<Fetched>)> {
        let names = || columns.iter().copied();
        let find = |name: &String| {
            resolve(name, names()).ok_or_else(|| {
                // Only a table's columns are listed: the columns of a file that has lost its header would be values.
                let hint = match table {
                    Some(_) => did_you_mean(name, names()),
                    None => did_you_mean(name, nearest_typo(name, names())),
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
        let mut by_policy: Vec<Column> =
            named.iter().map(|column| Column::lacking(column.name.clone(), 0)).collect();
        // A column that is not classified is tagged, and stops the run only if it is fetched and written.
        self.sensitive.policy.tag(policy_subject, &mut named[..columns.len()])?;
        self.sensitive.policy.tag(policy_subject, &mut by_policy)?;
        let mut fetched = Vec::new();
        for (index, (field, column)) in (columns.len()..).zip(wanted) {
            let (own, ruled) = (&named[index], &by_policy[index]);
            // Where nothing is said of the column, the policy's rule for the field's name covers it.
            let is_unknown = named[column].tag.is_none() && named[column].declared.is_none();
            let has_rule = ruled.tag.is_some() && ruled.declared.is_some();
            let classified = if is_unknown && own.tag.is_none() && has_rule { ruled } else { &named[column] };
            fetched.push(Fetched {
                field: field.to_owned(),
                column,
                tag: classified.tag.clone().or(own.tag.clone()),
                // The column's list of sensitive parts is dropped if `sensitive` declares more of the field, since the
                // list would then be incomplete.
                declared: classified.declared.clone().filter(|declared| {
                    !matches!(**declared, Classification::Parts(_))
                        || own.tag.is_none()
                        || own.tag == classified.tag
                }),
                key: keys.iter().position(|key| *key == column),
                ..Fetched::default()
            });
        }
        for bound in self.bounds() {
            fetched.push(Fetched { column: find(bound)?, is_bound: true, ..Fetched::default() });
        }
        Ok((keys, fetched))
    }
}

/// Converts a key to `kind`, if that is given, and rejects the records for which that fails.
pub(crate) fn convert_key(key: &mut Column, kind: Option<Type>, rejects: &mut Rejects) {
    if let Some(converted) = kind.map(|kind| Conversion::to(kind).column(&key.values)) {
        rejects.extend(converted.failures, Some(&key.name));
        key.values = converted.values;
    }
}
