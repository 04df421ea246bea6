//! Drops every duplicate in a whole input. One sort brings equal records together, and a second restores the input's
//! order.

use std::collections::HashMap;

use pipeline_api::{
    BlockingOperator, Builder, Distribution, Downstream, FieldList, OneOrMany, Port, Result, Role, Stage,
    StageSettings,
};
use pipeline_data::folded;
use schemars::JsonSchema;
use serde::Deserialize;

use super::spill::{ExternalSorter, PackedRecord, PackedRows, RowLayout, sort_key::encode};
use crate::key_columns::KeyColumns;

/// Keeps one record of each kind, in the input's order. Unlike the `deduplicator` it compares the values themselves
/// and forgets none, but it needs its whole input first and remembers nothing of earlier runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DistinctSettings {
    /// The fields to compare. Nulls are equal to each other. The default is all.
    fields: Option<OneOrMany<String>>,
    /// Which of the equal records stays. The default is `first`.
    keep: Option<Keep>,
    /// After an incremental origin: says that a result for each run's new records alone is what is wanted.
    #[serde(default)]
    per_run: bool,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Keep {
    First,
    Last,
}

impl StageSettings for DistinctSettings {
    const TYPE: &'static str = "distinct";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("per_run");
        let fields = builder.fields_or_all(&["fields"], self.fields.as_ref());
        Some(Stage::BlockingOperator(Box::new(Distinct {
            is_per_run: self.per_run,
            fields,
            keeps_last: self.keep == Some(Keep::Last),
        })))
    }
}

struct Distinct {
    is_per_run: bool,
    fields: FieldList,
    keeps_last: bool,
}

/// During the first sort, each row starts with its serial number in the input, which has this many bytes.
const SERIAL_BYTES: usize = size_of::<u64>();

impl Distinct {
    /// Reads the whole input into the sorter, keyed by the compared values. Returns the number of records.
    fn read(
        &self,
        port: &mut dyn Port,
        layout: &mut RowLayout,
        by_value: &mut ExternalSorter,
    ) -> Result<usize> {
        let (mut key, mut row, mut count) = (Vec::new(), Vec::new(), 0);
        // Keys hold a number in place of each field's name, which is shorter.
        let mut names: HashMap<String, i32> = HashMap::new();
        while let Some(batch) = port.receive(0)? {
            let fields = KeyColumns::of(&self.fields, &batch, port.output())?;
            let number = |name| {
                let next = names.len() as i32;
                *names.entry(folded(name)).or_insert(next)
            };
            let numbers: Vec<i32> = fields.names().map(number).collect();
            let mut packer = layout.packer(&batch)?;
            for index in 0..batch.len() {
                key.clear();
                for (field, name, value) in fields.present(index) {
                    encode(&name.map(|_| numbers[field]).into(), &mut key);
                    encode(&value, &mut key);
                }
                // The terminator keeps a key with fewer fields from being a prefix of one with more.
                key.push(0);
                row.clear();
                row.extend((count as u64).to_be_bytes());
                packer.pack(index, &mut row);
                by_value.push(PackedRecord { key: &key, row: &row })?;
                count += 1;
            }
        }
        Ok(count)
    }
}

impl BlockingOperator for Distinct {
    fn fault_if_incremental(&self, incremental: &[bool], downstream: Downstream) -> Option<&'static str> {
        (incremental[0] && downstream.by_adding && !self.is_per_run)
            .then_some("it finds only the duplicates within one run; a deduplicator remembers earlier runs")
    }

    fn distribution(&self) -> Distribution {
        KeyColumns::distribution(&self.fields)
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let new_sorter = || ExternalSorter::new(port.workspace(), port.workspace().memory / 2);
        let (mut by_value, mut by_serial) = (new_sorter(), new_sorter());
        let mut layout = RowLayout::default();
        let mut duplicates = self.read(port, &mut layout, &mut by_value)?;
        let mut sorted = by_value.finish()?;
        let (mut key, mut kept) = (Vec::new(), Vec::new());
        while let Some(first) = sorted.current() {
            first.key.clone_into(&mut key);
            first.row.clone_into(&mut kept);
            sorted.advance()?;
            while let Some(equal) = sorted.current().filter(|record| record.key == key) {
                if self.keeps_last {
                    equal.row.clone_into(&mut kept);
                }
                sorted.advance()?;
            }
            by_serial.push(PackedRecord { key: &kept[..SERIAL_BYTES], row: &kept[SERIAL_BYTES..] })?;
            duplicates -= 1;
        }
        drop(sorted);
        port.output().filtered(duplicates);
        port.output().note("duplicates", duplicates);
        let mut rows = PackedRows::default();
        by_serial.finish()?.for_each(|record| rows.emit(record.row, &layout, port))?;
        port.emit(layout.unpack(&mut rows)?)
    }
}
