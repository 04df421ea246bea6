//! Stops the run when a mask names a nested path that the records lack, since a misspelt path would leak its values.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Column, FieldPath};

/// The nested paths that any worker has found in a record, each as its table and its text.
#[derive(Clone, Default)]
pub(super) struct SeenPaths(Arc<Mutex<HashSet<[String; 2]>>>);

impl SeenPaths {
    /// Fails unless the path has been found by the end of the first batch in which its top-level field has values.
    /// `found` counts the path's matches in this batch. A change log is exempt, since a few changes may well lack the
    /// part.
    pub(super) fn require(
        &self,
        path: &FieldPath,
        found: usize,
        field: &Column,
        batch: &Batch,
    ) -> Result<()> {
        let place = [batch.source.attribute("table").unwrap_or_default().to_owned(), path.to_string()];
        let mut seen = self.0.lock();
        if found > 0 {
            seen.insert(place);
        } else if field.filled().count_set_bits() > 0 && !batch.source.is_changes && !seen.contains(&place) {
            return Err(RunError::new(format!(
                "a mask names `{path}`, which the first records of {} don't have",
                batch.source.name
            ))
            .advise("correct the path, or end it with `?` if that part is missing at times"));
        }
        Ok(())
    }

    /// Like [`Self::require`], for a path that a rule's condition reads.
    pub(super) fn require_in_condition(&self, path: &FieldPath, batch: &Batch) -> Result<()> {
        let Some(field) = path.column(&batch.columns) else { return Ok(()) };
        let is_found = (0..batch.len()).any(|row| path.descend(field.cells().get(row)).is_some());
        self.require(path, is_found.into(), field, batch).map_err(|error| {
            RunError::new(error.message)
                .advise("correct the path in `when`, or read it with record:valueOrDefault if that part is missing at times")
        })
    }
}
