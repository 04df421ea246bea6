//! Test cases that are kept beside a pipeline, and run with no server.

mod compare;
mod file;
pub mod junit;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pipeline_api::Stop;
use pipeline_data::{Value, did_you_mean};
use pipeline_engine::{Definition, Invocation, Trial};

use self::file::Case;
use crate::{arguments::invocation, catalog::CATALOG};

pub use self::file::CaseFile;

pub const ENDING: &str = ".test.json";

pub struct Verdict {
    pub case: String,
    /// Empty if it passed.
    pub faults: Vec<String>,
    pub time: Duration,
}

/// A file of cases, and what became of them.
pub struct Suite {
    pub path: PathBuf,
    pub verdicts: Vec<Verdict>,
}

/// Runs the cases whose names hold `filter`.
pub fn run(path: &Path, file: &CaseFile, filter: &str) -> Suite {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let own = || format!("{}.json", name.trim_end_matches(ENDING));
    let pipeline = path.with_file_name(file.pipeline.clone().unwrap_or_else(own));
    let verdict = |case: &Case| {
        let start = Instant::now();
        let faults = try_case(&pipeline, file, case).unwrap_or_else(|fault| vec![fault]);
        Verdict { case: case.name.clone(), faults, time: start.elapsed() }
    };
    Suite {
        path: path.into(),
        verdicts: file.cases.iter().filter(|case| case.name.contains(filter)).map(verdict).collect(),
    }
}

/// An error if the case cannot be run at all.
fn try_case(pipeline: &Path, file: &CaseFile, case: &Case) -> Result<Vec<String>, String> {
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

    let takers = || {
        definition
            .stages()
            .iter()
            .filter(|stage| stage.is_origin || stage.kind == "lookup")
            .map(|stage| &*stage.name)
    };
    if let Some(unknown) =
        case.given.keys().chain(file.types.keys()).find(|name| takers().all(|known| known != *name))
    {
        return Err(format!(
            "`{unknown}` is no origin or lookup of the pipeline{}",
            did_you_mean(unknown, takers())
        ));
    }
    let traced = pipeline_engine::trace(&definition, Trial::Case(now.as_second()))
        .map_err(|error| error.to_string())?;
    compare::faults(case, &traced)
}
