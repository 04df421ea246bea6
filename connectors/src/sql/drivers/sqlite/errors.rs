//! Classifies SQLite's errors.

use pipeline_table::rows::Violation;
use rusqlite::{ErrorCode, ffi};

use crate::sql::core::SqlError;

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let (code, message) = match error {
            rusqlite::Error::SqliteFailure(code, message) => {
                (code, message.unwrap_or_else(|| code.to_string()))
            }
            rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg),
            other => return Self::Failed(other.to_string()),
        };
        // These messages name columns and constraints; only a trigger's can hold a value.
        let subject = message.split_once(": ").map_or("SQLite", |(_, subject)| subject);
        match (code.code, code.extended_code.get()) {
            (
                _,
                ffi::SQLITE_CONSTRAINT_PRIMARYKEY
                | ffi::SQLITE_CONSTRAINT_UNIQUE
                | ffi::SQLITE_CONSTRAINT_ROWID,
            ) => Self::refused(Violation::Duplicate, subject, None),
            (_, ffi::SQLITE_CONSTRAINT_NOTNULL) => {
                Self::refused(Violation::NotNull, subject, subject.split_once('.').map(|(_, column)| column))
            }
            (_, ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => Self::refused(Violation::ForeignKey, "SQLite", None),
            (_, ffi::SQLITE_CONSTRAINT_CHECK) => {
                // An unnamed check is quoted whole, with any values in it.
                let is_name =
                    subject.chars().all(|character| character.is_alphanumeric() || character == '_');
                Self::refused(Violation::Check, if is_name { subject } else { "SQLite" }, None)
            }
            (_, ffi::SQLITE_CONSTRAINT_TRIGGER) => Self::refused(Violation::Trigger, "SQLite", None),
            (ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig, number) => {
                Self::refused(Violation::Value, &format!("SQLite error {number}"), None)
            }
            (ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _) => Self::Transient(message),
            _ if message.starts_with("no such table") => Self::MissingTable(message),
            _ => Self::Failed(message),
        }
    }
}
