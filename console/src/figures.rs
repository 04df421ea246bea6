//! The figures that the page shows for a run, whether the run is live or past.

use pipeline_api::CountsByStage;
use pipeline_engine::Definition;
use pipeline_report::Totals;
use serde_json::{Value as Json, json};

use crate::redaction::SecretRedactor;

/// A run's totals, and its rejects by stage and cause, the commonest first.
pub(crate) fn figures(definition: &Definition, tally: &CountsByStage, redactor: &SecretRedactor) -> Json {
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), tally);
    let mut causes: Vec<_> = (tally.0.iter())
        .flat_map(|(stage, counts)| counts.causes.iter().map(move |(cause, count)| (stage, cause, *count)))
        .collect();
    causes.sort_by_key(|(.., count)| std::cmp::Reverse(*count));
    let causes: Vec<Json> = (causes.into_iter())
        .map(|(stage, cause, count)| json!({"stage": stage, "cause": redactor.scrub(cause), "count": count}))
        .collect();
    json!({"read": read, "delivered": delivered, "rejected": rejected, "causes": causes})
}
