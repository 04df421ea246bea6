//! `pipeline test`

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use clap::Args;
use console::style;
use pipeline_api::RunError;

use super::{Failure, print};
use crate::{
    cases::{self, CaseFile, ENDING, Suite, junit},
    metrics::write_file,
};

#[derive(Args)]
pub struct Test {
    /// Files of cases (NAME.test.json), their pipelines, or folders to search
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Run only the cases whose names hold this text
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Write the results to a file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

fn is_cases(path: &Path) -> bool {
    path.to_string_lossy().ends_with(ENDING)
}

fn find(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![if is_cases(path) { path.into() } else { path.with_extension(&ENDING[1..]) }]);
    }
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let entries = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_visible);
    let paths: Result<Vec<PathBuf>, _> =
        entries.map(|entry| entry.map(walkdir::DirEntry::into_path)).collect();
    Ok(paths
        .map_err(|error| Failure::usage(error.to_string()))?
        .into_iter()
        .filter(|path| is_cases(path))
        .collect())
}

impl Test {
    pub fn execute(self) -> Result<(), Failure> {
        let paths = self.paths.iter().map(|path| find(path)).collect::<Result<Vec<_>, _>>()?.concat();
        let files: Vec<CaseFile> = paths
            .iter()
            .map(|path| CaseFile::load(path))
            .collect::<Result<_, _>>()
            .map_err(Failure::Usage)?;
        let filter = self.filter.unwrap_or_default();
        let suites: Vec<Suite> =
            paths.iter().zip(&files).map(|(path, file)| cases::run(path, file, &filter)).collect();
        let verdicts = || suites.iter().flat_map(|suite| &suite.verdicts);
        let (count, failed) =
            (verdicts().count(), verdicts().filter(|verdict| !verdict.faults.is_empty()).count());
        if count == 0 {
            return Err(Failure::usage(format!(
                "no case was found; those of NAME.json belong beside it, in NAME{ENDING}"
            )));
        }
        self.junit.iter().try_for_each(|path| write_file(path, &junit::render(&suites)))?;
        print(format!(
            "{}\n{} passed, {failed} failed\n",
            suites.iter().map(describe).collect::<String>(),
            count - failed
        ))?;
        if failed == 0 {
            Ok(())
        } else {
            Err(RunError::new(format!("{failed} of {count} cases failed")).into())
        }
    }
}

fn describe(suite: &Suite) -> String {
    let mut text =
        if suite.verdicts.is_empty() { String::new() } else { format!("{}\n", suite.path.display()) };
    for verdict in &suite.verdicts {
        let mark = if verdict.faults.is_empty() { style("ok    ").green() } else { style("FAILED").red() };
        _ = writeln!(text, "  {mark} {}", verdict.case);
        text.extend(
            verdict.faults.iter().flat_map(|fault| fault.lines()).map(|line| format!("    {line}\n")),
        );
    }
    text
}
