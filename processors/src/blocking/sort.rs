//! Puts a whole input in order.

use pipeline_api::{
    BlockingOperator, Builder, Distribution, OneOrMany, Port, Rejects, Result, Role, Stage, StageSettings,
};
use pipeline_data::{Cells, Column};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    order::{Order, SortKey},
    spill::{ExternalSorter, PackedRecord, PackedRows, RowLayout},
};

/// Sorts its whole input, on disk if it is larger than `--memory`. Records that tie keep their order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SortSettings {
    /// The keys, the most significant first: each a field, or an object of these settings.
    by: OneOrMany<SortKey>,
}

impl StageSettings for SortSettings {
    const TYPE: &'static str = "sort";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        if self.by.items().is_empty() {
            return builder.error(&["by"], "no field is named");
        }
        Some(Stage::BlockingOperator(Box::new(Sort { order: Order::build("by", &self.by, builder)? })))
    }
}

struct Sort {
    order: Order,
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
            let columns = self.order.read(&batch, &mut rejects, port.output())?;
            let cells: Vec<Cells<'_>> = columns.iter().map(Column::cells).collect();
            let mut packer = layout.packer(&batch)?;
            for index in rejects.survivors(batch.len()).set_indices() {
                key.clear();
                row.clear();
                self.order.encode(&cells, index, &mut key);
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
