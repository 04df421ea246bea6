//! The files that a run leaves when it ends, and its exit status.

use std::path::PathBuf;

use clap::Args;
use pipeline_engine::{Ending, MetricsRegistry};
use pipeline_report::{FinishedRun, RunDocuments, status};

use super::path::absolute;
use crate::{failure::Failure, output::write_atomically};

#[derive(Args)]
pub struct ResultFileArgs {
    /// Write the final metrics to a file
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    /// Write the run's summary to a file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write which rule covered which column, and how many values, to a file as JSON
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
}

impl ResultFileArgs {
    /// Makes the paths absolute. Call this before a job enters its own directory.
    pub fn anchor(&mut self) -> Result<(), Failure> {
        for path in [&mut self.metrics_file, &mut self.report, &mut self.audit].into_iter().flatten() {
            *path = absolute(path)?;
        }
        Ok(())
    }

    /// Counts the run in the metrics, writes the files, and turns the run's ending into the command's result.
    /// `status_if_stopped` is the exit status if a signal has stopped the run.
    pub fn conclude(
        &self,
        finished: FinishedRun,
        registry: &MetricsRegistry,
        status_if_stopped: u8,
    ) -> Result<(), Failure> {
        let FinishedRun { ending, documents: RunDocuments { report, audit } } = finished;
        registry.count_run(status::name(&ending));
        let files = [
            (&self.metrics_file, registry.render()),
            (&self.report, format!("{report:#}\n")),
            (&self.audit, format!("{audit:#}\n")),
        ];
        let written =
            files.iter().filter_map(|(path, content)| Some(write_atomically(path.as_ref()?, content)));
        // Every file is tried, even after one has failed.
        let written = written.fold(Ok(()), Result::and);
        match ending {
            Ending::Stopped if status_if_stopped != 0 => Err(Failure::Signal(status_if_stopped)),
            Ending::Succeeded | Ending::Stopped => Ok(written?),
            Ending::Failed(error) => Err(error.into()),
        }
    }
}
