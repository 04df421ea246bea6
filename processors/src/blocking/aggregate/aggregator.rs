//! Aggregates records into groups in memory until the memory is full. All later records go to the external sorter, and
//! are aggregated in key order at the end.
//!
//! A key in the sorter is the group's key with a suffix. For a record, the suffix is [`ROW_SUFFIX`]. For a value of a
//! `count_distinct`, it is the measure's number, from 1, and the value. Equal values then sort next to each other, so
//! no group has to hold its distinct values in memory.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{Batch, Output, Port, Rejects, Result, RunError, Workspace};
use pipeline_data::{Cells, Column, ColumnBuilder, Type, Value, repeat};

use super::{Aggregate, AggregateFunction, Measure, group::Group};
use crate::blocking::{
    operand::numbered,
    spill::{ExternalSorter, FieldSlot, PackedRecord, RowLayout, sort_key::encode},
    sum::{TermTypes, as_numbers},
};

const ROW_SUFFIX: [u8; 4] = [0; 4];
/// The estimated bytes that a group takes in the map and in the allocator, besides its own data.
const GROUP_OVERHEAD: usize = 128;

pub(super) struct Aggregator<'a> {
    aggregate: &'a Aggregate,
    layout: RowLayout,
    /// One for each measure.
    terms: Vec<TermTypes>,
    key_names: Vec<Arc<str>>,
    groups: BTreeMap<Vec<u8>, Group>,
    /// The bytes that `groups` may still grow by. Once this is 0, it stays 0.
    free_memory: usize,
    sorter: ExternalSorter,
    records: usize,
    is_shuffled: bool,
}

impl<'a> Aggregator<'a> {
    pub(super) fn new(aggregate: &'a Aggregate, workspace: &Workspace) -> Self {
        Self {
            aggregate,
            layout: RowLayout::default(),
            terms: vec![TermTypes::default(); aggregate.measures.len()],
            key_names: Vec::new(),
            groups: BTreeMap::new(),
            free_memory: workspace.memory / 4,
            sorter: ExternalSorter::new(workspace, workspace.memory / 4 * 3),
            records: 0,
            is_shuffled: false,
        }
    }

    pub(super) fn add_batch(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        let aggregate = self.aggregate;
        let mut rejects = Rejects::default();
        self.is_shuffled |= batch.has_shuffle_order();
        let read = |measure| operand_of(measure, batch, &mut rejects, output);
        let columns: Vec<Column> = aggregate.measures.iter().map(read).collect::<Result<_>>()?;
        if self.key_names.is_empty() {
            self.key_names.extend(columns[..aggregate.key_count].iter().map(|column| column.name.clone()));
        }
        let operands = numbered(columns, batch);
        let cells: Vec<Cells<'_>> = operands.columns.iter().map(Column::cells).collect();
        let mut packer = self.layout.packer(&operands)?;
        let (mut key, mut row, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        for index in rejects.survivors(batch.len()).set_indices() {
            key.clear();
            cells[..aggregate.key_count].iter().for_each(|cells| encode(&cells.get(index), &mut key));
            let group_length = key.len();
            row.clear();
            packer.pack(index, &mut row);
            self.add_row(&mut key, &row, &mut scratch)?;
            for (number, measure) in aggregate.measures.iter().enumerate() {
                match measure.function {
                    AggregateFunction::Sum | AggregateFunction::Average => {
                        self.terms[number].observe(&cells[number].get(index))
                    }
                    AggregateFunction::CountDistinct if !cells[number].is_null(index) => {
                        key.truncate(group_length);
                        key.extend((number as u32 + 1).to_be_bytes());
                        encode(&cells[number].get(index), &mut key);
                        self.sorter.push(PackedRecord { key: &key, row: &[] })?;
                    }
                    _ => {}
                }
            }
        }
        output.reject(batch, rejects);
        Ok(())
    }

    /// Adds one packed row to its group, or to the sorter if the memory is full.
    fn add_row(&mut self, key: &mut Vec<u8>, row: &[u8], scratch: &mut Vec<u8>) -> Result<()> {
        self.records += 1;
        if self.free_memory == 0 {
            key.extend(ROW_SUFFIX);
            return self.sorter.push(PackedRecord { key, row });
        }
        let (before, group) = match self.groups.get_mut(key) {
            Some(group) => (group.memory() + key.len() + GROUP_OVERHEAD, group),
            None => (0, self.groups.entry(key.clone()).or_insert(Group::new(self.aggregate))),
        };
        group.add_row(self.aggregate, row, scratch);
        self.free_memory =
            (self.free_memory + before).saturating_sub(group.memory() + key.len() + GROUP_OVERHEAD);
        Ok(())
    }

    /// Merges the groups in memory with the sorted records, and emits one record for each group, in key order.
    pub(super) fn emit(mut self, port: &mut dyn Port) -> Result<()> {
        let aggregate = self.aggregate;
        // As in SQL, an aggregate with no keys gives one record even for an empty input.
        if aggregate.key_count == 0 {
            self.groups.entry(Vec::new()).or_insert(Group::new(aggregate));
        }
        let mut in_memory = std::mem::take(&mut self.groups).into_iter().peekable();
        let mut sorted =
            std::mem::replace(&mut self.sorter, ExternalSorter::new(port.workspace(), 0)).finish()?;
        let (mut keys, mut finished) = (Vec::new(), Vec::new());
        let (mut bytes, mut count) = (0, 0);
        let (mut last_distinct, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let next = sorted.current().map(|record| record.key);
            let (key, mut group) =
                match (in_memory.next_if(|(key, _)| next.is_none_or(|next| **key <= *next)), next) {
                    (Some(known), _) => known,
                    (None, Some(next)) => {
                        (next[..next.len() - ROW_SUFFIX.len()].to_vec(), Group::new(aggregate))
                    }
                    (None, None) => break,
                };
            while let Some(record) = sorted.current()
                && let Some((&suffix, _)) =
                    record.key.strip_prefix(&key[..]).and_then(<[u8]>::split_first_chunk)
            {
                if suffix == ROW_SUFFIX {
                    group.add_row(aggregate, record.row, &mut scratch);
                } else if record.key != last_distinct {
                    group.count_distinct_value(u32::from_be_bytes(suffix) as usize - 1);
                    record.key.clone_into(&mut last_distinct);
                }
                sorted.advance()?;
            }
            bytes += group.memory();
            count += 1;
            keys.push(key);
            finished.push(group);
            let limits = port.workspace().limits;
            if finished.len() >= limits.batch_rows || bytes >= limits.batch_bytes {
                port.emit(self.results(&std::mem::take(&mut keys), &std::mem::take(&mut finished))?)?;
                bytes = 0;
            }
        }
        port.output().filtered(self.records.saturating_sub(count));
        port.output().created(count.saturating_sub(self.records));
        port.emit(self.results(&keys, &finished)?)
    }

    fn results(&self, keys: &[Vec<u8>], groups: &[Group]) -> Result<Batch> {
        let column = |(index, measure): (usize, &Measure)| {
            let name = self.key_names.get(index).cloned().unwrap_or_else(|| measure.name().into());
            let values = groups.iter().map(|group| group.result(index, measure, self.terms[index]));
            let values: Vec<Value<'_>> = values.collect::<Option<_>>().ok_or_else(|| {
                RunError::new(format!("a group's `{name}` is too large: a decimal holds 38 digits"))
                    .advise("read the field with \"as\": \"double\", or give an average a smaller `scale`")
            })?;
            Ok(match (measure.function, self.layout.slots.get(index)) {
                // A count reveals no value, so it inherits no tag.
                (AggregateFunction::Count | AggregateFunction::CountDistinct, _) => {
                    Column::new(name, ColumnBuilder::collect(Some(Type::Long), values))
                }
                (AggregateFunction::Sum | AggregateFunction::Average, slot) | (_, slot @ None) => {
                    Column::new(name, ColumnBuilder::collect(None, values))
                        .with_tag(slot.and_then(|slot| slot.column.tag.clone()))
                        .with_fingerprints_of(slot.and_then(|slot| slot.column.masking.as_ref()))
                }
                (_, Some(FieldSlot { column, kind, .. })) => {
                    Column { name, ..column.with_values(ColumnBuilder::collect(*kind, values)) }
                }
            })
        };
        let columns = self.aggregate.measures.iter().enumerate().map(column).collect::<Result<_>>()?;
        let mut batch = Batch::new(columns, Arc::default(), vec![0; groups.len()]);
        if self.is_shuffled {
            batch.set_shuffle_order(keys);
        }
        Ok(batch)
    }
}

/// The column that a measure reads. A `count` with no field reads a constant, which is never null.
fn operand_of(
    measure: &Measure,
    batch: &Batch,
    rejects: &mut Rejects,
    output: &mut Output,
) -> Result<Column> {
    let Some(operand) = &measure.operand else { return Ok(Column::new("", repeat(&"".into(), batch.len()))) };
    let column = operand.read(batch, rejects, output)?;
    match measure.function {
        AggregateFunction::Min | AggregateFunction::Max => operand.check_order(&column)?,
        AggregateFunction::Sum | AggregateFunction::Average => return Ok(as_numbers(&column, rejects)),
        _ => {}
    }
    Ok(column)
}
