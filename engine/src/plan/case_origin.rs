//! Takes the place of any origin in a test case, and gives the case's records.

use std::sync::Arc;

use pipeline_api::{
    Batch, Builder, Content, Flow, OpenContext, Origin, OriginProperties, Output, Result, Simulator, Source,
    StateEntry,
};

pub(super) struct CaseOrigin {
    records: Batch,
    next_row: usize,
    /// The source that a record has unless the simulator gives it another.
    source: Arc<Source>,
    simulator: Option<Box<dyn Simulator>>,
    content: Content,
}

impl CaseOrigin {
    /// `builder` must be the builder of `real`, which may have left its simulator there.
    pub(super) fn replacing(real: &dyn Origin, builder: &mut Builder<'_>) -> Self {
        Self {
            records: builder.given().unwrap_or_default(),
            next_row: 0,
            source: Arc::new(Source::rows(builder.stage_name())),
            simulator: builder.simulator.take(),
            content: real.properties().content,
        }
    }
}

impl Origin for CaseOrigin {
    fn properties(&self) -> OriginProperties {
        OriginProperties::default()
    }

    fn open(&mut self, _context: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Gives one record at a time, since each may be of another file or table.
    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        if self.next_row == self.records.len() {
            return Ok(Flow::End);
        }
        let mut record = self.records.slice(self.next_row, 1)?;
        self.next_row += 1;
        record.source = self.source.clone();
        record.is_sparse = false;
        if let Some(simulator) = &self.simulator {
            let fields: Vec<String> = self.records.field_names().map(str::to_owned).collect();
            simulator.label(&mut record, &fields)?;
        }
        Arc::make_mut(&mut record.source).is_changes = self.content != Content::Rows;
        output.emit(record);
        Ok(Flow::More)
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        Some(Vec::new())
    }
}
