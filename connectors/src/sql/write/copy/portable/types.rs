//! Chooses the type of a column in another family of database.

use indexmap::IndexMap;
use pipeline_data::{Notation, Type, same_name, wildcard_match};
use pipeline_table::schema::{ColumnSchema, TableName, split_type};

use crate::sql::core::{ColumnDetails, PortableType};

/// The user's choices: `table.column`, a pattern of those, or a type of the source → a type of the target.
pub(crate) struct TypeRules(pub IndexMap<String, String>);

impl TypeRules {
    /// The index of the rule for a column. A rule that names the column wins over one that names its type.
    pub(super) fn find(&self, table: &TableName, column: &str, declared: &str) -> Option<usize> {
        let names: Vec<String> = table.in_policy().iter().map(|table| format!("{table}.{column}")).collect();
        let by_name = self
            .0
            .keys()
            .position(|rule| names.iter().any(|name| rule.contains('.') && wildcard_match(rule, name)));
        by_name.or_else(|| {
            self.0
                .keys()
                .position(|rule| same_name(rule, declared) || same_name(rule, &split_type(declared).0))
        })
    }
}

/// Whether two families are the same, or are MySQL and MariaDB.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kinship {
    Same,
    Close,
    None,
}

/// `is_key` says that the column is in a key or an index.
pub(super) fn portable_type(
    column: &ColumnSchema,
    details: &ColumnDetails,
    is_key: bool,
    kinship: Kinship,
) -> PortableType {
    let name = column.name.to_lowercase();
    let is_identifier =
        is_key || name == "id" || ["_id", "uuid", "guid"].iter().any(|end| name.ends_with(end));
    let fits_integer = column.bounds.range.is_some_and(|(_, most)| most <= i32::MAX.into());
    match details.holds.or(column.kind) {
        _ if kinship == Kinship::Same && !column.declaration.is_empty() => {
            PortableType::Given(column.declaration.clone())
        }
        _ if !details.labels.is_empty() => PortableType::Enum(details.labels.clone()),
        Some(kind)
            if kinship == Kinship::Close && (kind != Type::String || column.bounds.labels.is_some()) =>
        {
            PortableType::Given(column.native.clone())
        }
        _ if column.notation.is_array() => PortableType::Array,
        _ if column.notation == Notation::JsonText && column.kind.is_some() => PortableType::Json,
        Some(Type::String) if column.bounds.takes_uuid => PortableType::Uuid,
        Some(Type::Bytes) if column.bounds.takes_uuid && is_identifier => PortableType::BinaryUuid,
        None | Some(Type::String) => PortableType::Text { characters: column.bounds.characters },
        // An unsigned `bigint` that identifies rows stays a whole number, though its upper half is then refused.
        Some(Type::Decimal(_)) if column.bounds.range.is_some() && is_identifier => {
            PortableType::Plain(Type::Long)
        }
        Some(Type::Long) if fits_integer => PortableType::Plain(Type::Integer),
        Some(_) if column.bounds.is_floating => PortableType::Plain(Type::Double),
        Some(kind) => PortableType::Plain(kind),
    }
}
