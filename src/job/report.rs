//! What a job did: as a table for people, and as JSON for programs. Neither shows a queried value.

use std::time::Duration;

use indicatif::HumanCount;
use pipeline_data::Value;
use pipeline_engine::Ending;
use pipeline_jobs::{Job, StepOutline};
use serde_json::{Value as Json, json};

use super::{Outcome, Status};
use crate::{execution::Finished, logging, summary};

fn counts(outcome: &Outcome) -> impl Iterator<Item = (&str, u64)> {
    outcome.results.iter().filter_map(|(name, value)| match value {
        Value::Long(count) if name != "value" => Some((name.as_str(), count.unsigned_abs())),
        _ => None,
    })
}

fn for_people((step, outcome): (&StepOutline, &Outcome)) -> Vec<String> {
    let attempts = (outcome.attempts > 1).then_some(("attempts", outcome.attempts.into()));
    let figures = counts(outcome).filter(|(_, count)| *count > 0).chain(attempts);
    vec![
        step.name.clone(),
        format!("{}{}", outcome.status.name(), if outcome.is_earlier { " earlier" } else { "" }),
        if outcome.attempts > 0 { format!("{:.2} s", outcome.time.as_secs_f64()) } else { String::new() },
        figures.map(|(name, count)| format!("{name}: {}", HumanCount(count))).collect::<Vec<_>>().join("; "),
    ]
}

fn for_programs((step, outcome): (&StepOutline, &Outcome)) -> Json {
    let mut entry = json!({
        "name": step.name,
        "type": step.kind.name(),
        "status": outcome.status.name(),
        "error": outcome.results.get("error").and_then(Value::as_str),
        "earlier": outcome.is_earlier,
        "attempts": outcome.attempts,
        "seconds": summary::seconds(outcome.time),
    });
    counts(outcome).for_each(|(name, count)| entry[name] = count.into());
    outcome.documents.iter().for_each(|[report, _]| entry["report"] = report.clone());
    entry
}

pub(super) fn finish(
    job: &Job,
    run_id: Option<String>,
    outcomes: &[Outcome],
    ending: Ending,
    time: Duration,
) -> Finished {
    let steps = || job.steps().iter().zip(outcomes);
    if outcomes.iter().any(|outcome| outcome.status != Status::NotRun) {
        let header = ["step", "status", "time", ""].map(String::from).to_vec();
        let rows: Vec<_> = [header].into_iter().chain(steps().map(for_people)).collect();
        let unfinished =
            steps().find(|(_, outcome)| matches!(outcome.status, Status::Failed | Status::Stopped));
        let next = unfinished.map(|(step, _)| format!(" The next run starts at step `{}`.", step.name));
        logging::say(&format!(
            "\n{}\nJob `{}`: {} {:.2} s.{}\n",
            summary::table(&rows, 2),
            job.name(),
            summary::verb(&ending).to_lowercase(),
            time.as_secs_f64(),
            next.unwrap_or_default()
        ));
    }
    let (status, error) = summary::status_of(&ending);
    let head = json!({"job": job.name(), "environment": job.environment().name(), "run_id": run_id, "status": status});
    let (mut report, mut audit) = (head.clone(), head);
    report["error"] = error.into();
    report["seconds"] = summary::seconds(time).into();
    report["steps"] = steps().map(for_programs).collect();
    audit["pipelines"] =
        outcomes.iter().filter_map(|outcome| Some(outcome.documents.as_ref()?[1].clone())).collect();
    Finished { ending, report, audit }
}
