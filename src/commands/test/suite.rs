//! Runs a file of test cases. They are kept beside a pipeline, and need no server.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pipeline_api::Stop;
use pipeline_data::{Value, did_you_mean};
use pipeline_engine::{Definition, Invocation, TraceMode};

use super::{
    case_file::{Case, CaseFile},
    compare,
};
use crate::{args::invocation, catalog::CATALOG};

pub const CASE_FILE_SUFFIX: &str = ".test.json";

pub struct CaseResult {
    pub case: String,
    /// Empty if the case passed.
    pub faults: Vec<String>,
    pub time: Duration,
}

/// The results of one file of cases.
pub struct SuiteResult {
    pub path: PathBuf,
    pub results: Vec<CaseResult>,
}

/// Runs the cases whose names hold `filter`.
pub fn run(path: &Path, file: &CaseFile, filter: &str) -> SuiteResult {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let default_pipeline = || format!("{}.json", name.trim_end_matches(CASE_FILE_SUFFIX));
    let pipeline = path.with_file_name(file.pipeline.clone().unwrap_or_else(default_pipeline));
    let run_case = |case: &Case| {
        let start = Instant::now();
        let faults = faults_of(&pipeline, file, case).unwrap_or_else(|fault| vec![fault]);
        CaseResult { case: case.name.clone(), faults, time: start.elapsed() }
    };
    SuiteResult {
        path: path.into(),
        results: file.cases.iter().filter(|case| case.name.contains(filter)).map(run_case).collect(),
    }
}

/// How the case's output differs from what it expects. An error means that the case could not be run at all.
fn faults_of(pipeline: &Path, file: &CaseFile, case: &Case) -> Result<Vec<String>, String> {
    let environment = case.environment.as_deref().unwrap_or("DEV").parse()?;
    let now = case.now.as_deref().map_or(Ok(Timestamp::now()), str::parse);
    let now = now.map_err(|_| "`now` looks like 2024-01-31T09:05:00Z")?;
    let parameters = file.parameters.iter().chain(&case.parameters);
    let parameters = parameters
        .map(|(name, value)| (name.clone(), Value::from_json(value.clone()).into_text().into_owned()));
    let given = case.given.iter().map(|(stage, records)| Ok((stage.clone(), file.batch(stage, records)?)));
    let given: BTreeMap<_, _> = given.collect::<Result<_, String>>()?;
    let invocation = Invocation {
        given: Some(Arc::new(given)),
        ..invocation(environment, parameters.collect(), Stop::default())
    };
    let definition = Definition::load(pipeline, invocation, &CATALOG)
        .map_err(|faults| faults.to_string().trim_end().to_owned())?;

    let stages_with_given_input = || {
        definition
            .stages()
            .iter()
            .filter(|stage| stage.is_origin || matches!(stage.kind, "lookup" | "http_lookup"))
            .map(|stage| &*stage.name)
    };
    if let Some(unknown) = case
        .given
        .keys()
        .chain(file.types.keys())
        .find(|name| stages_with_given_input().all(|known| known != *name))
    {
        return Err(format!(
            "`{unknown}` is no origin or lookup of the pipeline{}",
            did_you_mean(unknown, stages_with_given_input())
        ));
    }
    let traced = pipeline_engine::trace(&definition, TraceMode::Case(now.as_second()))
        .map_err(|error| error.to_string())?;
    compare::faults(case, &traced)
}
