//! An update that a filter or a selector turns away may be that of a row which has passed before. It goes on as a
//! *retraction*, a delete of its key, so that the row does not stay behind in a replica.

use std::{collections::HashSet, sync::Arc};

use arrow_array::BooleanArray;
use arrow_buffer::BooleanBuffer;
use pipeline_data::{Column, ColumnBuilder, Type, Value};
use pipeline_expression::Records;

use super::Batch;
use crate::Result;

/// The attribute that marks a retraction. No pipeline can name it.
const RETRACTION: &str = "\0retraction";
const OPERATION: &str = "operation";

impl Batch {
    /// The attribute in which a change log gives one number to the delete and the update that together change a key.
    pub const KEY_CHANGE: &str = "key_change";

    /// Whether the last record is such a delete. A destination sees the pair only within one batch.
    pub fn ends_inside_key_change(&self) -> bool {
        self.source.is_changes
            && self.len().checked_sub(1).is_some_and(|last| {
                !self.attribute(Self::KEY_CHANGE, last).0.is_null()
                    && self.attribute(OPERATION, last).0.as_str() == Some("delete")
            })
    }

    /// The `kept` rows, and a retraction in the place of each update among the rows that are `turned_away`.
    pub fn filter_and_retract(&self, kept: &BooleanBuffer, turned_away: &BooleanBuffer) -> Result<Self> {
        if !(self.source.has_offsets || (self.source.is_changes && self.source.replica_step.is_some())) {
            return self.filter(kept);
        }
        let operation = |row| self.attribute(OPERATION, row).0;
        let retracted = BooleanBuffer::collect_bool(self.len(), |row| {
            turned_away.value(row) && matches!(operation(row).as_str(), Some("update" | "upsert"))
        });
        if retracted.count_set_bits() == 0 {
            return self.filter(kept);
        }
        // Later stages are spared the values that were turned away, unless the key can no longer be told from them.
        let key = self.source.layout.as_ref().map_or(&[][..], |layout| &layout.key);
        let has_key = !key.is_empty() && key.iter().all(|name| self.field_names().any(|field| field == name));
        let stripped = |column: &Column| {
            let stays = !has_key || key.iter().any(|name| **name == *column.name);
            if stays { column.clone() } else { column.without(&retracted) }
        };
        let mut result = self.with_columns(self.columns.iter().map(stripped).collect());
        let operations =
            (0..self.len()).map(|row| if retracted.value(row) { "delete".into() } else { operation(row) });
        result.set_attribute(Column::new(OPERATION, ColumnBuilder::collect(Some(Type::String), operations)));
        let all = self.retractions().map_or_else(|| retracted.clone(), |earlier| &earlier | &retracted);
        result.set_attribute(Column::new(RETRACTION, Arc::new(BooleanArray::new(all, None))));
        result.filter(&(kept | &retracted))
    }

    /// Which rows are retractions. `None` if none can be.
    pub fn retractions(&self) -> Option<BooleanBuffer> {
        let marks = self.attributes.iter().find(|column| *column.name == *RETRACTION)?.cells();
        Some(BooleanBuffer::collect_bool(self.len(), |row| marks.get(row) == Value::Boolean(true)))
    }

    /// Drops the retractions that a destination must not get: all of them unless it `is_mirror`, and those whose
    /// update has reached it by another lane.
    pub fn without_needless_retractions(self, is_mirror: impl FnOnce() -> bool) -> Result<Self> {
        let Some(retractions) = self.retractions() else { return Ok(self) };
        let (others, is_mirror) = (!&retractions, is_mirror());
        let arrived: HashSet<u64> = others.set_indices().map(|row| self.positions[row]).collect();
        let mut kept = self.filter(&BooleanBuffer::collect_bool(self.len(), |row| {
            others.value(row) || (is_mirror && !arrived.contains(&self.positions[row]))
        }))?;
        kept.attributes.retain(|column| is_mirror || *column.name != *RETRACTION);
        Ok(kept)
    }
}
