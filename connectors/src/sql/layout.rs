//! How a source table is declared. It travels with the records, so that `create` can make its like.

use pipeline_api::Batch;
use pipeline_data::{Column, Type, column_type};
use pipeline_table::{
    schema::{ColumnSchema, Filling, TableSchema},
    special_values,
};
use serde::{Deserialize, Serialize};

use super::dialect::Dialect;

#[derive(Serialize, Deserialize)]
pub(super) struct Layout {
    family: String,
    /// Empty if there is no primary key.
    pub key: Vec<String>,
    columns: Vec<Declared>,
    /// The table to be made is in the same kind of database.
    #[serde(skip)]
    is_at_home: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Declared {
    name: String,
    /// The type in which it is read, as a pipeline file names it.
    kind: Option<String>,
    is_sensitive: bool,
    sql: String,
    characters: Option<usize>,
    is_required: bool,
    is_numbered: bool,
}

impl Layout {
    /// `read` are the table's columns as a query gives them, and `fields` the same with their tags.
    pub(super) fn describe(
        dialect: &dyn Dialect,
        table: &TableSchema,
        read: &[ColumnSchema],
        fields: &[Column],
    ) -> String {
        let declared = |((column, read), field): ((&ColumnSchema, &ColumnSchema), &Column)| Declared {
            name: read.name.clone(),
            kind: read.kind.map(|kind| kind.to_string()),
            is_sensitive: field.tag.is_some(),
            sql: column.declaration.clone(),
            characters: column.bounds.characters,
            is_required: column.is_required,
            is_numbered: column.filling == Filling::Sequence,
        };
        let columns = table.columns.iter().zip(read).zip(fields).map(declared).collect();
        let (family, key) = (dialect.family().into(), table.primary_key.clone());
        serde_json::json!(Self { family, key, columns, is_at_home: false }).to_string()
    }

    pub(super) fn of(batch: &Batch) -> Option<Self> {
        serde_json::from_str(batch.source.layout.as_ref()?).ok()
    }

    pub(super) fn bound_for(self, dialect: &dyn Dialect) -> Self {
        Self { is_at_home: self.family == dialect.family(), ..self }
    }

    /// The key, if the records still have it.
    pub(super) fn key_of(batch: &Batch) -> Vec<String> {
        let key = Self::of(batch).map(|layout| layout.key).unwrap_or_default();
        if key.iter().all(|name| batch.field_names().any(|field| field == name)) { key } else { Vec::new() }
    }

    /// The type that the source declares for a column, whatever its values are.
    pub(super) fn kind_of(&self, name: &str) -> Option<Type> {
        self.columns.iter().find(|column| column.name == name)?.kind()
    }

    /// The column that a field came from, unless a stage has given it another type.
    pub(super) fn source_of(&self, field: &Column) -> Option<&Declared> {
        let column = self.columns.iter().find(|column| *column.name == *field.name)?;
        let is_kept = |found: Type| match column.kind() {
            Some(Type::Decimal(None)) => matches!(found, Type::Decimal(_)),
            declared => declared.is_none_or(|declared| declared == found),
        };
        // A batch with nothing but `infinity` in a column of times has text there.
        let has_only_outliers = || {
            let texts = field.cells().as_text().zip(column.kind()).filter(|_| self.is_at_home);
            texts.is_some_and(|(texts, kind)| {
                let mut values = texts.iter().flatten().peekable();
                values.peek().is_some() && values.all(|text| special_values::of_any(text, kind))
            })
        };
        (column_type(&field.values).is_none_or(is_kept) || has_only_outliers()).then_some(column)
    }

    /// The type in this dialect of the column that a field came from, where `kind` is that of its values, and
    /// whether it is required. `None` if a mask may have made the values longer, or null.
    pub(super) fn sql_for(
        &self,
        field: &Column,
        kind: Type,
        is_key: bool,
        dialect: &dyn Dialect,
    ) -> Option<(String, bool)> {
        let column = self.source_of(field).filter(|column| {
            field.masking.as_ref().map_or(!column.is_sensitive, |masking| masking.keeps_shape)
        })?;
        let is_only_key = is_key && self.key == [column.name.as_str()];
        let is_numbered = column.is_numbered && is_only_key && matches!(kind, Type::Integer | Type::Long);
        let sql = match column.characters.filter(|_| kind == Type::String) {
            _ if !column.sql.is_empty() && self.is_at_home => column.sql.clone(),
            Some(characters) => dialect.bounded_text_sql(characters, is_key),
            None => dialect.column_sql(kind, is_key),
        };
        Some((sql + if is_numbered { dialect.numbered_sql() } else { "" }, column.is_required))
    }
}

impl Declared {
    pub(super) fn kind(&self) -> Option<Type> {
        self.kind.as_ref()?.parse().ok()
    }
}
