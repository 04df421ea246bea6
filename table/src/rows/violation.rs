//! The constraints that a row can break.

use pipeline_data::Fault;

/// The ways in which a database refuses a row, in the same words for all of them.
pub enum Violation {
    Duplicate,
    NotNull,
    ForeignKey,
    Check,
    Trigger,
    Value,
}

impl Violation {
    pub const DUPLICATE_CODE: &str = "duplicate_key";

    /// `detail` is the database's code, and the constraint's name if there is one.
    pub fn fault(self, detail: &str) -> Fault {
        let (code, cause) = match self {
            Self::Duplicate => {
                (Self::DUPLICATE_CODE, "the table already has a row with this key or unique value")
            }
            Self::NotNull => ("not_null", "the column needs a value"),
            Self::ForeignKey => ("foreign_key", "a foreign key would be broken"),
            Self::Check => ("check", "a check constraint would be broken"),
            Self::Trigger => ("trigger", "a trigger refused the row"),
            Self::Value => ("refused", "the database refused a value"),
        };
        Fault::new(code, format!("{cause} ({detail})"))
    }
}
