//! What an expression is evaluated over, and what comes of it.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use pipeline_data::{Column, Failure, FieldPath, Tag, Value};

/// A batch of records, as expressions see it.
pub trait Records {
    fn row_count(&self) -> usize;

    fn columns(&self) -> &[Column];

    /// A header attribute's value and its sensitive tag. The value is null if the record lacks the attribute.
    fn attribute(&self, name: &str, row: usize) -> (Value<'_>, Option<&Tag>);

    /// Where the record came from.
    fn id(&self, row: usize) -> String;

    /// The field that the `f:` functions describe, and its path in this row. `None` unless a stage is applying one
    /// expression to a list of fields.
    fn visited(&self, _row: usize) -> Option<(&Column, &FieldPath)> {
        None
    }
}

/// A template's result for each row. A row that failed is null in `values`.
pub struct Evaluated {
    pub values: ArrayRef,
    /// Set when the result derives from a sensitive field.
    pub tag: Option<Tag>,
    pub failures: Vec<Failure>,
    pub missing: Vec<MissingField>,
}

/// A condition's result for each row. `holds` is false for a row that failed.
pub struct ConditionResult {
    pub holds: BooleanBuffer,
    pub failures: Vec<Failure>,
    pub missing: Vec<MissingField>,
}

/// A top-level field that was read for some row, not as optional, although the records have no such column. It was read
/// as null, and the caller decides whether that is a mistake.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingField {
    /// The name was computed from a record, so no message may quote it.
    pub is_computed: bool,
    pub name: String,
}
