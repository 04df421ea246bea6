//! Finds what would keep a job from getting through, before its first step runs.

use pipeline_api::RunError;
use pipeline_config::Diagnostics;
use pipeline_engine::{Definition, Invocation};

use super::{BuiltStep, Job, JobClock, JobFailure, RunOn, Work};

/// Why a job cannot start.
pub enum Obstacle {
    /// The faults of each file that has any, and the first step that has one.
    Faults {
        files: Vec<Diagnostics>,
        step: Option<String>,
    },
    Other(RunError),
}

impl Obstacle {
    pub fn failure(&self) -> JobFailure {
        match self {
            Self::Faults { files, step } => {
                let messages: Vec<String> =
                    files.iter().map(|file| RunError::from(file.clone()).message).collect();
                JobFailure { step: step.clone(), error: RunError::new(messages.join("\n")) }
            }
            Self::Other(error) => error.clone().into(),
        }
    }
}

impl Job {
    /// Checks the job file alone. A job that is `about_to_run` also needs its secrets.
    pub fn faults(&self, about_to_run: bool) -> Result<(), Obstacle> {
        let (mut found, mut step) = (self.outer_findings.clone(), None);
        for (index, outline) in self.steps.iter().enumerate() {
            let mut own = self.findings.clone();
            if outline.is_clear {
                self.build(
                    index,
                    JobClock::default(),
                    None,
                    self.invocation_for(index, about_to_run),
                    &mut own,
                );
            }
            if (found.absorb(own) || !outline.is_clear) && step.is_none() {
                step = Some(outline.name.clone());
            }
        }
        if found.error_count() == 0 {
            Ok(())
        } else {
            Err(Obstacle::Faults { files: vec![found.finish()], step })
        }
    }

    /// Checks the job file, enters the job's directory, and checks every pipeline that can be checked so early.
    /// Returns each step's pipeline, unless it is skipped or depends on an earlier step's results.
    pub fn get_ready(&self, about_to_run: bool) -> Result<Vec<Option<Definition>>, Obstacle> {
        self.faults(about_to_run)?;
        self.enter_directory().map_err(Obstacle::Other)?;
        let (mut pipelines, mut files, mut step) = (Vec::new(), Vec::new(), None);
        for (index, outline) in self.steps.iter().enumerate() {
            match self.preload_pipeline(index, about_to_run) {
                Ok(pipeline) => pipelines.push(pipeline),
                Err(faults) => {
                    files.push(faults);
                    step.get_or_insert_with(|| outline.name.clone());
                }
            }
        }
        if files.is_empty() { Ok(pipelines) } else { Err(Obstacle::Faults { files, step }) }
    }

    fn preload_pipeline(&self, index: usize, about_to_run: bool) -> Result<Option<Definition>, Diagnostics> {
        let invocation = self.invocation_for(index, about_to_run);
        if let Some(BuiltStep::Ready(step)) =
            self.build(index, JobClock::now(), None, invocation, &mut self.findings.clone())
            && let Work::Pipeline(call) = step.work
        {
            return call.load(None).map(Some);
        }
        Ok(None)
    }

    /// A step that only follows a failure may never run, so the job can start without its secrets.
    fn invocation_for(&self, index: usize, about_to_run: bool) -> Invocation {
        let requires_secrets = about_to_run && self.steps[index].run_on != RunOn::Failure;
        Invocation { requires_secrets, ..self.invocation.clone() }
    }
}
