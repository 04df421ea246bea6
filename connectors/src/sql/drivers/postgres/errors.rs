//! Classifies PostgreSQL's errors.

use bytes::Buf;
use pipeline_table::rows::Violation;

use crate::sql::core::{SqlError, rights::DENIED, take_c_string};

/// The fields of an error that the server sent.
pub(in crate::sql) struct ServerError<'a> {
    pub code: &'a str,
    pub constraint: Option<&'a str>,
    pub column: Option<&'a str>,
    /// `None` if a user's function raised the error, since its message may quote anything.
    pub message: Option<&'a str>,
}

impl From<ServerError<'_>> for SqlError {
    fn from(ServerError { code, constraint, column, message }: ServerError<'_>) -> Self {
        let detail = constraint
            .map_or_else(|| format!("SQLSTATE {code}"), |name| format!("SQLSTATE {code}, constraint {name}"));
        let refused = |violation| Self::refused(violation, &detail, column);
        // A message is kept only if its class is one that quotes no data.
        let message = message.map_or_else(|| detail.clone(), |message| format!("{message} ({detail})"));
        match (code.get(..2).unwrap_or_default(), code) {
            (_, "23505" | "23P01") => refused(Violation::Duplicate),
            (_, "23502") => refused(Violation::NotNull),
            (_, "23503" | "23001") => refused(Violation::ForeignKey),
            (_, "23514" | "44000") => refused(Violation::Check),
            ("P0", _) => refused(Violation::Trigger),
            ("22" | "23", _) | (_, "54000") => refused(Violation::Value),
            (_, "42501") if !message.contains("row-level security") => Self::Failed(message + DENIED),
            (_, "42P01") => Self::MissingTable(message),
            ("08" | "40" | "53" | "57", _) | (_, "55P03" | "55006") => Self::Transient(message),
            ("0A" | "25" | "28" | "2B" | "3D" | "3F" | "42" | "54" | "55" | "58", _) => Self::Failed(message),
            _ => Self::Failed(format!("the statement failed ({detail})")),
        }
    }
}

/// A field of an `ErrorResponse`, by its tag.
fn field(mut body: &[u8], wanted: u8) -> Option<&str> {
    let mut fields = std::iter::from_fn(|| {
        body.try_get_u8().ok().filter(|tag| *tag != 0).map(|tag| (tag, take_c_string(&mut body)))
    });
    fields.find(|(tag, _)| *tag == wanted)?.1
}

pub(super) fn error_code(body: &[u8]) -> &str {
    field(body, b'C').unwrap_or_default()
}

/// The error that an `ErrorResponse` reports.
pub(super) fn refusal(body: &[u8]) -> SqlError {
    let (code, message) = (error_code(body), field(body, b'M').unwrap_or("the server refused"));
    // PgBouncer gives one code to all its errors, which for a server means a broken connection.
    if code == "08P01" && message.starts_with("unsupported startup parameter") {
        return SqlError::Failed(format!(
            "{message}; a pooler passes on no `options`, `currentSchema` or change log, so connect directly{}",
            if message.contains("replication") { "" } else { ", or set it with ALTER ROLE" }
        ));
    } else if code == "08P01"
        && ["authentication failed", "no such"].iter().any(|words| message.contains(words))
    {
        return SqlError::Failed(message.into());
    }
    // The detail of a refused `DROP` lists what depends on the object. Other details quote values.
    let message = match field(body, b'D').filter(|_| code == "2BP01") {
        Some(dependents) => format!("{message}: {}", dependents.replace('\n', "; ")),
        None => message.to_owned(),
    };
    let message = (field(body, b'R') != Some("exec_stmt_raise")).then_some(message.as_str());
    ServerError { code, constraint: field(body, b'n'), column: field(body, b'c'), message }.into()
}
