//! What the ways of joining share: reading the sides, and making output and counts of what was matched.

use pipeline_api::{Port, Result, RunError};

use super::{Join, Kind, LEFT, RIGHT, fields::Fields, keys::Family, side::Side};
use crate::blocking::rows::Rows;

pub(super) struct Pairing<'a> {
    pub kind: Kind,
    port: &'a mut dyn Port,
    sides: [Side<'a>; 2],
    families: Vec<Family>,
    fields: Fields<'a>,
    rows: [Rows; 2],
    pairs: usize,
    /// By side, the records that had no match, and those that had one.
    settled: [[usize; 2]; 2],
}

impl<'a> Pairing<'a> {
    pub(super) fn start(join: &'a Join, port: &'a mut dyn Port) -> Result<Self> {
        let (right, theirs) = Side::open(join, RIGHT, port)?;
        let (left, ours) = Side::open(join, LEFT, port)?;
        let shared = |(index, [left, right]): (usize, &[_; 2])| match (ours.get(index), theirs.get(index)) {
            (Some(one), Some(other)) => Some(one.shared_with(*other).ok_or_else(|| {
                let (one, other) = (one.name(), other.name());
                RunError::new(format!(
                    "the keys cannot be compared: `{left}` is {one}, and `{right}` is {other}"
                ))
                .advise("give them one type with a type_converter before the join")
            })),
            (one, other) => one.or(other).copied().map(Ok),
        };
        Ok(Self {
            kind: join.kind,
            port,
            sides: [left, right],
            families: join.keys.iter().enumerate().filter_map(shared).collect::<Result<_>>()?,
            fields: Fields::new(join),
            rows: Default::default(),
            pairs: 0,
            settled: Default::default(),
        })
    }

    pub(super) fn read(&mut self, side: usize) -> Result<Option<Vec<u8>>> {
        self.sides[side].read(&self.families, self.port)
    }

    #[inline]
    pub(super) fn pair(&mut self, left: &[u8], right: &[u8]) -> Result<()> {
        self.pairs += 1;
        self.push([Some(left), Some(right)])
    }

    /// Every record is settled once.
    #[inline]
    pub(super) fn settle(&mut self, side: usize, row: &[u8], is_matched: bool) -> Result<()> {
        self.settled[side][usize::from(is_matched)] += 1;
        match self.kind.keeps(side, is_matched) {
            true => self.push([LEFT, RIGHT].map(|each| (each == side).then_some(row))),
            false => Ok(()),
        }
    }

    /// Settles the records that came before the side's first key.
    pub(super) fn settle_keyless(&mut self, side: usize) -> Result<()> {
        let Some(keyless) = self.sides[side].keyless.take() else { return Ok(()) };
        keyless.for_each(|record| self.settle(side, record.row, false))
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
        let [left, right] = [LEFT, RIGHT].map(|side| self.sides[side].shape.unpack(&mut self.rows[side]));
        self.port.emit(if self.kind.makes_pairs() { self.fields.combine(left?, right?)? } else { left? })
    }

    /// A pair counts as its left record, or as created if that has been in one before.
    /// So a right record counts as filtered, unless it comes out alone.
    pub(super) fn finish(mut self) -> Result<()> {
        self.settle_keyless(LEFT)?;
        self.settle_keyless(RIGHT)?;
        let output = self.port.output();
        for (side, is_matched) in [(LEFT, false), (LEFT, true), (RIGHT, false), (RIGHT, true)] {
            let count = self.settled[side][usize::from(is_matched)];
            if side == LEFT && is_matched && self.kind.makes_pairs() {
                output.created(self.pairs - count);
            } else if !self.kind.keeps(side, is_matched) {
                output.filtered(count);
            }
        }
        output.note("left without a match", self.settled[LEFT][0]);
        output.note("right without a match", self.settled[RIGHT][0]);
        self.flush()
    }
}
