//! Classifies MySQL's errors. Many of its messages quote the value at fault, so few are passed on.

use std::io::ErrorKind;

use mysql::{DriverError, Error};
use pipeline_table::rows::Violation;

use crate::sql::core::{SqlError, rights::DENIED};

/// The name in quotes after the last `marker`. Any value comes earlier in the message.
fn named_after<'a>(marker: &str, message: &'a str) -> Option<&'a str> {
    let rest = message.rsplit_once(marker)?.1;
    let path = rest.split_once(" at row ").map_or(rest, |(path, _)| path);
    path.rsplit(['\'', '`']).nth(1)
}

pub(super) fn refusal(code: u16, message: &str) -> SqlError {
    let constraint = || {
        message.split_once("CONSTRAINT `").or(message.split_once("constraint '"))?.1.split(['`', '\'']).next()
    };
    let (violation, constraint, column) = match code {
        1062 | 1586 => (Violation::Duplicate, named_after(" for key ", message), None),
        1048 | 1364 => (Violation::NotNull, None, message.split('\'').nth(1)),
        1216 | 1217 | 1451 | 1452 => (Violation::ForeignKey, constraint(), None),
        3819 | 4025 => (Violation::Check, constraint(), None),
        // No partition takes the row.
        1526 => (Violation::Check, None, None),
        1644 => (Violation::Trigger, None, None),
        1264 | 1265 | 1292 | 1366 | 1406 if message.contains(" at row ") => {
            (Violation::Value, None, named_after(" for column ", message))
        }
        _ => (Violation::Value, None, None),
    };
    // A message that was cut at the server's limit may end inside the value.
    let (constraint, column) = if message.len() < 500 { (constraint, column) } else { (None, None) };
    let constraint = constraint.map(|name| format!(", constraint {name}")).unwrap_or_default();
    SqlError::refused(violation, &format!("MySQL error {code}{constraint}"), column)
}

fn from_io(cause: &std::io::Error) -> SqlError {
    match cause.kind() {
        // A certificate that is refused arrives as invalid data.
        ErrorKind::InvalidData => SqlError::Failed(cause.to_string()),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => SqlError::Transient("no answer in time".into()),
        _ => SqlError::Transient(cause.to_string()),
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let answer = match error {
            Error::MySqlError(answer) => answer,
            Error::IoError(cause) => return from_io(&cause),
            Error::CodecError(cause) => {
                let io = std::error::Error::source(&cause).and_then(|source| source.downcast_ref());
                return io.map_or_else(|| Self::Failed(cause.to_string()), from_io);
            }
            Error::DriverError(
                cause
                @ (DriverError::ConnectTimeout | DriverError::CouldNotConnect(_) | DriverError::Timeout),
            ) => {
                return Self::Transient(cause.to_string());
            }
            Error::FromValueError(_) | Error::FromRowError(_) => {
                return Self::Failed("the server's answer was not as expected".into());
            }
            other => return Self::Failed(other.to_string()),
        };
        classify(answer.code, &answer.state, &answer.message)
    }
}

pub(in crate::sql) fn classify(code: u16, state: &str, text: &str) -> SqlError {
    let message = format!("{text} (MySQL error {code})");
    match (code, state.get(..2).unwrap_or_default()) {
        (1265 | 1364 | 1366 | 1526 | 1644 | 3819, _) | (_, "22" | "23") => refusal(code, text),
        // A bound key has characters that its column's character set lacks.
        (1267, _) if text.contains("COERCIBLE") => refusal(code, ""),
        (1146, _) => SqlError::MissingTable(message),
        (1142 | 1143 | 1227 | 1370, _) => SqlError::Failed(message + DENIED),
        (1044, _) => SqlError::Failed(format!(
            "{message}; the user needs SELECT on a table there to connect, and CREATE TEMPORARY TABLES to match keys"
        )),
        // These are how MySQL 5.7 refuses our ledger, and a temporary table under GTIDs.
        (1273 | 1787, _) if code == 1787 || text.contains("utf8mb4_0900_bin") => {
            SqlError::Failed(format!("{message}; the lowest version that can be loaded is MySQL 8.0.23"))
        }
        (1153, _) => SqlError::Failed(message),
        // Too many connections, a shutdown, a lock wait, a deadlock, a table rebuilt since the snapshot, a connection killed.
        (1040 | 1053 | 1205 | 1213 | 1317 | 1412 | 1927 | 4031, _) | (_, "08") => {
            SqlError::Transient(message)
        }
        // A full disk, a read-only server, a clash of collations, a refused host.
        (1021 | 1114 | 1290 | 1267 | 1129 | 1130 | 3159, _) | (_, "28" | "3D" | "42" | "0A" | "21") => {
            SqlError::Failed(message)
        }
        // A table, a foreign key, a view or a routine that cannot be made.
        (1005 | 1215 | 1273 | 1356 | 1418 | 1419 | 1553 | 1822 | 1824 | 1826 | 3750 | 3780, _) => {
            SqlError::Failed(message)
        }
        (code, _) => SqlError::Failed(format!(
            "the statement failed with MySQL error {code}; `perror {code}` says what that means"
        )),
    }
}
