//! What follows when a stage computes field names: clashes, and new names for the fields that a batch may lack.

use std::{collections::HashMap, sync::Arc};

use pipeline_api::{Batch, Result, RunError, Source};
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

/// Renames the fields that only other tables or branches have, so that later stages may name them by their new names.
/// It holds the last source that it saw, and what it made of it.
#[derive(Clone, Default)]
pub(crate) struct LackedFields(Option<(Arc<Source>, Arc<Source>)>);

impl LackedFields {
    pub(crate) fn rename(&mut self, batch: &mut Batch, new_name: impl Fn(&str) -> Option<String>) {
        let source = &batch.source;
        if source.all_fields.is_empty() && source.branch_fields.is_empty() {
            return;
        }
        let known = self.0.take().filter(|(given, _)| Arc::ptr_eq(given, source));
        let (given, renamed) = known.unwrap_or_else(|| {
            // The old names stay, since a later stage may have a rule for them that matches nothing.
            let both = |name: &String| [Some(name.clone()), new_name(name).filter(|new| new != name)];
            let renamed = Source {
                all_fields: source.all_fields.iter().flat_map(both).flatten().collect(),
                branch_fields: source.branch_fields.iter().flat_map(both).flatten().collect(),
                ..Source::clone(source)
            };
            (source.clone(), Arc::new(renamed))
        });
        batch.source = renamed.clone();
        self.0 = Some((given, renamed));
    }
}
