//! The JSON documents that describe a run to programs.

use std::time::Duration;

use pipeline_api::CountsByStage;
use pipeline_engine::{Definition, Report, StageOutline};
use serde_json::{Value as Json, json};

use crate::{status, totals::Totals};

pub struct RunDocuments {
    /// The content of `--report`: how the run ended, and its counts.
    pub report: Json,
    /// The content of `--audit`: which rule masked which column.
    pub audit: Json,
}

impl RunDocuments {
    pub(crate) fn of_pipeline(
        definition: &Definition,
        report: &Report,
        tally: &CountsByStage,
        time: Duration,
    ) -> Self {
        Self {
            report: report_document(definition, report, tally, time),
            audit: audit_document(definition, report, tally),
        }
    }
}

/// A duration as the documents give it: in seconds, to the millisecond.
pub fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

fn report_document(definition: &Definition, report: &Report, tally: &CountsByStage, time: Duration) -> Json {
    let stage = |stage: &StageOutline| {
        let mut entry = serde_json::Map::from_iter([
            ("name".into(), json!(stage.name)),
            ("type".into(), json!(stage.kind)),
        ]);
        entry.extend(json!(tally.of(&stage.name)).as_object().cloned().unwrap_or_default());
        entry.shift_remove("coverage");
        entry
    };
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), tally);
    json!({
        "pipeline": definition.name(),
        "environment": definition.environment().name(),
        "run_id": report.run_id,
        "status": status::name(&report.ending),
        "error": status::error(&report.ending),
        "resumable": report.resumable,
        "seconds": seconds(time),
        "read": read,
        "delivered": delivered,
        "rejected": rejected,
        "stages": definition.stages().iter().map(stage).collect::<Vec<_>>(),
    })
}

fn audit_document(definition: &Definition, report: &Report, tally: &CountsByStage) -> Json {
    let destinations =
        definition.stages().iter().filter_map(|stage| stage.destination.as_ref()?.location.as_ref());
    let columns = definition.stages().iter().flat_map(|stage| {
        tally.of(&stage.name).coverage.into_iter().map(|coverage| {
            let mut entry = json!(coverage);
            entry["stage"] = stage.name.as_str().into();
            entry
        })
    });
    json!({
        "pipeline": definition.name(),
        "environment": definition.environment().name(),
        "run_id": report.run_id,
        "status": status::name(&report.ending),
        "ended": format!("{:.0}", jiff::Timestamp::now()),
        "destinations": destinations.collect::<Vec<_>>(),
        "columns": columns.collect::<Vec<_>>(),
    })
}
