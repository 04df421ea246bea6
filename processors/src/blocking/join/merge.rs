//! The merge join, of two sides that are sorted by their keys. A record with an empty key may come at any point.

use pipeline_api::{Result, Workspace};

use super::{LEFT, RIGHT, context::JoinContext};
use crate::blocking::spill::{PackedRecord, SortedRecords, SpillBuffer};

pub(super) enum MergeCursor {
    Sorted(SortedRecords),
    /// A side that is declared `sorted`, read a block at a time as it arrives.
    Streaming {
        side: usize,
        block: Vec<u8>,
        start: usize,
    },
}

impl MergeCursor {
    pub(super) fn streaming(side: usize, context: &mut JoinContext<'_>) -> Result<Self> {
        let mut cursor = Self::Streaming { side, block: Vec::new(), start: 0 };
        cursor.advance(context).map(|()| cursor)
    }

    #[inline]
    fn current(&self) -> Option<PackedRecord<'_>> {
        match self {
            Self::Sorted(sorted) => sorted.current(),
            Self::Streaming { block, start, .. } => PackedRecord::first_in(&block[*start..]),
        }
    }

    #[inline]
    fn advance(&mut self, context: &mut JoinContext<'_>) -> Result<()> {
        match self {
            Self::Sorted(sorted) => sorted.advance(),
            Self::Streaming { side, block, start } => {
                *start += PackedRecord::first_in(&block[*start..]).map_or(0, PackedRecord::size);
                while *start == block.len()
                    && let Some(next) = context.read(*side)?
                {
                    *block = next;
                    *start = 0;
                }
                Ok(())
            }
        }
    }
}

pub(super) fn join(
    mut cursors: [MergeCursor; 2],
    mut context: JoinContext<'_>,
    workspace: &Workspace,
) -> Result<()> {
    // The right side's records for the current key, which may be too many to hold in memory.
    let mut group = SpillBuffer::new(workspace, workspace.memory / 4);
    let mut key = Vec::new();
    context.finish_keyless(LEFT)?;
    loop {
        let (side, record) = match (cursors[LEFT].current(), cursors[RIGHT].current()) {
            (None, None) => return context.finish(),
            (Some(left), Some(right)) if left.key == right.key && !left.key.is_empty() => {
                left.key.clone_into(&mut key);
                match_group(&key, &mut cursors, &mut group, &mut context)?;
                continue;
            }
            (Some(left), Some(right)) if right.key < left.key => (RIGHT, right),
            (Some(left), _) => (LEFT, left),
            (None, Some(right)) => (RIGHT, right),
        };
        context.finish_record(side, record.row, false)?;
        cursors[side].advance(&mut context)?;
    }
}

/// Consumes both sides' records that have this key. The right side's are buffered, and each left record is paired with
/// them all.
fn match_group(
    key: &[u8],
    cursors: &mut [MergeCursor; 2],
    group: &mut SpillBuffer,
    context: &mut JoinContext<'_>,
) -> Result<()> {
    group.clear();
    for side in [RIGHT, LEFT] {
        while let Some(record) = cursors[side].current().filter(|next| next.key == key || next.key.is_empty())
        {
            let is_matched = !record.key.is_empty();
            if is_matched && context.kind.makes_pairs() {
                if side == RIGHT {
                    group.push(PackedRecord { key: &[], ..record })?;
                } else {
                    group.for_each(|right| context.emit_pair(record.row, right.row))?;
                }
            }
            context.finish_record(side, record.row, is_matched)?;
            cursors[side].advance(context)?;
        }
    }
    Ok(())
}
