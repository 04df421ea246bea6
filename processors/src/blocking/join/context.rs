//! What the hash join and the merge join share: reading the two sides, emitting the joined records, and counting them.

use pipeline_api::{Port, Result, RunError};

use super::{Join, JoinKind, LEFT, RIGHT, fields::FieldCombiner, key_type::KeyType, side::SideReader};
use crate::blocking::spill::PackedRows;

pub(super) struct JoinContext<'a> {
    pub kind: JoinKind,
    port: &'a mut dyn Port,
    sides: [SideReader<'a>; 2],
    key_types: Vec<KeyType>,
    fields: FieldCombiner,
    /// The two halves of the output batch that is being built.
    rows: [PackedRows; 2],
    pairs: usize,
    /// Indexed by side, and then by whether the record had a match: how many records have been finished.
    finished: [[usize; 2]; 2],
}

impl<'a> JoinContext<'a> {
    pub(super) fn start(join: &'a Join, port: &'a mut dyn Port) -> Result<Self> {
        let (right, right_types) = SideReader::open(join, RIGHT, port)?;
        let (left, left_types) = SideReader::open(join, LEFT, port)?;
        let key_types = common_key_types(join, left_types, right_types)?;
        Ok(Self {
            kind: join.kind,
            port,
            sides: [left, right],
            key_types,
            fields: FieldCombiner::new(join),
            rows: Default::default(),
            pairs: 0,
            finished: Default::default(),
        })
    }

    /// The next batch of a side, as a block of packed records. `None` once the side has ended.
    pub(super) fn read(&mut self, side: usize) -> Result<Option<Vec<u8>>> {
        self.sides[side].read(&self.key_types, self.port)
    }

    #[inline]
    pub(super) fn emit_pair(&mut self, left: &[u8], right: &[u8]) -> Result<()> {
        self.pairs += 1;
        self.push([Some(left), Some(right)])
    }

    /// Counts a record, and emits it on its own if the kind of join calls for that. Must be called once for every
    /// record.
    #[inline]
    pub(super) fn finish_record(&mut self, side: usize, row: &[u8], is_matched: bool) -> Result<()> {
        self.finished[side][usize::from(is_matched)] += 1;
        if self.kind.keeps(side, is_matched) {
            self.push([LEFT, RIGHT].map(|each| (each == side).then_some(row)))?;
        }
        Ok(())
    }

    /// Finishes the records that came before the side's first complete key. None of them has a match.
    pub(super) fn finish_keyless(&mut self, side: usize) -> Result<()> {
        let Some(keyless) = self.sides[side].keyless.take() else { return Ok(()) };
        keyless.for_each(|record| self.finish_record(side, record.row, false))
    }

    #[inline]
    fn push(&mut self, halves: [Option<&[u8]>; 2]) -> Result<()> {
        self.rows.iter_mut().zip(halves).for_each(|(rows, half)| rows.push(half));
        if self.rows.iter().any(|rows| rows.is_full(&self.port.workspace().limits)) {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let [left, right] = [LEFT, RIGHT].map(|side| self.sides[side].layout.unpack(&mut self.rows[side]));
        self.port.emit(if self.kind.makes_pairs() { self.fields.combine(left?, right?)? } else { left? })
    }

    /// Reports the counts, and emits the last batch. A left record's first pair counts as that record, and each further
    /// pair as created. So a right record counts as filtered, unless it is emitted on its own.
    pub(super) fn finish(mut self) -> Result<()> {
        self.finish_keyless(LEFT)?;
        self.finish_keyless(RIGHT)?;
        let output = self.port.output();
        for (side, is_matched) in [(LEFT, false), (LEFT, true), (RIGHT, false), (RIGHT, true)] {
            let count = self.finished[side][usize::from(is_matched)];
            if side == LEFT && is_matched && self.kind.makes_pairs() {
                output.created(self.pairs - count);
            } else if !self.kind.keeps(side, is_matched) {
                output.filtered(count);
            }
        }
        output.note("left without a match", self.finished[LEFT][0]);
        output.note("right without a match", self.finished[RIGHT][0]);
        self.flush()
    }
}

/// The type in which each field of the key is compared. A side that has no complete key has no types.
fn common_key_types(join: &Join, left: Vec<KeyType>, right: Vec<KeyType>) -> Result<Vec<KeyType>> {
    if left.is_empty() {
        return Ok(right);
    }
    if right.is_empty() {
        return Ok(left);
    }
    let common = |([left_path, right_path], (left, right)): (&[_; 2], (KeyType, KeyType))| {
        left.common_with(right).ok_or_else(|| {
            let (left, right) = (left.name(), right.name());
            RunError::new(format!(
                "the keys cannot be compared: `{left_path}` is {left}, and `{right_path}` is {right}"
            ))
            .advise("give them one type with a type_converter before the join")
        })
    };
    join.keys.iter().zip(left.into_iter().zip(right)).map(common).collect()
}
