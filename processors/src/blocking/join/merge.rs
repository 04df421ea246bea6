//! The merge join, of two sides in the order of their keys. Records with no key may come anywhere.

use pipeline_api::{Result, Workspace};

use super::{LEFT, RIGHT, pairing::Pairing};
use crate::blocking::{records::Record, sorter::Sorted, tape::Tape};

pub(super) enum Cursor {
    Sorted(Sorted),
    /// A side that is declared sorted, as it arrives.
    Live {
        side: usize,
        block: Vec<u8>,
        start: usize,
    },
}

impl Cursor {
    pub(super) fn live(side: usize, pairing: &mut Pairing<'_>) -> Result<Self> {
        let mut cursor = Self::Live { side, block: Vec::new(), start: 0 };
        cursor.advance(pairing).map(|()| cursor)
    }

    #[inline]
    fn current(&self) -> Option<Record<'_>> {
        match self {
            Self::Sorted(sorted) => sorted.current(),
            Self::Live { block, start, .. } => Record::first_in(&block[*start..]),
        }
    }

    #[inline]
    fn advance(&mut self, pairing: &mut Pairing<'_>) -> Result<()> {
        match self {
            Self::Sorted(sorted) => sorted.advance(),
            Self::Live { side, block, start } => {
                *start += Record::first_in(&block[*start..]).map_or(0, Record::size);
                while *start == block.len()
                    && let Some(next) = pairing.read(*side)?
                {
                    (*block, *start) = (next, 0);
                }
                Ok(())
            }
        }
    }
}

pub(super) fn join(mut cursors: [Cursor; 2], mut pairing: Pairing<'_>, workspace: &Workspace) -> Result<()> {
    // The right records of one key, which may be too many to hold.
    let (mut group, mut key) = (Tape::new(workspace, workspace.memory / 4), Vec::new());
    pairing.settle_keyless(LEFT)?;
    loop {
        let (side, record) = match (cursors[LEFT].current(), cursors[RIGHT].current()) {
            (None, None) => return pairing.finish(),
            (Some(left), Some(right)) if left.key == right.key && !left.key.is_empty() => {
                left.key.clone_into(&mut key);
                match_group(&key, &mut cursors, &mut group, &mut pairing)?;
                continue;
            }
            (Some(left), Some(right)) if right.key < left.key => (RIGHT, right),
            (Some(left), _) => (LEFT, left),
            (None, Some(right)) => (RIGHT, right),
        };
        pairing.settle(side, record.row, false)?;
        cursors[side].advance(&mut pairing)?;
    }
}

fn match_group(
    key: &[u8],
    cursors: &mut [Cursor; 2],
    group: &mut Tape,
    pairing: &mut Pairing<'_>,
) -> Result<()> {
    group.clear();
    for side in [RIGHT, LEFT] {
        while let Some(record) = cursors[side].current().filter(|next| next.key == key || next.key.is_empty())
        {
            let is_matched = !record.key.is_empty();
            match side {
                _ if !(is_matched && pairing.kind.makes_pairs()) => {}
                RIGHT => group.push(Record { key: &[], ..record })?,
                _ => group.for_each(|right| pairing.pair(record.row, right.row))?,
            }
            pairing.settle(side, record.row, is_matched)?;
            cursors[side].advance(pairing)?;
        }
    }
    Ok(())
}
