//! Applies a row batch in windows. Each window is tried as a whole under a savepoint. If the database refuses it the
//! window shrinks, until the row at fault stands alone; after each success it grows again.

use std::{collections::HashMap, ops::Range};

use pipeline_api::Reason;
use pipeline_data::Fault;
use pipeline_table::{
    apply::{AppliedWindow, Applier},
    rows::{RowBatch, Verdict},
};

use crate::sql::{
    core::{Savepoint, SqlError, SqlResult},
    write::statements::Statements,
};

/// These bound what is read back for a window.
const MAX_WINDOW_ROWS: usize = 1 << 15;
const MAX_READ_BYTES: usize = 64 << 20;

/// What the earlier attempts at a transaction found out. Where there are no savepoints, or an error has ended the
/// transaction, a refusal can be undone only by starting again.
#[derive(Clone, Default)]
pub(crate) struct RetryState {
    /// A range of records, counted as `records_done` counts them, among which one is refused. They are tried one at a
    /// time.
    suspects: Range<usize>,
    /// The verdicts of the records that were refused, by position.
    refused: HashMap<u64, Verdict>,
    /// The failures that made the applier fall back. The next attempt's applier is told of them before it starts.
    fallbacks: Vec<Option<Fault>>,
}

/// Each window that fails without a savepoint costs a new start, so suspects are divided into many parts at once.
const SUSPECT_PARTS: usize = 32;

pub(super) struct WindowRunner<'a> {
    pub applier: Applier<'a>,
    retry: &'a mut RetryState,
    /// Without transactions nothing can be rolled back, so each row is a statement of its own.
    is_transactional: bool,
    size: usize,
    /// How many records have been applied or refused in this attempt.
    records_done: usize,
    has_savepoint: bool,
}

impl<'a> WindowRunner<'a> {
    pub(super) fn new(mut applier: Applier<'a>, is_transactional: bool, retry: &'a mut RetryState) -> Self {
        for fault in &retry.fallbacks {
            applier.fall_back(fault.as_ref());
        }
        Self {
            applier,
            retry,
            is_transactional,
            size: MAX_WINDOW_ROWS,
            records_done: 0,
            has_savepoint: false,
        }
    }

    /// The next window. Among suspects it is a small part of them, so that the culprit is soon found alone.
    fn window(&self, row_batch: &RowBatch, start: usize) -> SqlResult<RowBatch> {
        let RetryState { suspects, refused, .. } = &*self.retry;
        let max_length = if !self.is_transactional {
            1
        } else if suspects.contains(&self.records_done) {
            suspects.len().div_ceil(SUSPECT_PARTS)
        } else if suspects.start > self.records_done {
            self.size.min(suspects.start - self.records_done)
        } else {
            self.size
        };
        let positions = row_batch.inserts.positions()[start..].iter().take(max_length);
        let length =
            positions.take_while(|position| refused.is_empty() || !refused.contains_key(position)).count();
        let good = (1..=length)
            .rfind(|length| self.applier.is_good_end(row_batch.inserts.positions()[start + length - 1]));
        Ok(row_batch.window(start, good.unwrap_or(length).max(1))?)
    }

    /// Applies the next window, which begins at the row `start`, and returns it with its verdicts. `after_apply` runs
    /// under the same savepoint.
    pub(super) fn advance(
        &mut self,
        sql: &mut Statements<'_>,
        row_batch: &RowBatch,
        start: usize,
        mut after_apply: impl FnMut(&mut Statements<'_>, &AppliedWindow) -> SqlResult<()>,
    ) -> SqlResult<(RowBatch, Vec<Verdict>)> {
        let (window, verdicts) = loop {
            let window = self.window(row_batch, start)?;
            if let Some(known) = self.retry.refused.get(&window.inserts.positions()[0]) {
                break (window, vec![known.clone()]);
            }
            if !std::mem::replace(&mut self.has_savepoint, true) {
                sql.database.savepoint(Savepoint::Set)?;
            }
            sql.read_budget = Some(MAX_READ_BYTES);
            let mut attempt = self.applier.apply(sql, &window);
            // A window's reads come before its writes, so there is nothing to undo.
            if sql.read_budget.take() == Some(0) {
                self.size = window.len().div_ceil(4);
                continue;
            }
            if let Ok(Some(applied)) = &attempt
                && let Err(error) = after_apply(sql, applied)
            {
                attempt = Err(error);
            }
            let reason = match attempt {
                Ok(Some(applied)) => {
                    self.release(sql)?;
                    self.size = MAX_WINDOW_ROWS.min(2 * self.size);
                    break (window, applied.verdicts);
                }
                Ok(None) => None,
                Err(SqlError::Refused(fault, field)) => Some(Reason::new(fault, field.as_deref())),
                Err(error) => return Err(error),
            };
            if let Some(refusal) = self.fail(sql, &window, reason)? {
                break (window, vec![refusal]);
            }
        };
        self.records_done += window.len();
        if start + window.len() == row_batch.len() {
            self.release(sql)?;
        }
        Ok((window, verdicts))
    }

    fn release(&mut self, sql: &mut Statements<'_>) -> SqlResult<()> {
        if std::mem::take(&mut self.has_savepoint) {
            sql.database.savepoint(Savepoint::Release)?;
        }
        Ok(())
    }

    /// Undoes a window, and prepares for the next attempt. Returns the verdict if its one record is at fault.
    fn fail(
        &mut self,
        sql: &mut Statements<'_>,
        window: &RowBatch,
        reason: Option<Reason>,
    ) -> SqlResult<Option<Verdict>> {
        let is_undone = !self.is_transactional || sql.database.savepoint(Savepoint::RollBack)?;
        let (retry, fault) = (&mut *self.retry, reason.as_ref().map(|reason| reason.fault.clone()));
        if self.applier.fall_back(fault.as_ref()) {
            retry.fallbacks.push(fault);
        } else if window.len() == 1 {
            let cause = "the write reached no row, or several: a trigger or a policy held it back, or the row changed meanwhile";
            let verdict = reason.map_or(Verdict::refused("refused", cause, None), |reason| {
                Verdict::Refused(Box::new(reason))
            });
            if is_undone {
                self.size = 1;
                return Ok(Some(verdict));
            }
            retry.refused.insert(window.inserts.positions()[0], verdict);
            retry.suspects.start = self.records_done + 1;
        } else if is_undone {
            self.size = window.len().div_ceil(4);
        } else {
            retry.suspects = self.records_done..self.records_done + window.len();
        }
        if is_undone { Ok(None) } else { sql.database.roll_back().and(Err(SqlError::Restart)) }
    }
}
