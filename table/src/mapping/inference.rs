//! Infers the columns that records need, for `create` and for `new_fields: add`.

use indexmap::IndexMap;
use pipeline_api::{Batch, Chunk, ChunkReader, Result};
use pipeline_data::{Column, ColumnBuilder, Decimal, Type, column_type, resolve, same_name};

use super::declared::DeclaredColumns;
use crate::{
    load::{Load, ResolvedTable},
    schema::{ColumnSchema, TableSchema},
};

impl Load {
    /// The key of a table that is created for these records: `key`, or else the source table's. A load that only adds
    /// rows to one fixed table, or that keeps a change log as it comes, does not take the source's key.
    pub fn key_to_create(&self, records: &Batch) -> Vec<String> {
        let copies_tables = self.is_routed() && !records.source.is_changes;
        let takes_source_key = self.key.is_empty() && (self.strategy.is_keyed() || copies_tables);
        if takes_source_key { source_key(records) } else { self.key.clone() }
    }

    /// The table's schema with a column for each field of the chunk that has none.
    pub fn schema_with_new_fields(&self, chunk: &Chunk, resolved: &ResolvedTable) -> Result<TableSchema> {
        let one_by_one = |columns: Vec<Column>| columns.into_iter().map(|column| vec![column]).collect();
        let new = infer_types(chunk, |batch| self.new_fields_in(batch, resolved).map(one_by_one))?;
        let mut schema = resolved.table.clone();
        schema.columns.extend(new.iter().map(|(name, kind)| ColumnSchema::of(name, *kind)));
        Ok(schema)
    }

    /// The columns of a table that is created for the chunk: those of the records, and those that the strategy fills
    /// itself. Empty if the chunk doesn't show the records' fields.
    pub fn columns_to_create(
        &self,
        chunk: &Chunk,
        layout: Option<DeclaredColumns<'_>>,
    ) -> Result<IndexMap<String, Type>> {
        // The source's declared type wins, since the values may all be null, or include special values that came as
        // text.
        let declared = |field: Column| match layout.and_then(|layout| layout.source_of(&field)?.kind) {
            Some(Type::Decimal(None)) => field.with_values(any_decimals()),
            Some(kind) => field.with_values(ColumnBuilder::new(Some(kind), 0).finish()),
            None => field,
        };
        let written = |batch: &Batch, action| {
            Ok(self.written_fields(action, batch, &self.key)?.columns.into_iter().map(declared).collect())
        };
        let mut columns = infer_types(chunk, |batch| {
            self.writing_actions().map(|action| written(batch, action)).collect()
        })?;
        if columns.is_empty() {
            return Ok(columns);
        }
        columns.retain(|name, _| {
            !self.strategy.is_operation_field(name) || self.key.iter().any(|key| same_name(key, name))
        });
        let marker = self.strategy.soft_delete().map(|marker| {
            (
                marker.column.as_str(),
                marker
                    .values
                    .as_ref()
                    .and_then(|[deleted, _]| deleted.scalar_type())
                    .unwrap_or(Type::DateTime),
            )
        });
        for (name, kind) in
            self.strategy.roles().into_iter().flat_map(|roles| roles.bookkeeping()).chain(marker)
        {
            columns.retain(|field, _| !same_name(field, name));
            let is_first = self.strategy.roles().and_then(|roles| roles.surrogate()) == Some(name);
            columns.shift_insert(if is_first { 0 } else { columns.len() }, name.to_owned(), kind);
        }
        Ok(columns)
    }
}

/// The primary key of the table that the records were read from, if they still have all its fields.
fn source_key(records: &Batch) -> Vec<String> {
    let has_field = |name: &String| records.field_names().any(|field| field == name);
    match &records.source.layout {
        Some(layout) if layout.key.iter().all(has_field) => layout.key.clone(),
        _ => Vec::new(),
    }
}

/// Each field's name and type, over the whole chunk. `fields_of` gives lists of fields, in each of which every name is
/// a different field. A field that is null throughout becomes text.
fn infer_types(
    chunk: &Chunk,
    fields_of: impl Fn(&Batch) -> Result<Vec<Vec<Column>>>,
) -> Result<IndexMap<String, Type>> {
    let mut fields: IndexMap<String, Option<Type>> = IndexMap::new();
    for batch in ChunkReader::open(chunk) {
        for columns in fields_of(&batch?)? {
            // A name may match one from an earlier list in another letter case. Two names in one list are two fields.
            let earlier = fields.len();
            for column in &columns {
                let index = resolve(&column.name, fields.keys().take(earlier).map(String::as_str));
                let index = index.unwrap_or_else(|| fields.insert_full(column.name.to_string(), None).0);
                fields[index] = fields[index].into_iter().chain(type_of(column)).reduce(Type::widen);
            }
        }
    }
    Ok(fields.into_iter().map(|(name, kind)| (name, kind.unwrap_or(Type::String))).collect())
}

/// The type that holds all of a column's values. A list or a map is stored as its JSON.
pub(super) fn type_of(column: &Column) -> Option<Type> {
    column_type(&column.values).or_else(|| {
        let values =
            (0..column.values.len()).map(|row| column.cells().get(row)).filter(|value| !value.is_null());
        // A decimal in a column of no one type may have any number of places in the next run.
        let kind = |value: pipeline_data::Value<'_>| match value.scalar_type() {
            Some(Type::Decimal(_)) => Type::Decimal(None),
            other => other.unwrap_or(Type::String),
        };
        values.map(kind).reduce(Type::widen)
    })
}

/// Values that only a decimal of no fixed scale holds.
fn any_decimals() -> arrow_array::ArrayRef {
    ColumnBuilder::collect(None, [0, 1].map(|scale| Decimal::new(0, scale).into()))
}
