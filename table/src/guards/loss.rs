//! The guards of `replace` and `delete_missing` against an input that cannot be the whole of its table.

use std::fmt::Display;

use pipeline_api::{Batch, Result, RunError};

use crate::{
    schema::{TableName, TableSchema, find_column},
    strategy::{LossLimits, Strategy},
};

/// The largest loss, in percent, where `max_delete` is not set.
const DEFAULT_MAX_DELETE: f64 = 50.0;
/// The default limit doesn't apply to a table this small, which may well lose most of its rows.
const SMALL_TABLE_ROWS: u64 = 20;

/// What a whole run has brought for one table.
#[derive(Clone, Copy)]
pub struct InputTotals {
    /// The records that reached the destination.
    pub records: u64,
    /// The records that were rejected, by an earlier stage or by the table.
    pub rejected: u64,
    /// See [`pipeline_api::EMPTY_FILES`].
    pub empty_files: u64,
    /// The origin read a whole table, and it has no rows.
    pub is_empty_table: bool,
}

fn exceeds(limit: f64, rows: u64, lost: u64) -> bool {
    lost as f64 * 100.0 > limit * rows as f64
}

impl Strategy {
    /// Refuses an input that would take `lost` of the `rows` of a table, or of a slice, away.
    pub fn check_loss(&self, table: &dyn Display, input: InputTotals, rows: u64, lost: u64) -> Result<()> {
        let refuse = |message: String, remedy: &str| {
            Err(RunError::new(message).advise(format!("nothing was written; {remedy}")))
        };
        let Some(LossLimits { max_delete, allow_empty }) = self.loss_limits() else { return Ok(()) };
        let is_empty = input.records == 0;
        if lost > 0 && !allow_empty {
            let remedy = "check the input, or set \"allow_empty\": true if that is expected";
            if is_empty && !input.is_empty_table {
                let cause = "the input is empty, or all its records were filtered out";
                return refuse(format!("{cause}, so all {rows} rows of {table} would be deleted"), remedy);
            } else if input.empty_files > 0 {
                let cause = "a file of the input is empty, or has nothing that can be read";
                return refuse(format!("{cause}, and {table} would lose {lost} of its {rows} rows"), remedy);
            }
        }
        let limit = match (is_empty, allow_empty) {
            (true, true) => None,
            (true, false) if matches!(self, Self::Replace { .. }) => max_delete,
            _ => max_delete.or((rows > SMALL_TABLE_ROWS).then_some(DEFAULT_MAX_DELETE)),
        };
        let Some(limit) = limit.filter(|limit| exceeds(*limit, rows, lost)) else { return Ok(()) };
        let loss =
            format!("{lost} of the {rows} rows of {table}, which is more than `max_delete` ({limit}%)");
        if exceeds(limit, rows, lost.saturating_sub(input.rejected)) {
            refuse(
                format!("the input lacks {loss}"),
                "check that the input is complete, or raise `max_delete`",
            )
        } else {
            refuse(
                format!("{} records were rejected, which would cost {loss}", input.rejected),
                "correct the input; `pipeline validate --connect` shows why its records don't fit",
            )
        }
    }
}

/// Refuses to let `--overwrite` take `lost` of the table's `rows` away, if that shows that the input is only a part
/// of what the table was loaded from.
pub fn check_overwriting(table: &TableName, rows: u64, lost: u64) -> Result<()> {
    if !exceeds(DEFAULT_MAX_DELETE, rows, lost) {
        return Ok(());
    }
    Err(RunError::new(format!("the input would put back only {} of the {rows} rows of {table}", rows - lost))
        .advise("nothing was written; give the run all the input that the table was loaded from, or else empty the table yourself"))
}

/// Returns an error if the table has a column for none of the fields. That happens with an error page that was saved as
/// CSV, or a file whose only record was taken for its header. The error names no field, since a file without a header
/// has values in their place.
pub fn foreign_fields(fields: &Batch, table: &TableSchema) -> Option<RunError> {
    let is_foreign = !fields.columns.is_empty()
        && fields.field_names().all(|name| find_column(&table.columns, name).is_none());
    is_foreign.then(|| {
        RunError::new(format!(
            "{} has none of the columns of {}, so it is an error page, or lacks its header",
            fields.source.name, table.name
        ))
        .advise("nothing of it was written; take the file out of the input or, if its first line is a record, set `columns`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_refused_beyond_its_limit() {
        for (max_delete, allow_empty, records, rejected, rows, refusal) in [
            (None, false, 50, 0, 100, None),
            (None, false, 49, 0, 100, Some("the input lacks 51")),
            (None, false, 1, 0, 20, None),
            (Some(10.0), false, 17, 0, 20, Some("the input lacks 3")),
            (None, false, 40, 30, 100, Some("30 records were rejected")),
            (None, false, 0, 0, 5, Some("the input is empty")),
            (Some(10.0), true, 0, 0, 100, None),
        ] {
            let strategy = Strategy::Replace {
                stream_if_empty: false,
                limits: LossLimits { max_delete, allow_empty },
                scope: None,
            };
            let input = InputTotals { records, rejected, empty_files: 0, is_empty_table: false };
            match (strategy.check_loss(&TableName::default(), input, rows, rows - records), refusal) {
                (Ok(()), None) => {}
                (Err(error), Some(start)) => assert!(error.message.starts_with(start), "{error}"),
                (result, _) => panic!("{records} records for {rows} rows gave {result:?}"),
            }
        }
    }
}
