//! Sorts a window's records, and joins them with their results.
//!
//! A row in the sorter has three parts: the partition's key; a value for each of the window's fields, packed; and the
//! record, packed. Each of the first two starts with its length.

use std::collections::VecDeque;

use pipeline_api::{
    Batch, BlockingOperator, Distribution, Downstream, Output, Port, Rejects, Result, RunError,
};
use pipeline_data::{Cells, Column, ColumnBuilder, FieldPath, Tag, Type, Value};

use super::{WindowField, WindowFunction, calculator::Calculator};
use crate::{
    blocking::{
        operand::numbered,
        order::Order,
        spill::{ExternalSorter, FieldSlot, PackedRecord, PackedRows, RowLayout, sort_key::encode, values},
        sum::{TermTypes, as_numbers},
    },
    key_columns::KeyColumns,
};

pub(super) struct Window {
    pub is_per_run: bool,
    pub partition: Vec<FieldPath>,
    pub order: Order,
    pub fields: Vec<WindowField>,
}

/// What is known of the input besides its rows.
#[derive(Default)]
struct Input {
    records: RowLayout,
    /// Has a slot for each of the window's fields, as does `terms`.
    operands: RowLayout,
    terms: Vec<TermTypes>,
    is_shuffled: bool,
}

/// Appends a part that starts with its length.
fn push_part(row: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = row.len() + size_of::<u32>();
    row.resize(start, 0);
    write(row);
    let length = (row.len() - start) as u32;
    row[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
}

/// The first part, and the rest.
fn split_part(row: &[u8]) -> Result<(&[u8], &[u8])> {
    let parts = (row.split_first_chunk())
        .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
    parts.ok_or_else(|| RunError::internal("a packed row is cut short"))
}

impl WindowField {
    /// The column that the field reads. A number or a rank reads no values, but is as sensitive as the `order` that it shows.
    fn read(
        &self,
        batch: &Batch,
        order: &[Column],
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Column> {
        let Some(operand) = &self.operand else {
            let tag = Tag::union(order.iter().flat_map(|column| &column.tag));
            return Ok(Column::lacking("", batch.len()).with_tag(tag));
        };
        let column = operand.read(batch, rejects, output)?;
        Ok(if self.function == WindowFunction::RunningSum { as_numbers(&column, rejects) } else { column })
    }

    fn column<'a>(
        &self,
        FieldSlot { column, kind, .. }: &FieldSlot,
        values: impl Iterator<Item = Value<'a>>,
    ) -> Column {
        let name = self.name.as_str();
        let computed = |kind, values| {
            Column::new(name, ColumnBuilder::collect(kind, values))
                .with_tag(column.tag.clone())
                .with_fingerprints_of(column.masking.as_ref())
        };
        match self.function {
            WindowFunction::Lag | WindowFunction::Lead => Column {
                name: name.into(),
                qualifier: None,
                ..column.with_values(ColumnBuilder::collect(*kind, values))
            },
            WindowFunction::RunningSum => computed(None, values),
            _ => computed(Some(Type::Long), values),
        }
    }
}

impl Window {
    fn read(&self, port: &mut dyn Port, sorter: &mut ExternalSorter) -> Result<Input> {
        let mut input = Input { terms: vec![TermTypes::default(); self.fields.len()], ..Input::default() };
        let (mut key, mut row) = (Vec::new(), Vec::new());
        while let Some(batch) = port.receive(0)? {
            let (output, mut rejects) = (port.output(), Rejects::default());
            input.is_shuffled |= batch.has_shuffle_order();
            let partition: Vec<Column> =
                self.partition.iter().map(|path| output.field(&batch, path)).collect::<Result<_>>()?;
            let order = self.order.read(&batch, &mut rejects, output)?;
            let operands = self.fields.iter().map(|field| field.read(&batch, &order, &mut rejects, output));
            let operands = numbered(operands.collect::<Result<_>>()?, &batch);
            let [partition, order, cells]: [Vec<Cells<'_>>; 3] = [&partition, &order, &operands.columns]
                .map(|columns| columns.iter().map(Column::cells).collect());
            let (mut operand_packer, mut packer) =
                (input.operands.packer(&operands)?, input.records.packer(&batch)?);
            for index in rejects.survivors(batch.len()).set_indices() {
                key.clear();
                row.clear();
                partition.iter().for_each(|cells| encode(&cells.get(index), &mut key));
                push_part(&mut row, |row| row.extend_from_slice(&key));
                self.order.encode(&order, index, &mut key);
                push_part(&mut row, |row| operand_packer.pack(index, row));
                packer.pack(index, &mut row);
                sorter.push(PackedRecord { key: &key, row: &row })?;
                input
                    .terms
                    .iter_mut()
                    .zip(&cells)
                    .for_each(|(terms, cells)| terms.observe(&cells.get(index)));
            }
            output.reject(&batch, rejects);
        }
        if self.fields.iter().any(|field| field.function.tells_ties()) {
            self.order.check_ties()?;
        }
        Ok(input)
    }

    /// Emits the waiting batches for which every result is known.
    fn emit_ready(
        &self,
        input: &Input,
        waiting: &mut VecDeque<Batch>,
        calculators: &mut [Calculator<'_>],
        port: &mut dyn Port,
    ) -> Result<()> {
        while let Some(batch) = waiting.front()
            && calculators.iter().all(|calculator| calculator.results.len() >= batch.len())
            && let Some(mut batch) = waiting.pop_front()
        {
            for ((field, slot), calculator) in
                self.fields.iter().zip(&input.operands.slots).zip(&mut *calculators)
            {
                batch.set(field.column(slot, calculator.results.drain(..batch.len())));
            }
            port.emit(batch)?;
        }
        Ok(())
    }
}

/// Makes a batch of the rows. After a shuffle, `keys` are their sort keys, by which a later shuffle must order them
/// before it goes by their earlier order. Empties both.
fn unpack(input: &Input, rows: &mut PackedRows, keys: &mut Vec<Vec<u8>>) -> Result<Batch> {
    let mut batch = input.records.unpack(rows)?;
    if let Some(index) = batch.attributes.iter().position(|column| &*column.name == Batch::SHUFFLE_ORDER) {
        let earlier = batch.attributes.remove(index);
        for (row, key) in keys.iter_mut().enumerate() {
            if let Value::Bytes(order) = earlier.cells().get(row) {
                key.extend_from_slice(&order);
            }
        }
        batch.set_shuffle_order(&std::mem::take(keys));
    }
    Ok(batch)
}

impl BlockingOperator for Window {
    fn fault_if_incremental(&self, incremental: &[bool], downstream: Downstream) -> Option<&'static str> {
        (incremental[0] && (downstream.by_key || downstream.by_adding) && !self.is_per_run)
            .then_some("its ranks and sums would start again in each run, without the records of earlier runs; read the input in full")
    }

    fn distribution(&self) -> Distribution {
        match self.partition.is_empty() {
            true => Distribution::Never("with no `partition_by`, all its records are one partition"),
            false => KeyColumns::distribution_by(vec![self.partition.clone()]),
        }
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let limits = port.workspace().limits;
        let mut sorter = ExternalSorter::new(port.workspace(), port.workspace().memory);
        let input = self.read(port, &mut sorter)?;
        let mut calculators: Vec<Calculator<'_>> = self
            .fields
            .iter()
            .zip(&input.terms)
            .map(|(field, terms)| Calculator::new(field, *terms))
            .collect();
        let (mut rows, mut keys) = (PackedRows::default(), Vec::new());
        // A batch waits here until the records that its `lead` looks at have come.
        let mut waiting = VecDeque::new();
        let mut last_key = Vec::new();
        sorter.finish()?.for_each(|record| {
            let (partition, rest) = split_part(record.row)?;
            let (operands, row) = split_part(rest)?;
            if !last_key.starts_with(partition) {
                calculators.iter_mut().for_each(Calculator::end_partition);
            }
            let ties = record.key == last_key;
            record.key.clone_into(&mut last_key);
            for (calculator, value) in calculators.iter_mut().zip(values(operands)) {
                calculator.add(value, ties)?;
            }
            rows.push(Some(row));
            keys.extend(input.is_shuffled.then(|| record.key.to_vec()));
            if rows.is_full(&limits) {
                waiting.push_back(unpack(&input, &mut rows, &mut keys)?);
                self.emit_ready(&input, &mut waiting, &mut calculators, port)?;
            }
            Ok(())
        })?;
        calculators.iter_mut().for_each(Calculator::end_partition);
        waiting.push_back(unpack(&input, &mut rows, &mut keys)?);
        self.emit_ready(&input, &mut waiting, &mut calculators, port)
    }
}
