//! Applies a slice in windows. Each is tried as a whole under a savepoint. If the database refuses it the window
//! shrinks, until the row at fault stands alone; after each success it grows again.

use std::{collections::HashMap, ops::Range};

use pipeline_api::{Action, Batch, Reason};
use pipeline_data::Fault;

use super::{slices::Slice, statements::Statements};
use crate::sql::{
    database::{SqlError, SqlResult},
    dialect::Savepoint,
};

/// Bounds what is read back for a window.
const LARGEST_WINDOW: usize = 1 << 15;

/// What became of a record.
#[derive(Clone)]
pub(super) enum Verdict {
    /// With a further figure for the summary.
    Did(Action, Option<&'static str>),
    Refused(Box<Reason>),
}

impl Verdict {
    pub(super) const INSERTED: Self = Self::Did(Action::Insert, None);
    pub(super) const UPDATED: Self = Self::Did(Action::Update, None);
    pub(super) const DELETED: Self = Self::Did(Action::Delete, None);
    pub(super) const SKIPPED: Self = Self::Did(Action::Skip, None);

    pub(super) fn refused(code: &str, cause: &str, field: Option<&str>) -> Self {
        Self::Refused(Box::new(Reason::new(Fault::new(code, cause), field)))
    }
}

pub(super) struct Applied {
    pub verdicts: Vec<Verdict>,
    /// The window's distinct keys, as the table spells them.
    pub keys: Batch,
    /// How many records spell theirs another way.
    pub respelt: u64,
}

/// A strategy's way of applying records.
pub(super) trait Method {
    /// Orders a slice, and takes out with their verdicts the records that only the whole of it can settle.
    fn arrange(&mut self, _sql: &mut Statements<'_>, _slice: &mut Slice) -> SqlResult<Vec<(u64, Verdict)>> {
        Ok(Vec::new())
    }

    /// Whether a window had best end with this record, rather than with one a little later.
    fn is_good_end(&self, _position: u64) -> bool {
        true
    }

    /// `None` asks for a smaller window. After that or a refusal, the caller rolls back.
    fn apply(&mut self, sql: &mut Statements<'_>, window: &Slice) -> SqlResult<Option<Applied>>;

    /// Called after a window failed. True if it would now go about the same one in another way.
    fn reconsiders(&mut self, _fault: Option<&Fault>) -> bool {
        false
    }
}

/// What the earlier attempts at a transaction found out. Where there are no savepoints, or an error has ended the
/// transaction, a refusal can be undone only by starting again.
#[derive(Clone, Default)]
pub(super) struct Setbacks {
    /// The records, in the order of their turns, among which one is refused.
    suspects: Range<usize>,
    /// By position.
    refused: HashMap<u64, Verdict>,
    /// The failures that made the method change its ways.
    lessons: Vec<Option<Fault>>,
}

pub(super) struct Windows<'a> {
    pub method: Box<dyn Method + 'a>,
    setbacks: &'a mut Setbacks,
    /// Without transactions nothing can be rolled back, so each row is a statement of its own.
    is_transactional: bool,
    size: usize,
    /// How many records have had their turn.
    turns: usize,
    has_savepoint: bool,
}

impl<'a> Windows<'a> {
    pub(super) fn new(
        mut method: Box<dyn Method + 'a>,
        is_transactional: bool,
        setbacks: &'a mut Setbacks,
    ) -> Self {
        setbacks.lessons.iter().for_each(|fault| _ = method.reconsiders(fault.as_ref()));
        Self { method, setbacks, is_transactional, size: LARGEST_WINDOW, turns: 0, has_savepoint: false }
    }

    /// The next window, which is one record if that is known or suspected to be refused.
    fn window(&self, slice: &Slice, start: usize) -> SqlResult<Slice> {
        let Setbacks { suspects, refused, .. } = &*self.setbacks;
        let most = match suspects.start.checked_sub(self.turns) {
            _ if suspects.contains(&self.turns) || !self.is_transactional => 1,
            Some(clear @ 1..) => self.size.min(clear),
            _ => self.size,
        };
        let positions = slice.inserts.positions()[start..].iter().take(most);
        let length =
            positions.take_while(|position| refused.is_empty() || !refused.contains_key(position)).count();
        let good = (1..=length)
            .rfind(|length| self.method.is_good_end(slice.inserts.positions()[start + length - 1]));
        Ok(slice.window(start, good.unwrap_or(length).max(1))?)
    }

    /// Settles some of the slice's records from `start` on. `also` runs under the same savepoint.
    pub(super) fn advance(
        &mut self,
        sql: &mut Statements<'_>,
        slice: &Slice,
        start: usize,
        mut also: impl FnMut(&mut Statements<'_>, &Applied) -> SqlResult<()>,
    ) -> SqlResult<(Slice, Vec<Verdict>)> {
        let (window, verdicts) = loop {
            let window = self.window(slice, start)?;
            if let Some(known) = self.setbacks.refused.get(&window.inserts.positions()[0]) {
                break (window, vec![known.clone()]);
            }
            if !std::mem::replace(&mut self.has_savepoint, true) {
                sql.database.savepoint(Savepoint::Set)?;
            }
            let attempt = self.method.apply(sql, &window);
            let reason = match attempt
                .and_then(|applied| applied.map(|applied| also(sql, &applied).map(|()| applied)).transpose())
            {
                Ok(Some(applied)) => {
                    self.release(sql)?;
                    self.size = LARGEST_WINDOW.min(2 * self.size);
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
        self.turns += window.len();
        if start + window.len() == slice.len() {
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
        window: &Slice,
        reason: Option<Reason>,
    ) -> SqlResult<Option<Verdict>> {
        let is_undone = !self.is_transactional || sql.database.savepoint(Savepoint::RollBack)?;
        let (setbacks, fault) = (&mut *self.setbacks, reason.as_ref().map(|reason| reason.fault.clone()));
        if self.method.reconsiders(fault.as_ref()) {
            setbacks.lessons.push(fault);
        } else if window.len() == 1 {
            let cause = "the write reached no row, or several: a trigger or a policy held it back, or the row changed meanwhile";
            let verdict = reason.map_or(Verdict::refused("refused", cause, None), |reason| {
                Verdict::Refused(Box::new(reason))
            });
            if is_undone {
                self.size = 1;
                return Ok(Some(verdict));
            }
            setbacks.refused.insert(window.inserts.positions()[0], verdict);
            setbacks.suspects.start = self.turns + 1;
        } else if is_undone {
            self.size = window.len().div_ceil(4);
        } else {
            setbacks.suspects = self.turns..self.turns + window.len();
        }
        if is_undone { Ok(None) } else { sql.database.roll_back().and(Err(SqlError::Restart)) }
    }
}
