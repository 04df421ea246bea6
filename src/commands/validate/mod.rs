//! `pipeline validate`

mod prerequisites;

use clap::Args;
use pipeline_api::{RunError, SafeRepeats, Stop};
use pipeline_engine::Definition;
use pipeline_jobs::{Job, Runnable, StepKind};
use pipeline_report::logging;

use crate::{args::PipelineArgs, failure::Failure, launch::enter_job, output::print};

#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Also connect, check rights, settings, tables and columns, and try the first records without writing
    #[arg(long)]
    connect: bool,
}

impl Validate {
    pub fn execute(self) -> Result<(), Failure> {
        match self.pipeline.load_any(Stop::default())? {
            Runnable::Pipeline(definition) => {
                self.check_prerequisites([&*definition])?;
                self.dry_run(&definition)?;
                print(describe(&definition))
            }
            Runnable::Job(job) => self.check_job(&job),
        }
    }

    fn check_prerequisites<'a>(
        &self,
        definitions: impl IntoIterator<Item = &'a Definition>,
    ) -> Result<(), Failure> {
        if self.connect { prerequisites::check(definitions) } else { Ok(()) }
    }

    fn dry_run(&self, definition: &Definition) -> Result<(), RunError> {
        if self.connect {
            for finding in pipeline_engine::dry_run(definition)? {
                tracing::warn!("{finding}");
            }
        }
        Ok(())
    }

    fn check_job(&self, job: &Job) -> Result<(), Failure> {
        let mut text = format!("The job `{}` is valid for {}.\n", job.name(), job.environment());
        let pipelines = enter_job(job)?;
        self.check_prerequisites(pipelines.iter().flatten())?;
        for (index, (step, pipeline)) in job.steps().iter().zip(pipelines).enumerate() {
            text += &format!("\nStep `{}`: ", step.name);
            let Some(definition) = pipeline else {
                let is_unread = step.kind == StepKind::Pipeline;
                text += &format!(
                    "{}{}\n",
                    step.kind.name(),
                    if is_unread { ", checked only if and when it runs" } else { "" }
                );
                continue;
            };
            logging::say(&definition.warnings().to_string());
            match self.dry_run(&definition) {
                Err(error) if index == 0 => return Err(error.into()),
                Err(error) => tracing::warn!(
                    "step `{}` would fail, unless an earlier one mends this: {error}",
                    step.name
                ),
                Ok(()) => {}
            }
            text += &describe(&definition);
        }
        print(text)
    }
}

fn describe(definition: &Definition) -> String {
    let mut text = format!("`{}` is valid for {}.\n", definition.name(), definition.environment());
    text.extend(
        definition.stages().iter().filter_map(|stage| {
            Some(format!("{}: incremental\n  {}\n", stage.name, stage.guarantee.as_ref()?))
        }),
    );
    text.extend(definition.stages().iter().filter_map(|stage| {
        let destination = stage.destination.as_ref()?;
        let (location, guarantee) = (destination.location.as_ref()?, destination.guarantee);
        Some(format!(
            "{}: {location}\n  {guarantee}\n  {}\n",
            stage.name,
            describe_repeats(destination.safe_repeats)
        ))
    }));
    text
}

/// Answers whether the destination can take the same commit again, the same input again, and older input after newer.
fn describe_repeats(safe: SafeRepeats) -> String {
    let answer = |needed| if safe >= needed { "safe" } else { "not safe" };
    let older = if safe == SafeRepeats::InputInOrder {
        "safe if the newer follows again"
    } else {
        answer(SafeRepeats::OlderInput)
    };
    format!(
        "the same commit again: {}; the same input again: {}; older input after newer: {older}",
        answer(SafeRepeats::SameCommit),
        answer(SafeRepeats::SameInput)
    )
}
