//! `pipeline test`

mod case_file;
mod compare;
mod junit;
mod suite;

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use clap::Args;
use console::style;
use pipeline_api::RunError;

use self::{
    case_file::CaseFile,
    suite::{CASE_FILE_SUFFIX, SuiteResult},
};
use crate::{
    failure::Failure,
    output::{print, write_atomically},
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

fn is_case_file(path: &Path) -> bool {
    path.to_string_lossy().ends_with(CASE_FILE_SUFFIX)
}

fn find_case_files(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![if is_case_file(path) {
            path.into()
        } else {
            path.with_extension(&CASE_FILE_SUFFIX[1..])
        }]);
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
        .filter(|path| is_case_file(path))
        .collect())
}

impl Test {
    pub fn execute(self) -> Result<(), Failure> {
        let paths =
            self.paths.iter().map(|path| find_case_files(path)).collect::<Result<Vec<_>, _>>()?.concat();
        let files: Vec<CaseFile> = paths
            .iter()
            .map(|path| CaseFile::load(path))
            .collect::<Result<_, _>>()
            .map_err(Failure::Usage)?;
        let filter = self.filter.unwrap_or_default();
        let suites: Vec<SuiteResult> =
            paths.iter().zip(&files).map(|(path, file)| suite::run(path, file, &filter)).collect();
        let results = || suites.iter().flat_map(|suite| &suite.results);
        let count = results().count();
        let failed = results().filter(|result| !result.faults.is_empty()).count();
        if count == 0 {
            return Err(Failure::usage(format!(
                "no case was found; those of NAME.json belong beside it, in NAME{CASE_FILE_SUFFIX}"
            )));
        }
        if let Some(path) = &self.junit {
            write_atomically(path, &junit::render(&suites))?;
        }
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

fn describe(suite: &SuiteResult) -> String {
    let mut text =
        if suite.results.is_empty() { String::new() } else { format!("{}\n", suite.path.display()) };
    for result in &suite.results {
        let label = if result.faults.is_empty() { style("ok    ").green() } else { style("FAILED").red() };
        _ = writeln!(text, "  {label} {}", result.case);
        text.extend(result.faults.iter().flat_map(|fault| fault.lines()).map(|line| format!("    {line}\n")));
    }
    text
}
