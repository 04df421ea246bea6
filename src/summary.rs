//! A run's counts: as a table for people, and as JSON for programs.

use std::time::Duration;

use indicatif::HumanCount;
use pipeline_api::{Counts, Tally};
use pipeline_engine::{Definition, Ending, PastRun, Report, RunStatus, StageOutline, Status};
use serde_json::{Value as Json, json};

const MOST_CAUSES: usize = 10;

pub struct Totals {
    pub read: u64,
    pub delivered: u64,
    pub rejected: u64,
}

impl Totals {
    pub fn of(stages: &[StageOutline], tally: &Tally) -> Self {
        let destinations = stages.iter().filter(|stage| stage.destination.is_some());
        Self {
            read: stages
                .iter()
                .filter(|stage| stage.is_origin)
                .map(|origin| tally.of(&origin.name).input)
                .sum(),
            delivered: destinations.map(|stage| tally.of(&stage.name).output).sum(),
            rejected: tally.rejected(),
        }
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} read, {} delivered, {} rejected",
            HumanCount(self.read),
            HumanCount(self.delivered),
            HumanCount(self.rejected)
        )
    }
}

/// Aligns the columns: the first `texts` and the last to the left, and those between to the right.
pub fn table(rows: &[Vec<String>], texts: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cell = |(column, cell): (usize, &String)| match width(column) {
            width if column < texts || column + 1 == row.len() => format!("{cell:<width$}"),
            width => format!("{cell:>width$}"),
        };
        format!("{}\n", row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

fn details(stage: &StageOutline, counts: &Counts) -> String {
    let undelivered = if stage.destination.is_some() { counts.pending() } else { 0 };
    let figures = counts.details.iter().map(|(name, count)| (name.as_str(), *count));
    let figures = figures
        .chain([("created", counts.created), ("not delivered", undelivered)])
        .filter(|(_, count)| *count > 0);
    figures.map(|(name, count)| format!("{name}: {}", HumanCount(count))).collect::<Vec<_>>().join("; ")
}

/// So that no value can move the cursor or break a line.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|character| {
            if character.is_control() {
                character.escape_default().collect()
            } else {
                String::from(character)
            }
        })
        .collect()
}

pub fn for_people(stages: &[StageOutline], tally: &Tally) -> String {
    let mut rows = vec![["stage", "in", "out", "filtered", "rejected", ""].map(String::from).to_vec()];
    let mut causes = Vec::new();
    for stage in stages {
        let counts = tally.of(&stage.name);
        let figures = [counts.input, counts.output, counts.filtered, counts.rejected]
            .map(|count| HumanCount(count).to_string());
        rows.push([stage.name.clone()].into_iter().chain(figures).chain([details(stage, &counts)]).collect());
        causes.extend(counts.causes.into_iter().map(|(cause, count)| (count, &stage.name, cause)));
    }
    causes.sort_by_key(|(count, ..)| std::cmp::Reverse(*count));
    let listed = causes.iter().take(MOST_CAUSES).map(|(count, stage, cause)| {
        vec![format!("  {stage}"), HumanCount(*count).to_string(), cause.clone()]
    });
    let heading = if causes.is_empty() { "" } else { "\nRejected, by cause:\n" };
    format!("\n{}{heading}{}\n", table(&rows, 1), table(&listed.collect::<Vec<_>>(), 1))
}

pub fn for_programs(definition: &Definition, report: &Report, tally: &Tally, time: Duration) -> Json {
    let stage = |stage: &StageOutline| {
        let mut entry = serde_json::Map::from_iter([
            ("name".into(), json!(stage.name)),
            ("type".into(), json!(stage.kind)),
        ]);
        entry.extend(json!(tally.of(&stage.name)).as_object().cloned().unwrap_or_default());
        entry.shift_remove("coverage");
        entry
    };
    let (status, error) = status_of(&report.ending);
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), tally);
    json!({
        "pipeline": definition.name(),
        "environment": definition.environment().name(),
        "run_id": report.run_id,
        "status": status,
        "error": error,
        "resumable": report.resumable,
        "seconds": seconds(time),
        "read": read,
        "delivered": delivered,
        "rejected": rejected,
        "stages": definition.stages().iter().map(stage).collect::<Vec<_>>(),
    })
}

pub fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

pub fn verb(ending: &Ending) -> &'static str {
    match ending {
        Ending::Succeeded => "Succeeded in",
        Ending::Stopped => "Stopped after",
        Ending::Failed(_) => "Failed after",
    }
}

pub fn status_of(ending: &Ending) -> (&'static str, Option<String>) {
    match ending {
        Ending::Succeeded => ("succeeded", None),
        Ending::Stopped => ("stopped", None),
        Ending::Failed(error) => ("failed", Some(error.to_string())),
    }
}

pub fn outcome_of(run: &PastRun, status: &Status) -> &'static str {
    match run.status {
        RunStatus::Unfinished if status.running => "running",
        RunStatus::Unfinished => "interrupted",
        RunStatus::Succeeded if run.is_replay() => "replayed",
        RunStatus::Succeeded => "succeeded",
        RunStatus::Failed => "failed",
        RunStatus::GivenUp => "given up",
    }
}

pub fn for_auditors(definition: &Definition, report: &Report, tally: &Tally) -> Json {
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
        "status": status_of(&report.ending).0,
        "ended": format!("{:.0}", jiff::Timestamp::now()),
        "destinations": definition.stages().iter().filter_map(|stage| stage.destination.as_ref()?.location.as_ref()).collect::<Vec<_>>(),
        "columns": columns.collect::<Vec<_>>(),
    })
}
