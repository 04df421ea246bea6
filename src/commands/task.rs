//! `pipeline task`, which Spark's executors call. Standard input has a [`TaskSpec`] on its first line, and then any
//! records.

use std::io::{BufRead, BufWriter};

use clap::{Args, ValueEnum};
use pipeline_api::RunError;
use pipeline_engine::{Assignment, Ending, MetricsRegistry, RunOptions};
use pipeline_report::observe_run;

use crate::{failure::Failure, spark::TaskSpec};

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
        let Self { work, phase, index } = self;
        let mut input = std::io::stdin().lock();
        let mut line = String::new();
        input.read_line(&mut line).map_err(RunError::io("read", "standard input"))?;
        // The parser's own message might quote a secret.
        let spec: TaskSpec = serde_json::from_str(&line)
            .map_err(|_| Failure::usage("this command is for `pipeline submit` alone"))?;
        let (definition, options) = spec.load()?;
        let id = spec.run_id.as_str();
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
        // Spark restarts a task that it has lost contact with, so the earlier attempt may still hold the lock.
        let options = RunOptions { take_over: true, ..options };
        let registry = MetricsRegistry::new(definition.name(), definition.environment())?;
        let assignment = Assignment::Task { id, phase, index, input: &mut input };
        let run = observe_run(&definition, &registry, |monitor| {
            pipeline_engine::run_shard(&definition, &options, monitor, assignment)
        });
        match run.finished.ending {
            Ending::Succeeded => Ok(()),
            Ending::Stopped => Err(Failure::Signal(1)),
            Ending::Failed(error) => Err(error.into()),
        }
    }
}
