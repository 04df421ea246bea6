//! Sums up a job's run: as a table for people, and as JSON for programs. Neither shows the value of a query.

use std::time::Duration;

use indicatif::HumanCount;
use pipeline_data::Value;
use pipeline_engine::Ending;
use pipeline_report::{FinishedRun, RunDocuments, logging, seconds, status, text::table};
use serde_json::{Value as Json, json};

use super::outcome::{StepOutcome, StepStatus};
use crate::definition::{Job, RunOn, StepOutline};

fn counts(outcome: &StepOutcome) -> impl Iterator<Item = (&str, u64)> {
    outcome.results.iter().filter_map(|(name, value)| match value {
        Value::Long(count) if name != "value" => Some((name.as_str(), count.unsigned_abs())),
        _ => None,
    })
}

fn table_row((step, outcome): (&StepOutline, &StepOutcome)) -> Vec<String> {
    let attempts = (outcome.attempts > 1).then_some(("attempts", outcome.attempts.into()));
    let figures = counts(outcome).filter(|(_, count)| *count > 0).chain(attempts);
    vec![
        step.name.clone(),
        format!("{}{}", outcome.status.name(), if outcome.was_done_earlier { " earlier" } else { "" }),
        if outcome.attempts > 0 { format!("{:.2} s", outcome.time.as_secs_f64()) } else { String::new() },
        figures.map(|(name, count)| format!("{name}: {}", HumanCount(count))).collect::<Vec<_>>().join("; "),
    ]
}

fn report_entry((step, outcome): (&StepOutline, &StepOutcome)) -> Json {
    let mut entry = json!({
        "name": step.name,
        "type": step.kind.name(),
        "status": outcome.status.name(),
        "error": outcome.results.get("error").and_then(Value::as_str),
        "earlier": outcome.was_done_earlier,
        "attempts": outcome.attempts,
        "seconds": seconds(outcome.time),
    });
    for (name, count) in counts(outcome) {
        entry[name] = count.into();
    }
    if let Some(documents) = &outcome.documents {
        entry["report"] = documents.report.clone();
    }
    entry
}

/// Prints the table, and makes the documents.
pub(super) fn finish(
    job: &Job,
    run_id: Option<String>,
    outcomes: &[StepOutcome],
    ending: Ending,
    time: Duration,
) -> FinishedRun {
    let steps = || job.steps().iter().zip(outcomes);
    if outcomes.iter().any(|outcome| outcome.status != StepStatus::NotRun) {
        let header = ["step", "status", "time", ""].map(String::from).to_vec();
        let rows: Vec<_> = [header].into_iter().chain(steps().map(table_row)).collect();
        let unfinished = steps().find(|(step, outcome)| {
            run_id.is_some()
                && step.run_on != RunOn::Failure
                && matches!(outcome.status, StepStatus::Failed | StepStatus::Stopped)
        });
        let next = unfinished.map(|(step, _)| {
            format!(
                " The next run starts at step `{}`. With --restart it does the earlier steps again.",
                step.name
            )
        });
        logging::say(&format!(
            "\n{}\nJob `{}`: {} {:.2} s.{}\n",
            table(&rows, 2),
            job.name(),
            status::phrase(&ending).to_lowercase(),
            time.as_secs_f64(),
            next.unwrap_or_default()
        ));
    }
    let status = status::name(&ending);
    let head = json!({"job": job.name(), "environment": job.environment().name(), "run_id": run_id, "status": status});
    let (mut report, mut audit) = (head.clone(), head);
    report["error"] = status::error(&ending).into();
    report["seconds"] = seconds(time).into();
    report["steps"] = steps().map(report_entry).collect();
    audit["pipelines"] =
        outcomes.iter().filter_map(|outcome| Some(outcome.documents.as_ref()?.audit.clone())).collect();
    let finished = FinishedRun { ending, documents: RunDocuments { report, audit } };
    pipeline_report::notify(job.notify(), &finished);
    finished
}

/// The documents of a start that has finished an earlier run, and then done its own.
pub(super) fn after_finishing(earlier: FinishedRun, mut own: FinishedRun) -> FinishedRun {
    let RunDocuments { report, audit } = &mut own.documents;
    report["finished_first"] = earlier.documents.report;
    let pipelines = [&earlier.documents.audit, &*audit]
        .map(|audit| audit["pipelines"].as_array().cloned().unwrap_or_default());
    audit["pipelines"] = pipelines.concat().into();
    own
}
