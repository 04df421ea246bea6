//! Past runs, outstanding rejects and positions, from the state store.

use pipeline_api::Stop;
use pipeline_engine::{Outstanding, RunRecord, Selection};
use pipeline_report::status::of_past_run;
use serde_json::json;

use crate::{error::ApiResult, figures::figures, open_file::OpenFile};

pub(super) fn describe(file: &OpenFile<'_>) -> ApiResult {
    let definition = file.definition(Stop::default())?;
    let redactor = &file.redactor;
    let status = pipeline_engine::status(&definition, &file.session.state)?;
    let run = |run: &RunRecord| {
        json!({
            "id": run.id,
            "status": of_past_run(run, &status),
            "started": run.started,
            "ended": run.ended,
            "error": run.error.as_deref().map(|error| redactor.scrub(error)),
            "figures": figures(&definition, &run.counts, redactor),
        })
    };
    let outstanding =
        pipeline_engine::RejectList::stored(&definition, &file.session.state)?.select(&Selection::default());
    let describe_rejects = |Outstanding { stage, field, cause, count, first, .. }: &Outstanding| {
        json!({
            "stage": stage,
            "field": field.as_deref().map(|field| redactor.scrub(field)),
            "cause": redactor.scrub(cause),
            "count": count,
            "first": redactor.scrub(first),
        })
    };
    Ok(json!({
        "outstanding": outstanding.iter().map(describe_rejects).collect::<Vec<_>>(),
        "runs": status.runs.iter().map(run).collect::<Vec<_>>(),
        "positions": status.positions.iter().map(|position| redactor.scrub(position)).collect::<Vec<_>>(),
        "undelivered": status.undelivered_rows,
        "error_path": definition.error_path().map(|path| redactor.scrub(path)),
    }))
}
