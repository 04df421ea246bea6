//! Reads one side of a join as packed records. A record with a null in its key gets an empty key, which matches
//! nothing.

use pipeline_api::{Batch, Port, Reason, Rejects, Result, RunError};
use pipeline_data::{Cells, Column, Fault};

use super::{Join, RIGHT, key_type::KeyType};
use crate::blocking::spill::{MAX_IO_BYTES, PackedRecord, RowLayout, SpillBuffer, records, sort_key::encode};

pub(super) struct SideReader<'a> {
    join: &'a Join,
    /// `LEFT` or `RIGHT`.
    number: usize,
    pub layout: RowLayout,
    /// The batch that `open` read to learn the keys' types, with its key columns. The next `read` returns it.
    peeked: Option<(Batch, Vec<Column>)>,
    /// The records before that batch. None of them has a complete key.
    pub keyless: Option<SpillBuffer>,
    last_key: Vec<u8>,
}

impl<'a> SideReader<'a> {
    /// Reads until a record has no null in its key, and returns the types of that key's fields. There are no types if
    /// the side has no such record.
    pub(super) fn open(join: &'a Join, number: usize, port: &mut dyn Port) -> Result<(Self, Vec<KeyType>)> {
        let mut side = Self {
            join,
            number,
            layout: RowLayout::default(),
            peeked: None,
            keyless: None,
            last_key: Vec::new(),
        };
        let mut keyless = SpillBuffer::new(port.workspace(), MAX_IO_BYTES.min(port.workspace().memory));
        let mut key_types = Vec::new();
        while let Some((batch, keys)) = side.receive(port)? {
            let complete = keys.iter().map(Column::filled).reduce(|some, more| &some & &more);
            if let Some(row) = complete.and_then(|complete| complete.set_indices().next()) {
                key_types.extend(keys.iter().map(|key| KeyType::of(&key.cells().get(row))));
                side.peeked = Some((batch, keys));
                break;
            }
            records(&side.pack(&batch, &keys, &[], port)?).try_for_each(|record| keyless.push(record))?;
        }
        side.keyless = Some(keyless);
        Ok((side, key_types))
    }

    fn receive(&mut self, port: &mut dyn Port) -> Result<Option<(Batch, Vec<Column>)>> {
        let Some(batch) = port.receive(self.number)? else { return Ok(None) };
        let keys = self.join.keys.iter().map(|pair| port.output().field(&batch, &pair[self.number]));
        let keys = keys.collect::<Result<_>>()?;
        Ok(Some((batch, keys)))
    }

    /// The next batch, as a block of packed records. `None` once the side has ended.
    pub(super) fn read(&mut self, key_types: &[KeyType], port: &mut dyn Port) -> Result<Option<Vec<u8>>> {
        let next = match self.peeked.take() {
            None => self.receive(port)?,
            peeked => peeked,
        };
        next.map(|(batch, keys)| self.pack(&batch, &keys, key_types, port)).transpose()
    }

    fn pack(
        &mut self,
        batch: &Batch,
        keys: &[Column],
        key_types: &[KeyType],
        port: &mut dyn Port,
    ) -> Result<Vec<u8>> {
        let cells: Vec<Cells<'_>> = keys.iter().map(Column::cells).collect();
        let needs_row = self.number != RIGHT || self.join.kind.makes_pairs();
        let mut packer = self.layout.packer(batch)?;
        let (mut block, mut key, mut row) = (Vec::new(), Vec::new(), Vec::new());
        let mut rejects = Rejects::default();
        for index in 0..batch.len() {
            if let Err((field, fault)) = encode_key(&cells, key_types, index, &mut key) {
                rejects.add(index, Reason::new(fault, Some(&keys[field].name)));
                continue;
            }
            if self.join.is_sorted && !key.is_empty() {
                if key < self.last_key {
                    return Err(self.out_of_order(batch, index, key_types));
                }
                self.last_key.clone_from(&key);
            }
            row.clear();
            if needs_row {
                packer.pack(index, &mut row);
            }
            PackedRecord { key: &key, row: &row }.write(&mut block);
        }
        port.output().reject(batch, rejects);
        Ok(block)
    }

    fn out_of_order(&self, batch: &Batch, row: usize, key_types: &[KeyType]) -> RunError {
        let keys = self.join.keys.iter().zip(key_types);
        let keys: Vec<String> =
            keys.map(|(pair, key_type)| format!("`{}` as {}", pair[self.number], key_type.name())).collect();
        let (source, position) = batch.origin_of(row);
        RunError::new(format!(
            "`{}` is not sorted by {}: {} belongs before an earlier record",
            self.join.inputs[self.number],
            keys.join(", "),
            source.place(position)
        ))
        .advise(
            "leave `sorted` out, and the join sorts for itself; text must be in the order of its code points",
        )
    }
}

/// Replaces `key` with the row's key, which is empty if any field is null. An error comes with the index of the field
/// at fault.
#[inline]
pub(super) fn encode_key(
    cells: &[Cells<'_>],
    key_types: &[KeyType],
    row: usize,
    key: &mut Vec<u8>,
) -> Result<(), (usize, Fault)> {
    key.clear();
    if cells.iter().any(|cells| cells.is_null(row)) {
        return Ok(());
    }
    for (field, (cells, key_type)) in cells.iter().zip(key_types).enumerate() {
        let value = key_type.coerce(cells.get(row)).map_err(|fault| (field, fault))?;
        if value.is_null() {
            key.clear();
            break;
        }
        encode(&value, key);
    }
    Ok(())
}
