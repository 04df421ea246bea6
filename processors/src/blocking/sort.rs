//! Puts a whole input in order.

use pipeline_api::{
    BlockingOperator, Builder, Distribution, OneOrMany, Port, Rejects, Result, Role, Stage, StageSettings,
};
use pipeline_data::{Cells, Column};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    operand::Operand,
    spill::{ExternalSorter, PackedRecord, PackedRows, RowLayout, sort_key::SortOrder},
};

/// Sorts its whole input, on disk if it is larger than `--memory`. Records that tie keep their order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SortSettings {
    /// The keys, the most significant first: each a field, or an object of these settings.
    by: OneOrMany<SortKey>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum SortKey {
    Field(String),
    Detailed(KeySettings),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KeySettings {
    /// The field.
    field: String,
    /// Puts the greatest value first.
    #[serde(default)]
    descending: bool,
    /// Where nulls go, whatever the direction. The default is `first`.
    nulls: Option<Nulls>,
    /// Compares the values as this type, such as `decimal` or `date`, and leaves the field as it is.
    #[serde(rename = "as")]
    read_as: Option<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Nulls {
    First,
    Last,
}

impl StageSettings for SortSettings {
    const TYPE: &'static str = "sort";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        if self.by.items().is_empty() {
            return builder.error(&["by"], "no field is named");
        }
        let keys = self.by.items().iter().map(|key| {
            let (field, read_as, descending, nulls_last) = match key {
                SortKey::Field(field) => (field, None, false, false),
                SortKey::Detailed(KeySettings { field, descending, nulls, read_as }) => {
                    (field, read_as.as_deref(), *descending, *nulls == Some(Nulls::Last))
                }
            };
            Some((Operand::build(&["by"], field, read_as, builder)?, SortOrder { descending, nulls_last }))
        });
        Some(Stage::BlockingOperator(Box::new(Sort { keys: crate::collect_all(keys)? })))
    }
}

struct Sort {
    keys: Vec<(Operand, SortOrder)>,
}

impl BlockingOperator for Sort {
    fn distribution(&self) -> Distribution {
        Distribution::Never("its result is one order over all the records")
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let mut sorter = ExternalSorter::new(port.workspace(), port.workspace().memory);
        let mut layout = RowLayout::default();
        let (mut key, mut row) = (Vec::new(), Vec::new());
        while let Some(batch) = port.receive(0)? {
            let mut rejects = Rejects::default();
            let read = |(operand, _): &(Operand, _)| {
                let column = operand.read(&batch, &mut rejects, port.output())?;
                operand.check_order(&column)?;
                Ok(column)
            };
            let columns: Vec<Column> = self.keys.iter().map(read).collect::<Result<_>>()?;
            let cells: Vec<Cells<'_>> = columns.iter().map(Column::cells).collect();
            let mut packer = layout.packer(&batch);
            for index in rejects.survivors(batch.len()).set_indices() {
                key.clear();
                row.clear();
                for (cells, (_, order)) in cells.iter().zip(&self.keys) {
                    order.encode(&cells.get(index), &mut key);
                }
                packer.pack(index, &mut row);
                sorter.push(PackedRecord { key: &key, row: &row })?;
            }
            port.output().reject(&batch, rejects);
        }
        let mut rows = PackedRows::default();
        sorter.finish()?.for_each(|record| rows.emit(record.row, &layout, port))?;
        port.emit(layout.unpack(&mut rows)?)
    }
}
