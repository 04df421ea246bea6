//! Recognises changes that a key's history already holds. An input that is read in full gives them again on every run,
//! and if the records have no times, only their order can show that.

use super::{history::History, record::DimensionRecord, version::Version};
use crate::{operation::Operation, rows::Verdict, strategy::ColumnRole};

/// A version, or `None` for a deletion.
type Event<'a> = Option<&'a Version>;

fn late_change() -> Verdict {
    let cause = "the table has later changes to this key, and the record has no time to place it by";
    Verdict::refused("late_change", cause, None)
}

impl History<'_> {
    /// The key's history as events in order.
    fn events(&self) -> Vec<Event<'_>> {
        let mut events = Vec::new();
        for (index, version) in self.versions.iter().enumerate() {
            let is_deleted = match self.versions.get(index + 1) {
                Some(next) => version.period.end < next.period.start,
                None => version.period.end.is_some(),
            };
            events.push(Some(version));
            events.extend(is_deleted.then_some(None));
        }
        events
    }

    fn could_have_made(&self, record: &DimensionRecord<'_>, event: Event<'_>) -> bool {
        match (record.operation, event) {
            (Operation::Delete, event) => event.is_none(),
            (_, None) => false,
            (_, Some(version)) => {
                self.forbidden_change(record).is_none()
                    && !self.differs(ColumnRole::Scd2, record.values(), version)
            }
        }
    }

    /// For a file that is known to have been loaded last, and has been corrected since: a verdict for each of its first
    /// records that the history has had. The last record is always applied, as the key's present state.
    fn already_applied_of_corrected(
        &self,
        events: &[Event<'_>],
        records: &[DimensionRecord<'_>],
    ) -> Vec<Verdict> {
        let [earlier @ .., last] = records else { return Vec::new() };
        // The file may have made an event for each record, and as many again by earlier corrections.
        let recent = &events[events.len().saturating_sub(2 * records.len())..];
        let ends_alike = matches!(events, [_, .., event] if self.could_have_made(last, *event));
        let mut from = 0;
        let verdict = |record: &DimensionRecord<'_>| {
            match recent[from..].iter().position(|event| self.could_have_made(record, *event)) {
                Some(place) => from += place,
                None => return ends_alike.then(|| self.forbidden_change(record).unwrap_or_else(late_change)),
            }
            Some(Verdict::SKIPPED)
        };
        earlier.iter().map_while(verdict).collect()
    }

    /// If the history ends with the effects of the first of these records, returns a verdict for each of those. The
    /// records after them are new.
    pub(super) fn already_applied(&self, records: &[DimensionRecord<'_>]) -> Vec<Verdict> {
        let made = |record: &DimensionRecord<'_>, event: Event<'_>| self.could_have_made(record, event);
        let (events, mut backwards) = (self.events(), records.iter().rev());
        // Records that match no event may lie between those that do, since the database may have refused them.
        let length =
            events.iter().rev().take_while(|event| backwards.any(|record| made(record, **event))).count();
        // A single match proves nothing, since a value may return. The exception is a key whose first record made its
        // only version.
        let first = records.iter().find(|record| record.operation != Operation::Delete);
        let is_whole = matches!(events[..], [only] if first.is_some_and(|record| made(record, only)));
        if self.corruption.is_some() {
            return Vec::new();
        } else if length < 2 && !is_whole {
            let is_reloaded = records.iter().all(|record| record.is_reloaded);
            return if is_reloaded {
                self.already_applied_of_corrected(&events, records)
            } else {
                Vec::new()
            };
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
