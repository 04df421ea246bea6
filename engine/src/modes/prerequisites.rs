//! Asks every stage what its server lacks, so that an administrator is troubled only once.

use pipeline_api::{Prerequisite, Result, RunContext, RunError, Stage};

use crate::plan::definition::Definition;

#[derive(Default)]
pub struct Unmet {
    /// Each with the name of a stage that needs it.
    pub prerequisites: Vec<(String, Prerequisite)>,
    /// Why some stages could not be asked.
    pub errors: Vec<RunError>,
}

pub fn unmet_prerequisites(definition: &Definition) -> Result<Unmet> {
    let run = RunContext { is_dry_run: true, ..definition.run_context() };
    let mut unmet = Unmet::default();
    for planned in &mut definition.plan_for_now()?.stages {
        let found = match &mut planned.stage {
            Stage::Origin(origin) => origin.unmet_prerequisites(&run),
            Stage::Processor(processor) => processor.unmet_prerequisites(),
            Stage::Destination(destination) => destination.unmet_prerequisites(),
            Stage::BlockingOperator(_) => continue,
        };
        match found {
            Ok(found) => unmet.prerequisites.extend(found.into_iter().map(|one| (planned.name.clone(), one))),
            Err(error) => unmet.errors.push(error.in_stage(&planned.name)),
        }
    }
    Ok(unmet)
}
