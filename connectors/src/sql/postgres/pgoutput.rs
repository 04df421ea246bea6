//! Decodes the messages of `pgoutput`, in version 1 of its protocol.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use pipeline_data::{Type, Value};

use super::types;
use crate::sql::{
    capture::log::{Bytes, Listener, garbled},
    database::{Database, SqlResult},
};

/// From 1970 to 2000, in microseconds.
const EPOCH: i64 = 946_684_800_000_000;
/// Lower ids are those of built-in types.
const FIRST_OWN_TYPE: u32 = 10_000;

#[derive(Default)]
pub(super) struct Decoder {
    /// By their ids, which outlast a change of name.
    pub tables: HashMap<u32, usize>,
    /// The ids of partitioned tables. The server calls an old row whole if such a table's replica identity is FULL,
    /// although the partition, which has an identity of its own, may have logged only the key.
    pub partitioned: HashSet<u32>,
    /// Each column's type, and whether it is part of the replica identity.
    layouts: HashMap<u32, Vec<(Option<Type>, bool)>>,
    pub is_in_transaction: bool,
    /// Transactions that were committed before this offset have been passed on already.
    pub start: u64,
    is_repeat: bool,
}

fn time_at(micros: u64) -> Timestamp {
    Timestamp::from_microsecond(EPOCH.saturating_add(micros.cast_signed())).unwrap_or_default()
}

impl Decoder {
    /// Returns a commit's end and time.
    pub(super) fn decode(
        &mut self,
        message: &[u8],
        database: &mut dyn Database,
        listener: &mut dyn Listener,
    ) -> SqlResult<Option<(u64, Timestamp)>> {
        let mut bytes = Bytes(message);
        match bytes.byte().ok_or_else(garbled)? {
            b'B' => {
                let (commit, micros) = bytes.big_endian(8).zip(bytes.big_endian(8)).ok_or_else(garbled)?;
                listener.begin(commit, Some(time_at(micros)));
                (self.is_in_transaction, self.is_repeat) = (true, commit < self.start);
            }
            b'C' => {
                self.is_in_transaction = false;
                let (end, micros) = bytes
                    .take(9)
                    .and_then(|_| bytes.big_endian(8).zip(bytes.big_endian(8)))
                    .ok_or_else(garbled)?;
                return Ok(Some((end, time_at(micros))));
            }
            b'R' => self.relation(bytes, database, listener)?,
            _ if self.is_repeat => {}
            kind @ (b'I' | b'U' | b'D') => self.row(kind, bytes, listener).ok_or_else(garbled)??,
            b'T' => {
                bytes.take(5);
                let mut tables: Vec<usize> = std::iter::from_fn(|| bytes.big_endian(4))
                    .filter_map(|id| self.tables.get(&(id as u32)).copied())
                    .collect();
                // Children first.
                tables.sort_unstable();
                tables.into_iter().rev().try_for_each(|table| listener.truncate(table))?;
            }
            _ => {}
        }
        Ok(None)
    }

    /// The table's columns as they were at this point of the log.
    fn relation(
        &mut self,
        mut bytes: Bytes<'_>,
        database: &mut dyn Database,
        listener: &mut dyn Listener,
    ) -> SqlResult<()> {
        let id = bytes.big_endian(4).ok_or_else(garbled)? as u32;
        let Some(&table) = self.tables.get(&id) else { return Ok(()) };
        let count = bytes
            .terminated()
            .and(bytes.terminated())
            .and(bytes.byte())
            .and(bytes.big_endian(2))
            .ok_or_else(garbled)?;
        let (mut columns, mut layout) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let mut parts = || {
                Some((
                    bytes.byte()?,
                    bytes.terminated()?,
                    bytes.big_endian(4)? as u32,
                    bytes.big_endian(4)? as i32,
                ))
            };
            let (flags, name, mut kind, mut modifier) = parts().ok_or_else(garbled)?;
            // A domain stands for the type that it is based on.
            while kind >= FIRST_OWN_TYPE {
                let base = "SELECT typbasetype::bigint, typtypmod FROM pg_type WHERE oid = ?::bigint::oid AND typtype = 'd'";
                let Some([base, size]) = database.catalog(base, &[i64::from(kind).into()])?.pop() else {
                    break;
                };
                (kind, modifier) = (base.parse().unwrap_or(0), size.parse().unwrap_or(-1));
            }
            layout.push((
                columns.push_mut(types::describe(name, kind, ["", ""], modifier)).kind,
                flags & 1 == 1,
            ));
        }
        self.layouts.insert(id, layout);
        listener.columns(table, &columns)
    }

    fn row(&self, kind: u8, mut bytes: Bytes<'_>, listener: &mut dyn Listener) -> Option<SqlResult<()>> {
        let id = bytes.big_endian(4)? as u32;
        let Some(&table) = self.tables.get(&id) else { return Some(Ok(())) };
        let (layout, mut old, mut new) = (self.layouts.get(&id)?, None, None);
        while let Some(part) = bytes.byte() {
            (bytes.big_endian(2)? == layout.len() as u64).then_some(())?;
            let may_be_key_only = part == b'O' && self.partitioned.contains(&id);
            let value = |&(kind, is_identity): &(Option<Type>, bool)| match bytes.byte()? {
                // An old key is padded with nulls.
                b'n' if may_be_key_only => Some(None),
                b'n' => Some((part != b'K' || is_identity).then_some(Value::Null)),
                // A large value that the change left alone.
                b'u' => Some(None),
                _ => {
                    let length = bytes.big_endian(4)? as usize;
                    Some(Some(types::parse(kind, simdutf8::basic::from_utf8(bytes.take(length)?).ok()?)))
                }
            };
            let image: Vec<_> = layout.iter().map(value).collect::<Option<_>>()?;
            *(if part == b'N' { &mut new } else { &mut old }) = Some(image);
        }
        // An update whose key is the same says nothing of the old row.
        let old = old.or_else(|| (kind == b'U').then(|| vec![None; layout.len()]));
        Some(listener.row(table, old.as_deref(), new.as_deref()))
    }
}
