//! The guards of a `replace` that has a `scope`: whether a run may replace its slice, and how much that may lose.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_api::{Result, RunError};
use serde::{Deserialize, Serialize};

use super::{loss::InputTotals, provenance::Provenance};
use crate::{
    schema::TableName,
    scope::{FileInput, FilesRead, Scope},
    strategy::Strategy,
};

/// How much of a slice's input a run reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    /// All that the origins have.
    #[default]
    Everything,
    /// All that the origins have, but they take their files away, so earlier runs may have read others.
    WhatIsLeft,
    /// The files that are new or have changed.
    NewFiles,
    /// Only some rejects, in a replay.
    Rejects,
}

/// A run's input for one slice.
#[derive(Clone, Copy)]
pub struct SliceInput<'a> {
    pub scope: &'a Scope,
    pub reading: Reading,
    pub files: &'a FilesRead,
}

impl SliceInput<'_> {
    fn files_with_records(&self) -> impl Iterator<Item = &String> {
        self.files.iter().filter(|(_, input)| **input >= FileInput::Records).map(|(name, _)| name)
    }

    /// Whether the run has read the file from its top, so that its records stand for all of its rows.
    pub fn has_whole(&self, file: &str) -> bool {
        self.files.get(file).is_some_and(|input| *input != FileInput::Appended)
    }

    /// Whether the input replaces the slice's rows, or is added to them. Under a condition alone no row says which file
    /// it came from, so `provenance` must show that the run has read all those files, or none.
    /// `is_continued` says that earlier runs may have loaded input which this one leaves out.
    pub fn replaces<E: From<RunError>>(
        &self,
        table: &TableName,
        provenance: Option<&Provenance>,
        is_continued: bool,
        has_rows: impl FnOnce() -> Result<bool, E>,
    ) -> Result<bool, E> {
        if self.reading == Reading::Rejects {
            return Ok(false);
        } else if self.reading == Reading::Everything || self.scope.file.is_some() {
            return Ok(true);
        }
        let earlier = provenance.and_then(|provenance| provenance.slices.get(&self.scope.id()));
        let (again, unread): (Vec<&String>, Vec<&String>) =
            earlier.into_iter().flatten().partition(|name| self.has_whole(name));
        let is_new_files = self.reading == Reading::NewFiles;
        if again.is_empty() && self.files_with_records().next().is_none() {
            return Ok(false);
        }
        let is_unknown = is_new_files && is_continued && earlier.is_none();
        if (unread.is_empty() && !is_unknown) || !has_rows()? {
            return Ok(true);
        }
        let cause = match unread.first() {
            Some(_) if is_new_files && again.is_empty() => return Ok(false),
            Some(file) => format!("from {file}, which this run has not read"),
            None => "from files that this run may not have read".to_owned(),
        };
        let message = format!("the `scope` of {table} has rows {cause}, so replacing it would lose them");
        Err(RunError::new(message)
            .advise(
                "nothing was written; put all of the scope's files in place, archived ones too, and run with --restart --full. \
                 A `scope` that also has `file` reloads each file alone",
            )
            .into())
    }

    /// Records which files the slice's rows come from, once the input is written.
    pub fn note_in(&self, provenance: &mut Provenance, has_replaced: bool) {
        if self.scope.file.is_some() {
            return;
        }
        let (id, files) = (self.scope.id(), self.files_with_records().cloned());
        let known = provenance.slices.remove(&id);
        let all: Option<BTreeSet<String>> = if has_replaced {
            Some(files.collect())
        } else {
            known.map(|known| known.into_iter().chain(files).collect())
        };
        provenance.slices.extend(all.filter(|all| !all.is_empty()).map(|all| (id, all)));
    }

    /// Applies [`Strategy::check_loss`] to each file's rows, or to the whole slice if the scope has no `file`. The counts
    /// are by file, and under the empty name in that case.
    pub fn check_loss(
        &self,
        strategy: &Strategy,
        table: &TableName,
        totals: InputTotals,
        [before, after]: [&BTreeMap<String, u64>; 2],
    ) -> Result<()> {
        let allows_empty = strategy.loss_limits().is_some_and(|limits| limits.allow_empty);
        for (name, &rows) in before {
            let kept = after.get(name).copied().unwrap_or(0);
            let lost = rows.saturating_sub(kept);
            let Some(input) = self.scope.file.as_ref().and(self.files.get(name)) else {
                strategy.check_loss(&format!("the `scope` of {table}"), totals, rows, lost)?;
                continue;
            };
            if kept == 0 && *input == FileInput::Records {
                let message =
                    format!("every record of {name} was rejected, so {table} has been left as it was");
                return Err(RunError::new(message).advise(
                    "correct the input; `pipeline validate --connect` shows why its records don't fit",
                ));
            }
            // A file whose records were all filtered out has arrived whole, so only `max_delete` protects its rows.
            let is_filtered = *input == FileInput::Filtered && totals.rejected == 0 && !allows_empty;
            let own = InputTotals {
                records: kept.max(is_filtered.into()),
                empty_files: 0,
                is_empty_table: false,
                ..totals
            };
            strategy.check_loss(&format!("{table} from {name}"), own, rows, lost)?;
        }
        Ok(())
    }
}
