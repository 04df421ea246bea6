//! Gathers the records that a script leaves, and builds their batch a column at a time.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashSet},
};

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use indexmap::IndexMap;
use pipeline_api::{Batch, MOST_FIELDS, Result};
use pipeline_data::{Column, ColumnBuilder, FieldPath, Tag, Value, column_type, resolve, same_name};
use pipeline_masking::is_plain_name;
use rhai::{Dynamic, EvalAltResult, ImmutableString};

use super::{analysis::Analysis, failure, record::Record, values::from_dynamic};

/// New values by name; `None` removes one.
type Edits = Vec<(ImmutableString, Option<Value<'static>>)>;
/// By name, the edits of each row of the result, in order.
type EditsByName = IndexMap<String, Vec<(usize, Option<Value<'static>>)>>;

/// How one record of the result differs from the one that it was made from.
#[derive(Default)]
pub(super) struct Difference {
    fields: Edits,
    attributes: Edits,
    /// A field has a map whose keys the script computed after it had read a sensitive field.
    has_computed_keys: bool,
}

impl Difference {
    /// `left` is a record, or a map that replaces all its fields. `guard` is the script's source if it has read
    /// a sensitive field: names are not masked, so it may then add only fields and attributes that it spells out.
    pub(super) fn of(
        left: Dynamic,
        batch: &Batch,
        row: usize,
        guard: Option<&str>,
    ) -> Result<Self, Box<EvalAltResult>> {
        let (edits, attributes) = match left.try_cast_result::<Record>() {
            Ok(record) => (record.edits, record.attributes),
            Err(other) => {
                let map = other.try_cast::<rhai::Map>().filter(|map| map.len() <= MOST_FIELDS);
                let map = map.ok_or_else(|| {
                    failure(format!("a record can be replaced only by a map of up to {MOST_FIELDS} fields"))
                })?;
                let removed: Vec<_> = batch
                    .field_names()
                    .filter(|name| !map.contains_key(*name))
                    .map(|name| (name.into(), None))
                    .collect();
                (
                    removed
                        .into_iter()
                        .chain(map.into_iter().map(|(name, value)| (name.into(), Some(value))))
                        .collect(),
                    Vec::new(),
                )
            }
        };
        let is_computed = |name: &str| guard.is_some_and(|source| !spells(source, name));
        let is_new_attribute = |name: &str| find(&batch.attributes, name).is_none();
        if attributes.iter().any(|(name, _)| is_new_attribute(name) && is_computed(name)) {
            return Err(failure(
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
                return Err(failure(
                    "a script that reads sensitive fields cannot compute the name of a new field",
                ));
            }
            // rhai has one kind of whole number.
            let value = match (&old, value.map(from_dynamic).transpose()?) {
                (Some(Value::Integer(_)), Some(Value::Long(number))) if let Ok(small) = number.try_into() => {
                    Some(Value::Integer(small))
                }
                (_, value) => value,
            };
            // rhai writes a field back after any method call on it, changed or not.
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

/// Whether the script's source has the name as a word of its own, so that the name gives no value away.
pub(super) fn spells(source: &str, name: &str) -> bool {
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

pub(super) struct Changes<'a> {
    batch: &'a Batch,
    /// For each record of the result, its row in the batch.
    rows: Vec<usize>,
    fields: EditsByName,
    attributes: EditsByName,
    has_computed_keys: bool,
}

impl<'a> Changes<'a> {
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
        }
    }

    pub(super) fn keep(&mut self, rows: std::ops::Range<usize>) {
        self.rows.extend(rows);
    }

    pub(super) fn add(&mut self, row: usize, difference: Difference) {
        self.has_computed_keys |= difference.has_computed_keys;
        for (all, edits) in
            [(&mut self.fields, difference.fields), (&mut self.attributes, difference.attributes)]
        {
            for (name, value) in edits {
                let index = all
                    .get_index_of(name.as_str())
                    .unwrap_or_else(|| all.insert_full(name.to_string(), Vec::new()).0);
                all[index].push((self.rows.len(), value));
            }
        }
        self.rows.push(row);
    }

    /// `tag` goes on all that was written. If the script ran on every record, a field that it always removes goes
    /// altogether; any other that it removes is merely absent.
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
        let always_goes = |name: &str| {
            analysis.builds_maps || analysis.removed_fields.iter().any(|removed| same_name(removed, name))
        };
        let is_gone = |column: &Column| {
            (0..rows).all(|row| column.is_absent(row)) && (rows > 0 || !analysis.builds_maps)
        };
        result.columns.retain(|column| !(ran_on_all && always_goes(&column.name) && is_gone(column)));
        result.is_sparse |= analysis.builds_maps || analysis.computes_names;
        if analysis.builds_maps || analysis.computes_names {
            crate::with_named_fields(&result, result.columns.clone())
        } else {
            Ok(result)
        }
    }
}

fn edited(old: &Column, edits: &[(usize, Option<Value<'static>>)], tag: Option<&Tag>) -> Column {
    let rows = old.values.len();
    let (cells, mut values) = (old.cells(), ColumnBuilder::new(column_type(&old.values), rows));
    let (mut absent, mut next) = (BooleanBufferBuilder::new(rows), 0);
    absent.append_buffer(&old.absent.clone().unwrap_or_else(|| BooleanBuffer::new_unset(rows)));
    for (row, value) in edits {
        values.push_rows(cells, std::mem::replace(&mut next, row + 1)..*row);
        values.push(value.as_ref().unwrap_or(&Value::Null));
        absent.set_bit(*row, value.is_none());
    }
    values.push_rows(cells, next..rows);
    let absent = absent.finish();
    // A sensitive part may have been copied to another place in its own field, which then needs a rule of its own.
    let mut places = BTreeSet::new();
    for (row, value) in
        edits.iter().filter(|_| old.tag.as_ref().zip(tag).is_some_and(|(own, tag)| own.overlaps(tag)))
    {
        value
            .iter()
            .for_each(|value| note_changed_parts(&cells.get(*row), value, String::new(), &mut places));
    }
    let in_field =
        |place: &String| Some(FieldPath::parse(&format!("/field{place}")).ok()?.under(&old.name).to_string());
    let places = Tag::of(places.iter().filter(|place| !place.is_empty()).filter_map(in_field));
    let tag = Tag::union(old.tag.iter().chain(tag).chain(&places)).filter(|_| absent.count_set_bits() < rows);
    old.with_values(values.finish()).with_tag(tag).with_absent(absent)
}

/// Adds the path, below `at`, of each part that has a new value. A key that may be data is given as `*`.
fn note_changed_parts(old: &Value<'_>, new: &Value<'_>, at: String, places: &mut BTreeSet<String>) {
    match (old, new) {
        _ if new.is_null() || new == old => {}
        (Value::Map(before), Value::Map(after)) => {
            for (key, part) in after {
                let old = before.iter().find(|(known, _)| known == key).map_or(&Value::Null, |(_, old)| old);
                let step = if is_plain_name(key) { key } else { "*" };
                note_changed_parts(old, part, format!("{at}/{step}"), places);
            }
        }
        (Value::List(before), Value::List(after)) => {
            for (index, item) in after.iter().enumerate() {
                note_changed_parts(
                    before.get(index).unwrap_or(&Value::Null),
                    item,
                    format!("{at}[*]"),
                    places,
                );
            }
        }
        _ => _ = places.insert(at),
    }
}
