//! Folds records into groups in memory until that is full. All later records are sorted, and folded at the end.
//!
//! A sorted record's key is its group's, and then [`ROW`], or else the number of a measure and a value whose
//! distinctness is to be counted. So no group has to hold its distinct values.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{Batch, Output, Port, Reason, Rejects, Result, RunError, Workspace};
use pipeline_data::{Cells, Column, ColumnBuilder, Conversion, Fault, Type, Value, repeat};

use super::{Aggregate, Function, Measure, group::Group, sum::Terms};
use crate::blocking::{
    ordering::encode,
    records::Record,
    rows::{Shape, Slot},
    sorter::Sorter,
};

const ROW: [u8; 4] = [0; 4];
/// A group's place in the map, and what the allocator adds.
const GROUP_OVERHEAD: usize = 128;

pub(super) struct Folding<'a> {
    aggregate: &'a Aggregate,
    shape: Shape,
    /// By measure.
    terms: Vec<Terms>,
    key_names: Vec<Arc<str>>,
    groups: BTreeMap<Vec<u8>, Group>,
    /// What is left of the memory for `groups`.
    room: usize,
    sorter: Sorter,
    records: usize,
    is_shuffled: bool,
}

impl<'a> Folding<'a> {
    pub(super) fn new(aggregate: &'a Aggregate, workspace: &Workspace) -> Self {
        Self {
            aggregate,
            shape: Shape::default(),
            terms: vec![Terms::default(); aggregate.measures.len()],
            key_names: Vec::new(),
            groups: BTreeMap::new(),
            room: workspace.memory / 4,
            sorter: Sorter::new(workspace, workspace.memory / 4 * 3),
            records: 0,
            is_shuffled: false,
        }
    }

    pub(super) fn take(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        let (aggregate, mut rejects) = (self.aggregate, Rejects::default());
        self.is_shuffled |= batch.has_shuffle_order();
        let read = |measure| operand_of(measure, batch, &mut rejects, output);
        let columns: Vec<Column> = aggregate.measures.iter().map(read).collect::<Result<_>>()?;
        if self.key_names.is_empty() {
            self.key_names.extend(columns[..aggregate.keys].iter().map(|column| column.name.clone()));
        }
        // One field may serve several measures.
        let numbered = (columns.into_iter().enumerate())
            .map(|(index, column)| Column { name: index.to_string().into(), ..column });
        let operands = Batch::new(numbered.collect(), Arc::default(), batch.positions().clone());
        let cells: Vec<Cells<'_>> = operands.columns.iter().map(Column::cells).collect();
        let mut packer = self.shape.packer(&operands);
        let (mut key, mut row, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        for index in rejects.survivors(batch.len()).set_indices() {
            key.clear();
            cells[..aggregate.keys].iter().for_each(|cells| encode(&cells.get(index), &mut key));
            let group_length = key.len();
            row.clear();
            packer.pack(index, &mut row);
            self.fold(&mut key, &row, &mut scratch)?;
            for (number, measure) in aggregate.measures.iter().enumerate() {
                match measure.function {
                    Function::Sum | Function::Average => self.terms[number].note(&cells[number].get(index)),
                    Function::CountDistinct if !cells[number].is_null(index) => {
                        key.truncate(group_length);
                        key.extend((number as u32 + 1).to_be_bytes());
                        encode(&cells[number].get(index), &mut key);
                        self.sorter.push(Record { key: &key, row: &[] })?;
                    }
                    _ => {}
                }
            }
        }
        output.reject(batch, rejects);
        Ok(())
    }

    fn fold(&mut self, key: &mut Vec<u8>, row: &[u8], scratch: &mut Vec<u8>) -> Result<()> {
        self.records += 1;
        if self.room == 0 {
            key.extend(ROW);
            return self.sorter.push(Record { key, row });
        }
        let (before, group) = match self.groups.get_mut(key) {
            Some(group) => (group.memory() + key.len() + GROUP_OVERHEAD, group),
            None => (0, self.groups.entry(key.clone()).or_insert(Group::new(self.aggregate))),
        };
        group.fold(self.aggregate, row, scratch);
        self.room = (self.room + before).saturating_sub(group.memory() + key.len() + GROUP_OVERHEAD);
        Ok(())
    }

    pub(super) fn emit(mut self, port: &mut dyn Port) -> Result<()> {
        let aggregate = self.aggregate;
        // As in SQL, no records at all still have a count.
        if aggregate.keys == 0 {
            self.groups.entry(Vec::new()).or_insert(Group::new(aggregate));
        }
        let mut held = std::mem::take(&mut self.groups).into_iter().peekable();
        let mut sorted = std::mem::replace(&mut self.sorter, Sorter::new(port.workspace(), 0)).finish()?;
        let (mut keys, mut finished, mut bytes, mut count) = (Vec::new(), Vec::new(), 0, 0);
        let (mut last, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let next = sorted.current().map(|record| record.key);
            let (key, mut group) =
                match (held.next_if(|(key, _)| next.is_none_or(|next| **key <= *next)), next) {
                    (Some(known), _) => known,
                    (None, Some(next)) => (next[..next.len() - ROW.len()].to_vec(), Group::new(aggregate)),
                    (None, None) => break,
                };
            while let Some(record) = sorted.current()
                && let Some((&marker, _)) =
                    record.key.strip_prefix(&key[..]).and_then(<[u8]>::split_first_chunk)
            {
                if marker == ROW {
                    group.fold(aggregate, record.row, &mut scratch);
                } else if record.key != last {
                    group.count_distinct_value(u32::from_be_bytes(marker) as usize - 1);
                    record.key.clone_into(&mut last);
                }
                sorted.advance()?;
            }
            (bytes, count) = (bytes + group.memory(), count + 1);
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
            Ok(match (measure.function, self.shape.slots.get(index)) {
                // A count gives no value away.
                (Function::Count | Function::CountDistinct, _) => {
                    Column::new(name, ColumnBuilder::collect(Some(Type::Long), values))
                }
                (Function::Sum | Function::Average, slot) | (_, slot @ None) => {
                    Column::new(name, ColumnBuilder::collect(None, values))
                        .with_tag(slot.and_then(|slot| slot.column.tag.clone()))
                        .with_fingerprints_of(slot.and_then(|slot| slot.column.masking.as_ref()))
                }
                (_, Some(Slot { column, kind, .. })) => {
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

fn operand_of(
    measure: &Measure,
    batch: &Batch,
    rejects: &mut Rejects,
    output: &mut Output,
) -> Result<Column> {
    let Some(operand) = &measure.operand else { return Ok(Column::new("", repeat(&"".into(), batch.len()))) };
    let column = operand.read(batch, rejects, output)?;
    match measure.function {
        Function::Min | Function::Max => operand.check_order(&column)?,
        Function::Sum | Function::Average => return Ok(as_numbers(&column, rejects)),
        _ => {}
    }
    Ok(column)
}

fn as_numbers(column: &Column, rejects: &mut Rejects) -> Column {
    if pipeline_data::column_type(&column.values).is_some_and(Type::is_numeric) {
        return column.clone();
    }
    let (cells, conversion) = (column.cells(), Conversion::to(Type::Decimal(None)));
    let numbers = (0..column.values.len()).map(|row| {
        let number = match cells.get(row) {
            text @ Value::String(_) => conversion.value(text),
            other if other.is_null() || other.scalar_type().is_some_and(Type::is_numeric) => Ok(other),
            other => Err(Fault::new("conversion", format!("a {} cannot be added up", other.kind()))),
        };
        number.map_err(|fault| rejects.add(row, Reason::new(fault, Some(&column.name)))).unwrap_or_default()
    });
    column.with_values(ColumnBuilder::collect(None, numbers))
}
