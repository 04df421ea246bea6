//! What became of a record.

use pipeline_api::{Action, Reason};
use pipeline_data::Fault;

/// What became of a record.
#[derive(Clone)]
pub enum Verdict {
    /// The action, and perhaps the name of a further figure in the summary that counts the record.
    Did(Action, Option<&'static str>),
    Refused(Box<Reason>),
}

impl Verdict {
    pub(crate) const INSERTED: Self = Self::Did(Action::Insert, None);
    pub(crate) const UPDATED: Self = Self::Did(Action::Update, None);
    pub(crate) const DELETED: Self = Self::Did(Action::Delete, None);
    pub(crate) const SKIPPED: Self = Self::Did(Action::Skip, None);

    /// For a partial update from a change log whose row is missing.
    pub(crate) fn lacks_a_row() -> Self {
        let cause = "the update lacks some fields, and the table has no row to take them from";
        Self::refused("no_row", cause, None)
    }

    pub fn refused(code: &str, cause: &str, field: Option<&str>) -> Self {
        Self::Refused(Box::new(Reason::new(Fault::new(code, cause), field)))
    }
}
