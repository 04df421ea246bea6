//! A schema as a list of objects, each with the statements that make and drop it.

use pipeline_table::schema::TableName;
use regex::regex;
use serde::{Deserialize, Serialize};

/// The ledger stores these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ObjectKind {
    /// A table, or one of its partitions.
    Table,
    /// An index, or a constraint that has one.
    Index,
    ForeignKey,
    /// A trigger or a rule.
    Trigger,
    View,
    Routine,
    /// It is set again by every copy, on the objects that a copy has made.
    Comment,
    /// A sequence's position, or the rows of a materialized view. It is set again by every copy, whoever made the object.
    Content,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SchemaObject {
    /// Names the object in the target's inventory. It is empty for a statement that only completes the objects which it
    /// needs, and which is run whenever one of those is made.
    pub key: String,
    /// Names the object in messages.
    pub label: String,
    pub kind: ObjectKind,
    /// The source table that this is, or is a part of. For a partition, that is the partitioned table.
    pub table: Option<TableName>,
    /// The source's schema. `None` for an object of the whole database, such as an extension.
    pub schema: Option<String>,
    pub is_after_rows: bool,
    /// The database works without it, so a target that cannot make it leaves it out.
    pub is_optional: bool,
    /// The reason, if the object must not be copied.
    pub left_out: Option<&'static str>,
    pub create: Vec<String>,
    pub drop: Vec<String>,
    /// Makes a view or a routine again in place, whatever depends on it. Every copy does so, which undoes any edit in the target.
    pub replace: Vec<String>,
    /// The indexes, in the same list, of the objects that must be made first.
    pub needs: Vec<usize>,
}

impl SchemaObject {
    /// An object whose key is also its label.
    pub(crate) fn new(key: String, kind: ObjectKind, create: String, drop: String) -> Self {
        Self { label: key.clone(), key, kind, create: vec![create], drop: vec![drop], ..Self::default() }
    }

    /// A statement that completes `objects[index]` once the rows are there.
    pub(crate) fn completing(objects: &[Self], index: usize, kind: ObjectKind, create: Vec<String>) -> Self {
        let Self { label, table, schema, .. } = objects[index].clone();
        Self {
            label,
            kind,
            table,
            schema,
            is_after_rows: true,
            create,
            needs: vec![index],
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(crate) struct NativeSchema {
    /// Within those before the rows and those after them, each object follows the objects that it needs.
    pub objects: Vec<SchemaObject>,
    /// What is not among the objects and is not copied, each with the reason.
    pub left_out: Vec<(String, &'static str)>,
}

/// An object of the target that is taken away while rows are loaded. The ledger stores it until it is back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Suspension {
    pub key: String,
    pub suspend: Vec<String>,
    pub restore: Vec<String>,
}

/// The reason not to copy a definition whose text has a password, or reaches another system.
pub(crate) fn calls_out(definition: &str) -> Option<&'static str> {
    let credential = regex!(
        r#"(?ix) [a-z]://[^\s'"/:@]+:[^\s'"/@]+@
            | \b(host|dbname|user|server|uid)=[^\s;']+[\s;]+([a-z_]+=[^\s;']+[\s;]+)*(password|pwd)=[^\s;]
            | \b(bearer|basic)\ [\w.+/=-]{20,} | -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY | \bAKIA[A-Z0-9]{16}\b"#
    );
    let call = regex!(
        r"(?ix) \b(dblink(_connect(_u)?|_exec|_open|_send_query)?|http(_(get|post|put|patch|delete|request))?|sys_(exec|eval))\s*\(
            | \baws_(lambda|s3)\.\w+\s*\( | \b(to|from)\s+program\s+'"
    );
    if credential.is_match(definition) {
        Some("it holds a credential")
    } else {
        call.is_match(definition).then_some("it would call another system")
    }
}
