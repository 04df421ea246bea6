//! What each record does to the row that has its key. Nothing here reads or writes a table.

use pipeline_api::{Action, Batch, Reason};
use pipeline_data::Column;

use crate::{
    operation::Operation,
    rows::{Verdict, Violation},
};

/// What the table has for a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowState {
    Absent,
    /// The row is there, and is marked as deleted.
    SoftDeleted,
    Present,
    /// Several rows have the key. That is possible where the database doesn't say what a table is unique on.
    Several,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowWrite {
    Delete,
    Insert,
    /// Writes an insert's fields over a soft-deleted row.
    Restore,
    Update,
}

/// Returns the record's verdict and, if it changes the row, the write and the row's state afterwards.
pub(super) fn decide(
    operation: Operation,
    row: RowState,
    soft_deletes: bool,
) -> (Verdict, Option<(RowWrite, RowState)>) {
    if row == RowState::Several {
        return (Verdict::refused("ambiguous_key", "the table has several rows with this key", None), None);
    }
    let insert = if row == RowState::SoftDeleted { RowWrite::Restore } else { RowWrite::Insert };
    let deleted = if soft_deletes { RowState::SoftDeleted } else { RowState::Absent };
    match (operation, row == RowState::Present) {
        (Operation::Insert, true) => {
            (Verdict::Refused(Box::new(Reason::new(Violation::Duplicate.fault("its key"), None))), None)
        }
        (
            Operation::Insert | Operation::Upsert | Operation::WholeChange | Operation::InsertMissing,
            false,
        ) => (Verdict::INSERTED, Some((insert, RowState::Present))),
        (Operation::Update | Operation::Upsert | Operation::Change | Operation::WholeChange, true) => {
            (Verdict::UPDATED, Some((RowWrite::Update, RowState::Present)))
        }
        (Operation::Delete | Operation::Rekey, true) => (Verdict::DELETED, Some((RowWrite::Delete, deleted))),
        (Operation::Update, false) => (Verdict::Did(Action::Skip, Some("no row to update")), None),
        (Operation::Delete | Operation::Rekey, false) => {
            (Verdict::Did(Action::Skip, Some("no row to delete")), None)
        }
        (Operation::Change, false) => (Verdict::lacks_a_row(), None),
        (Operation::InsertMissing, true) | (Operation::Skip | Operation::Error | Operation::Truncate, _) => {
            (Verdict::SKIPPED, None)
        }
    }
}

/// Orders a window's writes so that they can be made in sets. A write's depth is the number of earlier writes to its
/// key, so writes of one depth have each key at most once.
pub struct WriteQueue {
    writes: Vec<QueuedWrite>,
    /// For each key, the index of its latest write.
    latest: Vec<Option<usize>>,
}

struct QueuedWrite {
    depth: usize,
    kind: RowWrite,
    /// `None` once a later write has made this one needless.
    record: Option<usize>,
    /// The index of the key's write before this one.
    previous: Option<usize>,
}

impl WriteQueue {
    pub fn new(keys: usize) -> Self {
        Self { writes: Vec::new(), latest: vec![None; keys] }
    }

    /// A write takes the place of the earlier ones that leave no trace after it. Otherwise a busy key would need a
    /// statement for each of its records.
    pub fn add(&mut self, group: usize, kind: RowWrite, record: usize, updates: &Batch) {
        let overwrites = |write: &QueuedWrite| {
            let has_more = |column: &Column| {
                write.record.is_some_and(|it| !column.is_absent(it)) && column.is_absent(record)
            };
            write.kind == RowWrite::Delete || !updates.columns.iter().any(has_more)
        };
        let earlier = std::iter::successors(self.latest[group], |index| self.writes[*index].previous);
        // An insert goes back over a delete and an update to the insert before it, unless that is the key's first write,
        // which must be made to show that the row was absent. A row that was only marked keeps what an update has set.
        let reach = match kind {
            RowWrite::Delete => 0,
            RowWrite::Update => 1,
            RowWrite::Restore => 2,
            RowWrite::Insert => 3,
        };
        let mut passed = earlier.take(reach).take_while(|index| overwrites(&self.writes[*index]));
        let replaced = passed.find(|index| self.writes[*index].kind == kind);
        let replaced = replaced.filter(|index| kind == RowWrite::Update || self.writes[*index].depth > 0);
        let Some(replaced) = replaced else {
            let previous = self.latest[group].replace(self.writes.len());
            let depth = previous.map_or(0, |index| self.writes[index].depth + 1);
            return self.writes.push(QueuedWrite { depth, kind, record: Some(record), previous });
        };
        while let Some(index) = self.latest[group].filter(|index| *index != replaced) {
            self.writes[index].record = None;
            self.latest[group] = self.writes[index].previous;
        }
        self.writes[replaced].record = Some(record);
    }

    /// Each item is one set-based write, and the records that it is made for.
    pub(super) fn in_order(mut self) -> Vec<(RowWrite, Vec<usize>)> {
        self.writes.retain(|write| write.record.is_some());
        self.writes.sort_unstable_by_key(|write| (write.depth, write.kind as u8, write.record));
        let batches =
            self.writes.chunk_by(|left, right| (left.depth, left.kind) == (right.depth, right.kind));
        batches
            .map(|batch| (batch[0].kind, batch.iter().filter_map(|write| write.record).collect()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_write_follows_from_the_operation_and_the_row() {
        use RowState::*;
        for (operation, row, soft_deletes, expected) in [
            (Operation::Upsert, Absent, false, Some((RowWrite::Insert, Present))),
            (Operation::Upsert, Present, false, Some((RowWrite::Update, Present))),
            (Operation::Upsert, SoftDeleted, true, Some((RowWrite::Restore, Present))),
            (Operation::Upsert, Several, false, None),
            (Operation::Insert, Present, false, None),
            (Operation::InsertMissing, Present, false, None),
            (Operation::Update, SoftDeleted, true, None),
            (Operation::Change, Absent, false, None),
            (Operation::Delete, Present, false, Some((RowWrite::Delete, Absent))),
            (Operation::Delete, Present, true, Some((RowWrite::Delete, SoftDeleted))),
            (Operation::Delete, SoftDeleted, true, None),
        ] {
            assert_eq!(decide(operation, row, soft_deletes).1, expected, "{operation:?} on {row:?}");
        }
    }

    #[test]
    fn the_writes_of_a_key_keep_their_order_and_its_updates_merge() {
        use RowWrite::*;
        let mut queue = WriteQueue::new(2);
        let writes = [(0, Insert), (1, Insert), (0, Update), (0, Update), (0, Delete), (1, Update)];
        for (record, (key, write)) in writes.into_iter().enumerate() {
            queue.add(key, write, record, &Batch::default());
        }
        assert_eq!(queue.in_order(), [(Insert, vec![0, 1]), (Update, vec![3, 5]), (Delete, vec![4])]);
    }

    #[test]
    fn a_key_that_comes_and_goes_keeps_its_first_and_last_writes() {
        use RowWrite::*;
        let mut queue = WriteQueue::new(1);
        let writes = [Insert, Delete, Insert, Update, Delete, Insert, Delete, Insert, Update];
        writes
            .into_iter()
            .enumerate()
            .for_each(|(record, write)| queue.add(0, write, record, &Batch::default()));
        assert_eq!(
            queue.in_order(),
            [(Insert, vec![0]), (Delete, vec![1]), (Insert, vec![7]), (Update, vec![8])]
        );
    }
}
