//! Decodes the messages of `pgoutput`, in version 1 of its protocol.

use std::collections::{HashMap, HashSet};

use bytes::Buf;
use jiff::Timestamp;
use pipeline_data::{Type, Value};

use super::super::types;
use crate::sql::core::{ChangeListener, Database, SqlResult, garbled, take_c_string};

/// Lower ids are those of built-in types.
const FIRST_OWN_TYPE: u32 = 10_000;

#[derive(Default)]
pub(super) struct MessageDecoder {
    /// The index of each table, by its id, which stays the same if the table is renamed.
    pub tables: HashMap<u32, usize>,
    /// The ids of partitioned tables. The server calls an old row whole if such a table's replica identity is FULL,
    /// although the partition, which has an identity of its own, may have logged only the key.
    pub partitioned: HashSet<u32>,
    /// By table id: each column's type, and whether the column is part of the replica identity.
    layouts: HashMap<u32, Vec<(Option<Type>, bool)>>,
    pub is_in_transaction: bool,
    /// Transactions that were committed before this offset have been passed on already.
    pub start: u64,
    is_repeat: bool,
    /// Set after the description of a partitioned table, which that of one of its partitions follows.
    root: Option<usize>,
}

fn time_at(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(types::EPOCH_MICROS.saturating_add(micros)).unwrap_or_default()
}

impl MessageDecoder {
    /// Passes one message's change to the listener. For a commit, returns the offset of its end, and its time.
    pub(super) fn decode(
        &mut self,
        mut message: &[u8],
        database: &mut dyn Database,
        listener: &mut dyn ChangeListener,
    ) -> SqlResult<Option<(u64, Timestamp)>> {
        let kind = message.try_get_u8()?;
        if !matches!(kind, b'R' | b'Y') {
            self.root = None;
        }
        match kind {
            b'B' => {
                let commit = message.try_get_u64()?;
                listener.begin(commit, Some(time_at(message.try_get_i64()?)));
                self.is_in_transaction = true;
                self.is_repeat = commit < self.start;
            }
            b'C' => {
                self.is_in_transaction = false;
                let (_flags, _start) = (message.try_get_u8()?, message.try_get_u64()?);
                return Ok(Some((message.try_get_u64()?, time_at(message.try_get_i64()?))));
            }
            b'R' => self.relation(message, database, listener)?,
            b'I' | b'U' | b'D' | b'T' if self.is_repeat => {}
            kind @ (b'I' | b'U' | b'D') => self.row(kind, message, listener)?,
            b'T' => {
                let (_count, _options) = (message.try_get_u32()?, message.try_get_u8()?);
                let ids = std::iter::from_fn(|| message.try_get_u32().ok());
                let mut tables: Vec<usize> = ids.filter_map(|id| self.tables.get(&id).copied()).collect();
                // Children first.
                tables.sort_unstable();
                tables.into_iter().rev().try_for_each(|table| listener.truncate(table))?;
            }
            _ => {}
        }
        Ok(None)
    }

    /// Decodes the columns that a table had at this point of the log.
    fn relation(
        &mut self,
        mut message: &[u8],
        database: &mut dyn Database,
        listener: &mut dyn ChangeListener,
    ) -> SqlResult<()> {
        let id = message.try_get_u32()?;
        let root = self.root.take();
        let Some(&table) = self.tables.get(&id) else {
            return root.map_or(Ok(()), |table| listener.doubt(database, table, Some(id)));
        };
        self.root = self.partitioned.contains(&id).then_some(table);
        // The server describes a table anew after each change of its definition.
        listener.doubt(database, table, None)?;
        let (_schema, _name) =
            take_c_string(&mut message).zip(take_c_string(&mut message)).ok_or_else(garbled)?;
        let _replica_identity = message.try_get_u8()?;
        let (mut columns, mut layout) = (Vec::new(), Vec::new());
        for _ in 0..message.try_get_u16()? {
            let flags = message.try_get_u8()?;
            let name = take_c_string(&mut message).ok_or_else(garbled)?;
            let (mut kind, mut modifier) = (message.try_get_u32()?, message.try_get_i32()?);
            // A domain stands for the type that it is based on.
            while kind >= FIRST_OWN_TYPE {
                let base = "SELECT typbasetype::bigint, typtypmod FROM pg_type WHERE oid = ?::bigint::oid AND typtype = 'd'";
                let Some([base, size]) = database.catalog(base, &[i64::from(kind).into()])?.pop() else {
                    break;
                };
                kind = base.parse().unwrap_or(0);
                modifier = size.parse().unwrap_or(-1);
            }
            let column = columns.push_mut(types::describe(name, kind, ["", ""], modifier));
            layout.push((column.kind, flags & 1 == 1));
        }
        self.layouts.insert(id, layout);
        listener.columns(table, &columns)
    }

    fn row(&self, kind: u8, mut message: &[u8], listener: &mut dyn ChangeListener) -> SqlResult<()> {
        let id = message.try_get_u32()?;
        let Some(&table) = self.tables.get(&id) else { return Ok(()) };
        let layout = self.layouts.get(&id).ok_or_else(garbled)?;
        let (mut old, mut new) = (None, None);
        // Each part is the new row (`N`), the old row (`O`) or the old key (`K`).
        while let Ok(part) = message.try_get_u8() {
            if usize::from(message.try_get_u16()?) != layout.len() {
                return Err(garbled());
            }
            let may_be_key_only = part == b'O' && self.partitioned.contains(&id);
            let mut image = Vec::with_capacity(layout.len());
            for &(kind, is_identity) in layout {
                image.push(match message.try_get_u8()? {
                    // An old key is padded with nulls.
                    b'n' if may_be_key_only || (part == b'K' && !is_identity) => None,
                    b'n' => Some(Value::Null),
                    // A large value that the change left alone.
                    b'u' => None,
                    _ => {
                        let length = message.try_get_u32()? as usize;
                        let bytes = message.split_off(..length).ok_or_else(garbled)?;
                        Some(types::parse(kind, simdutf8::basic::from_utf8(bytes).map_err(|_| garbled())?))
                    }
                });
            }
            if part == b'N' { new = Some(image) } else { old = Some(image) }
        }
        if (if kind == b'D' { &old } else { &new }).is_none() {
            return Err(garbled());
        }
        // An update that keeps its key says nothing of the old row.
        let old = old.or_else(|| (kind == b'U').then(|| vec![None; layout.len()]));
        listener.row(table, old.as_deref(), new.as_deref())
    }
}
