//! An origin that counts tickets.

use std::sync::Arc;

use pipeline_api::{
    Batch, Builder, Flow, OneOrMany, OpenContext, Origin, OriginProperties, Output, Result, Role, RunError,
    Source, Stage, StageSettings, StateEntry,
};
use pipeline_data::{Column, ColumnBuilder, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tagging::{sensitive::Sensitive, simulators::RowSimulator};

/// Makes numbered tickets.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TicketSettings {
    /// How many tickets to make.
    count: u64,
    /// The fields that hold personal data.
    #[serde(default)]
    sensitive: OneOrMany<String>,
}

impl StageSettings for TicketSettings {
    const TYPE: &'static str = "tickets";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let sensitive = Sensitive::build(&self.sensitive, builder);
        // With this, `pipeline test` tags a case's records as `read` would.
        builder.simulate_with(RowSimulator::without_tables(sensitive.clone()));
        let source = Arc::new(Source::rows("the tickets"));
        Some(Stage::Origin(Box::new(Tickets { count: self.count, sensitive, source, done: 0, step: 0 })))
    }
}

struct Tickets {
    count: u64,
    sensitive: Sensitive,
    source: Arc<Source>,
    done: u64,
    step: u64,
}

impl Origin for Tickets {
    fn properties(&self) -> OriginProperties {
        OriginProperties::default()
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.step = context.limits.batch_rows as u64;
        if let Some(done) = context.restored_state().get("done") {
            self.done = done.parse().map_err(RunError::internal)?;
        }
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let positions: Vec<u64> = (self.done + 1..=self.count.min(self.done + self.step)).collect();
        let codes = positions.iter().map(|number| Value::from(format!("ticket-{number:06}")));
        // With no type given, the column takes that of its values.
        let columns = vec![Column::new("code", ColumnBuilder::collect(None, codes))];
        let mut batch = Batch::new(columns, self.source.clone(), positions);
        self.sensitive.tag_and_check(&mut batch.columns, &self.source)?;
        self.done += batch.len() as u64;
        output.emit(batch);
        Ok(if self.done < self.count { Flow::More } else { Flow::End })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        Some(vec![StateEntry { key: "done".into(), value: self.done.to_string() }])
    }
}
