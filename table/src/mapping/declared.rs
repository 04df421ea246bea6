//! The columns that fields had in the table that they were read from.

use pipeline_api::schema::{DeclaredColumn, SourceLayout};
use pipeline_data::{Column, Type, column_type};

use crate::special_values;

/// A source table's layout, as seen from a target.
#[derive(Clone, Copy)]
pub struct DeclaredColumns<'a> {
    pub layout: &'a SourceLayout,
    /// The target is the same kind of database as the source, so it takes the source's own types and special values.
    pub is_same_family: bool,
}

impl<'a> DeclaredColumns<'a> {
    /// The column that a field came from, unless a stage has given it another type.
    pub fn source_of(&self, field: &Column) -> Option<&'a DeclaredColumn> {
        let column = self.layout.column(&field.name)?;
        let is_kept = |found: Type| match column.kind {
            Some(Type::Decimal(None)) => matches!(found, Type::Decimal(_)),
            declared => declared.is_none_or(|declared| declared == found),
        };
        // A batch that has only special values, such as `infinity`, in a column of times has text there.
        let has_only_special_values = || {
            let texts = field.cells().as_text().zip(column.kind);
            self.is_same_family
                && texts.is_some_and(|(texts, kind)| {
                    let mut values = texts.iter().flatten().peekable();
                    values.peek().is_some() && values.all(|text| special_values::of_any(text, kind))
                })
        };
        (column_type(&field.values).is_none_or(is_kept) || has_only_special_values()).then_some(column)
    }
}
