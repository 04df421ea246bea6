//! The files that a run leaves when it ends, and its exit status.

use std::path::PathBuf;

use clap::Args;
use pipeline_engine::{Ending, MetricsRegistry};

use crate::{arguments::absolute, commands::Failure, execution::Finished, metrics, summary};

#[derive(Args)]
pub struct Reports {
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

impl Reports {
    /// Call it before a job enters its directory.
    pub fn anchor(&mut self) -> Result<(), Failure> {
        for path in [&mut self.metrics_file, &mut self.report, &mut self.audit].into_iter().flatten() {
            *path = absolute(path)?;
        }
        Ok(())
    }

    /// `if_stopped` is the exit status of a run that a signal has stopped.
    pub fn conclude(
        &self,
        finished: Finished,
        registry: &MetricsRegistry,
        if_stopped: u8,
    ) -> Result<(), Failure> {
        let Finished { ending, report, audit } = finished;
        registry.count_run(summary::status_of(&ending).0);
        let files = [
            (&self.metrics_file, registry.render()),
            (&self.report, format!("{report:#}\n")),
            (&self.audit, format!("{audit:#}\n")),
        ];
        let written =
            files.iter().filter_map(|(path, content)| Some(metrics::write_file(path.as_ref()?, content)));
        let written = written.fold(Ok(()), Result::and);
        match ending {
            Ending::Stopped if if_stopped != 0 => Err(Failure::Signal(if_stopped)),
            Ending::Succeeded | Ending::Stopped => Ok(written?),
            Ending::Failed(error) => Err(error.into()),
        }
    }
}
