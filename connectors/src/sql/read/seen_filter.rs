//! Drops the rows that an earlier scan has emitted already.

use std::collections::HashMap;

use parking_lot::Mutex;
use pipeline_data::Value;
use twox_hash::XxHash3_64;

use super::{cursor::Cursor, cursor_value::CursorValue};

/// The ranges of one scan share it.
pub(super) struct SeenRowFilter {
    pub cursor: Cursor,
    /// The floor that the last scan left. Every row below it has been emitted.
    pub last_floor: Option<CursorValue>,
    /// The floor that this scan will leave.
    pub next_floor: Option<CursorValue>,
    /// The last scan's hashes that no row has matched yet, each with how many rows had it.
    pub unmatched: Mutex<HashMap<u64, u32>>,
}

/// What the filter has noted of one range's rows since its last batch.
#[derive(Default)]
pub(super) struct FilterNotes {
    /// The hashes of the rows that the next scan will read again.
    pub hashes: Vec<u64>,
    /// How many rows had no cursor value.
    pub undated: usize,
    scratch: Vec<u8>,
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
        let will_be_reread = reaches(self.next_floor);
        let mut unmatched = self.unmatched.lock();
        if unmatched.is_empty() && !will_be_reread {
            return true;
        }
        notes.scratch.clear();
        row.iter().for_each(|value| value.encode(&mut notes.scratch));
        let hash = XxHash3_64::oneshot(&notes.scratch);
        if will_be_reread {
            notes.hashes.push(hash);
        }
        match unmatched.get_mut(&hash) {
            None => return true,
            Some(1) => _ = unmatched.remove(&hash),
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
        let emitted = |last_floor, hashes: &[u64], rows: &[[i64; 2]]| {
            let filter = SeenRowFilter {
                cursor: Cursor { columns: vec![0], is_time: false },
                last_floor,
                next_floor: Some(CursorValue::Number(5)),
                unmatched: Mutex::new(hashes.iter().map(|hash| (*hash, 1)).collect()),
            };
            let mut notes = FilterNotes::default();
            let new: Vec<bool> =
                rows.iter().map(|row| filter.is_new(&row.map(Value::Long), &mut notes)).collect();
            (new, notes.hashes)
        };
        let (new, hashes) = emitted(None, &[], &[[4, 1], [5, 2]]);
        assert_eq!((new, hashes.len()), (vec![true, true], 1));
        let (new, _) = emitted(Some(CursorValue::Number(5)), &hashes, &[[4, 1], [5, 2], [5, 2], [5, 3]]);
        assert_eq!(new, [false, false, true, true]);
    }
}
