//! Recognises changes that a key's history already holds. An input that is read in full gives them again on every run,
//! and if the records have no times, only their order can show that.

use super::{
    history::{History, late_change},
    record::{DimensionRecord, Version},
};
use crate::{operation::Operation, rows::Verdict, strategy::ColumnRole};

impl History<'_> {
    /// The key's history as events in order: each version, and `None` for each deletion.
    fn events(&self) -> Vec<Option<&Version>> {
        let mut events = Vec::new();
        for (index, row) in self.versions.iter().enumerate() {
            let is_deleted = match self.versions.get(index + 1) {
                Some(next) => self.end(row).zip(self.start(next)).is_some_and(|(end, start)| end < start),
                None => !self.is_open(row),
            };
            events.push(Some(row));
            events.extend(is_deleted.then_some(None));
        }
        events
    }

    /// If the history ends with the effects of the first of these records, returns a verdict for each of those. The
    /// records after them are new.
    pub(super) fn already_applied(&self, records: &[DimensionRecord<'_>]) -> Vec<Verdict> {
        let made = |record: &DimensionRecord<'_>, event: Option<&Version>| match (record.operation, event) {
            (Operation::Delete, event) => event.is_none(),
            (_, None) => false,
            (_, Some(row)) => {
                self.forbidden_change(record).is_none()
                    && self.difference(ColumnRole::Scd2, record.values(), row).is_none()
            }
        };
        let (events, mut backwards) = (self.events(), records.iter().rev());
        // Records that match no event may lie between those that do, since the database may have refused them.
        let length =
            events.iter().rev().take_while(|event| backwards.any(|record| made(record, **event))).count();
        // A single match proves nothing, since a value may return. The exception is a key whose first record made its
        // only version.
        let first = records.iter().find(|record| record.operation != Operation::Delete);
        let is_whole = matches!(events[..], [only] if first.is_some_and(|record| made(record, only)));
        if (length < 2 && !is_whole) || self.corruption.is_some() {
            return Vec::new();
        }
        let (mut verdicts, mut matched, tail) = (Vec::new(), 0, &events[events.len() - length..]);
        for record in records {
            // Without an expiration, a deletion between two versions leaves no trace.
            let is_traceless = record.operation == Operation::Delete && self.dimension.expiration.is_none();
            let repeats = is_traceless || made(record, tail[..matched].last().copied().flatten());
            let advances = made(record, tail[matched]);
            matched += usize::from(advances);
            // The record of the last event is applied as usual, for its type 1 changes.
            if matched == length {
                break;
            }
            verdicts.push(if advances || repeats {
                Verdict::SKIPPED
            } else {
                self.forbidden_change(record).unwrap_or_else(late_change)
            });
        }
        verdicts
    }
}
