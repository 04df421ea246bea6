//! The values that a list of fields picks from each record, the same however records are batched or ordered.

use std::sync::Arc;

use pipeline_api::{Batch, Distribution, FieldList, Output, Result};
use pipeline_data::{Column, ColumnBuilder, FieldPath, Masking, Tag, Value, wildcard_match};

/// Each column, and whether a wildcard picked it.
pub(crate) struct Key(Vec<(Column, bool)>);

impl Key {
    pub(crate) fn of(fields: &FieldList, batch: &Batch, output: &mut Output) -> Result<Self> {
        fields.resolve(batch, output)?;
        let mut columns = Vec::new();
        for path in fields.paths() {
            if !path.name().contains('*') {
                columns.push((gather(batch, path), false));
                continue;
            }
            let mut names: Vec<&str> =
                batch.field_names().filter(|name| wildcard_match(path.name(), name)).collect();
            names.sort_by_cached_key(|name| name.to_lowercase());
            columns.extend(names.into_iter().map(|name| (gather(batch, &path.under(name)), true)));
        }
        Ok(Self(columns))
    }

    /// For a stage that compares these fields. If one is missing, the stage itself will say so.
    pub(crate) fn distribution(fields: &FieldList) -> Distribution {
        let fields = fields.clone();
        Distribution::ByKey(Arc::new(move |_, batch| {
            let key = Self::of(&fields, batch, &mut Output::default());
            Ok(key.into_iter().flat_map(|key| key.0).map(|(column, _)| column).collect())
        }))
    }

    /// The same for one that compares single fields, given for each of its sides.
    pub(crate) fn distribution_by(sides: Vec<Vec<FieldPath>>) -> Distribution {
        Distribution::ByKey(Arc::new(move |side, batch| {
            Ok(sides[side].iter().flat_map(|path| batch.field(path)).collect())
        }))
    }

    /// A named field that the record lacks counts as null. A wildcard picks only what the record has.
    /// Each value comes with its place among [`Self::names`], and with its name if a wildcard picked it.
    pub(crate) fn present(&self, row: usize) -> impl Iterator<Item = (usize, Option<&str>, Value<'_>)> {
        let present = self
            .0
            .iter()
            .enumerate()
            .filter(move |(_, (column, is_wild))| !(*is_wild && column.is_absent(row)));
        present.map(move |(index, (column, is_wild))| {
            (index, is_wild.then_some(&*column.name), column.cells().get(row))
        })
    }

    pub(crate) fn values(&self, row: usize) -> Vec<(Option<&str>, Value<'_>)> {
        self.present(row).map(|(_, name, value)| (name, value)).collect()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(column, _)| &*column.name)
    }

    /// For a value that is computed from the key alone.
    pub(crate) fn masking(&self) -> Option<Masking> {
        Masking::of_result(&self.0.iter().map(|(column, _)| column).collect::<Vec<_>>(), false)
    }

    pub(crate) fn tag(&self) -> Option<Tag> {
        Tag::union(self.0.iter().flat_map(|(column, _)| &column.tag))
    }
}

/// What a nested path with wildcards matches in a record is one list.
fn gather(batch: &Batch, path: &FieldPath) -> Column {
    let Some(top) = path.column(&batch.columns) else { return Column::lacking("", batch.len()) };
    if !path.is_nested() {
        return top.clone();
    }
    let matches = |row| {
        let mut found: Vec<Value<'_>> =
            path.matches_in(&top.cells().get(row)).into_iter().map(|(_, value)| value.clone()).collect();
        if path.has_wildcards() { Value::List(found) } else { found.pop().unwrap_or_default() }
    };
    top.with_values(ColumnBuilder::collect(None, (0..batch.len()).map(matches)))
}
