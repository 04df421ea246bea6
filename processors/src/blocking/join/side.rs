//! Reads one side of a join as packed records. A record with a null key gets an empty one, which matches nothing.

use pipeline_api::{Batch, Port, Reason, Rejects, Result, RunError};
use pipeline_data::{Cells, Column, Fault};

use super::{Join, RIGHT, keys::Family};
use crate::blocking::{
    ordering::encode,
    records::{Record, records},
    rows::Shape,
    tape::{BUFFER, Tape},
};

pub(super) struct Side<'a> {
    join: &'a Join,
    number: usize,
    pub shape: Shape,
    /// The batch that showed the types of the keys, and those keys.
    held: Option<(Batch, Vec<Column>)>,
    /// The records before that batch, none of which has a key.
    pub keyless: Option<Tape>,
    last_key: Vec<u8>,
}

impl<'a> Side<'a> {
    /// Reads as far as the first whole key, and returns the families of its fields.
    pub(super) fn open(join: &'a Join, number: usize, port: &mut dyn Port) -> Result<(Self, Vec<Family>)> {
        let mut side =
            Self { join, number, shape: Shape::default(), held: None, keyless: None, last_key: Vec::new() };
        let (mut keyless, mut families) =
            (Tape::new(port.workspace(), BUFFER.min(port.workspace().memory)), Vec::new());
        while let Some((batch, keys)) = side.receive(port)? {
            let whole = keys.iter().map(Column::filled).reduce(|some, more| &some & &more);
            if let Some(row) = whole.and_then(|whole| whole.set_indices().next()) {
                families.extend(keys.iter().map(|key| Family::of(&key.cells().get(row))));
                side.held = Some((batch, keys));
                break;
            }
            records(&side.pack(&batch, &keys, &[], port)?).try_for_each(|record| keyless.push(record))?;
        }
        side.keyless = Some(keyless);
        Ok((side, families))
    }

    fn receive(&mut self, port: &mut dyn Port) -> Result<Option<(Batch, Vec<Column>)>> {
        let Some(batch) = port.receive(self.number)? else { return Ok(None) };
        let keys = self.join.keys.iter().map(|pair| port.output().field(&batch, &pair[self.number]));
        let keys = keys.collect::<Result<_>>()?;
        Ok(Some((batch, keys)))
    }

    /// The records of the next batch.
    pub(super) fn read(&mut self, families: &[Family], port: &mut dyn Port) -> Result<Option<Vec<u8>>> {
        let next = self.held.take().map_or_else(|| self.receive(port), |held| Ok(Some(held)))?;
        next.map(|(batch, keys)| self.pack(&batch, &keys, families, port)).transpose()
    }

    fn pack(
        &mut self,
        batch: &Batch,
        keys: &[Column],
        families: &[Family],
        port: &mut dyn Port,
    ) -> Result<Vec<u8>> {
        let cells: Vec<Cells<'_>> = keys.iter().map(Column::cells).collect();
        let needs_row = self.number != RIGHT || self.join.kind.makes_pairs();
        let mut packer = self.shape.packer(batch);
        let (mut block, mut key, mut row, mut rejects) =
            (Vec::new(), Vec::new(), Vec::new(), Rejects::default());
        for index in 0..batch.len() {
            if let Err((field, fault)) = encode_key(&cells, families, index, &mut key) {
                rejects.add(index, Reason::new(fault, Some(&keys[field].name)));
                continue;
            }
            if self.join.is_sorted && !key.is_empty() {
                if key < self.last_key {
                    return Err(self.out_of_order(batch, index, families));
                }
                self.last_key.clone_from(&key);
            }
            row.clear();
            if needs_row {
                packer.pack(index, &mut row);
            }
            Record { key: &key, row: &row }.write(&mut block);
        }
        port.output().reject(batch, rejects);
        Ok(block)
    }

    fn out_of_order(&self, batch: &Batch, row: usize, families: &[Family]) -> RunError {
        let keys = self.join.keys.iter().zip(families);
        let keys: Vec<String> =
            keys.map(|(pair, family)| format!("`{}` as {}", pair[self.number], family.name())).collect();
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

/// Fails with the field that is at fault.
#[inline]
fn encode_key(
    cells: &[Cells<'_>],
    families: &[Family],
    row: usize,
    key: &mut Vec<u8>,
) -> Result<(), (usize, Fault)> {
    key.clear();
    if cells.iter().any(|cells| cells.is_null(row)) {
        return Ok(());
    }
    for (field, (cells, family)) in cells.iter().zip(families).enumerate() {
        let value = family.admit(cells.get(row)).map_err(|fault| (field, fault))?;
        if value.is_null() {
            key.clear();
            break;
        }
        encode(&value, key);
    }
    Ok(())
}
