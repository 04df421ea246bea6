//! How a statement can fail, in the same terms for every database.

use std::time::Duration;

use pipeline_api::RunError;
use pipeline_data::Fault;
use pipeline_table::rows::Violation;

use super::database::Database;

pub(crate) type SqlResult<T> = Result<T, SqlError>;

/// A driver's error, without any value that the server's message quoted.
#[derive(Debug)]
pub(crate) enum SqlError {
    /// The data was at fault, and other rows may succeed. The field is named if it is known.
    Refused(Fault, Option<String>),
    MissingTable(String),
    /// A lost connection, a deadlock or the like.
    Transient(String),
    Failed(String),
    /// An error of our own code, raised while it had the connection.
    Run(RunError),
    /// The transaction has been rolled back, and its caller should start it again at once.
    Restart,
}

impl SqlError {
    pub(crate) fn refused(violation: Violation, detail: &str, field: Option<&str>) -> Self {
        Self::Refused(violation.fault(detail), field.map(str::to_owned))
    }

    /// `server` names the database, without its password.
    pub(crate) fn at(self, server: &str) -> RunError {
        match self {
            Self::Refused(fault, _) => RunError::new(format!("{server}: {fault}")),
            Self::MissingTable(cause) | Self::Failed(cause) => RunError::new(format!("{server}: {cause}")),
            Self::Transient(cause) => RunError::transient(format!("{server}: {cause}")),
            Self::Run(error) => error,
            Self::Restart => RunError::internal("a restart outside a transaction"),
        }
    }
}

impl From<RunError> for SqlError {
    fn from(error: RunError) -> Self {
        Self::Run(error)
    }
}

/// Turns a failure into an empty answer, for a query that a server may not support or may not allow.
pub(crate) fn if_answered<T: Default>(answer: SqlResult<T>) -> SqlResult<T> {
    match answer {
        Err(SqlError::Failed(_) | SqlError::MissingTable(_)) => Ok(T::default()),
        other => other,
    }
}

/// Runs queries of the catalogue, and again a few times if they fail, since a migration may have come between two.
pub(crate) fn despite_migrations<T>(
    database: &mut dyn Database,
    mut work: impl FnMut(&mut dyn Database) -> SqlResult<T>,
) -> SqlResult<T> {
    for _ in 0..2 {
        match work(database) {
            Err(SqlError::Failed(_) | SqlError::MissingTable(_)) => _ = database.roll_back(),
            settled => return settled,
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    work(database)
}
