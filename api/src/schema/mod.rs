//! How a source table is declared. The layout travels with the table's records, in [`crate::Source::layout`], so that
//! a destination can create a table like it.

use pipeline_data::Type;
use serde::{Deserialize, Serialize};

/// The part of a source table's schema that means something to another system. Chunks and rejects store it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceLayout {
    /// The kind of database. Databases of one family take each other's [`DeclaredColumn::declaration`].
    pub family: String,
    /// The primary key, which is empty if there is none.
    pub key: Vec<String>,
    pub columns: Vec<DeclaredColumn>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredColumn {
    pub name: String,
    /// The type in which the column is read. `None` if it holds values of any type.
    #[serde(with = "type_name")]
    pub kind: Option<Type>,
    /// The origin tagged the field, so a mask may have changed the length of its values.
    pub is_sensitive: bool,
    /// The type as another database of the family would take it, or else empty.
    #[serde(rename = "sql")]
    pub declaration: String,
    /// The maximum length of its text.
    pub characters: Option<usize>,
    /// How many digits of a second's fraction it keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fraction_digits: Option<u8>,
    /// What computes a generated column, or else empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub expression: String,
    /// It is declared `NOT NULL`.
    pub is_required: bool,
    /// The database fills it from a sequence.
    pub is_numbered: bool,
}

impl SourceLayout {
    /// The column with exactly this name.
    pub fn column(&self, name: &str) -> Option<&DeclaredColumn> {
        self.columns.iter().find(|column| column.name == name)
    }
}

/// Stores a type under the name that a pipeline file gives it. An unknown name is read as no type.
mod type_name {
    use pipeline_data::Type;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(kind: &Option<Type>, serializer: S) -> Result<S::Ok, S::Error> {
        kind.map(|kind| kind.to_string()).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Type>, D::Error> {
        Ok(Option::<String>::deserialize(deserializer)?.and_then(|name| name.parse().ok()))
    }
}

/// Stores a layout as a string of JSON inside the JSON of its source.
pub(crate) mod json_string {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::SourceLayout;

    type Shared = Option<Arc<SourceLayout>>;

    pub(crate) fn serialize<S: Serializer>(layout: &Shared, serializer: S) -> Result<S::Ok, S::Error> {
        let text = layout.as_ref().map(serde_json::to_string).transpose();
        text.map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Shared, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.as_deref().map(serde_json::from_str).transpose().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn a_layout_is_stored_as_a_string_inside_its_source() {
        let layout = r#"{"family":"postgresql","key":["id"],"columns":[{"name":"id","kind":"decimal(12,2)","is_sensitive":false,"sql":"numeric(12,2)","characters":null,"is_required":true,"is_numbered":false}]}"#;
        let stored = |layout: Option<&str>| {
            let layout = serde_json::json!(layout);
            format!(
                r#"{{"name":"table t","is_file":false,"attributes":[],"is_changes":false,"layout":{layout}}}"#
            )
        };
        for (text, kind) in [(stored(Some(layout)), Some(Type::Decimal(Some((12, 2))))), (stored(None), None)]
        {
            let source: Source = serde_json::from_str(&text).unwrap();
            assert_eq!(source.layout.as_ref().and_then(|layout| layout.column("id")?.kind), kind);
            assert_eq!(serde_json::to_string(&source).unwrap(), text);
        }
    }
}
