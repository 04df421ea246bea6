//! What SQL Server's dialect needs of an ODBC connection. Its sessions send no counts of rows, since those would
//! include triggers' rows, so a statement selects its own count.

use odbc_api::{Cursor, Error};
use pipeline_data::Value;

use super::{
    super::sqlserver::{errors, statements},
    Odbc,
    diagnostics::{self, Diagnostic},
    parameters,
};
use crate::sql::core::{SqlError, SqlResult};

/// A driver may begin its transaction only at the first use of a table, and until then no savepoint can be set.
pub(super) const START_TRANSACTION: &str = "SELECT TOP 0 1 FROM sys.objects";

pub(super) fn classify(Diagnostic { state, code, message }: &Diagnostic) -> Option<SqlError> {
    // The names of the driver and of the server come first, in brackets.
    let text = regex::regex!(r"^(\[[^\]]*\])*").replace(message, "");
    (*code != 0 && !state.starts_with("08") && !state.starts_with("HYT"))
        .then(|| errors::classify(*code, &text))
}

/// Reads every result of a batch, since each may bring an error, and returns the number in the last.
fn last_count(mut cursor: Option<impl Cursor>) -> Result<u64, Error> {
    let mut count = 0;
    while let Some(mut result) = cursor {
        if result.num_result_cols()? == 1
            && let Some(mut row) = result.next_row()?
        {
            let mut text = Vec::new();
            row.get_text(1, &mut text)?;
            count = String::from_utf8_lossy(&text).parse().unwrap_or(0);
        }
        cursor = result.more_results()?;
    }
    Ok(count)
}

impl Odbc {
    /// The statement is not prepared, since a temporary table that a prepared one creates would end with it.
    pub(super) fn execute_batch(&mut self, sql: &str, values: &[Value<'_>]) -> SqlResult<u64> {
        let mut statement = self.allocate()?;
        let (bound, mut count) = (parameters::single(values, self.profile), 0);
        // A driver calls a batch a success if it went on after an error.
        diagnostics::checked_array(classify, || {
            statement
                .execute(&statements::counted(sql), &bound[..])
                .and_then(last_count)
                .map(|last| count = last)
        })?;
        Ok(count)
    }
}
