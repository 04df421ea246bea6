//! Collects the records that a script produces, and builds their batch a column at a time.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashSet},
};

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use indexmap::IndexMap;
use pipeline_api::{Batch, MAX_FIELDS, Result};
use pipeline_data::{Column, ColumnBuilder, FieldPath, Tag, Value, column_type, resolve, same_name};
use pipeline_masking::is_plain_name;
use rhai::{Dynamic, EvalAltResult, ImmutableString};

use super::{analysis::Analysis, error::script_error, record::ScriptRecord, values::from_dynamic};

/// One record's new values, by name. `None` removes the field.
type Edits = Vec<(ImmutableString, Option<Value<'static>>)>;
/// For each name, the rows of the result that change and their new values, in row order.
type EditsByName = IndexMap<String, Vec<(usize, Option<Value<'static>>)>>;

/// How one output record differs from the input record that it was made from.
#[derive(Default)]
pub(super) struct RecordDiff {
    fields: Edits,
    attributes: Edits,
    /// A field has a map whose keys the script computed after it had read a sensitive field.
    has_computed_keys: bool,
}

impl RecordDiff {
    /// `produced` is a record, or a map that replaces all the record's fields. `sensitive_source` is the script's
    /// source if the script has read a sensitive field. No mask reaches a name, so such a script may add only the
    /// fields and attributes whose names appear in its source.
    pub(super) fn of(
        produced: Dynamic,
        batch: &Batch,
        row: usize,
        sensitive_source: Option<&str>,
    ) -> Result<Self, Box<EvalAltResult>> {
        let (edits, attributes) = match produced.try_cast_result::<ScriptRecord>() {
            Ok(record) => (record.edits, record.attributes),
            Err(other) => {
                let map = other.try_cast::<rhai::Map>().filter(|map| map.len() <= MAX_FIELDS);
                let map = map.ok_or_else(|| {
                    script_error(format!(
                        "a record can be replaced only by a map of up to {MAX_FIELDS} fields"
                    ))
                })?;
                let removed = batch.field_names().filter(|name| !map.contains_key(*name));
                let mut edits: Vec<_> = removed.map(|name| (name.into(), None)).collect();
                edits.extend(map.into_iter().map(|(name, value)| (name.into(), Some(value))));
                (edits, Vec::new())
            }
        };
        let is_computed = |name: &str| sensitive_source.is_some_and(|source| !mentions(source, name));
        let is_new_attribute = |name: &str| find(&batch.attributes, name).is_none();
        if attributes.iter().any(|(name, _)| is_new_attribute(name) && is_computed(name)) {
            return Err(script_error(
                "a script that reads sensitive fields cannot compute the name of a new attribute",
            ));
        }
        let keys_read = OnceCell::new();
        let is_new_key =
            |key: &str| is_computed(key) && !keys_read.get_or_init(|| keys_of(batch, row)).contains(key);
        let (mut fields, mut has_computed_keys) = (Vec::new(), false);
        for (name, value) in edits {
            let column = find(&batch.columns, &name);
            let old = column.filter(|column| !column.is_absent(row)).map(|column| column.cells().get(row));
            if let (Some(Value::String(old)), Some(new)) = (&old, &value)
                && new.as_immutable_string_ref().is_ok_and(|new| new.as_str() == old)
            {
                continue;
            }
            if column.is_none() && is_computed(&name) {
                return Err(script_error(
                    "a script that reads sensitive fields cannot compute the name of a new field",
                ));
            }
            // rhai has only 64-bit integers, so a field that was a 32-bit integer is narrowed again if the new value
            // fits.
            let value = match (&old, value.map(from_dynamic).transpose()?) {
                (Some(Value::Integer(_)), Some(Value::Long(number))) if let Ok(small) = number.try_into() => {
                    Some(Value::Integer(small))
                }
                (_, value) => value,
            };
            // rhai writes a field back after any method call on it, even if the value has not changed.
            if value != old {
                has_computed_keys |= value.as_ref().is_some_and(|value| value.has_key(&is_new_key));
                fields.push((name, value));
            }
        }
        Ok(Self {
            fields,
            has_computed_keys,
            attributes: attributes.into_iter().map(|(name, text)| (name, Some(text.into()))).collect(),
        })
    }
}

/// Whether the name appears as a whole word in the script's source. Such a name cannot reveal a record's value.
pub(super) fn mentions(source: &str, name: &str) -> bool {
    let is_in_word = |next: char| next.is_alphanumeric() || next == '_';
    source.match_indices(name).any(|(at, _)| {
        !source[..at].ends_with(is_in_word) && !source[at + name.len()..].starts_with(is_in_word)
    })
}

/// The names of a record's fields, and the keys of all its maps.
fn keys_of(batch: &Batch, row: usize) -> HashSet<String> {
    fn collect(value: Value<'_>, keys: &mut HashSet<String>) {
        match value {
            Value::List(items) => items.into_iter().for_each(|item| collect(item, keys)),
            Value::Map(entries) => entries.into_iter().for_each(|(key, inner)| {
                keys.insert(key);
                collect(inner, keys);
            }),
            _ => {}
        }
    }
    let mut keys = batch.field_names().map(str::to_owned).collect();
    batch.columns.iter().for_each(|column| collect(column.cells().get(row), &mut keys));
    keys
}

fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|column| &*column.name == name)
}

pub(super) struct ResultBuilder<'a> {
    batch: &'a Batch,
    /// For each output record, the input row that it was made from.
    rows: Vec<usize>,
    fields: EditsByName,
    attributes: EditsByName,
    has_computed_keys: bool,
    /// Roughly what the records take beyond the input's.
    pub bytes: usize,
    /// The size of each input record, once one has been repeated.
    sizes: OnceCell<Vec<usize>>,
}

impl<'a> ResultBuilder<'a> {
    pub(super) fn new(batch: &'a Batch, analysis: &Analysis) -> Self {
        let new_fields =
            analysis.assigned_fields.iter().filter(|name| resolve(name, batch.field_names()).is_none());
        let fields = new_fields.map(|name| (name.clone(), Vec::new())).collect();
        Self {
            batch,
            rows: Vec::with_capacity(batch.len()),
            fields,
            attributes: IndexMap::new(),
            has_computed_keys: false,
            bytes: 0,
            sizes: OnceCell::new(),
        }
    }

    /// Passes these input rows on unchanged.
    pub(super) fn keep(&mut self, rows: std::ops::Range<usize>) {
        self.rows.extend(rows);
    }

    pub(super) fn add(&mut self, row: usize, diff: RecordDiff) {
        self.has_computed_keys |= diff.has_computed_keys;
        if self.rows.last() == Some(&row) {
            self.bytes += self.sizes.get_or_init(|| self.batch.row_sizes())[row];
        }
        for (all, edits) in [(&mut self.fields, diff.fields), (&mut self.attributes, diff.attributes)] {
            for (name, value) in edits {
                let index = all
                    .get_index_of(name.as_str())
                    .unwrap_or_else(|| all.insert_full(name.to_string(), Vec::new()).0);
                self.bytes += value.as_ref().map_or(0, Value::byte_size);
                all[index].push((self.rows.len(), value));
            }
        }
        self.rows.push(row);
    }

    /// Builds the output batch. `tag` goes on every column that the script wrote. If the script ran on every record, a
    /// field that it always removes loses its column; any other removed field is only absent from its rows.
    pub(super) fn apply(self, tag: Option<Tag>, analysis: &Analysis, ran_on_all: bool) -> Result<Batch> {
        let tag = tag.map(|tag| tag.with_computed_keys(self.has_computed_keys));
        let is_unchanged = self.rows.iter().copied().eq(0..self.batch.len());
        let mut result = if is_unchanged { self.batch.clone() } else { self.batch.take(self.rows)? };
        let rows = result.len();
        for (columns, edits) in
            [(&mut result.columns, &self.fields), (&mut result.attributes, &self.attributes)]
        {
            for (name, edits) in edits {
                let column = edited(
                    &find(columns, name).cloned().unwrap_or_else(|| Column::lacking(name.as_str(), rows)),
                    edits,
                    tag.as_ref(),
                );
                match columns.iter_mut().find(|known| known.name == column.name) {
                    Some(known) => *known = column,
                    None => columns.push(column),
                }
            }
        }
        let is_always_removed = |name: &str| {
            analysis.builds_maps || analysis.removed_fields.iter().any(|removed| same_name(removed, name))
        };
        let is_gone = |column: &Column| (0..rows).all(|row| column.is_absent(row));
        if ran_on_all && analysis.builds_maps && rows == 0 {
            result.columns = expected_columns(result.columns, analysis);
        } else {
            result
                .columns
                .retain(|column| !(ran_on_all && is_always_removed(&column.name) && is_gone(column)));
        }
        result.is_sparse |= analysis.builds_maps || analysis.computes_names;
        if analysis.builds_maps || analysis.computes_names {
            crate::computed_names::with_named_fields(&result, result.columns.clone())
        } else {
            Ok(result)
        }
    }
}

/// The columns of a batch without records, from a script that builds maps. A destination takes its first columns from
/// such a batch, so it has only those that the script's source shows, in the order that records would give them.
fn expected_columns(mut columns: Vec<Column>, analysis: &Analysis) -> Vec<Column> {
    if !analysis.emits_input() {
        let kept = columns.into_iter().filter(|column| analysis.map_keys.contains(&*column.name));
        columns = kept.map(|column| Column::lacking(column.name, 0)).collect();
    }
    let is_new = |key: &&String| columns.iter().all(|column| !same_name(&column.name, key));
    let new: Vec<_> =
        analysis.map_keys.iter().filter(is_new).map(|key| Column::lacking(key.as_str(), 0)).collect();
    [columns, new].concat()
}

/// A copy of the column with the edits applied, and with `tag` added.
fn edited(old: &Column, edits: &[(usize, Option<Value<'static>>)], tag: Option<&Tag>) -> Column {
    let rows = old.values.len();
    let cells = old.cells();
    let mut values = ColumnBuilder::new(column_type(&old.values), rows);
    let mut absent = BooleanBufferBuilder::new(rows);
    let mut next = 0;
    absent.append_buffer(&old.absent.clone().unwrap_or_else(|| BooleanBuffer::new_unset(rows)));
    for (row, value) in edits {
        values.push_rows(cells, next..*row);
        next = row + 1;
        values.push(value.as_ref().unwrap_or(&Value::Null));
        absent.set_bit(*row, value.is_none());
    }
    values.push_rows(cells, next..rows);
    let absent = absent.finish();
    // The script may have copied a sensitive part to another path in the same field. That path then needs its own mask.
    let mut changed_paths = BTreeSet::new();
    if old.tag.as_ref().zip(tag).is_some_and(|(own, tag)| own.overlaps(tag)) {
        for (row, value) in edits {
            if let Some(value) = value {
                note_changed_parts(&cells.get(*row), value, String::new(), &mut changed_paths);
            }
        }
    }
    let in_field =
        |path: &String| Some(FieldPath::parse(&format!("/field{path}")).ok()?.under(&old.name).to_string());
    let changed_paths = Tag::of(changed_paths.iter().filter(|path| !path.is_empty()).filter_map(in_field));
    let is_always_absent = absent.count_set_bits() == rows;
    let tag =
        if is_always_absent { None } else { Tag::union(old.tag.iter().chain(tag).chain(&changed_paths)) };
    old.with_values(values.finish()).with_tag(tag).with_absent(absent)
}

/// Adds the path of each part below `at` that has a new value. A key that may be data is written as `*`.
fn note_changed_parts(old: &Value<'_>, new: &Value<'_>, at: String, changed_paths: &mut BTreeSet<String>) {
    if new.is_null() || new == old {
        return;
    }
    match (old, new) {
        (Value::Map(before), Value::Map(after)) => {
            for (key, part) in after {
                let old = before.iter().find(|(known, _)| known == key).map_or(&Value::Null, |(_, old)| old);
                let step = if is_plain_name(key) { key } else { "*" };
                note_changed_parts(old, part, format!("{at}/{step}"), changed_paths);
            }
        }
        (Value::List(before), Value::List(after)) => {
            for (index, item) in after.iter().enumerate() {
                note_changed_parts(
                    before.get(index).unwrap_or(&Value::Null),
                    item,
                    format!("{at}[*]"),
                    changed_paths,
                );
            }
        }
        _ => _ = changed_paths.insert(at),
    }
}
