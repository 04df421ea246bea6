//! Drops the rows that an earlier scan has emitted already.

use std::collections::HashMap;

use parking_lot::Mutex;
use pipeline_api::RunError;
use pipeline_data::Value;

use super::{
    cursor::Cursor,
    cursor_value::CursorValue,
    row_hash::{ValueHasher, identity_hash},
};

/// The ranges of one scan share it.
pub(super) struct SeenRowFilter {
    pub cursor: Cursor,
    /// The floor that the last scan left. Every row below it has been emitted.
    pub last_floor: Option<CursorValue>,
    /// The floor that this scan will leave.
    pub next_floor: Option<CursorValue>,
    /// The last scan's hashes that no row has matched yet, each with how many rows had it.
    pub unmatched: Mutex<HashMap<u64, u32>>,
    /// How a row is looked for among those.
    pub last: RowHashes,
    /// What is saved of a row for the next scan.
    pub next: RowHashes,
    /// A row with a seen key and cursor is not emitted again even if its values have changed. It may be a reject that
    /// was corrected, which a replay loads.
    pub ignores_changes: bool,
}

/// Which of a row's two hashes are made.
#[derive(Default)]
pub(super) struct RowHashes {
    pub values: Option<ValueHasher>,
    /// The key's columns, for the hash of the identity. A table may have none.
    pub key: Option<Vec<usize>>,
}

/// What the filter has noted of one range's rows since its last batch.
#[derive(Default)]
pub(super) struct FilterNotes {
    /// The hashes of the rows that the next scan will read again.
    pub hashes: Vec<u64>,
    /// How many rows had no cursor value.
    pub undated: usize,
    /// Old and new rows share a cursor value, and nothing else is left to tell them apart.
    pub is_in_doubt: bool,
    scratch: Vec<u8>,
}

/// The error for rows of which some have been loaded, when there is no telling which.
pub(super) fn in_doubt(table: &str) -> RunError {
    RunError::new(format!(
        "the columns of {table} have changed, so its new rows cannot be told from the loaded ones that tie with them"
    ))
    .advise("undo the change for one run; or empty the targets, and read everything again with --restart --full")
}

fn take(unmatched: &mut HashMap<u64, u32>, hash: u64) -> bool {
    match unmatched.get_mut(&hash) {
        None => return false,
        Some(1) => _ = unmatched.remove(&hash),
        Some(count) => *count -= 1,
    }
    true
}

impl SeenRowFilter {
    pub(super) fn is_new(&self, row: &[Value<'_>], notes: &mut FilterNotes) -> bool {
        let latest = self.cursor.latest(row);
        notes.undated += usize::from(latest.is_none());
        let reaches = |floor: Option<CursorValue>| latest.is_none() || latest >= floor;
        // The query's bound is in whole seconds, so it lets through some rows below the floor.
        if !reaches(self.last_floor) {
            return false;
        }
        let FilterNotes { hashes, scratch, is_in_doubt, .. } = notes;
        if reaches(self.next_floor) {
            hashes.extend(self.next.values.as_ref().map(|hasher| hasher.hash(row, scratch)));
            hashes.extend(self.next.key.as_ref().map(|key| identity_hash(row, key, latest, scratch)));
        }
        let mut unmatched = self.unmatched.lock();
        if unmatched.is_empty() {
            return true;
        }
        let identity = self.last.key.as_ref().map(|key| identity_hash(row, key, latest, scratch));
        if identity.is_some_and(|identity| !unmatched.contains_key(&identity)) {
            return true;
        }
        if let Some(hasher) = &self.last.values {
            let is_seen = take(&mut unmatched, hasher.hash(row, scratch));
            let is_seen = is_seen || (self.ignores_changes && identity.is_some());
            if let Some(identity) = identity.filter(|_| is_seen) {
                take(&mut unmatched, identity);
            }
            return !is_seen;
        }
        // A count stays when it reaches zero, so that one row too many is noticed.
        match identity.and_then(|identity| unmatched.get_mut(&identity)) {
            None => return true,
            Some(0) => *is_in_doubt = true,
            Some(count) => *count -= 1,
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_scan_emits_only_the_rows_that_the_first_did_not() {
        let both = || RowHashes { values: Some(ValueHasher::plain(0..2)), key: Some(Vec::new()) };
        let emitted = |last_floor, hashes: &[u64], rows: &[[i64; 2]]| {
            let filter = SeenRowFilter {
                cursor: Cursor { columns: vec![0], is_time: false },
                last_floor,
                next_floor: Some(CursorValue::Number(5)),
                unmatched: Mutex::new(hashes.iter().map(|hash| (*hash, 1)).collect()),
                last: both(),
                next: both(),
                ignores_changes: false,
            };
            let mut notes = FilterNotes::default();
            let new: Vec<bool> =
                rows.iter().map(|row| filter.is_new(&row.map(Value::Long), &mut notes)).collect();
            (new, notes.hashes)
        };
        let (new, hashes) = emitted(None, &[], &[[4, 1], [5, 2]]);
        assert_eq!((new, hashes.len()), (vec![true, true], 2));
        let (new, _) = emitted(Some(CursorValue::Number(5)), &hashes, &[[4, 1], [5, 3], [5, 2], [5, 2]]);
        assert_eq!(new, [false, true, false, true]);
    }
}
