//! What is known of a job's steps without evaluating them: their names, their kinds and the names of their results.

use std::collections::BTreeMap;

use pipeline_api::RunError;
use pipeline_config::{Pointer, schema_of};
use pipeline_data::{Value, same_name};
use pipeline_engine::SettingsReader;
use serde_json::Value as Json;

use super::settings::RunOn;

/// The names under which expressions find the results of earlier steps.
pub(super) const RESULT_NAMES: [&str; 2] = ["steps", "failure"];

/// One step's results, by the names in [`StepKind::result_names`].
pub(crate) type StepResults = BTreeMap<String, Value<'static>>;

/// What has become of a run so far.
#[derive(Default)]
pub(crate) struct JobResults {
    pub steps: BTreeMap<String, StepResults>,
    pub failure: Option<JobFailure>,
}

/// What expressions read as `failure`.
pub struct JobFailure {
    /// `None` if the fault is no one step's.
    pub(crate) step: Option<String>,
    pub(crate) error: RunError,
}

impl From<RunError> for JobFailure {
    fn from(error: RunError) -> Self {
        Self { step: None, error }
    }
}

pub struct StepOutline {
    pub name: String,
    pub kind: StepKind,
    pub(crate) run_on: RunOn,
    /// False if a fault hides the step's kind. Such a step is never built.
    pub(super) is_clear: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StepKind {
    Pipeline,
    Statements,
    Query,
    Command,
}

/// Each setting that decides a step's kind, and the other settings that belong with it.
const KINDS: [(&str, StepKind, &[&str]); 5] = [
    ("pipeline", StepKind::Pipeline, &["parameters"]),
    ("sql", StepKind::Statements, &["connection", "transaction"]),
    ("sql_file", StepKind::Statements, &["connection", "transaction"]),
    ("query", StepKind::Query, &["connection"]),
    ("command", StepKind::Command, &["variables"]),
];

impl StepKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pipeline => "pipeline",
            Self::Statements => "sql",
            Self::Query => "query",
            Self::Command => "command",
        }
    }

    /// The results that later steps can read from a step of this kind.
    pub(super) fn result_names<'a>(self) -> impl Iterator<Item = &'a str> {
        let own: &[&str] = match self {
            Self::Pipeline => &["read", "delivered", "rejected", "inserted", "updated", "deleted", "skipped"],
            Self::Statements => &["rows"],
            Self::Query => &["value"],
            Self::Command => &[],
        };
        ["status", "error"].into_iter().chain(own.iter().copied())
    }
}

pub(super) fn step_pointer(index: usize) -> Pointer {
    Pointer::default().join("steps").join(index)
}

/// Reports every fault to `reader`.
pub(super) fn outline_steps(file: &Json, reader: &mut SettingsReader<'_>) -> Vec<StepOutline> {
    let entries = file["steps"].as_array().map_or(&[][..], Vec::as_slice);
    if entries.is_empty() {
        reader.findings.error(&Pointer::default().join("steps"), "a job needs a step");
    }
    (0..entries.len()).map(|index| outline_step(entries, index, reader)).collect()
}

fn outline_step(entries: &[Json], index: usize, reader: &mut SettingsReader<'_>) -> StepOutline {
    let entry = &entries[index];
    let at = step_pointer(index);
    let name = entry["name"].as_str().unwrap_or_default();
    let has_same_name = |earlier: &Json| earlier["name"].as_str().is_some_and(|known| same_name(known, name));
    if entries[..index].iter().any(has_same_name) {
        reader.findings.error(&at.join("name"), format!("two steps are named `{name}`"));
    }
    let kinds: Vec<_> = KINDS.iter().filter(|(key, ..)| !entry[key].is_null()).collect();
    let [(key, kind, own)] = kinds[..] else {
        let keys = KINDS.map(|(key, ..)| key).join("`, `");
        reader.findings.error(&at, format!("step `{name}` needs exactly one of `{keys}`"));
        return StepOutline {
            name: name.into(),
            kind: StepKind::Pipeline,
            run_on: RunOn::Success,
            is_clear: false,
        };
    };
    let others = KINDS.iter().flat_map(|(.., theirs)| *theirs).filter(|other| !own.contains(other));
    for other in others.filter(|other| entry.get(other).is_some()) {
        reader.findings.error(&at.join(other), format!("step `{name}`: `{other}` doesn't go with `{key}`"));
    }
    let run_on = reader.check(&entry["run_on"], &schema_of::<Option<RunOn>>(), &at.join("run_on"));
    let run_on = run_on.and_then(|run_on| serde_json::from_value(run_on).ok()).unwrap_or_default();
    StepOutline { name: name.into(), kind: *kind, run_on, is_clear: true }
}
