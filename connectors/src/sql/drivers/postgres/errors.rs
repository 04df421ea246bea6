//! Classifies PostgreSQL's errors.

use pipeline_table::rows::Violation;

use crate::sql::core::SqlError;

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
            (_, "42P01") => Self::MissingTable(message),
            ("08" | "40" | "53" | "57", _) | (_, "55P03" | "55006") => Self::Transient(message),
            ("0A" | "25" | "28" | "2B" | "3D" | "3F" | "42" | "54" | "55" | "58", _) => Self::Failed(message),
            _ => Self::Failed(format!("the statement failed ({detail})")),
        }
    }
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            let cause = std::error::Error::source(&error);
            let message = cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
            if message.ends_with("password missing") {
                return Self::Failed("the server wants a password; put it in the URL, in PGPASSWORD, or in the connection's `password_env`".into());
            }
            let io = cause.and_then(|cause| cause.downcast_ref::<std::io::Error>());
            // A certificate that is refused arrives as invalid data.
            let is_transient =
                error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
            return if is_transient { Self::Transient(message) } else { Self::Failed(message) };
        };
        // The detail of a refused `DROP` lists what depends on the object. Other details quote values.
        let message = match answer.detail().filter(|_| answer.code().code() == "2BP01") {
            Some(dependents) => format!("{}: {}", answer.message(), dependents.replace('\n', "; ")),
            None => answer.message().to_owned(),
        };
        let message = (answer.routine() != Some("exec_stmt_raise")).then_some(message.as_str());
        ServerError {
            code: answer.code().code(),
            constraint: answer.constraint(),
            column: answer.column(),
            message,
        }
        .into()
    }
}
