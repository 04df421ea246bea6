//! Classifies ODBC drivers' errors. A message may quote a value, so it is passed on only for the classes of error that
//! quote none.

use std::cell::RefCell;

use odbc_api::Error;
use pipeline_table::rows::Violation;

use super::super::{mysql, postgres};
use crate::sql::core::SqlError;

/// Classifies the errors of one kind of database. For `None`, the standard SQLSTATE decides.
pub(super) type Classifier = fn(&Diagnostic) -> Option<SqlError>;

pub(super) struct Diagnostic {
    pub state: String,
    /// The database's own error code, without its sign.
    pub code: u32,
    pub message: String,
}

impl Diagnostic {
    /// Parses a diagnostic as `odbc_api` prints it.
    fn parse(text: &str) -> Option<Self> {
        let (state, rest) = text.strip_prefix("State: ")?.split_once(", Native error: ")?;
        let (code, message) = rest.split_once(", Message: ")?;
        Some(Self {
            state: state.into(),
            code: code.parse::<i32>().ok()?.unsigned_abs(),
            message: message.trim().into(),
        })
    }

    fn of(error: &Error) -> Option<Self> {
        if let Error::Diagnostics { record, .. } = error { Self::parse(&record.to_string()) } else { None }
    }

    pub(super) fn detail(&self) -> String {
        format!("SQLSTATE {}, error {}", self.state, self.code)
    }

    pub(super) fn in_full(&self) -> String {
        format!("{} ({})", self.message, self.detail())
    }

    pub(super) fn refusal(&self, violation: Violation) -> SqlError {
        SqlError::refused(violation, &self.detail(), None)
    }

    fn classify_error(&self, own: Classifier) -> SqlError {
        let standard = || match (self.state.get(..2).unwrap_or_default(), self.state.as_str()) {
            (_, "23505" | "42S01" | "42P07") => self.refusal(Violation::Duplicate),
            (_, "23502") => self.refusal(Violation::NotNull),
            (_, "23503") => self.refusal(Violation::ForeignKey),
            (_, "23514") | ("44", _) => self.refusal(Violation::Check),
            ("22" | "23", _) => self.refusal(Violation::Value),
            (_, "42S02" | "42P01" | "S0002") => SqlError::MissingTable(self.in_full()),
            ("08" | "40" | "57", _) => SqlError::Transient(self.in_full()),
            (_, "HYT00" | "HYT01") => SqlError::Transient("no answer in time".into()),
            // This error is the driver's own, and is about a call, not about a value.
            ("HY", _) if self.code == 0 => SqlError::Failed(self.in_full()),
            ("0A" | "25" | "28" | "3D" | "3F" | "42" | "IM", _) => SqlError::Failed(self.in_full()),
            _ => SqlError::Failed(format!("the statement failed ({})", self.detail())),
        };
        own(self).unwrap_or_else(standard)
    }
}

pub(super) fn classify_error(error: &Error, own: Classifier) -> SqlError {
    match (Diagnostic::of(error), error) {
        (Some(diagnostic), _) => diagnostic.classify_error(own),
        (_, Error::TooLargeValueForBuffer { buffer_index, .. }) => SqlError::Failed(format!(
            "column {} has a value that is longer than its driver said it could be; cast it to a long text type in a query",
            buffer_index + 1
        )),
        _ => SqlError::Failed(error.to_string()),
    }
}

pub(super) fn failed_login<'a>(error: &Error, secrets: impl Iterator<Item = &'a str>) -> SqlError {
    let diagnostic = Diagnostic::of(error);
    let message = diagnostic.as_ref().map_or_else(|| error.to_string(), Diagnostic::in_full);
    let message = secrets.fold(message, |message, secret| message.replace(secret, "…"));
    // Drivers give one state for a server that is down and for one that refuses us. Trying a wrong password again
    // could lock the account.
    let is_down = [
        "refused",
        "can't connect",
        "timed out",
        "timeout",
        "unreachable",
        "starting up",
        "shutting down",
        "no listener",
    ];
    if is_down.iter().any(|words| message.to_lowercase().contains(words)) {
        SqlError::Transient(message)
    } else {
        SqlError::Failed(message)
    }
}

pub(super) fn from_postgres(diagnostic: &Diagnostic) -> Option<SqlError> {
    let Diagnostic { state, message, .. } = diagnostic;
    // The lines after the first hold the row, and any function that raised the error.
    let first = message.lines().next().unwrap_or_default();
    let named =
        |marker| if state.starts_with("23") { first.split_once(marker)?.1.split('"').next() } else { None };
    let message =
        (!message.contains("RAISE")).then(|| first.trim_start_matches("ERROR: ").trim_end_matches(';'));
    let report = postgres::ServerError {
        code: state,
        constraint: named("constraint \""),
        column: named("column \""),
        message,
    };
    (!state.starts_with(['H', 'I'])).then(|| report.into())
}

pub(super) fn from_mysql(Diagnostic { state, code, message }: &Diagnostic) -> Option<SqlError> {
    // The driver's and the server's versions come first, in brackets.
    let text = if message.starts_with('[') { message.splitn(3, ']').last()? } else { message };
    match u16::try_from(*code).ok()? {
        0 => None,
        // The client's own codes for a lost connection, and a statement that took too long.
        2002 | 2003 | 2006 | 2013 | 1969 | 3024 => Some(SqlError::Transient(text.into())),
        code => Some(mysql::errors::classify(code, state, text)),
    }
}

thread_local! {
    /// The first error among the diagnostics since this was last cleared.
    static LOGGED_ERROR: RefCell<Option<Diagnostic>> = const { RefCell::new(None) };
}

/// A driver may call an array a success although some of its rows failed, and say so only in diagnostics.
/// The library passes those to the `log` crate, and nowhere else.
struct DiagnosticLogger;

impl log::Log for DiagnosticLogger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("odbc_api")
    }

    fn log(&self, record: &log::Record<'_>) {
        let logged =
            self.enabled(record.metadata()).then(|| Diagnostic::parse(&record.args().to_string())).flatten();
        // The states below 07 are warnings, except that a row has failed, or that a value was cut.
        let is_error = |logged: &Diagnostic| {
            &*logged.state > "07"
                || ["01S01", "01004", "01S07"].contains(&&*logged.state)
                || is_disguised_refusal(logged)
        };
        if let Some(error) = logged.filter(is_error) {
            LOGGED_ERROR.with_borrow_mut(|first| _ = first.get_or_insert(error));
        }
    }

    fn flush(&self) {}
}

pub(super) fn capture_logs() {
    _ = log::set_logger(&DiagnosticLogger);
    log::set_max_level(log::LevelFilter::Warn);
}

/// MySQL's error 1265, for a value that is none of a column's labels, has the state of a plain warning. MariaDB's
/// driver therefore calls the statement a success, although it has stored nothing.
fn is_disguised_refusal(logged: &Diagnostic) -> bool {
    logged.state == "01000" && logged.code == 1265
}

/// Runs a statement with one list of parameters. Of its warnings only a disguised refusal counts, since the others
/// include mere notices.
pub(super) fn single<T>(own: Classifier, execute: impl FnOnce() -> Result<T, Error>) -> Result<T, SqlError> {
    LOGGED_ERROR.take();
    let result = execute().map_err(|error| classify_error(&error, own))?;
    LOGGED_ERROR
        .take()
        .filter(is_disguised_refusal)
        .map_or(Ok(result), |logged| Err(logged.refusal(Violation::Value)))
}

/// Runs a statement with arrays of parameters, and fails if any of their rows did.
pub(super) fn checked_array(
    own: Classifier,
    execute: impl FnOnce() -> Result<(), Error>,
) -> Result<(), SqlError> {
    LOGGED_ERROR.take();
    execute().map_err(|error| classify_error(&error, own))?;
    LOGGED_ERROR.take().map_or(Ok(()), |logged| {
        Err(if logged.state.starts_with("01") {
            logged.refusal(Violation::Value)
        } else {
            logged.classify_error(own)
        })
    })
}

pub(super) fn has_logged_error() -> bool {
    // A long value is read in pieces, each but the last with a warning that it was cut.
    LOGGED_ERROR.with_borrow_mut(|logged| {
        logged.take_if(|logged| logged.state == "01004");
        logged.is_some()
    })
}

/// Fetches a result, and fails if any of its rows did.
pub(super) fn checked_fetch(
    own: Classifier,
    fetch: impl FnOnce() -> Result<(), Error>,
) -> Result<(), SqlError> {
    LOGGED_ERROR.take();
    fetch().map_err(|error| classify_error(&error, own))?;
    let logged = has_logged_error().then(|| LOGGED_ERROR.take()).flatten();
    logged.map_or(Ok(()), |logged| {
        Err(SqlError::Failed(format!("a row could not be fetched whole ({})", logged.detail())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_fails_in_a_successful_array_is_a_refusal() {
        capture_logs();
        let array = |state: &str| {
            checked_array(super::super::teradata::classify, || {
                log::warn!(target: "odbc_api::handles::logging", "State: {state}, Native error: -2802, Message: CANARY");
                Ok(())
            })
        };
        assert!(array("01000").is_ok());
        let refusal = format!("{:?}", array("23000"));
        assert!(refusal.contains("duplicate_key") && !refusal.contains("CANARY"), "{refusal}");
    }
}
