//! Past runs, outstanding rejects and positions, from the state store.

use pipeline_api::{Stop, Tally};
use pipeline_engine::{Definition, Outstanding, PastRun, Selection};
use serde_json::{Value as Json, json};

use super::{opened::Opened, problem::Answer, veil::Veil};
use crate::summary::{Totals, outcome_of};

/// A run's totals, and its rejects by stage and cause, the commonest first.
pub(super) fn figures(definition: &Definition, tally: &Tally, veil: &Veil) -> Json {
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), tally);
    let mut causes: Vec<_> = (tally.0.iter())
        .flat_map(|(stage, counts)| counts.causes.iter().map(move |(cause, count)| (stage, cause, *count)))
        .collect();
    causes.sort_by_key(|(.., count)| std::cmp::Reverse(*count));
    let causes: Vec<Json> = (causes.into_iter())
        .map(|(stage, cause, count)| json!({"stage": stage, "cause": veil.scrub(cause), "count": count}))
        .collect();
    json!({"read": read, "delivered": delivered, "rejected": rejected, "causes": causes})
}

pub(super) fn describe(file: &Opened<'_>) -> Answer {
    let (definition, veil) = (file.definition(Stop::default())?, &file.veil);
    let status = pipeline_engine::status(&definition, &file.console.state)?;
    let run = |run: &PastRun| {
        json!({
            "id": run.id,
            "status": outcome_of(run, &status),
            "started": run.started,
            "ended": run.ended,
            "error": run.error.as_deref().map(|error| veil.scrub(error)),
            "figures": figures(&definition, &run.counts, veil),
        })
    };
    let outstanding = pipeline_engine::outstanding(&definition, &file.console.state, &Selection::default())?;
    let owed = |Outstanding { stage, field, cause, count, first, .. }: &Outstanding| {
        json!({
            "stage": stage,
            "field": field.as_deref().map(|field| veil.scrub(field)),
            "cause": veil.scrub(cause),
            "count": count,
            "first": veil.scrub(first),
        })
    };
    Ok(json!({
        "outstanding": outstanding.iter().map(owed).collect::<Vec<_>>(),
        "runs": status.runs.iter().map(run).collect::<Vec<_>>(),
        "positions": status.positions.iter().map(|position| veil.scrub(position)).collect::<Vec<_>>(),
        "undelivered": status.undelivered_rows,
        "error_path": definition.error_path().map(|path| veil.scrub(path)),
    }))
}
