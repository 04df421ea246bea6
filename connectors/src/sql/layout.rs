//! A source table's layout in SQL terms: an origin describes it, and `create` declares columns like it.

use std::sync::Arc;

use pipeline_api::schema::{DeclaredColumn, SourceLayout};
use pipeline_data::{Column, Type};
use pipeline_table::{
    mapping::DeclaredColumns,
    schema::{ColumnSchema, Filling, TableSchema},
};

use crate::sql::core::Dialect;

/// A source table's layout, and the dialect of the target in which a table like it is to be created.
pub(super) struct Layout<'a> {
    pub declared: DeclaredColumns<'a>,
    dialect: &'a dyn Dialect,
}

impl<'a> Layout<'a> {
    /// The layout of a table that is about to be read. `read` are its columns as a query gives them, and `fields` the
    /// same with their tags.
    pub(super) fn describe(
        dialect: &dyn Dialect,
        table: &TableSchema,
        read: &[ColumnSchema],
        fields: &[Column],
    ) -> Arc<SourceLayout> {
        let declared = |((column, read), field): ((&ColumnSchema, &ColumnSchema), &Column)| DeclaredColumn {
            name: read.name.clone(),
            kind: read.kind,
            is_sensitive: field.tag.is_some(),
            declaration: column.declaration.clone(),
            characters: column.bounds.characters,
            fraction_digits: column.bounds.fraction_digits,
            expression: column.expression.clone(),
            is_required: column.is_required,
            is_numbered: column.filling == Filling::Sequence,
        };
        let columns = table.columns.iter().zip(read).zip(fields).map(declared).collect();
        Arc::new(SourceLayout { family: dialect.family().into(), key: table.primary_key.clone(), columns })
    }

    pub(super) fn new(layout: &'a SourceLayout, dialect: &'a dyn Dialect) -> Self {
        Self {
            declared: DeclaredColumns { layout, is_same_family: layout.family == dialect.family() },
            dialect,
        }
    }

    /// The SQL type for a field's column, and whether the column is required. `kind` is the type of the field's values.
    /// `None` if the source's declaration no longer holds, as when a mask may have made the values longer, or null.
    pub(super) fn sql_for(&self, field: &Column, kind: Type, is_key: bool) -> Option<(String, bool)> {
        let Self { declared, dialect } = self;
        let column = declared.source_of(field).filter(|column| {
            field.masking.as_ref().map_or(!column.is_sensitive, |masking| masking.fits_source_type)
        })?;
        let is_only_key = is_key && declared.layout.key == [column.name.as_str()];
        let is_numbered = column.is_numbered && is_only_key && matches!(kind, Type::Integer | Type::Long);
        let sql = if declared.is_same_family && !column.declaration.is_empty() {
            column.declaration.clone()
        } else if let (Type::String, Some(characters)) = (kind, column.characters) {
            dialect.bounded_text_sql(characters, is_key)
        } else {
            dialect.column_sql(kind, is_key)
        };
        Some((sql + if is_numbered { dialect.numbered_sql() } else { "" }, column.is_required))
    }
}
