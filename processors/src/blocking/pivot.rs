//! Makes one record of each group, with a field for each listed name. The sorter brings a group's records together.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use pipeline_api::{
    Batch, BlockingOperator, Builder, Distribution, Downstream, OneOrMany, Port, Reason, Rejects, Result,
    Role, RunError, Source, Stage, StageSettings,
};
use pipeline_data::{Cells, Column, ColumnBuilder, Fault, FieldPath, Tag, Value, folded};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    operand::numbered,
    spill::{ExternalSorter, PackedRecord, RowLayout, sort_key::encode, values},
};
use crate::key_columns::KeyColumns;

/// Turns rows into columns: gives one record for each group, in the order of the groups' keys, with a field for each of
/// `names`. Two values for one field stop the run, so put an `aggregate` first to add them up.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PivotSettings {
    /// The fields that a group's records share. Nulls make a group too, and `[]` makes one group of all.
    by: OneOrMany<String>,
    /// The field that says which new field a record fills. The default is `name`.
    name_from: Option<String>,
    /// The field that has the value. The default is `value`.
    value_from: Option<String>,
    /// The names to expect, as a list; or as new field → name. A record with any other name is a bad record.
    names: Names,
    /// After an incremental origin: says that a result for each run's new records alone is what is wanted.
    #[serde(default)]
    per_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Names {
    Listed(Vec<String>),
    ByField(IndexMap<String, String>),
}

impl StageSettings for PivotSettings {
    const TYPE: &'static str = "pivot";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("per_run");
        let by = crate::collect_all(self.by.items().iter().map(|field| builder.field(&["by"], field)));
        let name = builder.field(&["name_from"], self.name_from.as_deref().unwrap_or("name"));
        let value = builder.field(&["value_from"], self.value_from.as_deref().unwrap_or("value"));
        let (fields, names): (Vec<String>, Vec<String>) = match self.names {
            Names::Listed(names) => (names.clone(), names),
            Names::ByField(names) => names.into_iter().unzip(),
        };
        let (by, name, value) = (by?, name?, value?);
        if fields.is_empty() {
            return builder.error(&["names"], "no name is listed");
        }
        if by.contains(&name) {
            return builder
                .error(&["by"], format!("`{name}` names the new fields, so it cannot be in `by` too"));
        }
        let mut seen = std::collections::HashSet::new();
        let mut all = by.iter().map(FieldPath::to_string).chain(fields.iter().cloned());
        if let Some(twice) = all.find(|field| !seen.insert(folded(field))) {
            return builder.error(&["names"], format!("two fields would be named `{twice}`"));
        }
        let cells: HashMap<String, usize> = names.into_iter().zip(0..).collect();
        if cells.len() < fields.len() {
            return builder.error(&["names"], "two fields have the same name to expect");
        }
        Some(Stage::BlockingOperator(Box::new(Pivot {
            is_per_run: self.per_run,
            by,
            name,
            value,
            fields,
            cells,
        })))
    }
}

struct Pivot {
    is_per_run: bool,
    by: Vec<FieldPath>,
    name: FieldPath,
    value: FieldPath,
    /// The new fields.
    fields: Vec<String>,
    /// For each name, its index in `fields`.
    cells: HashMap<String, usize>,
}

/// What a row in the sorter starts with. The fields of `by` and the value follow.
#[derive(Clone, Copy)]
struct Header {
    /// The index of the new field.
    cell: usize,
    /// The index of the record's source in [`Input::sources`].
    source: usize,
    position: u64,
}

impl Header {
    fn write(self, row: &mut Vec<u8>) {
        row.extend((self.cell as u32).to_le_bytes());
        row.extend((self.source as u32).to_le_bytes());
        row.extend(self.position.to_le_bytes());
    }

    fn split(row: &[u8]) -> Result<(Self, &[u8])> {
        let (header, rest) =
            row.split_first_chunk().ok_or_else(|| RunError::internal("a packed row is cut short"))?;
        let bits = u128::from_le_bytes(*header);
        let (cell, source) = (bits as u32 as usize, (bits >> 32) as u32 as usize);
        Ok((Self { cell, source, position: (bits >> 64) as u64 }, rest))
    }
}

/// What is known of the input besides its rows.
#[derive(Default)]
struct Input {
    /// Has a slot for each field of `by`, then one for the value, and then one for the name.
    layout: RowLayout,
    key_names: Vec<Arc<str>>,
    /// By name.
    sources: IndexMap<String, Arc<Source>>,
    records: usize,
    is_shuffled: bool,
}

impl Input {
    fn place(&self, header: Header) -> String {
        self.sources[header.source].place(header.position)
    }
}

impl Pivot {
    fn read(&self, port: &mut dyn Port, sorter: &mut ExternalSorter) -> Result<Input> {
        let (mut input, mut key, mut row) = (Input::default(), Vec::new(), Vec::new());
        let unlisted =
            Fault::new("unlisted_name", "the name is not one of `names`; list it, or filter it out first");
        while let Some(batch) = port.receive(0)? {
            let paths = self.by.iter().chain([&self.value, &self.name]);
            let columns: Vec<Column> =
                paths.map(|path| port.output().field(&batch, path)).collect::<Result<_>>()?;
            if input.key_names.is_empty() {
                input.key_names.extend(columns[..self.by.len()].iter().map(|column| column.name.clone()));
            }
            input.is_shuffled |= batch.has_shuffle_order();
            let operands = numbered(columns, &batch);
            let cells: Vec<Cells<'_>> = operands.columns.iter().map(Column::cells).collect();
            let (mut packer, mut rejects) = (input.layout.packer(&operands)?, Rejects::default());
            for index in 0..batch.len() {
                let name = Some(cells[self.by.len() + 1].get(index)).filter(|name| !name.is_null());
                let Some(&cell) = name.and_then(|name| self.cells.get(&*name.into_text())) else {
                    rejects.add(index, Reason::new(unlisted.clone(), Some(&self.name.to_string())));
                    continue;
                };
                let (source, position) = batch.origin_of(index);
                let source = (input.sources.get_index_of(&source.name))
                    .unwrap_or_else(|| input.sources.insert_full(source.name.clone(), source.clone()).0);
                key.clear();
                cells[..self.by.len()].iter().for_each(|cells| encode(&cells.get(index), &mut key));
                row.clear();
                Header { cell, source, position }.write(&mut row);
                packer.pack(index, &mut row);
                sorter.push(PackedRecord { key: &key, row: &row })?;
                input.records += 1;
            }
            port.output().reject(&batch, rejects);
        }
        Ok(input)
    }

    /// A builder for each field of `by`, and for each new field.
    fn builders(&self, input: &Input) -> Vec<ColumnBuilder> {
        let kind = |index: usize| input.layout.slots.get(index.min(self.by.len())).and_then(|slot| slot.kind);
        (0..self.by.len() + self.fields.len()).map(|index| ColumnBuilder::new(kind(index), 0)).collect()
    }

    /// Makes a batch of the groups that have these keys.
    fn batch(&self, input: &Input, builders: Vec<ColumnBuilder>, keys: &[Vec<u8>]) -> Batch {
        let [key_slots @ .., value, name] = &input.layout.slots[..] else { return Batch::default() };
        // Which of the new fields has a value gives the name away, so each is as sensitive as the name.
        let value = match &name.column.tag {
            Some(tag) => value.column.clone().with_tag(Tag::union(value.column.tag.iter().chain([tag]))),
            None => value.column.clone(),
        };
        let blanks = (input.key_names.iter().cloned().zip(key_slots.iter().map(|slot| &slot.column)))
            .chain(self.fields.iter().map(|field| (field.as_str().into(), &value)));
        let column = |((name, blank), builder): ((Arc<str>, &Column), ColumnBuilder)| Column {
            name,
            ..blank.with_values(builder.finish())
        };
        let mut batch =
            Batch::new(blanks.zip(builders).map(column).collect(), Arc::default(), vec![0; keys.len()]);
        if input.is_shuffled {
            batch.set_shuffle_order(keys);
        }
        batch
    }
}

impl BlockingOperator for Pivot {
    fn fault_if_incremental(&self, incremental: &[bool], downstream: Downstream) -> Option<&'static str> {
        (incremental[0] && (downstream.by_key || downstream.by_adding) && !self.is_per_run)
            .then_some("a group's record would lack the values that other runs read; read the input in full")
    }

    fn distribution(&self) -> Distribution {
        match self.by.is_empty() {
            true => Distribution::Never("with no `by`, all its records are one group"),
            false => KeyColumns::distribution_by(vec![self.by.clone()]),
        }
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let limits = port.workspace().limits;
        let mut sorter = ExternalSorter::new(port.workspace(), port.workspace().memory);
        let input = self.read(port, &mut sorter)?;
        let mut sorted = sorter.finish()?;
        let (mut builders, mut keys, mut bytes, mut groups) = (self.builders(&input), Vec::new(), 0, 0);
        let mut cells: Vec<Option<(Header, Value<'static>)>> = vec![None; self.fields.len()];
        while let Some(first) = sorted.current() {
            let key = first.key.to_vec();
            let (key_builders, cell_builders) = builders.split_at_mut(self.by.len());
            let key_values = values(Header::split(first.row)?.1);
            key_builders.iter_mut().zip(key_values).for_each(|(builder, value)| builder.push(&value));
            while let Some(record) = sorted.current().filter(|record| record.key == key) {
                let (header, row) = Header::split(record.row)?;
                bytes += row.len();
                if let Some(value) = values(row).nth(self.by.len()).filter(|value| !value.is_null())
                    && let Some((earlier, _)) = cells[header.cell].replace((header, value.into_owned()))
                {
                    let (one, other) = (input.place(earlier), input.place(header));
                    return Err(RunError::new(format!("two records have a value for the same field of one group: {one}, and {other}"))
                        .advise("add to `by` the field that tells them apart, or put an `aggregate` first that makes them one"));
                }
                sorted.advance()?;
            }
            for (builder, cell) in cell_builders.iter_mut().zip(&mut cells) {
                builder.push(&cell.take().map_or(Value::Null, |(_, value)| value));
            }
            // An empty field takes room in a batch too.
            bytes += self.fields.len() * size_of::<u64>();
            groups += 1;
            keys.push(key);
            if keys.len() >= limits.batch_rows || bytes >= limits.batch_bytes {
                let full = std::mem::replace(&mut builders, self.builders(&input));
                port.emit(self.batch(&input, full, &std::mem::take(&mut keys)))?;
                bytes = 0;
            }
        }
        port.output().filtered(input.records - groups);
        port.emit(self.batch(&input, builders, &keys))
    }
}
