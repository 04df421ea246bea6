//! `pipeline task`, which Spark's executors call. Standard input gives an [`Order`] on one line, and then any records.

use std::io::{BufRead, BufWriter};

use clap::{Args, ValueEnum};
use pipeline_api::RunError;
use pipeline_engine::{Assignment, Ending, MetricsRegistry, RunOptions};

use super::Failure;
use crate::{execution, spark::Order};

#[derive(Args)]
pub struct Task {
    work: Work,
    phase: usize,
    index: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    /// Run this shard's part of the phase
    Run,
    /// Write what this shard has left for the phase to standard output
    Send,
}

impl Task {
    pub fn execute(self) -> Result<(), Failure> {
        let (Self { work, phase, index }, mut input, mut line) =
            (self, std::io::stdin().lock(), String::new());
        input.read_line(&mut line).map_err(RunError::io("read", "standard input"))?;
        // The parser's own message might quote a secret.
        let order: Order = serde_json::from_str(&line)
            .map_err(|_| Failure::usage("this command is for `pipeline submit` alone"))?;
        let (definition, options) = order.take_up()?;
        let id = order.run.as_str();
        if let Work::Send = work {
            let mut output = BufWriter::new(std::io::stdout().lock());
            return Ok(pipeline_engine::send_shuffle(
                &definition,
                &options.state,
                id,
                (phase, index),
                &mut output,
            )?);
        }
        // Spark starts a task again when it has lost sight of it, which may be before it has died.
        let options = RunOptions { take_over: true, ..options };
        let (registry, assignment) = (
            MetricsRegistry::new(definition.name(), definition.environment())?,
            Assignment::Task { id, phase, index, input: &mut input },
        );
        let (finished, _) = execution::perform(&definition, &registry, |monitor| {
            pipeline_engine::run_shard(&definition, &options, monitor, assignment)
        });
        match finished.ending {
            Ending::Succeeded => Ok(()),
            Ending::Stopped => Err(Failure::Signal(1)),
            Ending::Failed(error) => Err(error.into()),
        }
    }
}
