//! `pipeline import`

use std::path::{Path, PathBuf};

use clap::Args;
use pipeline_api::{Environment, Stop};
use pipeline_engine::Definition;
use pipeline_report::logging;
use pipeline_streamsets::{Export, ExportFile, Imported};

use crate::{args::invocation, catalog::CATALOG, failure::Failure, output::write_new};

#[derive(Args)]
pub struct Import {
    /// A pipeline that StreamSets Data Collector exported, or a zip of them
    export: PathBuf,
    /// The pipeline file to write, or a folder, ending in `/`, for a file each. Nothing is ever replaced
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Import {
    pub fn execute(self) -> Result<(), Failure> {
        let refuse = |cause| Failure::usage(format!("cannot import {}: {cause}", self.export.display()));
        let bytes = std::fs::read(&self.export).map_err(|error| refuse(error.to_string()))?;
        let ExportFile { exports, skipped } = ExportFile::read(&bytes).map_err(refuse)?;
        let is_folder = self.output.is_dir() || self.output.to_string_lossy().ends_with('/');
        if exports.len() > 1 && !is_folder {
            let count = exports.len();
            return Err(refuse(format!("it holds {count} pipelines; give -o a folder, ending in `/`")));
        }
        let convert = |export: Export| {
            let path = if is_folder {
                self.output.join(format!("{}.json", export.name))
            } else {
                self.output.clone()
            };
            (export.convert(&path.file_stem().unwrap_or_default().to_string_lossy()), path)
        };
        let converted: Vec<(Imported, PathBuf)> = exports.into_iter().map(convert).collect();

        let mut files = Vec::new();
        for (imported, path) in &converted {
            files.push((path.clone(), &imported.pipeline));
            files.extend(imported.data.iter().map(|(name, text)| (path.with_file_name(name), text)));
        }
        if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
            return Err(Failure::usage(format!("{} exists already; name another with -o", path.display())));
        }
        files.iter().try_for_each(|(path, text)| write_new(path, text))?;

        for line in skipped {
            logging::say(&format!("{line}\n"));
        }
        for (index, (imported, path)) in converted.iter().enumerate() {
            let gap = if index > 0 { "\n" } else { "" };
            logging::say(&format!(
                "{gap}Wrote {}: {}\n{}",
                path.display(),
                imported.report,
                validation_message(path)
            ));
        }
        Ok(())
    }
}

/// Loads the file that was written, and says whether it is valid.
fn validation_message(path: &Path) -> String {
    match Definition::load(path, invocation(Environment::default(), Vec::new(), Stop::default()), &CATALOG) {
        Ok(definition) => {
            format!(
                "{}It is valid. Try it with: pipeline preview {}\n",
                definition.warnings(),
                path.display()
            )
        }
        Err(diagnostics) => format!("Before it can run:\n{diagnostics}"),
    }
}
