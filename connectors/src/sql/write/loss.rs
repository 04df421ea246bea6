//! The guards of `replace` and `delete_missing` against an input that cannot be the whole of its table.

use pipeline_api::{Batch, Result, RunError};
use pipeline_table::schema::{TableName, TableSchema, find_column};

use super::load::{Load, Strategy};

/// In percent.
const USUAL_LIMIT: f64 = 50.0;
/// In a table this small, a large share is nothing unusual.
const TINY: u64 = 20;

/// What a whole run has brought for one table.
#[derive(Clone, Copy)]
pub(super) struct Input {
    /// Those that reached the destination.
    pub records: u64,
    /// On their way, or by the table.
    pub rejected: u64,
    /// See [`pipeline_api::EMPTY_FILES`].
    pub empty_files: u64,
    /// The origin read a whole table, and it has no rows.
    pub is_empty_table: bool,
}

fn exceeds(limit: f64, rows: u64, lost: u64) -> bool {
    lost as f64 * 100.0 > limit * rows as f64
}

impl Load {
    /// Refuses an input that would take `lost` of the table's `rows` away.
    pub(super) fn check_loss(&self, table: &TableName, input: Input, rows: u64, lost: u64) -> Result<()> {
        let refuse = |message: String, remedy: &str| {
            Err(RunError::new(message).advise(format!("nothing was written; {remedy}")))
        };
        let is_empty = input.records == 0;
        if lost > 0 && !self.allow_empty {
            let remedy = "check the input, or set \"allow_empty\": true if that is expected";
            if is_empty && !input.is_empty_table {
                let cause = "the input is empty, or all its records were filtered out";
                return refuse(format!("{cause}, so all {rows} rows of {table} would be deleted"), remedy);
            } else if input.empty_files > 0 {
                let cause = "a file of the input is empty, or has nothing that can be read";
                return refuse(format!("{cause}, and {table} would lose {lost} of its {rows} rows"), remedy);
            }
        }
        let limit = match (is_empty, self.allow_empty) {
            (true, true) => None,
            (true, false) if self.strategy == Strategy::Replace => self.max_delete,
            _ => self.max_delete.or((rows > TINY).then_some(USUAL_LIMIT)),
        };
        let Some(limit) = limit.filter(|limit| exceeds(*limit, rows, lost)) else { return Ok(()) };
        let share =
            format!("{lost} of the {rows} rows of {table}, which is more than `max_delete` ({limit}%)");
        if exceeds(limit, rows, lost.saturating_sub(input.rejected)) {
            refuse(
                format!("the input lacks {share}"),
                "check that the input is complete, or raise `max_delete`",
            )
        } else {
            refuse(
                format!("{} records were rejected, which would cost {share}", input.rejected),
                "correct the input; `pipeline validate --connect` shows why its records don't fit",
            )
        }
    }
}

/// Refuses to let `--overwrite` take `lost` of the table's `rows` away, if that shows that the input is only a part
/// of what the table was loaded from.
pub(super) fn check_overwriting(table: &TableName, rows: u64, lost: u64) -> Result<()> {
    if !exceeds(USUAL_LIMIT, rows, lost) {
        return Ok(());
    }
    Err(RunError::new(format!("the input would put back only {} of the {rows} rows of {table}", rows - lost))
        .advise("nothing was written; give the run all the input that the table was loaded from, or else empty the table yourself"))
}

/// The error for fields of which the table has none, as those of an error page that was saved as CSV, or of a
/// file whose only record was taken for its header.
/// It names no field, since a file without a header has values in their place.
pub(super) fn foreign_fields(fields: &Batch, table: &TableSchema) -> Option<RunError> {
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
