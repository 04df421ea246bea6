//! The values by which records are compared or hashed. They do not depend on how records are batched, or on the order
//! of a batch's columns.

use std::sync::Arc;

use pipeline_api::{Batch, Distribution, FieldList, Output, Result};
use pipeline_data::{Column, ColumnBuilder, FieldPath, Masking, Tag, Value, wildcard_match};

/// The columns that a list of fields selects from a batch, each with whether a wildcard selected it.
pub(crate) struct KeyColumns(Vec<(Column, bool)>);

impl KeyColumns {
    pub(crate) fn of(fields: &FieldList, batch: &Batch, output: &mut Output) -> Result<Self> {
        fields.resolve(batch, output)?;
        let mut columns = Vec::new();
        for path in fields.paths() {
            if !path.name().contains('*') {
                columns.push((column_at(batch, path), false));
                continue;
            }
            let mut names: Vec<&str> =
                batch.field_names().filter(|name| wildcard_match(path.name(), name)).collect();
            names.sort_by_cached_key(|name| name.to_lowercase());
            columns.extend(names.into_iter().map(|name| (column_at(batch, &path.under(name)), true)));
        }
        Ok(Self(columns))
    }

    /// The distribution of a stage that compares these fields. A missing field is ignored here, since the stage reports
    /// it.
    pub(crate) fn distribution(fields: &FieldList) -> Distribution {
        let fields = fields.clone();
        Distribution::ByKey(Arc::new(move |_, batch| {
            let key = Self::of(&fields, batch, &mut Output::default());
            Ok(key.into_iter().flat_map(|key| key.0).map(|(column, _)| column).collect())
        }))
    }

    /// The distribution of a stage that compares fields without wildcards. `sides` has the fields of each input side.
    pub(crate) fn distribution_by(sides: Vec<Vec<FieldPath>>) -> Distribution {
        Distribution::ByKey(Arc::new(move |side, batch| {
            Ok(sides[side].iter().flat_map(|path| batch.field(path)).collect())
        }))
    }

    /// One row's values. A named field that the record lacks counts as null, and a wildcard selects only the fields
    /// that the record has. Each value comes with its index in [`Self::names`], and with its name if a wildcard
    /// selected it.
    pub(crate) fn present(&self, row: usize) -> impl Iterator<Item = (usize, Option<&str>, Value<'_>)> {
        let present = self
            .0
            .iter()
            .enumerate()
            .filter(move |(_, (column, is_wildcard))| !(*is_wildcard && column.is_absent(row)));
        present.map(move |(index, (column, is_wildcard))| {
            (index, is_wildcard.then_some(&*column.name), column.cells().get(row))
        })
    }

    pub(crate) fn values(&self, row: usize) -> Vec<(Option<&str>, Value<'_>)> {
        self.present(row).map(|(_, name, value)| (name, value)).collect()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(column, _)| &*column.name)
    }

    /// The masking that a value inherits if it is computed from these columns alone.
    pub(crate) fn masking(&self) -> Option<Masking> {
        Masking::inherited(&self.0.iter().map(|(column, _)| column).collect::<Vec<_>>(), false)
    }

    pub(crate) fn tag(&self) -> Option<Tag> {
        Tag::union(self.0.iter().flat_map(|(column, _)| &column.tag))
    }
}

/// The values at a path, as a column. If a nested path has wildcards, all its matches in a record form one list.
fn column_at(batch: &Batch, path: &FieldPath) -> Column {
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
