//! Resolves clashes between field names that a stage has computed.

use std::collections::HashMap;

use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Column, folded};

/// Replaces a batch's columns with columns whose names were computed, and so may clash. In a sparse batch, columns with
/// the same name in any letter case are merged if no record has both. Any other two columns of one name are an error.
pub(crate) fn with_named_fields(batch: &Batch, columns: Vec<Column>) -> Result<Batch> {
    let mut fields: Vec<Column> = Vec::new();
    let mut by_folded_name: HashMap<String, Vec<usize>> = HashMap::new();
    for column in columns {
        let alike = by_folded_name.entry(folded(&column.name)).or_default();
        let is_disjoint = |index: &&usize| {
            batch.is_sparse
                && (0..batch.len()).all(|row| column.is_absent(row) || fields[**index].is_absent(row))
        };
        if let Some(&index) = alike.iter().find(is_disjoint) {
            fields[index] = fields[index].or(&column);
        } else if alike.iter().any(|index| fields[*index].name == column.name) {
            return Err(RunError::new(format!("two fields would be named `{}`", column.name))
                .advise("remove one first, or rename it too"));
        } else {
            alike.push(fields.len());
            fields.push(column);
        }
    }
    Ok(batch.with_columns(fields))
}
